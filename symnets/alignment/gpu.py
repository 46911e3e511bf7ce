"""The fused Triton kernels. `reference` says what they compute.

A team of `_TEAM` threads follows one filter at one control point in one image through all its
iterations. Each thread walks down a column of the patch, so its neighbours above and below are in
its own registers, and those to the sides are a shuffle away: the patch is never stored. Every sum
has a fixed order, and no size is a compile-time constant, so each kernel is compiled once.

A pose is the tuple (a, b, e, c, d, f). Tuples are unrolled, and live in registers.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from symnets.alignment import self_check
from symnets.alignment.differentiable import Kernels
from symnets.alignment.problem import Alignment, ControlPoints, Filters, Responses, Rows
from symnets.sampling.warp import Images

_WARP = tl.constexpr(32)
_TEAM_BITS = tl.constexpr(3)
_TEAM = tl.constexpr(2**_TEAM_BITS.value)
_ROWS = tl.constexpr(4)  # unrolled together, so that their loads overlap
_CELLS = tl.constexpr(128)  # of the table, for a program

# A program of the backward pass takes this many filter points, at this many poses at a time.
_TAPS, _POSES = tl.constexpr(8), tl.constexpr(64)

# The fastest of those tried on an H100. Tuning at run time would change the order of the sums.
ALIGN_OPTIONS = {"num_warps": 1, "maxnreg": 128}
WEIGHT_GRADIENT_OPTIONS = {"num_warps": 4}


def _kernel(function: Callable[..., None]) -> Any:
    """Left alone, Triton compiles anew whenever an argument becomes 1 or a multiple of 16.

    The table is always aligned, and its wide loads need the compiler to know that.
    """
    names = [name for name in inspect.signature(function).parameters if name != "table"]
    return triton.jit(function, do_not_specialize=names)


@triton.jit
def _load_six(first: tl.tensor) -> tl.tuple:
    values: tl.tuple = ()
    for k in tl.static_range(6):
        values += (tl.load(first + k),)
    return values


@triton.jit
def _zeros(count: tl.constexpr) -> tl.tuple:
    return (tl.zeros((_WARP,), tl.float32),) * count


@triton.jit
def _add_scaled(base: tl.tuple, factor: tl.tensor, other: tl.tuple) -> tl.tuple:
    sums: tl.tuple = ()
    for k in tl.static_range(len(base)):
        sums += (base[k] + factor * other[k],)
    return sums


@triton.jit
def _team_sum(value: tl.tensor) -> tl.tensor:
    """Every thread of a team ends with the same bits."""
    for bit in tl.static_range(_TEAM_BITS):
        value += tl.gather(value, tl.arange(0, _WARP) ^ (1 << bit), 0)
    return value


@triton.jit
def _compose(outer: tl.tuple, inner: tl.tuple) -> tl.tuple:
    a, b, e, c, d, f = outer
    return (
        a * inner[0] + b * inner[3],
        a * inner[1] + b * inner[4],
        a * inner[2] + b * inner[5] + e,
        c * inner[0] + d * inner[3],
        c * inner[1] + d * inner[4],
        c * inner[2] + d * inner[5] + f,
    )


@triton.jit
def _offset(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Of a filter's row or column from its centre."""
    return index.to(tl.float32) - (size - 1).to(tl.float32) * 0.5


@triton.jit
def _split(position: tl.tensor, extent: tl.tensor) -> tl.tuple:
    """The pixel after `position`, and its share. All beyond the image, or NaN, goes to its rim."""
    position = tl.minimum(tl.where(position > 0, position, 0), (extent + 1).to(tl.float32))
    pixel = position.to(tl.int32)
    return pixel, position - pixel.to(tl.float32)


@triton.jit
def _within(pixel: tl.tensor, extent: tl.tensor) -> tl.tensor:
    """Unsigned, one comparison tests both ends."""
    return pixel.to(tl.uint32) < extent.to(tl.uint32)


@triton.jit
def _sample(
    plane: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pose: tl.tuple,
    u: tl.tensor,
    v: tl.tensor,
) -> tl.tensor:
    """x(P ∘ (u, v)): bilinear, and zero beyond the image."""
    a, b, e, c, d, f = pose
    x, dx = _split(b * v + (a * u + (e + (width + 1).to(tl.float32) * 0.5)), width)
    y, dy = _split(d * v + (c * u + (f + (height + 1).to(tl.float32) * 0.5)), height)
    cell = plane + 4 * (y * (width + 2) + x)
    four = tl.load(tl.expand_dims(cell, -1) + tl.arange(0, 4))
    even, odd = tl.split(tl.reshape(four, cell.shape + [2, 2]))  # noqa: RUF005  Triton has no *
    corner, down = tl.split(even)
    across, twist = tl.split(odd)
    return corner + dx * across + dy * (down + dx * twist)


@_kernel
def tabulate_kernel(
    images: tl.tensor, table: tl.tensor, batch: tl.tensor, height: tl.tensor, width: tl.tensor
) -> None:
    """Each cell's four bilinear coefficients side by side, as on a CPU. `batch` counts planes.

    A warp's samples fall in many cache lines, so one wide load is quicker than four.
    """
    cell = tl.program_id(0).to(tl.int64) * _CELLS + tl.arange(0, _CELLS)
    x, line = cell % (width + 2), cell // (width + 2)
    y, plane = line % (height + 2), line // (height + 2)
    held = plane < batch
    left, right = _within(x - 1, width), _within(x, width)
    top, bottom = _within(y - 1, height) & held, _within(y, height) & held
    lower = images + (plane * height + y) * width + x
    upper = lower - width
    corner, top_right = tl.load(upper - 1, top & left, 0), tl.load(upper, top & right, 0)
    low_left, low_right = tl.load(lower - 1, bottom & left, 0), tl.load(lower, bottom & right, 0)
    across = top_right - corner
    coefficients = corner, across, low_left - corner, (low_right - low_left) - across
    for k in tl.static_range(4):
        tl.store(table + 4 * cell + k, coefficients[k], held)


@triton.jit
def _strip_moments(
    plane: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pose: tl.tuple,
    template: tl.tensor,
    size: tl.tensor,
    first: tl.tensor,
) -> tl.tuple:
    """Each thread's column of the normal equations' sums, for the `_TEAM` columns from `first`.

    They are gx², gx gy and gy², each times (u², uv, u, v², v, 1), then gx r and gy r, each times
    (u, v, 1), for the patch's slopes g and the residual r.
    """
    lane = tl.arange(0, _WARP)
    member = lane % _TEAM
    column = tl.minimum(first + member, size - 1)
    has_left, has_right = member > 0, (member < _TEAM - 1) & (column < size - 1)
    left, right = tl.where(has_left, lane - 1, lane), tl.where(has_right, lane + 1, lane)
    scale_x = tl.where(has_left & has_right, 0.5, 1.0)
    u = _offset(column, size)

    xx, xxv, xxvv, xy, xyv, xyvv, yy, yyv, yyvv, xr, xrv, yr, yrv = _zeros(13)
    v = _offset(tl.zeros_like(size), size)
    here = _sample(plane, height, width, pose, u, v)
    # A difference, not the row above: Triton 3.6 would never update an `above = here` in the loop.
    behind = tl.zeros_like(here)
    template += column
    for row in tl.range(size, loop_unroll_factor=_ROWS):
        last = row == size - 1
        below = _sample(plane, height, width, pose, u, tl.where(last, v, v + 1))
        ahead = below - here
        gx = (tl.gather(here, right, 0) - tl.gather(here, left, 0)) * scale_x
        gy = (behind + ahead) * tl.where(last | (row == 0), 1.0, 0.5)
        residual = tl.load(template + row * size) - here
        gxv, gyv = gx * v, gy * v
        xx, xxv, xxvv = xx + gx * gx, xxv + gxv * gx, xxvv + gxv * gxv
        xy, xyv, xyvv = xy + gx * gy, xyv + gxv * gy, xyvv + gxv * gyv
        yy, yyv, yyvv = yy + gy * gy, yyv + gyv * gy, yyvv + gyv * gyv
        xr, xrv = xr + gx * residual, xrv + gxv * residual
        yr, yrv = yr + gy * residual, yrv + gyv * residual
        behind, here, v = ahead, below, v + 1

    # Strips overlap by two columns. Each counts in the strip that holds its neighbours.
    counts = (has_left | (column == 0)) & (has_right | (first + member == size - 1))
    moments: tl.tuple = (xx * u * u, xxv * u, xx * u, xxvv, xxv, xx)
    moments += (xy * u * u, xyv * u, xy * u, xyvv, xyv, xy)
    moments += (yy * u * u, yyv * u, yy * u, yyvv, yyv, yy)
    moments += (xr * u, xrv, xr, yr * u, yrv, yr)
    return counts.to(tl.float32), moments


@triton.jit
def _normal_equations(moments: tl.tuple) -> tl.tuple:
    """The six rows of [JᵀJ | Jᵀ(template - patch)]."""
    sums = [_team_sum(moment) for moment in moments]
    rows: tl.tuple = ()
    for axis in tl.static_range(2):
        p, q, r = (
            sums[6 * axis : 6 * axis + 6],
            sums[6 * axis + 6 : 6 * axis + 12],
            sums[18 + 3 * axis :],
        )
        rows += (
            (p[0], p[1], p[2], q[0], q[1], q[2], r[0]),
            (p[1], p[3], p[4], q[1], q[3], q[4], r[1]),
            (p[2], p[4], p[5], q[2], q[4], q[5], r[2]),
        )
    return rows


@triton.jit
def _step(
    equations: tl.tuple, warp: tl.tuple, damping: tl.tensor, stiffness: tl.tensor
) -> tl.tuple:
    """I + δ, by Gauss-Jordan elimination. The system is positive definite, so needs no pivots."""
    # Or the compiler loads the prices before the loop, into 72 registers, and fewer warps fit.
    tl.debug_barrier()
    drift = (warp[0] - 1, warp[1], warp[2], warp[3], warp[4] - 1, warp[5])
    rows: tl.tuple = ()
    for i in tl.static_range(6):
        springs = _load_six(stiffness + 6 * i)
        pull = springs[0] * drift[0]
        for j in tl.static_range(1, 6):
            pull += springs[j] * drift[j]
        prices = _add_scaled(_load_six(damping + 6 * i), 1, springs)
        rows += (_add_scaled(equations[i], 1, prices + (-pull,)),)  # noqa: RUF005  Triton has no *
    for pivot in tl.static_range(6):
        inverse = 1 / rows[pivot][pivot]
        lead = [entry * inverse for entry in rows[pivot]]
        reduced: tl.tuple = ()
        for i in tl.static_range(6):
            reduced += (lead if i == pivot else _add_scaled(rows[i], -rows[i][pivot], lead),)
        rows = reduced
    a, b, e, c, d, f = [row[6] for row in rows]
    return a + 1, b, e, c, d + 1, f


@_kernel
def align_kernel(
    table: tl.tensor,
    weights: tl.tensor,
    templates: tl.tensor,
    prior: tl.tensor,
    damping: tl.tensor,
    stiffness: tl.tensor,
    poses: tl.tensor,
    responses: tl.tensor,
    batch: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    filters: tl.tensor,
    size: tl.tensor,
    control_points: tl.tensor,
    prior_stride: tl.tensor,
    iterations: tl.tensor,
) -> None:
    """Fill `poses` and `responses`. A program is one warp."""
    lane = tl.arange(0, _WARP)
    member = lane % _TEAM
    task = tl.program_id(0).to(tl.int64) * (_WARP // _TEAM) + lane // _TEAM
    tasks = batch.to(tl.int64) * control_points * filters
    writes = (member == 0) & (task < tasks)
    task = tl.minimum(task, tasks - 1)
    # A warp's teams differ in their filter first: from one prior pose, they read the same pixels.
    which, rest = task % filters, task // filters
    control_point, image = rest % control_points, rest // control_points
    entries = 4 * (height + 2) * (width + 2)
    table += image * channels * entries
    weights += which * channels * size * size
    templates += which * channels * size * size

    start = _load_six(prior + control_point * prior_stride)
    zero = tl.zeros((_WARP,), tl.float32)
    warp = (zero + 1, zero, zero, zero, zero + 1, zero)
    pose = start
    for _ in range(iterations):
        moments = _zeros(24)
        plane, template = table, templates
        for _channel in range(channels):
            for first in range(0, tl.maximum(size - 2, 1), _TEAM - 2):
                counts, strip = _strip_moments(plane, height, width, pose, template, size, first)
                moments = _add_scaled(moments, counts, strip)
            plane, template = plane + entries, template + size * size
        warp = _compose(warp, _step(_normal_equations(moments), warp, damping, stiffness))
        pose = _compose(start, warp)

    response = zero
    for _channel in range(channels):
        for first in range(0, size, _TEAM):
            column = tl.minimum(first + member, size - 1)
            u, v = _offset(column, size), _offset(tl.zeros_like(size), size)
            for row in tl.range(size, loop_unroll_factor=_ROWS):
                weight = tl.load(weights + (row * size + column), first + member < size, 0)
                response += weight * _sample(table, height, width, pose, u, v)
                v += 1
        table, weights = table + entries, weights + size * size

    result = (image * filters + which) * control_points + control_point
    tl.store(responses + result, _team_sum(response), writes)
    for k in tl.static_range(6):
        tl.store(poses + 6 * result + k, pose[k], writes)


@_kernel
def weight_gradient_kernel(
    table: tl.tensor,
    poses: tl.tensor,
    upstream: tl.tensor,
    gradient: tl.tensor,
    batch: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    filters: tl.tensor,
    size: tl.tensor,
    control_points: tl.tensor,
) -> None:
    """Fill `gradient` with Σ upstream · x(P ∘ T[j]) (equations 4 and 5).

    A program sums over all images and control points for weights of its own, so needs no atomics.
    """
    blocks = tl.cdiv(size * size, _TAPS)
    line = (tl.program_id(0) // blocks).to(tl.int64)
    which, channel = line // channels, line % channels
    tap = tl.program_id(0) % blocks * _TAPS + tl.arange(0, _TAPS)
    u, v = _offset(tap % size, size)[None, :], _offset(tap // size, size)[None, :]
    terms = batch * control_points
    total = tl.zeros((_POSES, _TAPS), tl.float32)
    for first in range(0, terms, _POSES):
        term = first + tl.arange(0, _POSES)[:, None]
        held = tl.minimum(term, terms - 1)
        image = (held // control_points).to(tl.int64)
        result = (image * filters + which) * control_points + held % control_points
        plane = table + (image * channels + channel) * 4 * (height + 2) * (width + 2)
        values = _sample(plane, height, width, _load_six(poses + 6 * result), u, v)
        total += tl.load(upstream + result, term < terms, 0) * values
    tl.store(gradient + line * size * size + tap, tl.sum(total, 0), tap < size * size)


def _tabulate(images: Images) -> Tensor:
    batch, channels, height, width = images.shape
    table = images.new_empty(batch, channels, height + 2, width + 2, 4)
    with torch.cuda.device_of(images):
        tabulate_kernel[(-(-table.numel() // (4 * _CELLS.value)),)](
            images.contiguous(), table, batch * channels, height, width
        )
    return table


def _sizes(table: Tensor, weights: Filters, poses: Rows) -> tuple[int, ...]:
    batch, channels, rows, columns, _ = table.shape
    return (
        batch,
        channels,
        rows - 2,
        columns - 2,
        weights.shape[0],
        weights.shape[2],
        poses.shape[2],
    )


def _forward(
    table: Tensor, weights: Filters, problem: Alignment, poses: Rows, responses: Responses
) -> None:
    prior = problem.prior
    if prior.stride()[1:] != (3, 1):
        prior = prior.contiguous()
    with torch.cuda.device_of(table):
        align_kernel[(-(-responses.numel() * _TEAM.value // _WARP.value),)](
            table,
            weights.contiguous(),
            problem.templates.contiguous(),
            prior,
            problem.damping.contiguous(),
            problem.stiffness.contiguous(),
            poses,
            responses,
            *_sizes(table, weights, poses),
            prior.stride(0),
            problem.iterations,
            **ALIGN_OPTIONS,
        )


def _weight_gradient(table: Tensor, weights: Filters, poses: Rows, upstream: Responses) -> Filters:
    filters, channels, size, _ = weights.shape
    gradient = weights.new_empty(weights.shape)
    with torch.cuda.device_of(table):
        weight_gradient_kernel[(filters * channels * -(-(size**2) // _TAPS.value),)](
            table,
            poses,
            upstream.contiguous(),
            gradient,
            *_sizes(table, weights, poses),
            **WEIGHT_GRADIENT_OPTIONS,
        )
    return gradient


KERNELS = Kernels(_tabulate, _forward, _weight_gradient)


@cache
def _verify(device: torch.device) -> None:
    self_check.verify(KERNELS, device)


def align(images: Images, weights: Filters, problem: Alignment) -> tuple[ControlPoints, Responses]:
    """`reference.align`, for float32 on CUDA. The first call on a device checks the kernels."""
    # The check waits for the device, which a graph's capture forbids.
    if not (images.is_cuda and torch.cuda.is_current_stream_capturing()):
        _verify(images.device)
    return KERNELS.align(images, weights, problem)
