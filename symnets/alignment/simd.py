"""A vector of `WIDTH` float32 lanes for numba, with arithmetic and a bilinear lookup.

LLVM's loop vectoriser cannot turn a table lookup into wide loads, so the alignment kernel names its
vectors itself. They are LLVM's portable vector types: each processor gets its own instructions.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

# One register, so that the kernel's 13 sums stay in registers. No result depends on it.
WIDTH = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8

_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(_INT, WIDTH)
_CELL = ir.VectorType(ir.FloatType(), 4)
_FUSE = ("contract",)  # a * b + c may become one instruction; NaN and infinity keep their meaning


class Lanes(types.Type):
    """numba's name for the vector."""

    def __init__(self) -> None:
        super().__init__(name=f"Lanes{WIDTH}")


lanes = Lanes()


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _FLOATS)


def _shuffle(builder: Any, left: Any, right: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT, len(order))(order))


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == lanes:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, _INT(0))
    return _shuffle(builder, first, first, [0] * WIDTH)


def _row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [args[1]])


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_lanes(context, builder, args[0], signature.args[0])

    return lanes(value), generate


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Row `row` of a contiguous float32 array, seen as (rows, WIDTH)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row(context, builder, signature, args), align=4)

    return lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """The inverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _row(context, builder, signature, args), align=4)

    return types.none(array, types.intp, lanes), generate


def _define(operations: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = [
                _as_lanes(context, builder, value, kind)
                for value, kind in zip(args, signature.args, strict=True)
            ]
            return getattr(builder, instruction)(*operands, flags=_FUSE)

        return lanes(left, right), generate

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        return (lambda left, right: apply(left, right)) if lanes in (left, right) else None

    for operation in operations:
        overload(operation)(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


def _split(context: Any, builder: Any, position: Any, cells: Any) -> tuple[Any, Any]:
    """A coordinate's cell and its offset there. NaN lands in cell 0, so no read goes astray."""
    low = _FLOATS([0.0] * WIDTH)
    high = _as_lanes(context, builder, builder.sub(cells, cells.type(1)), types.intp)
    position = builder.select(builder.fcmp_ordered(">", position, low), position, low)
    position = builder.select(builder.fcmp_ordered("<", position, high), position, high)
    cell = builder.fptosi(position, _INTS)
    return cell, builder.fsub(position, builder.sitofp(cell, _FLOATS))


def _transpose(builder: Any, cells: list[Any]) -> list[Any]:
    """From one 4-vector a lane to four vectors of lanes, in shuffles that stay within 16 bytes."""
    rows = []
    for first in range(4):
        parts = cells[first::4]
        while len(parts) > 1:
            order = list(range(2 * parts[0].type.count))
            parts = [
                _shuffle(builder, parts[i], parts[i + 1], order) for i in range(0, len(parts), 2)
            ]
        rows.append(parts[0])

    def mix(left: Any, right: Any, picks: tuple[int, ...]) -> Any:
        order = [quad + pick for quad in range(0, WIDTH, 4) for pick in picks]
        return _shuffle(builder, left, right, order)

    columns = []
    for k in (0, 2):
        interleave = (k, WIDTH + k, k + 1, WIDTH + k + 1)
        upper, lower = mix(rows[0], rows[1], interleave), mix(rows[2], rows[3], interleave)
        columns += [mix(upper, lower, (i, i + 1, WIDTH + i, WIDTH + i + 1)) for i in (0, 2)]
    return columns


@intrinsic
def locate(_: Any, spots: Any, row: Any, table: Any, x: Any, y: Any) -> Any:
    """Write where (x, y) falls in a `table` of shape (planes, rows, columns, 4), for `bilinear`.

    That takes three rows of `spots`: the cells' byte offsets, dx and dy. Positions beyond the table
    are moved to its edge. Apart, the two steps overlap far better in the processor than as one.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array = context.make_array(signature.args[2])(context, builder, args[2])
        _, rows, columns, _ = cgutils.unpack_tuple(builder, array.shape)
        column, dx = _split(context, builder, args[3], columns)
        row, dy = _split(context, builder, args[4], rows)
        stride = builder.fptosi(_as_lanes(context, builder, columns, types.intp), _INTS)
        offsets = builder.shl(builder.add(builder.mul(row, stride), column), _INTS([4] * WIDTH))
        spot = _row(context, builder, signature, args)
        for k, value in enumerate((builder.bitcast(offsets, _FLOATS), dx, dy)):
            builder.store(value, builder.gep(spot, [_INT(k)]), align=4)

    return types.none(spots, types.intp, table, lanes, lanes), generate


@intrinsic
def bilinear(_: Any, spots: Any, row: Any, table: Any, plane: Any) -> Any:
    """c0 + c1 dx + c2 dy + c3 dx dy in each lane, from `table[plane]`, where `locate` pointed.

    A cell's four coefficients lie side by side, so a lane costs one 16-byte load.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[2])(context, builder, args[2])
        plane_bytes = cgutils.unpack_tuple(builder, array.strides)[0]
        origin = builder.bitcast(array.data, ir.IntType(8).as_pointer())
        origin = builder.gep(origin, [builder.mul(args[3], plane_bytes)])
        spot = _row(context, builder, signature, args)
        offsets = builder.bitcast(spot, _INT.as_pointer())
        cells = []
        for lane in range(WIDTH):
            offset = builder.load(builder.gep(offsets, [_INT(lane)]))
            address = builder.gep(origin, [builder.zext(offset, plane_bytes.type)])
            cells.append(builder.load(builder.bitcast(address, _CELL.as_pointer()), align=4))

        def line(base: Any, slope: Any, step: Any) -> Any:
            return builder.fadd(base, builder.fmul(slope, step, flags=_FUSE), flags=_FUSE)

        c0, c1, c2, c3 = _transpose(builder, cells)
        dx, dy = (builder.load(builder.gep(spot, [_INT(k)]), align=4) for k in (1, 2))
        return line(line(c0, c1, dx), line(c2, c3, dx), dy)

    return lanes(spots, types.intp, table, types.intp), generate
