"""A vector of 16 floats for Numba kernels, where its auto-vectoriser leaves short loops slow.

The operations are LLVM's portable vector instructions, which it lowers to AVX-512, AVX2 or NEON as the processor
allows. They can be called only from compiled code, and they check no bounds.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_jitable, register_model

from lingtext.kernels.compiling import compiled, helper, inlined, target_features

LANES = 16
_VECTOR, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(cgutils.int32_t, LANES)
_MULTIPLY_ADD = f"llvm.fmuladd.v{LANES}f32"
_CACHE_LINE_BYTES = 64
# How many rows `multiply` takes at a time. Their sums must fit in the processor's vector registers.
TILE_ROWS = 8 if "avx512f" in target_features() else 6
_HOLDS_TWO_TILES = "avx512f" in target_features()
# What holds a factor of 8 bits. Without x86's VNNI, they are multiplied soonest as int16, with the same results.
_BYTE_PRODUCT_BITS = 512 if "avx512vnni" in target_features() else 256 if "avxvnni" in target_features() else 0
BYTE = np.uint8 if _BYTE_PRODUCT_BITS else np.int16


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: object, numba_type: _Lanes) -> None:
        super().__init__(manager, numba_type, _VECTOR)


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


def _address(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
    """Returns a pointer to `matrix[row, column]`, which are the first three arguments."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, index)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _is_matrix(value: types.Type) -> bool:
    return isinstance(value, types.Array) and (value.dtype, value.ndim, value.layout) == (types.float32, 2, "C")


@intrinsic
def load(_, matrix, row, column):  # type: ignore[no-untyped-def]
    """Returns `matrix[row, column : column + LANES]`."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        return builder.load(_address(context, builder, signature, arguments), typ=_VECTOR, align=4)

    return (_Lanes()(matrix, row, column), build) if _is_matrix(matrix) else None


@intrinsic
def store(_, matrix, row, column, values):  # type: ignore[no-untyped-def]
    """Sets `matrix[row, column : column + LANES]`."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return (types.void(matrix, row, column, values), build) if _is_matrix(matrix) else None


@intrinsic
def prefetch(_, matrix, row, column):  # type: ignore[no-untyped-def]
    """Starts to bring `matrix[row, column]`, of any type, into the cache. It may lie beyond the matrix."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        pointer = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 3, 1)]  # LLVM's flags: a read, all caches, data
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, *options])

    return (types.void(matrix, row, column), build) if (matrix.ndim, matrix.layout) == (2, "C") else None


@intrinsic
def splat(_, value):  # type: ignore[no-untyped-def]
    """Returns a vector with the number in every lane."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        return _splat(builder, context.cast(builder, arguments[0], signature.args[0], types.float32))

    return _Lanes()(value), build


def _splat(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    first = builder.insert_element(_VECTOR(None), number, cgutils.int32_t(0))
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

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        return _call(builder, _MULTIPLY_ADD, _VECTOR, arguments)

    return _Lanes()(left, right, addend), build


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
            other = builder.shuffle_vector(vector, vector, _INTEGERS([lane ^ step for lane in range(LANES)]))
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


@compiled(inline="always")
def multiply(
    left: np.ndarray, first: int, rows: int, right: np.ndarray, start: int, stop: int, out: np.ndarray, column: int
) -> None:
    """Sets `out[:rows, column : column + LANES]` to `left[first : first + rows] @ right[start:stop]`.

    `right` is [..., LANES]. If `stop - start` exceeds the length of a row of `left`, each row runs on into the next
    rows, which makes this a convolution. Up to TILE_ROWS - 1 further rows are read and written.
    """
    for row in range(0, rows, TILE_ROWS):
        sums = _zero_tile()
        for inner in range(start, stop):
            sums = _add_outer_product(left, first + row, inner - start, load(right, inner, 0), sums)
        for i in range(TILE_ROWS):
            store(out, row + i, column, sums[i])


@helper
def multiply_tall(left: np.ndarray, rows: int, right: np.ndarray, size: int, out: np.ndarray) -> None:
    """Does `multiply` for each `size` rows of `right`, into successive LANES of `out`, and reads `left` only once.

    It suits a `left` that is too large for the cache.
    """
    vectors = out.shape[1] // LANES
    paired = vectors // 2 * 2 if _HOLDS_TWO_TILES else 0
    for row in range(0, rows, TILE_ROWS):
        for vector in range(0, paired, 2):
            _multiply_tile(left, row, right, size, out, vector, True)
        for vector in range(paired, vectors):
            _multiply_tile(left, row, right, size, out, vector, False)


@inlined
def _multiply_tile(
    left: np.ndarray, row: int, right: np.ndarray, size: int, out: np.ndarray, vector: int, with_next: bool
) -> None:
    sums = next_sums = _zero_tile()
    for inner in range(size):
        prefetch(left, row + 4 * TILE_ROWS, inner * TILE_ROWS)  # the processor does not foresee reads down several rows
        sums = _add_outer_product(left, row, inner, load(right, vector * size + inner, 0), sums)
        if with_next:
            next_sums = _add_outer_product(left, row, inner, load(right, (vector + 1) * size + inner, 0), next_sums)
    for i in range(TILE_ROWS):
        store(out, row + i, vector * LANES, sums[i])
        if with_next:
            store(out, row + i, (vector + 1) * LANES, next_sums[i])


@compiled(inline="always")
def multiply_integers(
    left: np.ndarray, rows: int, right: np.ndarray, start: int, out: np.ndarray, column: int, in_bytes: bool
) -> None:
    """Is like `multiply`, but each float32 of the factors holds several integers, whose products an int32 sums.

    They are int16, or if `in_bytes`, numbers from 0 to 255 on the left and from -127 to 127 on the right, each a BYTE.
    """
    for row in range(0, rows, TILE_ROWS):
        sums = _zero_tile()
        if in_bytes:
            for inner in range(left.shape[1]):
                sums = _add_outer_product_of_bytes(left, row, inner, load(right, start + inner, 0), sums)
        else:
            for inner in range(left.shape[1]):
                sums = _add_outer_product_of_pairs(left, row, inner, load(right, start + inner, 0), sums)
        for i in range(TILE_ROWS):
            store(out, row + i, column, _from_integers(sums[i]))


_TILE = types.UniTuple(_Lanes(), TILE_ROWS)


@intrinsic
def _zero_tile(_):  # type: ignore[no-untyped-def]
    return _TILE(), lambda context, *_: context.get_constant_null(_TILE)


def _outer_product_with(accumulate: Callable[[ir.IRBuilder, list[ir.Value]], ir.Value]) -> Callable:
    """Returns an operation that gives `accumulate(matrix[row + i, column], vector, sums[i])` for each row of a tile."""

    @intrinsic
    def add_outer_product(_, matrix, row, column, vector, sums):  # type: ignore[no-untyped-def]
        def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
            matrix, row, column, vector, sums = arguments
            for i in range(TILE_ROWS):
                address = _address(context, builder, signature, (matrix, builder.add(row, row.type(i)), column))
                number = builder.load(builder.bitcast(address, ir.FloatType().as_pointer()))
                operands = [_splat(builder, number), vector, builder.extract_value(sums, i)]
                sums = builder.insert_value(sums, accumulate(builder, operands), i)
            return sums

        return (_TILE(matrix, row, column, vector, sums), build) if _is_matrix(matrix) else None

    return add_outer_product


def _multiply_add_pairs(builder: ir.IRBuilder, operands: list[ir.Value]) -> ir.Value:
    """In each lane, adds the dot product of two pairs of int16 to an int32. x86 has one instruction for the product."""
    pairs, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(factor, pairs), wide) for factor in operands[:2]))
    halves = (builder.shuffle_vector(products, products, _INTEGERS(list(range(i, 2 * LANES, 2)))) for i in (0, 1))
    return builder.bitcast(builder.add(builder.add(*halves), builder.bitcast(operands[2], _INTEGERS)), _VECTOR)


def _multiply_add_bytes(builder: ir.IRBuilder, operands: list[ir.Value]) -> ir.Value:
    """In each lane, adds the dot product of four unsigned and four signed bytes to an int32, as VNNI does."""
    size, parts = _BYTE_PRODUCT_BITS // 32, []
    lanes, four_each = ir.VectorType(cgutils.int32_t, size), ir.VectorType(cgutils.int8_t, 4 * size)
    for first in range(0, LANES, size):
        left, right, sums = (builder.shuffle_vector(v, v, lanes(list(range(first, first + size)))) for v in operands)
        given = [builder.bitcast(sums, lanes), builder.bitcast(left, four_each), builder.bitcast(right, four_each)]
        parts.append(_call(builder, f"llvm.x86.avx512.vpdpbusd.{_BYTE_PRODUCT_BITS}", lanes, given))
    return builder.bitcast(builder.shuffle_vector(parts[0], parts[-1], _INTEGERS(list(range(LANES)))), _VECTOR)


_add_outer_product = _outer_product_with(lambda builder, operands: _call(builder, _MULTIPLY_ADD, _VECTOR, operands))
_add_outer_product_of_pairs = _outer_product_with(_multiply_add_pairs)
_add_outer_product_of_bytes = _outer_product_with(_multiply_add_bytes if _BYTE_PRODUCT_BITS else _multiply_add_pairs)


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

        def read(place: int, row: ir.Value, column: ir.Value, kind: ir.Type = _VECTOR) -> ir.Value:
            own = types.void(signature.args[place], types.intp, types.intp)
            address = _address(context, builder, own, [arguments[place], row, column])
            return builder.load(builder.bitcast(address, kind.as_pointer()), align=4)

        def add_column(column: ir.Value) -> None:
            factor = _splat(builder, read(2, arguments[3], column, ir.FloatType()))
            for tap, term in enumerate(terms):
                weight = read(4, builder.add(builder.mul(number(tap), columns), column), number(0))
                builder.store(_call(builder, _MULTIPLY_ADD, _VECTOR, [factor, weight, builder.load(term)]), term)

        terms = [cgutils.alloca_once_value(builder, read(0, arguments[1], number(i * LANES))) for i in range(len(sums))]
        for column in range(len(unrolled)):
            add_column(number(column))
        with cgutils.for_range(builder, columns, number(len(unrolled))) as loop:
            add_column(loop.index)
        first, *later = map(builder.load, terms)
        later = [builder.fadd(builder.extract_value(arguments[5], tap), term) for tap, term in enumerate(later)]
        return context.make_tuple(builder, sums, [first, *later])

    return sums(table, types.intp, matrix, types.intp, weights, sums, unrolled), build


@intrinsic
def _from_integers(_, values):  # type: ignore[no-untyped-def]
    """Returns the floats that equal the int32 in the lanes."""
    return _Lanes()(values), lambda _, builder, __, given: builder.sitofp(builder.bitcast(given[0], _INTEGERS), _VECTOR)


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, arguments: list[ir.Value]) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
