"""The loops of a transformer encoder, over the tokens of several texts that lie end to end without padding.

Each matrix has a row for each token, and comes from `tiled_zeros`, so a product may run past the last token.
`lingtext.models.encoder` is the plain reference.

BLAS is not used, because it repacks its right-hand matrix on every call and starts threads of its own. Here the weights
are packed once into *panels* of LANES columns, and the bias and GELU are applied while the results are in the cache.
"""

import numpy as np
from numba.extending import register_jitable

from lingtext.kernels.compiling import compiled
from lingtext.kernels.lanes import (
    LANES,
    add,
    aligned_rows,
    largest,
    load,
    maximum,
    multiply_add,
    splat,
    store,
    total,
    where_greater,
    whole_vectors,
)
from lingtext.kernels.tiles import BYTE, TILE_ROWS, multiply

_compiled = compiled(fastmath={"reassoc", "contract", "nsz", "nnan"}, error_model="numpy")
MASKED = np.float32(-1e30)  # an attention score that gets no weight
_BLOCK_ROWS = 48  # whole tiles, whose inputs and outputs stay in the second-level cache
# A vector is scaled to this length before it is rounded to int16. So no value overflows, and nor does a dot product.
_INT16_LENGTH = 32_000
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)[None]
_f, _u = np.float32, np.uint64


@register_jitable
def tiled_zeros(rows: int, columns: int) -> np.ndarray:
    """Returns float32 zeros with the columns rounded up to LANES, and TILE_ROWS spare rows for products to overrun."""
    return aligned_rows(rows + TILE_ROWS, columns)


def panels_of(matrix: np.ndarray) -> np.ndarray:
    """Cuts a matrix [rows, columns] into panels of LANES columns, and stacks them: [panels * rows, LANES]."""
    rows, columns = matrix.shape
    whole = np.pad(matrix, [(0, 0), (0, -columns % LANES)]).reshape(rows, -1, LANES)
    panels = aligned_rows(whole.size // LANES, LANES)
    panels.reshape(-1, rows, LANES)[:] = whole.swapaxes(0, 1)
    return panels


def integer_panels_of(matrix: np.ndarray, in_bytes: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """Rounds a matrix to int16 or int8.

    Returns:
        Panels in which several rows share each float32, each column's unit and its sum, and `in_bytes` itself.
    """
    sizes = np.abs(matrix).max(axis=0) if in_bytes else np.linalg.norm(matrix, axis=0)
    units = sizes.clip(1e-30) / _f(127 if in_bytes else _INT16_LENGTH)
    rounded = np.rint(matrix / units).astype(np.int16)
    by_column = np.pad(rounded.astype(BYTE if in_bytes else np.int16).T, [(0, 0), (0, -len(matrix) % 4)])
    sums = units * rounded.sum(axis=0, dtype=np.float32)
    return panels_of(np.ascontiguousarray(by_column).view(np.float32).T), units, sums, in_bytes


@_compiled
def linear(inputs: np.ndarray, panels: np.ndarray, bias: np.ndarray, out: np.ndarray, with_gelu: bool) -> None:
    """Sets `out` to `inputs` times the weights, given as `panels_of` returns them, plus the bias."""
    count = len(inputs) - TILE_ROWS
    for first in range(0, count, _BLOCK_ROWS):
        rows = min(_BLOCK_ROWS, count - first)
        _times_panels(inputs, first, rows, panels, len(panels) * LANES // out.shape[1], len(bias), out[first:])
        for row in range(first, first + rows):
            _finish(out[row], bias, with_gelu)


@_compiled
def linear_in_integers(
    inputs: np.ndarray,
    panels: np.ndarray,
    units: np.ndarray,
    sums: np.ndarray,
    in_bytes: bool,
    bias: np.ndarray,
    out: np.ndarray,
    with_gelu: bool,
) -> None:
    """Is `linear` for the weights of `integer_panels_of`. Each row is rounded by itself, whatever the other rows."""
    count, depth = len(inputs) - TILE_ROWS, len(panels) * LANES // out.shape[1]
    rounded, scales = np.zeros((_BLOCK_ROWS, depth), np.float32), np.zeros((_BLOCK_ROWS, 2), np.float32)
    as_bytes, as_int16 = rounded.view(BYTE), rounded.view(np.int16)
    for first in range(0, count, _BLOCK_ROWS):
        rows, block = min(_BLOCK_ROWS, count - first), out[first:]
        for i in range(rows):
            if in_bytes:
                scales[i, 0], scales[i, 1] = _round_to_bytes(inputs[first + i], as_bytes[i])
            else:
                scales[i, 0] = _round_to_int16(inputs[first + i], as_int16[i])
        if in_bytes:
            _times_panels(as_bytes, 0, rows, panels, depth, out.shape[1], block)
        else:
            _times_panels(as_int16, 0, rows, panels, depth, out.shape[1], block)
        for i in range(rows):
            values, unit, lowest = block[i], scales[i, 0], scales[i, 1]
            for j in range(len(units)):
                values[j] = values[j] * (unit * units[j]) + lowest * sums[j]
            _finish(values, bias, with_gelu)


@_compiled
def _round_to_int16(values: np.ndarray, rounded: np.ndarray) -> np.float32:
    """Fills `rounded` from the values, and returns its unit."""
    squares = _f(1e-30)
    for j in range(len(rounded)):
        squares += values[j] * values[j]
    factor = _f(_INT16_LENGTH / np.sqrt(squares))
    for j in range(len(rounded)):
        rounded[j] = np.int32(np.rint(values[j] * factor))
    return _f(1) / factor


@_compiled
def _round_to_bytes(values: np.ndarray, rounded: np.ndarray) -> tuple[np.float32, np.float32]:
    """Fills `rounded` with each value's steps above the lowest, from 0 to 255. Returns the step and the lowest."""
    lowest, highest = _extremes(values[: len(rounded)])
    factor = _f(255) / max(highest - lowest, _f(1e-30))
    for j in range(len(rounded)):
        rounded[j] = np.int32(np.rint((values[j] - lowest) * factor))
    return _f(1) / factor, lowest


@_compiled
def _finish(values: np.ndarray, bias: np.ndarray, with_gelu: bool) -> None:
    if with_gelu:
        for j in range(len(bias)):
            values[j] = _gelu(values[j] + bias[j])
    else:
        for j in range(len(bias)):
            values[j] += bias[j]


@_compiled
def _times_panels(
    left: np.ndarray, first: int, rows: int, panels: np.ndarray, depth: int, columns: int, out: np.ndarray
) -> None:
    """Sets `out[:rows, :columns]` to `left[first : first + rows, :depth]` times panels of `depth` rows each."""
    multiply(left, first, rows, panels, depth, whole_vectors(columns) // LANES, out)


@_compiled
def add_and_normalise(
    residual: np.ndarray, change: np.ndarray, scale: np.ndarray, shift: np.ndarray, epsilon: float, out: np.ndarray
) -> None:
    """Adds `residual` to `change`, and sets `out` to the layer norm of that sum. `out` may be `residual`."""
    size = len(scale)
    for row in range(len(change) - TILE_ROWS):
        mean, squares = _f(0), _f(0)
        for j in range(size):
            change[row, j] += residual[row, j]
            mean += change[row, j]
        mean /= _f(size)
        for j in range(size):
            squares += (change[row, j] - mean) * (change[row, j] - mean)
        factor = _f(1 / np.sqrt(squares / size + epsilon))
        for j in range(size):
            out[row, j] = (change[row, j] - mean) * factor * scale[j] + shift[j]


@_compiled
def rotate(qkv: np.ndarray, size: int, positions: np.ndarray, cosines: np.ndarray, sines: np.ndarray) -> None:
    """Applies rotary position embeddings to the queries and keys. The tables are [positions, head size / 2]."""
    half = cosines.shape[1]
    for row, position in enumerate(positions):
        for start in range(0, 2 * size, 2 * half):
            low, high = qkv[row, start : start + half], qkv[row, start + half : start + 2 * half]
            for j in range(half):
                cosine, sine = cosines[position, j], sines[position, j]
                low[j], high[j] = low[j] * cosine - high[j] * sine, high[j] * cosine + low[j] * sine


@_compiled
def attend(qkv: np.ndarray, size: int, offsets: np.ndarray, biases: np.ndarray, out: np.ndarray) -> None:
    """Sets `out` to each token's self-attention within its text.

    Args:
        qkv: Each token's query, key and value, of `size` each.
        size: The encoder's hidden size.
        offsets: [texts + 1], where each text starts.
        biases: [heads, 2 * longest text - 1 + LANES], added to a score by the key's distance from the query, from the
            most negative on. The last LANES columns are read but not used.
        out: Gets the heads' outputs, side by side.
    """
    depth, longest = size // len(biases), (biases.shape[1] - LANES + 1) // 2
    factor, zeros = splat(1 / np.sqrt(depth)), splat(0)
    queries, mixed = tiled_zeros(longest, depth), tiled_zeros(longest, depth)
    # The keys, transposed, and the values are both kept as panels.
    keys = tiled_zeros(whole_vectors(longest) // LANES * depth, LANES)
    values = tiled_zeros(whole_vectors(depth) // LANES * longest, LANES)
    room, totals = tiled_zeros(_BLOCK_ROWS, longest).reshape(-1), np.zeros(_BLOCK_ROWS, np.float32)
    for text in range(len(offsets) - 1):
        start, length = offsets[text], offsets[text + 1] - offsets[text]
        width = whole_vectors(length)
        scores = room[: _BLOCK_ROWS * width].reshape(_BLOCK_ROWS, width)
        for head in range(len(biases)):
            column = head * depth
            for i in range(length):
                for j in range(0, depth, LANES):  # what this copies from beyond the head is not used
                    store(queries, i, j, multiply_add(load(qkv, start + i, column + j), factor, zeros))
                    store(values, j // LANES * length + i, 0, load(qkv, start + i, 2 * size + column + j))
                row, panel, lane = _u(start + i), _u(i // LANES * depth), _u(i % LANES)
                for j in range(_u(depth)):
                    keys[panel + j, lane] = qkv[row, _u(size + column) + j]
            for first in range(0, length, _BLOCK_ROWS):
                rows = min(_BLOCK_ROWS, length - first)
                _times_panels(queries, first, rows, keys, depth, length, scores)
                _exponentiate(scores[:rows], length, biases, head, longest - 1 - first, totals)
                _times_panels(scores, 0, rows, values, length, depth, mixed)
                for i in range(rows):
                    row, share = start + first + i, _f(1) / totals[i]
                    for j in range(0, depth - LANES + 1, LANES):
                        store(out, row, column + j, multiply_add(load(mixed, i, j), splat(share), zeros))
                    for j in range(depth - depth % LANES, depth):
                        out[row, column + j] = mixed[i, j] * share


@_compiled
def _exponentiate(scores: np.ndarray, length: int, biases: np.ndarray, head: int, at: int, totals: np.ndarray) -> None:
    """Replaces the first `length` scores of each row by their softmax's numerators, whose sums go in `totals`.

    Row i first gets the head's biases from column `at - i` on. A row is too short for the auto-vectoriser.
    """
    masked, numbers = splat(MASKED), load(_LANE_NUMBERS, 0, 0)
    for i in range(len(scores)):
        top = masked
        for j in range(0, length, LANES):
            own = where_greater(
                splat(length - j), numbers, add(load(scores, i, j), load(biases, head, at - i + j)), masked
            )
            top = maximum(own, top)
            store(scores, i, j, own)
        top = largest(top)
        for j in range(0, length, LANES):
            store(scores, i, j, multiply_add(top, splat(-1), load(scores, i, j)))
    flat = scores.reshape(-1)
    for j in range(len(flat)):
        flat[j] = exp(flat[j])
    for i in range(len(scores)):
        sums = splat(0)
        for j in range(0, length, LANES):
            sums = add(sums, load(scores, i, j))
        totals[i] = total(sums)


@_compiled
def _extremes(values: np.ndarray) -> tuple[np.float32, np.float32]:
    # LLVM vectorises a maximum of integers only. Flipping a negative float's lower bits orders them like the floats.
    bottom, top = np.int32(2**31 - 1), np.int32(-(2**31))
    for j in range(len(values)):
        ordered = _flipped(_f(values[j]).view(np.int32))
        bottom, top = min(bottom, ordered), max(top, ordered)
    return np.int32(_flipped(bottom)).view(np.float32), np.int32(_flipped(top)).view(np.float32)


@_compiled
def _flipped(bits: int) -> np.int32:
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


# The C library's exp and erf take one number at a time. These two can be vectorised, and are as exact as float32.


@_compiled
def exp(x: np.float32) -> np.float32:
    """Returns e^x for x <= 0, as a power of 2 times a Taylor series. Below e^-60 it is 0, to avoid subnormals."""
    bounded = x if x > _f(-60) else _f(-60)
    power = np.floor(bounded * _f(1 / np.log(2)) + _f(0.5))
    rest, series = bounded - power * _f(np.log(2)), _f(1 / 720)
    for coefficient in (_f(1 / 120), _f(1 / 24), _f(1 / 6), _f(1 / 2), _f(1), _f(1)):
        series = series * rest + coefficient
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32) if x > _f(-60) else _f(0)


@_compiled
def _gelu(x: np.float32) -> np.float32:
    """Returns x times the normal distribution function at x, by Abramowitz and Stegun's formula 7.1.28."""
    size = abs(x) if abs(x) < _f(8) else _f(8)
    z, series = size * _f(np.sqrt(0.5)), _f(0.0000430638)
    for coefficient in (0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784, 1.0):
        series = series * z + _f(coefficient)
    for _ in range(4):
        series *= series
    return (x if x > 0 else _f(0)) - _f(0.5) * size / series
