"""A vector of 16 floats for Numba kernels, where its auto-vectoriser leaves short loops slow.

The operations are LLVM's portable vector instructions, which it lowers to AVX-512, AVX2 or NEON as the processor
allows. They can be called only from compiled code, and they check no bounds. The functions that take a `builder`
write those instructions, for the operations here and in `lingtext.kernels.tiles`.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_jitable, register_model

from lingtext.kernels.compiling import compiled, helper, inlined

LANES, HALF = 16, 8
VECTOR, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(cgutils.int32_t, LANES)
_CACHE_LINE_BYTES = 64


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: object, numba_type: _Lanes) -> None:
        super().__init__(manager, numba_type, VECTOR)


@register_jitable
def whole_vectors(columns: int) -> int:
    """Rounds a number of columns up to a multiple of LANES."""
    return -(-columns // LANES) * LANES


@register_jitable
def empty_rows(rows: int, columns: int) -> np.ndarray:
    """Allocates float32 [rows, columns rounded up to whole vectors], with each row at the start of a cache line."""
    width = whole_vectors(columns)
    memory = np.empty(rows * width + LANES, np.float32)
    start = -np.int64(memory.ctypes.data) % _CACHE_LINE_BYTES // memory.itemsize
    return memory[start : start + rows * width].reshape(rows, width)


@register_jitable
def aligned_rows(rows: int, columns: int) -> np.ndarray:
    """Returns `empty_rows`, filled with zeros."""
    matrix = empty_rows(rows, columns)
    matrix.fill(0)
    return matrix


def addresses(context, builder, signature, arguments, place=0):  # type: ignore[no-untyped-def]
    """Returns a function from a row and a column, as intp, to a pointer into the matrix that is argument `place`."""
    kind = signature.args[place]
    matrix = context.make_array(kind)(context, builder, arguments[place])
    return lambda *index: builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, matrix, index), VECTOR.as_pointer()
    )


def _address(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
    """Returns a pointer to `matrix[row, column]`, which are the first three arguments."""
    index = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    return addresses(context, builder, signature, arguments)(*index)


def is_matrix(value: types.Type) -> bool:
    return isinstance(value, types.Array) and (value.dtype, value.ndim, value.layout) == (types.float32, 2, "C")


def emit_call(builder: ir.IRBuilder, name: str, result: ir.Type, arguments: list[ir.Value]) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_multiply_add(builder: ir.IRBuilder, operands: list[ir.Value]) -> ir.Value:
    return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, operands)


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    options = [cgutils.int32_t(value) for value in (0, 3, 1)]  # LLVM's flags: a read, all caches, data
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [builder.bitcast(pointer, cgutils.voidptr_t), *options])


def emit_broadcast(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Returns a vector that has the four bytes at a pointer in every lane."""
    return _splat(builder, builder.load(builder.bitcast(pointer, ir.FloatType().as_pointer())))


@intrinsic
def load(_, matrix, row, column):  # type: ignore[no-untyped-def]
    """Returns `matrix[row, column : column + LANES]`."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        return builder.load(_address(context, builder, signature, arguments), typ=VECTOR, align=4)

    return (_Lanes()(matrix, row, column), build) if is_matrix(matrix) else None


@intrinsic
def store(_, matrix, row, column, values):  # type: ignore[no-untyped-def]
    """Sets `matrix[row, column : column + LANES]`."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return (types.void(matrix, row, column, values), build) if is_matrix(matrix) else None


@intrinsic
def prefetch(_, matrix, row, column):  # type: ignore[no-untyped-def]
    """Starts to bring `matrix[row, column]`, of any type, into the cache. It may lie beyond the matrix."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        emit_prefetch(builder, _address(context, builder, signature, arguments))

    return (types.void(matrix, row, column), build) if (matrix.ndim, matrix.layout) == (2, "C") else None


@intrinsic
def splat(_, value):  # type: ignore[no-untyped-def]
    """Returns a vector with the number in every lane."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        return _splat(builder, context.cast(builder, arguments[0], signature.args[0], types.float32))

    return _Lanes()(value), build


def _splat(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    first = builder.insert_element(VECTOR(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


@intrinsic
def add(_, left, right):  # type: ignore[no-untyped-def]
    """Returns `left + right`, lane by lane."""
    return _Lanes()(left, right), lambda _, builder, __, arguments: builder.fadd(*arguments)


@intrinsic
def divide(_, left, right):  # type: ignore[no-untyped-def]
    """Returns `left / right`, lane by lane."""
    return _Lanes()(left, right), lambda _, builder, __, arguments: builder.fdiv(*arguments)


@intrinsic
def where_greater(_, left, right, chosen, otherwise):  # type: ignore[no-untyped-def]
    """Returns `chosen` in the lanes where `left > right`, and `otherwise` in the rest."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _Lanes()(left, right, chosen, otherwise), build


@intrinsic
def multiply_add(_, left, right, addend):  # type: ignore[no-untyped-def]
    """Returns `left * right + addend`, lane by lane."""
    return _Lanes()(left, right, addend), lambda _, builder, __, arguments: emit_multiply_add(builder, arguments)


@intrinsic
def lower_halves(_, left, right):  # type: ignore[no-untyped-def]
    """Returns the first HALF lanes of `left`, followed by those of `right`."""
    order = INTEGERS([*range(HALF), *range(LANES, LANES + HALF)])
    return _Lanes()(left, right), lambda _, builder, __, arguments: builder.shuffle_vector(*arguments, order)


@intrinsic
def swap_halves(_, values):  # type: ignore[no-untyped-def]
    order = INTEGERS([lane ^ HALF for lane in range(LANES)])
    return _Lanes()(values), lambda _, builder, __, arguments: builder.shuffle_vector(*arguments * 2, order)


@intrinsic
def total(_, values):  # type: ignore[no-untyped-def]
    """Returns the sum of the lanes. Halves are added to each other, so the order is the same on every processor."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        vector, size = arguments[0], LANES
        while size := size // 2:
            indices = ir.VectorType(cgutils.int32_t, size)
            low, high = (indices(list(range(start, start + size))) for start in (0, size))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, half) for half in (low, high)))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float32(values), build


@intrinsic
def largest(_, values):  # type: ignore[no-untyped-def]
    """Returns a vector with the largest value in every lane. No value may be NaN."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        vector, step = arguments[0], LANES
        while step := step // 2:
            other = builder.shuffle_vector(vector, vector, INTEGERS([lane ^ step for lane in range(LANES)]))
            vector = builder.select(builder.fcmp_ordered(">", other, vector), other, vector)
        return vector

    return _Lanes()(values), build


@intrinsic
def first_at_least(_, left, right):  # type: ignore[no-untyped-def]
    """Returns the first lane in which `left` is not below `right`, or LANES if there is none."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        bits = builder.bitcast(builder.fcmp_unordered(">=", *arguments), ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), ir.IntType(64))

    return types.uint64(left, right), build


@inlined
def maximum(left, right):  # type: ignore[no-untyped-def]
    """Returns the larger of two vectors, lane by lane."""
    return where_greater(left, right, left, right)


@inlined
def prefetch_row(matrix: np.ndarray, row: int) -> None:
    for column in range(0, matrix.shape[1], LANES):
        prefetch(matrix, row, column)


@compiled(inline="always")
def add_scaled(
    sums: np.ndarray, row: int, column: int, factor: float, source: np.ndarray, source_row: int, count: int
) -> None:
    """Adds `factor * source[source_row, :count]` to `sums[row, column:]`. `count` is rounded up to whole vectors."""
    factors = splat(factor)
    for at in range(0, count, LANES):
        store(sums, row, column + at, multiply_add(factors, load(source, source_row, at), load(sums, row, column + at)))


@helper
def copy_rows(source: np.ndarray, out: np.ndarray) -> None:
    """Sets `out[: len(source)]` to the first columns of `source`."""
    size = out.shape[1]
    for row in range(len(source)):
        for column in range(0, size if size >= LANES else 0, LANES):
            at = min(column, size - LANES)  # the last vector goes back over some columns
            store(out, row, at, load(source, row, at))
        for column in range(size if size < LANES else 0):
            out[row, column] = source[row, column]


@helper
def sum_rows(
    sums: np.ndarray, row: int, column: int, factors: np.ndarray, source: np.ndarray, rows: np.ndarray, count: int
) -> None:
    """Sets `sums[row, column:]` to `factors @ source[rows, :count]`. `count` is rounded up to whole vectors."""
    wide = whole_vectors(count) // (4 * LANES) * 4 * LANES
    for at in range(0, wide, 4 * LANES):  # four sums at once keep the processor busy
        a = b = c = d = splat(0)
        for i in range(len(factors)):
            factor, own = splat(factors[i]), rows[i]
            a, b = (
                multiply_add(factor, load(source, own, at), a),
                multiply_add(factor, load(source, own, at + LANES), b),
            )
            c = multiply_add(factor, load(source, own, at + 2 * LANES), c)
            d = multiply_add(factor, load(source, own, at + 3 * LANES), d)
        for number, part in enumerate((a, b, c, d)):
            store(sums, row, column + at + number * LANES, part)
    for at in range(wide, count, LANES):
        a = splat(0)
        for i in range(len(factors)):
            a = multiply_add(splat(factors[i]), load(source, rows[i], at), a)
        store(sums, row, column + at, a)


@intrinsic
def zeros_for(_, items):  # type: ignore[no-untyped-def]
    """Returns a tuple with a vector of zeros for each of a tuple's items."""
    zeros = types.UniTuple(_Lanes(), len(items))
    return zeros(items), lambda context, *_: context.get_constant_null(zeros)


@intrinsic
def slide(_, table, row, matrix, position, weights, sums, unrolled):  # type: ignore[no-untyped-def]
    """Moves the running sums of a convolution's windows on by one position. They are a tuple with one for each tap.

    The new sum of a tap is the old one of the tap before, plus `table[row, tap * LANES :]`, plus
    `matrix[position] @ weights[tap * matrix.shape[1] :]`. That product is unrolled for as many of its first columns as
    the tuple `unrolled` has items, so that their weights can stay in registers.
    """

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        number = cgutils.intp_t
        columns = builder.extract_value(context.make_array(matrix)(context, builder, arguments[2]).shape, 1)
        at_table, at_matrix, at_weights = (addresses(context, builder, signature, arguments, i) for i in (0, 2, 4))

        def add_column(column: ir.Value) -> None:
            factor = emit_broadcast(builder, at_matrix(arguments[3], column))
            for tap, term in enumerate(terms):
                place = at_weights(builder.add(builder.mul(number(tap), columns), column), number(0))
                operands = [factor, builder.load(place, align=4), builder.load(term)]
                builder.store(emit_multiply_add(builder, operands), term)

        of_words = (builder.load(at_table(arguments[1], number(i * LANES)), align=4) for i in range(len(sums)))
        terms = [cgutils.alloca_once_value(builder, each) for each in of_words]
        for column in range(len(unrolled)):
            add_column(number(column))
        with cgutils.for_range(builder, columns, number(len(unrolled))) as loop:
            add_column(loop.index)
        first, *later = map(builder.load, terms)
        later = [builder.fadd(builder.extract_value(arguments[5], tap), term) for tap, term in enumerate(later)]
        return context.make_tuple(builder, sums, [first, *later])

    return sums(table, types.intp, matrix, types.intp, weights, sums, unrolled), build
