"""The numba kernels on torch's tensors, on as many threads as torch uses."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from symnets.alignment import cpu
from symnets.alignment.differentiable import Kernels
from symnets.alignment.problem import Alignment, Filters, Responses, Rows
from symnets.alignment.simd import WIDTH
from symnets.sampling.warp import Images, filter_points

_SAMPLES_A_THREAD = 500_000  # a smaller share takes less time than starting its thread
_IDENTITY = np.array([1, 0, 0, 0, 1, 0], np.float32)


def _array(tensor: Tensor, *shape: int) -> cpu.Array:
    """Reshaped by numpy, which takes a tenth of torch's time: in a small layer, that is felt."""
    return np.ascontiguousarray(tensor.numpy(force=True)).reshape(shape or tensor.shape)


@cache
def _points(size: int) -> tuple[cpu.Array, cpu.Array]:
    """The filter points' offsets along an axis, and their x and y, padded to whole vectors."""
    points = filter_points(size, torch.empty(0, dtype=torch.float32, device="cpu")).T[:2]
    return _array(points[0, :size]), _array(functional.pad(points, (0, -(size**2) % WIDTH)))


def _run(kernel: Callable[..., None], samples: int, *args: Any) -> None:
    """Shares write to separate outputs, so the result is the same for any number of them."""
    shares = min(torch.get_num_threads(), samples // _SAMPLES_A_THREAD)
    if shares < 2:
        return kernel(*args, 0, 1)
    with ThreadPoolExecutor(shares) as pool:
        others = [pool.submit(kernel, *args, share, shares) for share in range(1, shares)]
        kernel(*args, 0, shares)
        for other in others:
            other.result()
    return None


def _tabulate(images: Images) -> cpu.Array:
    batch, channels, height, width = images.shape
    table: cpu.Array = cpu.tabulate(_array(images, batch * channels, height, width))
    return table


def _forward(
    table: cpu.Array,
    weights: Filters,
    problem: Alignment,
    poses: Rows,
    responses: Responses,
) -> None:
    (batch, filters, points), taps = responses.shape, math.prod(weights.shape[1:])
    samples, steps = responses.numel() * taps, _points(weights.shape[-1])[0]
    prior = _array(problem.prior, points, 9)[:, :6].copy()
    given = _array(problem.templates, filters, taps), prior, steps
    prices = _array(problem.damping), _array(problem.stiffness)
    found = _array(poses, batch, filters * points, 6)
    if problem.iterations:
        _run(cpu.first_steps, samples // 8, table, *given, *prices, found)
    else:
        found[:] = _IDENTITY
    more = max(0, problem.iterations - 1)
    arguments = table, _array(weights, filters, taps), *given, more, *prices, found
    _run(cpu.align, samples * (more + 1), *arguments, _array(responses, batch, filters * points))


def _weight_gradient(
    table: cpu.Array, weights: Filters, poses: Rows, upstream: Responses
) -> Filters:
    filters, channels, size, _ = weights.shape
    points, scales = _points(size)[1], _array(upstream)
    gradient = np.zeros((filters, channels, points.shape[1]), np.float32)
    found = _array(poses, len(scales), filters * scales.shape[2], 6)
    samples = int(np.count_nonzero(scales)) * channels * size**2
    _run(cpu.weight_gradient, samples, table, found, scales, points, gradient)
    return torch.from_numpy(np.ascontiguousarray(gradient[..., : size**2]).reshape(weights.shape))


align = Kernels(_tabulate, _forward, _weight_gradient).align
