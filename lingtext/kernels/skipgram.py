"""Skip-gram with negative sampling (Mikolov et al. 2013), as one small matrix product for each window.

All the words of a window share one draw of negatives. They are then all multiplied by the same few output vectors,
which are fetched from memory once and not once for each word.

Threads that shared the tables freely would give another result on every run. So the vocabulary is split into a few
*parts*, and the text is cut into short rounds. In a round, each part trains the windows around its own words, with
negatives from its own words, so no two parts touch one output vector. Each changes its own copy of the input vectors,
and the changes are merged when the round ends. The result is the same on any number of cores.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lingtext.core.parallel import in_parallel
from lingtext.kernels.compiling import compiled
from lingtext.kernels.hashing import combine
from lingtext.kernels.lanes import (
    LANES,
    add_scaled,
    aligned_rows,
    empty_rows,
    load,
    multiply_add,
    prefetch_row,
    splat,
    store,
    total,
)

# These are the defaults of the word2vec toolkit.
_NEGATIVES, _RATE, _SUBSAMPLING, _NOISE_POWER = 5, 0.025, 1e-3, 0.75
_TARGETS = 1 + _NEGATIVES
# The sigmoid is looked up, in a table with this many steps per unit. Logits are clipped to the limit.
_LOGIT_LIMIT, _STEPS_PER_UNIT = 8, 64
_SIGMOID = 1 / (
    1 + np.exp(-np.linspace(-_LOGIT_LIMIT, _LOGIT_LIMIT, 2 * _LOGIT_LIMIT * _STEPS_PER_UNIT + 1, dtype="f"))
)
# A part needs many words to draw its negatives from, and each further part adds to the cost of merging.
_WORDS_IN_PART, _MOST_PARTS, _NOISE_SLOTS = 2000, 8, 1 << 17
_TOKENS_IN_ROUND, _LEAST_ROUNDS = 100_000, 20
# Roughly the curvature of one pair's loss. It says how soon a vector's steps in one round converge.
_CURVATURE = 2.0


class Round(NamedTuple):
    """The windows of one round, after frequent words have been subsampled."""

    words: np.ndarray  # int32 [distinct words]
    tokens: np.ndarray  # int32 [tokens]: positions in `words`
    windows: np.ndarray  # int32 [tokens, 3]: each window's first token, its centre and its end, grouped by part
    part_starts: np.ndarray  # int64 [parts + 1]: where each part's windows start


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
        self._keep = np.sqrt(rarity) + rarity  # [words]: the chance that a token survives subsampling
        self._parts = parts = int(np.clip(len(counts) // _WORDS_IN_PART, 1, _MOST_PARTS))
        self._noise = np.empty((parts, _NOISE_SLOTS), np.int32)  # each part's table for drawing negatives
        for part in range(parts):
            mass = np.cumsum(counts[part::parts] ** _NOISE_POWER)
            self._noise[part] = part + parts * mass.searchsorted(
                (np.arange(_NOISE_SLOTS) + 0.5) * mass[-1] / _NOISE_SLOTS
            )
        self._inputs, self._outputs = aligned_rows(len(counts), size), aligned_rows(len(counts), size)
        self._inputs[:, :size] = self._random.uniform(-1, 1, (len(counts), size)) / size
        self._copies = empty_rows(0, size)

    @property
    def vectors(self) -> np.ndarray:
        """A copy of the word vectors, float32 [words, size]."""
        return self._inputs[:, : self._size].copy()

    def train(self, epochs: int) -> Iterator[int]:
        """Trains on shuffled texts, at a learning rate that falls to zero. Yields the number of texts in each round."""
        texts = len(self._offsets) - 1
        count = min(texts, max(_LEAST_ROUNDS, len(self._ids) // _TOKENS_IN_ROUND))
        chunks = (rows for _ in range(epochs) for rows in np.array_split(self._random.permutation(texts), count))

        def draw(numbered: tuple[int, np.ndarray]) -> tuple[int, Round]:
            seed, rows = numbered
            return len(rows), _draw_round(self._ids, self._offsets, rows, self._keep, self._window, self._parts, seed)

        for number, (size, drawn) in enumerate(in_parallel(draw, enumerate(chunks))):
            self._train_round(drawn, np.float32(_RATE * (1 - (number + 0.5) / (count * epochs))), number)
            yield size

    def _train_round(self, drawn: Round, rate: np.float32, number: int) -> None:
        parts, words = self._parts, len(drawn.words)
        if len(self._copies) < parts * words:
            self._copies = empty_rows(2 * parts * words, self._size)
        copies = self._copies[: parts * words].reshape(parts, words, self._copies.shape[1])
        pairs = np.zeros((parts, words), np.int32)  # how many steps each copy has taken

        def train(part: int) -> None:
            tables, seed = (self._inputs, copies[part], self._outputs), number * parts + part
            _train_part(tables, pairs[part], drawn, part, self._noise[part], rate, self._window, seed)

        def merge(share: int) -> None:
            first, stop = share * words // parts, (share + 1) * words // parts
            merge_copies(self._inputs, drawn.words, copies, pairs, rate, first, stop)

        for phase in (train, merge):
            list(in_parallel(phase, range(parts)))


@compiled(inline="always")
def _seeded(seed: int) -> np.ndarray:
    return np.full(1, combine(np.uint64(seed), np.uint64(1)), np.uint64)


@compiled(inline="always")
def _draw(state: np.ndarray) -> np.int64:
    """Advances a linear congruential generator, and returns its top 32 bits."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(state[0] >> np.uint64(32))


@compiled()
def _draw_round(
    ids: np.ndarray, offsets: np.ndarray, rows: np.ndarray, keep: np.ndarray, window: int, parts: int, seed: int
) -> Round:
    """Subsamples the texts in `rows`, and draws the radius of each window."""
    state, most = _seeded(-1 - seed), 0
    for row in rows:
        most += offsets[row + 1] - offsets[row]
    words, tokens, unsorted = np.empty(most, np.int32), np.empty(most, np.int32), np.empty((most, 3), np.int32)
    places, part_starts = np.zeros(len(keep), np.int32), np.zeros(parts + 1, np.int64)  # a word's place, plus 1
    distinct = count = 0
    for row in rows:
        first = count
        for at in range(offsets[row], offsets[row + 1]):
            tokens[count] = word = ids[at]
            count += _draw(state) < keep[word] * 2.0**32
        for centre in range(first, count):
            word, radius = tokens[centre], 1 + (_draw(state) * window >> 32)
            if not places[word]:
                words[distinct] = word
                places[word] = distinct = distinct + 1
            tokens[centre], part = places[word] - 1, np.uint32(word) % np.uint32(parts)
            unsorted[centre, 0], unsorted[centre, 1] = max(first, centre - radius), part
            unsorted[centre, 2] = min(count, centre + radius + 1)
            part_starts[part + 1] += 1
    for number in range(parts):
        part_starts[number + 1] += part_starts[number]
    windows, filled = np.empty((count, 3), np.int32), part_starts.copy()
    for centre in range(count):
        at = filled[unsorted[centre, 1]]
        windows[at, 0], windows[at, 1], windows[at, 2] = unsorted[centre, 0], centre, unsorted[centre, 2]
        filled[unsorted[centre, 1]] += 1
    return Round(words[:distinct], tokens[:count], windows, part_starts)


@compiled()
def _train_part(
    tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    pairs: np.ndarray,
    drawn: Round,
    part: int,
    noise: np.ndarray,
    rate: float,
    window: int,
    seed: int,
) -> None:
    """Trains one part's windows. An input vector is copied when it is first read, and only its copy changes."""
    (inputs, copies, outputs), (words, tokens, windows, part_starts) = tables, drawn
    for at in range(part_starts[part], part_starts[part + 1]):
        for position in range(windows[at, 0], windows[at, 2]):
            pairs[np.uint32(tokens[np.uint32(position)])] += position != windows[at, 1]
    for word in range(len(words)):
        for column in range(0, inputs.shape[1] if pairs[word] else 0, LANES):
            store(copies, word, column, load(inputs, words[word], column))

    state, upcoming = _seeded(seed), noise[:_TARGETS].copy()
    context, targets = np.empty(2 * window, np.int32), np.empty(_TARGETS, np.int32)
    errors = np.empty((2 * window, _TARGETS), np.float32)
    for at in range(part_starts[part], part_starts[part + 1]):
        # The next window's rows are fetched now, so that they have arrived by then.
        following = min(at + 1, len(windows) - 1)
        prefetch_row(outputs, words[tokens[windows[following, 1]]])
        for position in range(windows[following, 0], windows[following, 2]):
            prefetch_row(copies, tokens[np.uint32(position)])
        for k in range(1, _TARGETS):
            targets[k], upcoming[k] = upcoming[k], noise[np.uint64(_draw(state) & (_NOISE_SLOTS - 1))]
            prefetch_row(outputs, upcoming[k])
        first, centre, count = windows[at, 0], windows[at, 1], windows[at, 2] - windows[at, 0] - 1
        targets[0] = words[tokens[centre]]
        for j in range(count):
            context[j] = tokens[np.uint32(first + j + (first + j >= centre))]
        train_window(copies, outputs, context, count, targets, rate, errors)


@compiled()
def merge_copies(
    inputs: np.ndarray, words: np.ndarray, copies: np.ndarray, pairs: np.ndarray, rate: float, first: int, stop: int
) -> None:
    """Adds the changes in the parts' `copies` [parts, words, size] to the input vectors of `words[first:stop]`.

    A rare word's changes add up. Each copy of a frequent word has already gone most of the way to its optimum, so their
    sum would overshoot, and their mean is right. `pairs` [parts, words] counts each copy's steps, by which the result
    is interpolated between the sum and the mean.
    """
    merged, width = empty_rows(1, inputs.shape[1]), inputs.shape[1]
    for word in range(first, stop):
        steps = progress = 0.0
        for part in range(len(pairs)):
            taken = _CURVATURE * rate * pairs[part, word]
            steps, progress = steps + taken, progress + taken / (1 + taken)
        if not steps:
            continue
        weight, kept = steps / (1 + steps) / progress, 1.0
        for column in range(0, width, LANES):
            store(merged, 0, column, splat(0))
        for part in range(len(pairs)):
            if pairs[part, word]:
                add_scaled(merged, 0, 0, weight, copies[part], word, width)
                kept -= weight
        for column in range(0, width, LANES):
            old = load(inputs, words[word], column)
            store(inputs, words[word], column, multiply_add(splat(kept), old, load(merged, 0, column)))


@compiled(inline="always")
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
    unrolled by hand, which keeps their vectors in registers.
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


@compiled(inline="always")
def _sigmoid(logit: float) -> float:
    place = logit * np.float32(_STEPS_PER_UNIT) + np.float32(_LOGIT_LIMIT * _STEPS_PER_UNIT + 0.5)
    return _SIGMOID[min(np.uint32(max(place, np.float32(0))), np.uint32(len(_SIGMOID) - 1))]
