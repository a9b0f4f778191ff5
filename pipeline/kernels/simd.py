"""Sixteen float32 lanes as one value inside kernels, for loops that the compiler cannot vectorise alone.

These are LLVM's generic vectors, which it maps to whatever the processor has. Nothing checks bounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from pipeline.kernels import Array
from pipeline.kernels.threads import inlined

LANES = 16
# An intrinsic is called without its first argument, which its declared type does not show.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


def in_lanes(vectors: Array) -> Array:
    """Return the array as float32, padded with zeros to a multiple of `LANES`."""
    wide = aligned_zeros(len(vectors), padded(vectors.shape[1]))
    wide[:, : vectors.shape[1]] = vectors
    return wide


def aligned_zeros(rows: int, columns: int) -> Array:
    """Return float32 zeros that start on a cache line, so that no load straddles two."""
    memory = np.zeros(rows * columns + LANES, dtype=np.float32)
    skip = -memory.ctypes.data % 64 // 4
    return memory[skip : skip + rows * columns].reshape(rows, columns)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Any) -> None:
        super().__init__(manager, lanes_type, _FLOATS)  # type: ignore[no-untyped-call]


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), _FLOATS.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """Load sixteen values from a contiguous float32 array, starting at flat position `at`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return _lanes(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, lanes), build


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to fetch the cache line at a flat position, which may lie outside the array."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values), cgutils.voidptr_t)
        number = cgutils.int32_t
        shape = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # to read, to keep, and data

    return types.void(array, types.intp), build


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """Return the value in every lane."""
    return _lanes(types.float32), lambda context, builder, signature, values: _spread(builder, values[0])


@intrinsic
def running_sum(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = values[0]
        for step in (1, 2, 4, 8):
            shift = _INTEGERS([LANES + lane - step for lane in range(LANES)])
            total = builder.fadd(total, builder.shuffle_vector(_FLOATS(None), total, shift))
        return total

    return _lanes(lanes), build


@intrinsic
def count_below(_: Any, lanes: Any, bound: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        below = builder.fcmp_ordered("<", values[0], _spread(builder, values[1]))
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(LANES)), cgutils.intp_t))

    return types.intp(lanes, types.float32), build


@intrinsic
def pick(_: Any, condition: Any, one: Any, other: Any) -> Any:
    """Return `one if condition else other` without a branch, for conditions that are hard to predict."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.intp(types.boolean, types.intp, types.intp), build


@intrinsic
def any_above(_: Any, lanes: Any, bound: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        above = builder.fcmp_ordered(">", values[0], _spread(builder, values[1]))
        return builder.icmp_unsigned("!=", builder.bitcast(above, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(lanes, types.float32), build


def _operation(instruction: str) -> Any:
    def typed(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=["contract"])

        return _lanes(left, right), build

    return intrinsic(typed)


add = _operation("fadd")
multiply = _operation("fmul")


@intrinsic
def larger(_: Any, left: Any, right: Any) -> Any:
    """Return the larger value in each lane, or `right` where `left` is NaN."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return _lanes(left, right), build


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = values[0]
        for step in (8, 4, 2, 1):
            partners = _INTEGERS([lane ^ step for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(lanes), build


@inlined
def dot(one: Array, at: int, other: Array, other_at: int, width: int) -> np.float32:
    """Return the inner product of `width` values of each array, from these flat positions, in whole lanes."""
    sums = spread(0)
    for k in range(0, width, LANES):
        sums = add(sums, multiply(load(one, at + k), load(other, other_at + k)))
    return np.float32(total(sums))


@intrinsic
def square_root(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, shape, f"llvm.sqrt.v{LANES}f32"), values
        )

    return lanes(lanes), build


@intrinsic
def gather_columns(_: Any, table: Any, starts: Any, column: Any, out: Any, at: Any, stride: Any) -> Any:
    """Set out[at + k × stride + j] = table[starts[j] + column + k] for j, k below 16, by flat positions."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, first, target = (
            context.make_array(signature.args[place])(context, builder, values[place]).data
            for place in (0, 1, 3)
        )

        def address(data: Any, position: Any) -> Any:
            return builder.bitcast(builder.gep(data, [position]), _FLOATS.as_pointer())

        positions = [builder.load(builder.gep(first, [cgutils.intp_t(row)])) for row in range(LANES)]
        rows = [builder.load(address(source, builder.add(row, values[2])), align=4) for row in positions]
        # Four rounds of interleaving the first half of the rows with the second transpose the square.
        half = LANES // 2
        zips = [_INTEGERS([low + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for low in (0, half)]
        for _round in range(4):
            rows = [
                builder.shuffle_vector(rows[k], rows[k + half], mask) for k in range(half) for mask in zips
            ]
        for k, row in enumerate(rows):
            position = builder.add(values[4], builder.mul(values[5], cgutils.intp_t(k)))
            builder.store(row, address(target, position), align=4)

    return types.void(table, starts, types.intp, out, types.intp, types.intp), build
