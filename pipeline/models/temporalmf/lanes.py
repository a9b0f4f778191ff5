"""The operations on `simd`'s lanes that only TemporalMF's kernels need."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pipeline.models.simd import LANES, intrinsic

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_POSITIONS = ir.VectorType(ir.IntType(32), LANES)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = values[0]
        for step in (8, 4, 2, 1):
            partners = _POSITIONS([lane ^ step for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(lanes), build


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
    """out[at + k × stride + j] = table[starts[j] + column + k] for j and k below 16, by flat positions."""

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
        zips = [
            _POSITIONS([low + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for low in (0, half)
        ]
        for _round in range(4):
            rows = [
                builder.shuffle_vector(rows[k], rows[k + half], mask) for k in range(half) for mask in zips
            ]
        for k, row in enumerate(rows):
            position = builder.add(values[4], builder.mul(values[5], cgutils.intp_t(k)))
            builder.store(row, address(target, position), align=4)

    return types.void(table, starts, types.intp, out, types.intp, types.intp), build
