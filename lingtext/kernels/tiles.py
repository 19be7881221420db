"""The dense matrix product of the convolution and the transformer, in floats or in integers.

The result is computed a *tile* at a time, whose sums stay in the processor's vector registers. The right-hand matrix is
given as *panels* of LANES columns, one below the other.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lingtext.kernels import lanes
from lingtext.kernels.compiling import helper, target_features
from lingtext.kernels.lanes import INTEGERS, LANES, VECTOR

# A tile has this many rows, and one panel, or two where the processor has the registers.
TILE_ROWS, _TAKES_TWO_PANELS = (8, True) if "avx512f" in target_features() else (6, False)
# What holds a factor of 8 bits. Without x86's VNNI, they are multiplied soonest as int16, with the same results.
_BYTE_PRODUCT_BITS = 512 if "avx512vnni" in target_features() else 256 if "avxvnni" in target_features() else 0
BYTE = np.uint8 if _BYTE_PRODUCT_BITS else np.int16
_TILES_AHEAD = 4  # how far ahead to prefetch a left-hand matrix


@helper
def multiply(
    left: np.ndarray, first: int, rows: int, right: np.ndarray, depth: int, panels: int, out: np.ndarray
) -> None:
    """Sets `out[:rows, : panels * LANES]` to `left[first : first + rows]` times so many panels of `depth` rows each.

    If `depth` exceeds the length of a row of `left`, each row runs on into the next rows, which makes this a
    convolution. Up to TILE_ROWS - 1 further rows are read and written.

    If `left` is int16 or BYTE, each float32 of `right` holds a few signed integers of that size, from successive rows
    of its matrix. Their products are summed as int32.
    """
    paired = panels // 2 * 2 if _TAKES_TWO_PANELS else 0
    for panel in range(0, paired, 2):
        for row in range(0, rows, TILE_ROWS):
            _wide_tile(left, first + row, right, depth, panel, out, row)
    for panel in range(paired, panels):
        for row in range(0, rows, TILE_ROWS):
            _narrow_tile(left, first + row, right, depth, panel, out, row)


def _multiply_add_pairs(builder: ir.IRBuilder, operands: list[ir.Value]) -> ir.Value:
    """In each lane, adds the dot product of two pairs of int16 to an int32. x86 has one instruction for the product."""
    pairs, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(factor, pairs), wide) for factor in operands[:2]))
    halves = (builder.shuffle_vector(products, products, INTEGERS(list(range(i, 2 * LANES, 2)))) for i in (0, 1))
    return builder.bitcast(builder.add(builder.add(*halves), builder.bitcast(operands[2], INTEGERS)), VECTOR)


def _multiply_add_bytes(builder: ir.IRBuilder, operands: list[ir.Value]) -> ir.Value:
    """In each lane, adds the dot product of four unsigned and four signed bytes to an int32, as VNNI does."""
    size, parts = _BYTE_PRODUCT_BITS // 32, []
    part, four_each = ir.VectorType(cgutils.int32_t, size), ir.VectorType(cgutils.int8_t, 4 * size)
    for first in range(0, LANES, size):
        left, right, sums = (builder.shuffle_vector(v, v, part(list(range(first, first + size)))) for v in operands)
        given = [builder.bitcast(sums, part), builder.bitcast(left, four_each), builder.bitcast(right, four_each)]
        parts.append(lanes.emit_call(builder, f"llvm.x86.avx512.vpdpbusd.{_BYTE_PRODUCT_BITS}", part, given))
    return builder.bitcast(builder.shuffle_vector(parts[0], parts[-1], INTEGERS(list(range(LANES)))), VECTOR)


_MULTIPLY_ADD = {
    types.float32: lanes.emit_multiply_add,
    types.int16: _multiply_add_pairs,
    types.uint8: _multiply_add_bytes,
}


def _tile_of(panels: int) -> Callable:
    """Returns the operation that does `multiply` for TILE_ROWS rows and so many panels."""

    @intrinsic
    def tile(_, left, first, right, depth, panel, out, row):  # type: ignore[no-untyped-def]
        def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
            (_, first, _, depth, panel, _, row), number = arguments, cgutils.intp_t
            at_left, at_right, at_out = (lanes.addresses(context, builder, signature, arguments, i) for i in (0, 2, 5))
            own_panels = [builder.add(panel, number(j)) for j in range(panels)]
            stride, coming = builder.mul(depth, number(panels)), builder.add(first, number(_TILES_AHEAD * TILE_ROWS))
            sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in own_panels] for _ in range(TILE_ROWS)]
            with cgutils.for_range(builder, depth) as loop:
                column = builder.mul(loop.index, number(32 // left.dtype.bitwidth))
                places = [builder.add(builder.mul(each, depth), loop.index) for each in own_panels]
                for place in places:  # the next panels are prefetched
                    lanes.emit_prefetch(builder, at_right(builder.add(place, stride), number(0)))
                if left.dtype == types.float32:  # integers have just been rounded, and so are in the cache
                    lanes.emit_prefetch(builder, at_left(coming, builder.mul(column, number(TILE_ROWS))))
                vectors = [builder.load(at_right(place, number(0)), align=4) for place in places]
                for i, own_sums in enumerate(sums):
                    factor = lanes.emit_broadcast(builder, at_left(builder.add(first, number(i)), column))
                    for vector, total in zip(vectors, own_sums, strict=True):
                        builder.store(_MULTIPLY_ADD[left.dtype](builder, [factor, vector, builder.load(total)]), total)
            for i, own_sums in enumerate(sums):
                for each, total in zip(own_panels, map(builder.load, own_sums), strict=True):
                    if left.dtype != types.float32:
                        total = builder.sitofp(builder.bitcast(total, INTEGERS), VECTOR)
                    builder.store(total, at_out(builder.add(row, number(i)), builder.mul(each, number(LANES))), align=4)

        fits = left.layout == "C" and lanes.is_matrix(right) and lanes.is_matrix(out)
        return (types.void(left, types.intp, right, types.intp, types.intp, out, types.intp), build) if fits else None

    return tile


_narrow_tile, _wide_tile = _tile_of(1), _tile_of(2)
