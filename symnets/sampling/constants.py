"""Tensors that never change and are not a module's buffers, on the device where they are used."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_COPIES = WeakIdKeyDictionary()


def resident(constant: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`constant.to(device, dtype)`, copied to another device only once in the constant's life.

    A copy at each step would make the host wait for a GPU, and cannot be part of a CUDA graph.
    """
    if constant.device == device or constant.requires_grad:
        return constant.to(device, dtype)
    copies: dict[tuple[torch.device, torch.dtype | None], Tensor] = _COPIES.setdefault(constant, {})
    if (device, dtype) not in copies:
        with torch.inference_mode(False):  # or a later training step could not save the copy
            copies[device, dtype] = constant.to(device, dtype)
    return copies[device, dtype]
