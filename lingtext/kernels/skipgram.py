"""Skip-gram with negative sampling (Mikolov et al. 2013), as one small matrix product for each window.

All the words of a window share one draw of negatives. The window's vectors then meet the same few output vectors,
which are fetched from memory once and not once for each word.
"""

from collections.abc import Iterator

import numba
import numpy as np

from lingtext.kernels.lanes import LANES, aligned_rows, load, multiply_add, prefetch, splat, store, total

# These are the defaults of the word2vec toolkit.
_NEGATIVES, _RATE, _SUBSAMPLING, _NOISE_POWER = 5, 0.025, 1e-3, 0.75
_TARGETS = 1 + _NEGATIVES
_NOISE_SLOTS = 1 << 20
# The sigmoid is looked up, in a table with this many steps per unit. Logits are clipped to the limit.
_LOGIT_LIMIT, _STEPS_PER_UNIT = 8, 64
_SIGMOID = 1 / (
    1 + np.exp(-np.linspace(-_LOGIT_LIMIT, _LOGIT_LIMIT, 2 * _LOGIT_LIMIT * _STEPS_PER_UNIT + 1, dtype="f"))
)
# A call covers about this many tokens, so that a progress bar moves and Ctrl-C takes effect.
_TOKENS_PER_CALL = 500_000


class Skipgram:
    """Trains word vectors on texts of word ids. The same inputs always give the same vectors.

    Args:
        ids: int32 [tokens], the words of all texts end to end.
        offsets: int64 [texts + 1], where each text starts in `ids`.
        size: The number of dimensions.
        window: The greatest distance between a word and one that it predicts.
    """

    def __init__(self, ids: np.ndarray, offsets: np.ndarray, size: int, window: int) -> None:
        self._ids, self._offsets, self._size, self._window = ids, offsets, size, window
        self._random = np.random.default_rng(0)
        counts = np.bincount(ids)
        rarity = _SUBSAMPLING * len(ids) / counts.clip(1)
        self._keep = np.sqrt(rarity) + rarity  # [words]: the chance that a token is not skipped as too frequent
        mass = np.cumsum(counts**_NOISE_POWER)
        self._noise = mass.searchsorted((np.arange(_NOISE_SLOTS) + 0.5) * mass[-1] / _NOISE_SLOTS).astype(np.int32)
        self._inputs, self._outputs = aligned_rows(len(counts), size), aligned_rows(len(counts), size)
        self._inputs[:, :size] = self._random.uniform(-1, 1, (len(counts), size)) / size

    @property
    def vectors(self) -> np.ndarray:
        """A copy of the word vectors, float32 [words, size]."""
        return self._inputs[:, : self._size].copy()

    def train(self, epochs: int) -> Iterator[int]:
        """Trains on shuffled texts, at a learning rate that falls to zero. Yields the size of each finished chunk."""
        texts, done = len(self._offsets) - 1, 0
        for _ in range(epochs):
            for rows in np.array_split(self._random.permutation(texts), 1 + len(self._ids) // _TOKENS_PER_CALL):
                rates = (_RATE * (1 - (done + np.arange(len(rows))) / (texts * epochs))).astype(np.float32)
                tables = self._inputs, self._outputs
                _train_texts(tables, self._ids, self._offsets, rows, rates, self._keep, self._noise, self._window, done)
                done += len(rows)
                yield len(rows)


@numba.njit(cache=True, nogil=True, inline="always")
def _draw(state: np.ndarray) -> np.int64:
    """Advances a linear congruential generator, and returns its top 32 bits."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(state[0] >> np.uint64(32))


@numba.njit(cache=True, nogil=True, inline="always")
def _prefetch_row(table: np.ndarray, row: int) -> None:
    for column in range(0, table.shape[1], LANES):
        prefetch(table, row, column)


@numba.njit(cache=True, nogil=True)
def _train_texts(
    tables: tuple[np.ndarray, np.ndarray],
    ids: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    rates: np.ndarray,
    keep: np.ndarray,
    noise: np.ndarray,
    window: int,
    seed: int,
) -> None:
    inputs, outputs = tables
    state = np.full(1, seed, np.uint64)
    context, targets = np.empty(2 * window, np.int32), np.empty(_TARGETS, np.int32)
    upcoming, words = noise[:_TARGETS].copy(), np.empty(0, np.int32)
    errors = np.empty((2 * window, _TARGETS), np.float32)
    for row, rate in zip(rows, rates):  # noqa: B905  (Numba's zip has no `strict`)
        if len(words) < offsets[row + 1] - offsets[row]:
            words = np.empty(2 * (offsets[row + 1] - offsets[row]), np.int32)
        length = 0
        for word in ids[offsets[row] : offsets[row + 1]]:
            if _draw(state) < keep[word] * 2.0**32:
                words[length] = word
                length += 1
                _prefetch_row(inputs, word)
                _prefetch_row(outputs, word)

        for centre in range(length):
            targets[0] = words[centre]
            for k in range(1, _TARGETS):  # negatives are drawn a window ahead, so that their rows have arrived
                targets[k], upcoming[k] = upcoming[k], noise[_draw(state) & (_NOISE_SLOTS - 1)]
                _prefetch_row(outputs, upcoming[k])
            reach, count = 1 + (_draw(state) * window >> 32), 0
            for position in range(max(0, centre - reach), min(length, centre + reach + 1)):
                if position != centre:
                    context[count] = words[position]
                    count += 1
            train_window(inputs, outputs, context, count, targets, rate, errors)


@numba.njit(cache=True, nogil=True, inline="always")
def train_window(
    inputs: np.ndarray,
    outputs: np.ndarray,
    context: np.ndarray,
    count: int,
    targets: np.ndarray,
    rate: float,
    errors: np.ndarray,
) -> None:
    """Takes one gradient step in which each of the first `count` words of `context` predicts `targets[0]`.

    The five other targets are the negatives. `errors` is scratch space, [at least count, 6]. The six targets are
    written out one by one, which keeps their vectors in registers.
    """
    a, b, c, d, e, f = targets[0], targets[1], targets[2], targets[3], targets[4], targets[5]
    for j in range(count):
        sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = splat(0)
        for column in range(0, inputs.shape[1], LANES):
            word = load(inputs, context[j], column)
            sum_a = multiply_add(word, load(outputs, a, column), sum_a)
            sum_b = multiply_add(word, load(outputs, b, column), sum_b)
            sum_c = multiply_add(word, load(outputs, c, column), sum_c)
            sum_d = multiply_add(word, load(outputs, d, column), sum_d)
            sum_e = multiply_add(word, load(outputs, e, column), sum_e)
            sum_f = multiply_add(word, load(outputs, f, column), sum_f)
        # A negative that happens to be the centre word is left out.
        errors[j, 0] = rate - rate * _sigmoid(total(sum_a))
        errors[j, 1] = -rate * _sigmoid(total(sum_b)) if b != a else np.float32(0)
        errors[j, 2] = -rate * _sigmoid(total(sum_c)) if c != a else np.float32(0)
        errors[j, 3] = -rate * _sigmoid(total(sum_d)) if d != a else np.float32(0)
        errors[j, 4] = -rate * _sigmoid(total(sum_e)) if e != a else np.float32(0)
        errors[j, 5] = -rate * _sigmoid(total(sum_f)) if f != a else np.float32(0)

    for column in range(0, inputs.shape[1], LANES):
        old_a, old_b, old_c = load(outputs, a, column), load(outputs, b, column), load(outputs, c, column)
        old_d, old_e, old_f = load(outputs, d, column), load(outputs, e, column), load(outputs, f, column)
        new_a, new_b, new_c, new_d, new_e, new_f = old_a, old_b, old_c, old_d, old_e, old_f
        for j in range(count):
            word = load(inputs, context[j], column)
            by_a, by_b, by_c = splat(errors[j, 0]), splat(errors[j, 1]), splat(errors[j, 2])
            by_d, by_e, by_f = splat(errors[j, 3]), splat(errors[j, 4]), splat(errors[j, 5])
            new_a, new_b = multiply_add(by_a, word, new_a), multiply_add(by_b, word, new_b)
            new_c, new_d = multiply_add(by_c, word, new_c), multiply_add(by_d, word, new_d)
            new_e, new_f = multiply_add(by_e, word, new_e), multiply_add(by_f, word, new_f)
            word = multiply_add(by_a, old_a, multiply_add(by_b, old_b, multiply_add(by_c, old_c, word)))
            word = multiply_add(by_d, old_d, multiply_add(by_e, old_e, multiply_add(by_f, old_f, word)))
            store(inputs, context[j], column, word)
        # The centre word is stored last, so that a negative which equals it does not undo its update.
        store(outputs, f, column, new_f)
        store(outputs, e, column, new_e)
        store(outputs, d, column, new_d)
        store(outputs, c, column, new_c)
        store(outputs, b, column, new_b)
        store(outputs, a, column, new_a)


@numba.njit(cache=True, nogil=True, inline="always")
def _sigmoid(logit: float) -> float:
    place = logit * np.float32(_STEPS_PER_UNIT) + np.float32(_LOGIT_LIMIT * _STEPS_PER_UNIT + 0.5)
    return _SIGMOID[min(np.uint32(max(place, np.float32(0))), np.uint32(len(_SIGMOID) - 1))]
