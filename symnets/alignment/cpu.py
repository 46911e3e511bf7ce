"""The fused numba kernels. `reference` says what they compute.

Each vector lane follows one (filter, control point) pair through all its iterations, so nothing is
summed across lanes, and even the 6x6 systems are solved `WIDTH` at a time. A warped patch never
leaves the first-level cache. Compiled code is cached on disk, once per processor type.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from symnets.alignment.simd import WIDTH, bilinear, load, locate, splat, store

# numba's cache watches this file alone, so a test keeps this line in step with simd.py: cae93117

Array = NDArray[np.float32]
Pose = tuple[Any, Any, Any, Any, Any, Any]  # (a, b, e, c, d, f), each a vector of lanes

_part = njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _kernel(function: Callable[..., Any]) -> Any:
    kernel = njit(nogil=True, error_model="numpy")(function)
    with suppress(
        RuntimeError
    ):  # it may write nowhere, as on a batch system: each process compiles
        kernel.enable_caching()
    return kernel


@_kernel
def tabulate(images: Array) -> Array:
    """Bilinear coefficients of (planes, height, width), with a border that fades to zero."""
    planes, height, width = images.shape
    table = np.empty((planes, height + 2, width + 2, 4), np.float32)
    padded = np.zeros((height + 3, width + 3), np.float32)
    for plane in range(planes):
        for y in range(height):
            for x in range(width):
                padded[y + 1, x + 1] = images[plane, y, x]
        for y in range(height + 2):
            for x in range(width + 2):
                corner, right, below = padded[y, x], padded[y, x + 1], padded[y + 1, x]
                table[plane, y, x, 0] = corner
                table[plane, y, x, 1] = right - corner
                table[plane, y, x, 2] = below - corner
                table[plane, y, x, 3] = (padded[y + 1, x + 1] - below) - (right - corner)
    return table


@_part
def _rows(count: int) -> Array:
    """Scratch rows that start on a cache line: a vector that straddles two costs double."""
    block = np.empty((count + 1) * WIDTH, np.float32)
    skip = (-np.int64(block.ctypes.data) // 4) % WIDTH
    return block[skip : skip + count * WIDTH].reshape(count, WIDTH)


@_part
def _pose(rows: Array) -> Pose:
    return load(rows, 0), load(rows, 1), load(rows, 2), load(rows, 3), load(rows, 4), load(rows, 5)


@_part
def _compose(outer: Pose, inner: Pose) -> Pose:
    a, b, e, c, d, f = outer
    return (
        a * inner[0] + b * inner[3],
        a * inner[1] + b * inner[4],
        a * inner[2] + b * inner[5] + e,
        c * inner[0] + d * inner[3],
        c * inner[1] + d * inner[4],
        c * inner[2] + d * inner[5] + f,
    )


@_part
def _centre(table: Array) -> tuple[float, float]:
    return (table.shape[2] - 1) / 2, (table.shape[1] - 1) / 2


@_part
def _warp(table: Array, image: int, pose: Pose, steps: Array, spots: Array, patch: Array) -> None:
    a, b, e, c, d, f = pose
    centre_x, centre_y = _centre(table)
    size = len(steps)
    channels = len(patch) // (size * size)
    for row in range(size):
        x, y = b * steps[row] + e + centre_x, d * steps[row] + f + centre_y
        for column in range(size):
            locate(spots, 3 * column, table, a * steps[column] + x, c * steps[column] + y)
        for channel in range(channels):
            for column in range(size):
                value = bilinear(spots, 3 * column, table, image * channels + channel)
                store(patch, (channel * size + row) * size + column, value)


@_part
def _add(sums: Array, at: int, value: Any) -> None:
    store(sums, at, load(sums, at) + value)


@_part
def _add_block(system: Array, row: int, column: int, moments: Any, v: float) -> None:
    """Add Σ g (u, v, 1)(u, v, 1)ᵀ over one row of points, given Σ g, Σ g u and Σ g u²."""
    plain, first, second = moments
    at = 7 * row + column
    _add(system, at, second)
    _add(system, at + 1, first * v)
    _add(system, at + 2, first)
    _add(system, at + 8, plain * (v * v))
    _add(system, at + 9, plain * v)
    _add(system, at + 16, plain)


@_part
def _add_side(system: Array, row: int, plain: Any, first: Any, v: float) -> None:
    _add(system, 7 * row + 6, first)
    _add(system, 7 * row + 13, plain * v)
    _add(system, 7 * row + 20, plain)


@_part
def _normal_equations(
    patch: Array, template: Array, steps: Array, system: Array, slopes: Array | None
) -> None:
    """The upper triangle of [JᵀJ | Jᵀ(template - patch)], as 6 rows of 7, from moments by row."""
    size = len(steps)
    zero = splat(0)
    for at in range(42):
        store(system, at, zero)
    for line in range(len(patch) // size):
        row = line % size
        up, down = (size if row > 0 else 0), (size if row < size - 1 else 0)
        scale_y = np.float32(0.5 if up == down else 1)
        xx = xxu = xxuu = xy = xyu = xyuu = yy = yyu = yyuu = xr = xru = yr = yru = zero
        point = line * size
        here = load(patch, point)
        left = here + here - load(patch, point + 1)  # makes the central difference one-sided
        for column in range(size):
            right = load(patch, point + 1) if column < size - 1 else here + here - left
            gx = (right - left) * 0.5
            gy = (load(patch, point + down) - load(patch, point - up)) * scale_y
            if slopes is not None:
                store(slopes, 2 * point, gx)
                store(slopes, 2 * point + 1, gy)
            residual = load(template, point) - here
            gxu, gyu = gx * steps[column], gy * steps[column]
            xx, xxu, xxuu = xx + gx * gx, xxu + gxu * gx, xxuu + gxu * gxu
            xy, xyu, xyuu = xy + gx * gy, xyu + gxu * gy, xyuu + gxu * gyu
            yy, yyu, yyuu = yy + gy * gy, yyu + gyu * gy, yyuu + gyu * gyu
            xr, xru = xr + gx * residual, xru + gxu * residual
            yr, yru = yr + gy * residual, yru + gyu * residual
            left, here, point = here, right, point + 1
        v = steps[row]
        _add_block(system, 0, 0, (xx, xxu, xxuu), v)
        _add_block(system, 0, 3, (xy, xyu, xyuu), v)
        _add_block(system, 3, 3, (yy, yyu, yyuu), v)
        _add_side(system, 0, xr, xru, v)
        _add_side(system, 3, yr, yru, v)
    for i in range(3):  # the block that couples x with y is symmetric too
        for j in range(i):
            store(system, 7 * i + 3 + j, load(system, 7 * j + 3 + i))


@_part
def _factorise(system: Array, damping: Array, stiffness: Array) -> None:
    """Eliminate on the upper triangle, which is positive definite and so needs no pivots.

    The diagonal is left inverted, and the multipliers below it.
    """
    for i in range(6):
        for j in range(i, 6):
            _add(system, 7 * i + j, splat(damping[i, j] + stiffness[i, j]))
    for pivot in range(6):
        inverse = 1 / load(system, 8 * pivot)
        store(system, 8 * pivot, inverse)
        for i in range(pivot + 1, 6):
            factor = load(system, 7 * pivot + i) * inverse
            store(system, 7 * i + pivot, factor)
            for j in range(i, 6):
                at = 7 * i + j
                store(system, at, load(system, at) - factor * load(system, 7 * pivot + j))


@_part
def _solve(system: Array) -> Pose:
    """I + δ, for the right side in the last column, which is used up."""
    for i in range(1, 6):
        value = load(system, 7 * i + 6)
        for j in range(i):
            value -= load(system, 7 * i + j) * load(system, 7 * j + 6)
        store(system, 7 * i + 6, value)
    for i in range(5, -1, -1):
        value = load(system, 7 * i + 6)
        for j in range(i + 1, 6):
            value -= load(system, 7 * i + j) * load(system, 7 * j + 6)
        store(system, 7 * i + 6, value * load(system, 8 * i))
    a, b, e = load(system, 6), load(system, 13), load(system, 20)
    c, d, f = load(system, 27), load(system, 34), load(system, 41)
    return a + 1, b, e, c, d + 1, f


@_part
def _pull_back(system: Array, warp: Pose, stiffness: Array) -> None:
    drift = (warp[0] - 1, warp[1], warp[2], warp[3], warp[4] - 1, warp[5])
    for i in range(6):
        for j in range(6):
            _add(system, 7 * i + 6, drift[j] * -stiffness[i, j])


@_part
def _project(slopes: Array, template: Array, steps: Array, system: Array) -> None:
    """Add Jᵀ template to the right side, for a template that all lanes share."""
    size = len(steps)
    for line in range(len(template) // size):
        xr = xru = yr = yru = splat(0)
        for column in range(size):
            point = line * size + column
            gx, gy, value = load(slopes, 2 * point), load(slopes, 2 * point + 1), template[point]
            moment = value * steps[column]
            xr, xru, yr, yru = (
                xr + gx * value,
                xru + gx * moment,
                yr + gy * value,
                yru + gy * moment,
            )
        _add_side(system, 0, xr, xru, steps[line % size])
        _add_side(system, 3, yr, yru, steps[line % size])


@_kernel
def first_steps(
    table: Array,
    templates: Array,
    prior: Array,
    steps: Array,
    damping: Array,
    stiffness: Array,
    warps: Array,
    share: int,
    shares: int,
) -> None:
    """Fill one share of `warps` (batch, pairs, 6) with the first iteration's I + δ.

    At the prior all filters see the same patch, so it and its system are made once. Here the lanes
    are control points.
    """
    batch, (filters, points) = len(warps), templates.shape
    patch, slopes, blank = _rows(points), _rows(2 * points), _rows(points)
    system, start, side, found = _rows(42), _rows(6), _rows(6), _rows(6)
    spots = _rows(3 * len(steps))
    blank[:] = 0
    tasks = batch * ((len(prior) + WIDTH - 1) // WIDTH)
    for task in range(tasks * share // shares, tasks * (share + 1) // shares):
        first, image = task // batch * WIDTH, task % batch
        for lane in range(WIDTH):
            for k in range(6):
                start[k, lane] = prior[min(first + lane, len(prior) - 1), k]
        _warp(table, image, _pose(start), steps, spots, patch)
        _normal_equations(patch, blank, steps, system, slopes)
        _factorise(system, damping, stiffness)
        for k in range(6):
            store(side, k, load(system, 7 * k + 6))
        for which in range(filters):
            for k in range(6):
                store(system, 7 * k + 6, load(side, k))
            _project(slopes, templates[which], steps, system)
            warp = _solve(system)
            for k in range(6):
                store(found, k, warp[k])
            for lane in range(min(WIDTH, len(prior) - first)):
                for k in range(6):
                    warps[image, which * len(prior) + first + lane, k] = found[k, lane]


@_kernel
def align(
    table: Array,
    weights: Array,
    templates: Array,
    prior: Array,
    steps: Array,
    iterations: int,
    damping: Array,
    stiffness: Array,
    poses: Array,
    responses: Array,
    share: int,
    shares: int,
) -> None:
    """Take `iterations` more steps from the warps in one share of `poses` (batch, pairs, 6), and
    leave the poses found there, and their `responses` (batch, pairs).

    `weights` and `templates` are (filters, points), and `steps` the points' offsets along an axis.
    """
    batch, pairs = responses.shape
    points = weights.shape[1]
    patch, weight, template = _rows(points), _rows(points), _rows(points)
    system, start, found = _rows(42), _rows(6), _rows(7)
    spots = _rows(3 * len(steps))
    tasks = batch * ((pairs + WIDTH - 1) // WIDTH)
    loaded = -1
    for task in range(tasks * share // shares, tasks * (share + 1) // shares):
        first, image = task // batch * WIDTH, task % batch
        if first != loaded:
            loaded = first
            for lane in range(WIDTH):
                which, control_point = divmod(min(first + lane, pairs - 1), len(prior))
                for k in range(6):
                    start[k, lane] = prior[control_point, k]
                for point in range(points):
                    weight[point, lane] = weights[which, point]
                    template[point, lane] = templates[which, point]

        for lane in range(WIDTH):
            for k in range(6):
                found[k, lane] = poses[image, min(first + lane, pairs - 1), k]
        warp = _pose(found)
        pose = _compose(_pose(start), warp)
        for iteration in range(iterations + 1):
            _warp(table, image, pose, steps, spots, patch)
            if iteration < iterations:
                _normal_equations(patch, template, steps, system, None)
                _pull_back(system, warp, stiffness)
                _factorise(system, damping, stiffness)
                warp = _compose(warp, _solve(system))
                pose = _compose(_pose(start), warp)

        response = splat(0)
        for point in range(points):
            response += load(patch, point) * load(weight, point)
        store(found, 6, response)
        for k in range(6):
            store(found, k, pose[k])
        for lane in range(min(WIDTH, pairs - first)):
            responses[image, first + lane] = found[6, lane]
            for k in range(6):
                poses[image, first + lane, k] = found[k, lane]


@_kernel
def weight_gradient(
    table: Array,
    poses: Array,
    upstream: Array,
    points: Array,
    gradient: Array,
    share: int,
    shares: int,
) -> None:
    """Add Σ upstream · x(P ∘ T[j]) (equations 4 and 5) to one share of `gradient`.

    Here the lanes are filter points, so that the control points that max pooling passed over cost
    nothing. `points` is (2, padded) and `gradient` (filters, channels, padded), in whole vectors.
    """
    batch, filters, control_points = upstream.shape
    channels, vectors = gradient.shape[1], gradient.shape[2] // WIDTH
    centre_x, centre_y = _centre(table)
    spots = _rows(3 * vectors)
    for image in range(batch):
        for which in range(filters * share // shares, filters * (share + 1) // shares):
            for control_point in range(control_points):
                scale = upstream[image, which, control_point]
                if scale == 0:
                    continue
                pose = poses[image, which * control_points + control_point]
                for k in range(vectors):
                    u, v = load(points, k), load(points, vectors + k)
                    x = u * pose[0] + (v * pose[1] + pose[2] + centre_x)
                    y = u * pose[3] + (v * pose[4] + pose[5] + centre_y)
                    locate(spots, 3 * k, table, x, y)
                for channel in range(channels):
                    for k in range(vectors):
                        value = bilinear(spots, 3 * k, table, image * channels + channel)
                        _add(gradient, (which * channels + channel) * vectors + k, value * scale)
