"""Adds four float32 values to neighbouring places of an array in one step, which Numba does not do
by itself.
"""

from typing import Any

from llvmlite import ir
from numba import types

from pipeline.kernels.simd import intrinsic

_QUAD = ir.VectorType(ir.FloatType(), 4)


@intrinsic
def add_scaled(_: Any, array: Any, at: Any, values: Any, scale: Any) -> Any:
    """Add `scale` times a tuple of four values to array[at:at + 4], and return what the last of
    these held.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), _QUAD.as_pointer())
        terms = scales = _QUAD(None)
        for place in range(4):
            lane = ir.IntType(32)(place)
            terms = builder.insert_element(terms, builder.extract_value(arguments[2], place), lane)
            scales = builder.insert_element(scales, arguments[3], lane)
        before = builder.load(address, align=4)
        builder.store(builder.fadd(before, builder.fmul(terms, scales)), address, align=4)
        return builder.extract_element(before, ir.IntType(32)(3))

    return types.float32(array, types.intp, types.UniTuple(types.float32, 4), types.float32), build
