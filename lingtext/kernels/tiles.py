"""One tile of a large matrix product, whose sums stay in the processor's vector registers.

A BLAS library copies its right-hand matrix into panels on every call, and brings threads of its own. A kernel that is
built on tiles arranges fixed weights once, and can finish each tile's values while they are in the cache.
"""

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lingtext.kernels.lanes import aligned_rows

ROWS, COLUMNS = 6, 64
# AVX-512's registers hold a whole tile. Those of AVX2 and NEON hold a quarter of its columns at a time.
_WIDTH = COLUMNS if binding.get_host_cpu_features().get("avx512f") else COLUMNS // 4


def tiled_zeros(rows: int, columns: int) -> np.ndarray:
    """Returns float32 zeros with room for a tile that starts in any of `rows` rows, and with whole tiles' columns."""
    return aligned_rows(rows + ROWS, -(-columns // COLUMNS) * COLUMNS)


def panels_of(matrix: np.ndarray) -> np.ndarray:
    """Cuts a matrix [rows, columns] into contiguous panels, [panels, rows, COLUMNS]. Zeros fill the last one."""
    starts = range(0, matrix.shape[1], COLUMNS)
    panels = aligned_rows(len(starts) * len(matrix), COLUMNS).reshape(len(starts), len(matrix), COLUMNS)
    for panel, start in zip(panels, starts, strict=True):
        panel[:, : matrix.shape[1] - start] = matrix[:, start : start + COLUMNS]
    return panels


@intrinsic
def add_product(_, left, right, out):  # type: ignore[no-untyped-def]
    """Adds `left[:ROWS, : len(right)] @ right[:, :COLUMNS]` to `out[:ROWS, :COLUMNS]`, without checking bounds.

    All three are float32 matrices, or slices of them with a step of 1. It can be called only from compiled code.
    """
    number, vector = ir.FloatType(), ir.VectorType(ir.FloatType(), _WIDTH)

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        index = context.get_value_type(types.intp)
        pairs = zip(signature.args, arguments, strict=True)
        left, right, out = (context.make_array(kind)(context, builder, value) for kind, value in pairs)
        operation = ir.FunctionType(vector, [vector] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, operation, f"llvm.fmuladd.v{_WIDTH}f32")

        def address(matrix, row, column, kind):  # type: ignore[no-untyped-def]
            row_bytes = builder.mul(row, builder.extract_value(matrix.strides, 0))
            start = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [row_bytes])
            item = builder.gep(builder.bitcast(start, number.as_pointer()), [column])
            return builder.bitcast(item, kind.as_pointer())

        for column in map(index, range(0, COLUMNS, _WIDTH)):
            targets = [address(out, index(row), column, vector) for row in range(ROWS)]
            sums = [cgutils.alloca_once_value(builder, builder.load(target, align=4)) for target in targets]
            with cgutils.for_range(builder, builder.extract_value(right.shape, 0)) as loop:
                weights = builder.load(address(right, loop.index, column, vector), align=4)
                for row, total in enumerate(sums):
                    factor = builder.load(address(left, index(row), loop.index, number))
                    first = builder.insert_element(vector(None), factor, cgutils.int32_t(0))
                    factors = builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, _WIDTH)(None))
                    builder.store(builder.call(multiply_add, [factors, weights, builder.load(total)]), total)
            for target, total in zip(targets, sums, strict=True):
                builder.store(builder.load(total), target, align=4)

    are_matrices = all((matrix.dtype, matrix.ndim) == (types.float32, 2) for matrix in (left, right, out))
    return (types.void(left, right, out), build) if are_matrices else None
