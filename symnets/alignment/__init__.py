"""Move each control point to where its filter responds best (Gens & Domingos, section 5.1)."""

from functools import cache
from importlib.util import find_spec
from typing import Literal

import torch

from symnets.alignment import reference
from symnets.alignment.problem import Alignment, ControlPoints, Filters, Responses
from symnets.sampling.eager import is_eager
from symnets.sampling.warp import Images

__all__ = ["Alignment", "Backend", "align"]

Backend = Literal["auto", "reference"]


@cache
def _has_triton() -> bool:
    """For NVIDIA's cards. torch's CUDA builds bring it on Linux, but not on Windows."""
    return torch.version.hip is None and find_spec("triton") is not None


def align(
    images: Images, weights: Filters, problem: Alignment, backend: Backend = "auto"
) -> tuple[ControlPoints, Responses]:
    """The aligned poses and the responses there. Gradients treat the poses as fixed.

    `auto` takes a fused kernel for float32, on the CPU and on CUDA with Triton installed, and the
    reference for all else: also under `torch.func`, and in a trace, a compilation or an export.
    """
    if images.shape[1] != weights.shape[1]:
        raise ValueError(f"images: {images.shape[1]} channels, but filters have {weights.shape[1]}")
    single = images.dtype == weights.dtype == torch.float32
    if backend == "auto" and single and is_eager(images, weights):
        if images.is_cpu:
            from symnets.alignment import fused  # imports numba

            return fused.align(images, weights, problem)
        if images.is_cuda and _has_triton():
            from symnets.alignment import gpu  # imports Triton

            return gpu.align(images, weights, problem)
    return reference.align(images, weights, problem)
