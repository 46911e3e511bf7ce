"""What this machine's processor is quick at."""

import torch


def has_bfloat16() -> bool:
    """With it, products in bfloat16 are about three times as quick. Without, they crawl."""
    abilities = torch.cpu.get_capabilities()
    return bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
