"""The loops of lingCNN's lexicon features: finding listed phrases and skip-n-grams, and summing scores by text."""

import numba
import numpy as np

from lingtext.kernels.hash_table import find_position
from lingtext.kernels.hashing import combine

# Bit flags for the sides of a skip-n-gram on which a word or a two-word phrase is listed.
LEFT, RIGHT = 1, 2
# Candidates are looked up this many at a time, so that the waits for memory overlap.
_BATCH = 512

Table = tuple[np.ndarray, np.ndarray, np.ndarray]  # the keys and the slots of a hash table, and each key's score


@numba.njit(cache=True, nogil=True)
def pair_hash(left, right):  # type: ignore[no-untyped-def]
    """Hashes a skip-n-gram from the hashes of its two sides."""
    return combine(combine(left, np.uint64(0)), right)


@numba.njit(cache=True, nogil=True)
def score_phrases(tokens: np.ndarray, offsets: np.ndarray, table: Table, longest: int) -> np.ndarray:
    """Returns float32 [tokens, 2]: the sum of the scores of the listed phrases that hold a token, and their number."""
    totals, count = np.zeros((len(tokens), 2), np.float32), 0
    keys, spans = np.empty(_BATCH + longest, np.uint64), np.zeros((_BATCH + longest, 4), np.int64)
    for text in range(len(offsets) - 1):
        for first in range(offsets[text], offsets[text + 1]):
            key = tokens[first]
            for last in range(first + 1, min(first + longest, offsets[text + 1])):
                keys[count] = key = combine(key, tokens[last])  # equals `hash_ngram`, without hashing its start again
                spans[count, 0], spans[count, 1] = first, last + 1
                count += 1
            if count >= _BATCH:
                count = _add_listed(totals, keys[:count], spans, table)
    _add_listed(totals, keys[:count], spans, table)
    return totals


@numba.njit(cache=True, nogil=True)
def score_pairs(units: np.ndarray, roles: np.ndarray, offsets: np.ndarray, table: Table, window: int) -> np.ndarray:
    """Does for skip-n-grams what `score_phrases` does for phrases.

    `units` (hashes) and `roles` (side flags) are [tokens, 2], for the unigram and the bigram that start at a token.
    """
    totals, count, most = np.zeros((len(units), 2), np.float32), 0, _BATCH + 2 * min(window, len(units)) + 1
    keys, spans = np.empty(most, np.uint64), np.empty((most, 4), np.int64)
    for text in range(len(offsets) - 1):
        stop = offsets[text + 1]
        for left in range(offsets[text], stop):
            for left_extra in range(2):
                if not roles[left, left_extra] & LEFT:
                    continue
                nearest, unit = left + left_extra + 2, units[left, left_extra]  # at least one token is skipped
                for right in range(nearest, min(nearest + window, stop)):
                    for right_extra in range(2):
                        # Every candidate is written, and only those that may be listed are kept: a branch costs more.
                        at = np.uint64(count)
                        keys[at] = pair_hash(unit, units[np.uint64(right), right_extra])
                        spans[at, 0], spans[at, 1] = left, left + left_extra + 1
                        spans[at, 2], spans[at, 3] = right, right + right_extra + 1
                        count += (roles[np.uint64(right), right_extra] >= RIGHT) & (right + right_extra < stop)
                if count >= _BATCH:
                    count = _add_listed(totals, keys[:count], spans, table)
    _add_listed(totals, keys[:count], spans, table)
    return totals


@numba.njit(cache=True, nogil=True)
def _add_listed(totals: np.ndarray, candidates: np.ndarray, spans: np.ndarray, table: Table) -> int:
    """Adds each listed candidate's score, and 1, to the tokens in its two ranges `spans` [candidates, 4]. Returns 0."""
    keys, slots, scores = table
    kept, count, mask = np.empty(len(candidates) + 1, np.uint32), 0, np.uint64(len(slots) - 1)
    for i in range(len(candidates)):  # most candidates meet an empty slot
        kept[np.uint64(count)] = i
        count += slots[candidates[i] & mask] != 0
    found = np.empty(count, np.int64)
    for j in range(count):
        found[j] = slots[candidates[kept[j]] & mask] - 1
        found[j] = found[j] if keys[np.uint64(found[j])] == candidates[kept[j]] else -1
    for j in range(count):
        i = kept[j]
        if (position := found[j] if found[j] >= 0 else find_position(keys, slots, candidates[i])) >= 0:
            for side in (0, 2):
                for token in range(np.uint64(spans[i, side]), np.uint64(spans[i, side + 1])):
                    totals[token, 0] += scores[position]
                    totals[token, 1] += 1
    return 0


@numba.njit(cache=True, nogil=True)
def summarise(
    out: np.ndarray, listed: np.ndarray, scores: np.ndarray, groups: np.ndarray, rows: np.ndarray, by_polarity: bool
) -> None:
    """Fills `out` [texts, groups, 4] with the count, sum, maximum and last score of the tokens in a lexicon.

    `groups` [tokens, 4] has the groups that each token is in, or -1. With `by_polarity`, the last two groups are the
    positive and the negative words.
    """
    for token in range(len(rows)):
        if listed[token]:
            text, score = np.uint32(rows[token]), scores[token]
            for i in range(groups.shape[1]):
                if groups[token, i] >= 0:
                    _add_score(out, text, np.uint32(groups[token, i]), score)
            if by_polarity and score != 0:
                _add_score(out, text, np.uint32(out.shape[1] - 1 - (score > 0)), abs(score))


@numba.njit(cache=True, nogil=True, inline="always")
def _add_score(out: np.ndarray, text: int, group: int, score: float) -> None:
    out[text, group, 2] = max(score, out[text, group, 2]) if out[text, group, 0] else score
    out[text, group, 0] += 1
    out[text, group, 1] += score
    out[text, group, 3] = score
