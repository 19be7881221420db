"""The loops of lingCNN's lexicon features: finding listed phrases and skip-n-grams, and summing scores by text."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from lingtext.kernels.compiling import compiled, helper
from lingtext.kernels.counting import longest_span
from lingtext.kernels.hash_table import find_all
from lingtext.kernels.hashing import combine

# Bit flags for the sides of a skip-n-gram on which a word or a two-word phrase is listed.
LEFT, RIGHT = 1, 2
# Skip-n-grams are looked up about this many at a time.
_BATCH = 2048
# A Bloom filter holds 12 to 24 keys in each 64 bits, since its length is rounded down to a power of two.
_KEYS_PER_UINT64 = 12


class Table(NamedTuple):
    """A hash table of n-grams, behind a Bloom filter that rules out most of those that it lacks."""

    keys: np.ndarray  # with `slots`, as in `lingtext.kernels.hash_table`
    slots: np.ndarray
    values: np.ndarray  # float32 [keys]
    bloom: np.ndarray  # from `bloom_filter`


@compiled()
def pair_hash(left, right):  # type: ignore[no-untyped-def]
    """Hashes a skip-n-gram from the hashes of its two sides."""
    return combine(combine(left, np.uint64(0)), right)


@compiled()
def score_phrases(tokens: np.ndarray, offsets: np.ndarray, table: Table, longest: int) -> np.ndarray:
    """Returns float32 [tokens, 2]: the total score and the number of the listed phrases that contain each token."""
    totals, phrases, firsts = np.zeros((len(tokens), 2), np.float32), tokens.copy(), np.empty(len(tokens), np.uint64)
    for extra in range(1, min(longest, longest_span(offsets))):
        count = np.uint64(0)
        for text in range(len(offsets) - 1):
            for first in range(np.uint64(offsets[text]), np.uint64(max(offsets[text + 1] - extra, 0))):
                phrases[first] = combine(phrases[first], tokens[first + np.uint64(extra)])  # as `hash_ngram` gives
                firsts[count] = first  # a branch-free append
                count += np.uint64(_may_hold(table.bloom, phrases[first]))
        listed, scores = _look_up(table, phrases[firsts[:count]])
        for step in range(np.uint64(extra + 1)):
            for i in range(len(listed)):
                totals[firsts[listed[i]] + step, 0] += scores[i]
                totals[firsts[listed[i]] + step, 1] += 1
    return totals


@compiled()
def bloom_filter(keys: np.ndarray) -> np.ndarray:
    """Returns a Bloom filter of the keys, as uint64 words. It is small enough to stay in the cache, unlike a table."""
    bloom = np.zeros(1 << int(np.log2(len(keys) // _KEYS_PER_UINT64 + 64)), np.uint64)
    for key in keys:
        bloom[key & np.uint64(len(bloom) - 1)] |= _bloom_bits(key)
    return bloom


@helper
def _may_hold(bloom: np.ndarray, key: np.uint64) -> bool:
    return ~bloom[key & np.uint64(len(bloom) - 1)] & _bloom_bits(key) == 0


@register_jitable
def _bloom_bits(key: np.uint64) -> np.uint64:
    return np.uint64(1) << (key >> np.uint64(58)) | np.uint64(1) << (key >> np.uint64(52) & np.uint64(63))


@compiled()
def _units_and_roles(tokens: np.ndarray, word_roles: np.ndarray, sides: Table) -> tuple[np.ndarray, np.ndarray]:
    """Returns the hashes and the roles, each [2 * tokens], of the word and the two-word phrase at each token."""
    units, roles = np.empty(2 * len(tokens), np.uint64), np.zeros(2 * len(tokens), np.int8)
    candidates, count = np.empty(len(tokens), np.uint64), np.uint64(0)
    for token in range(len(tokens)):
        units[2 * token], roles[2 * token] = tokens[token], word_roles[token]
        units[2 * token + 1] = phrase = combine(tokens[token], tokens[min(token + 1, len(tokens) - 1)])
        candidates[count] = 2 * token + 1
        count += np.uint64(_may_hold(sides.bloom, phrase))
    listed, phrase_roles = _look_up(sides, units[candidates[:count]])
    for i in range(len(listed)):
        roles[candidates[listed[i]]] = phrase_roles[i]
    return units, roles


@compiled()
def score_pairs(
    tokens: np.ndarray, word_roles: np.ndarray, offsets: np.ndarray, sides: Table, table: Table, window: int
) -> np.ndarray:
    """Returns float32 [tokens, 2]: the total score and the number of the listed skip-n-grams that contain each token.

    Each side of a skip-n-gram is a *unit*: a word or a two-word phrase. A unit's *roles* are its LEFT and RIGHT flags,
    which `word_roles` [tokens] gives for words, and `sides` for phrases. At most `window` tokens are skipped.
    """
    (units, roles), bloom = _units_and_roles(tokens, word_roles, sides), table.bloom
    longest, by_unit = longest_span(offsets), np.zeros((len(units), 2), np.float32)
    most, count = _BATCH + 2 * min(window, longest), np.uint64(0)
    candidates, members = np.empty(most, np.uint64), np.empty((most, 2), np.uint32)
    # For each text: the units that may be a left side, those that may be a right side, and how many of the latter
    # start before each token. The first two are filled by branch-free appends.
    lefts, rights = np.empty(2 * longest + 1, np.uint32), np.empty(2 * longest + 1, np.uint32)
    rights_before = np.empty(longest + 1, np.uint32)
    for text in range(len(offsets) - 1):
        first, length, left_count, right_count = offsets[text], offsets[text + 1] - offsets[text], 0, 0
        for unit in range(np.uint64(2 * first), np.uint64(2 * first + max(2 * length - 1, 0))):
            lefts[np.uint64(left_count)] = rights[np.uint64(right_count)] = unit
            left_count, right_count = left_count + (roles[unit] & LEFT), right_count + (roles[unit] >= RIGHT)
            rights_before[np.uint64((np.int64(unit) >> 1) - first + 1)] = right_count
        rights_before[0] = 0
        for i in range(left_count):
            left, nearest = lefts[i], ((lefts[i] + 1) >> 1) - first + 2  # at least one token is skipped
            left_hash = units[left]
            for j in range(rights_before[min(nearest, length)], rights_before[min(nearest + window, length)]):
                right = rights[j]
                candidates[count] = key = pair_hash(left_hash, units[right])
                members[count, 0], members[count, 1] = left, right
                count += np.uint64(_may_hold(bloom, key))
            if count >= _BATCH:
                _add_listed(by_unit, candidates[:count], members, table)
                count = np.uint64(0)
    _add_listed(by_unit, candidates[:count], members, table)
    totals = np.empty((len(units) // 2, 2), np.float32)
    for token in range(len(totals)):
        for i in range(2):  # a token lies in its word, in the phrase that it starts, and in the one that it ends
            totals[token, i] = by_unit[2 * token, i] + by_unit[2 * token + 1, i] + by_unit[2 * token - 1, i]
    return totals


@compiled()
def _add_listed(by_unit: np.ndarray, candidates: np.ndarray, members: np.ndarray, table: Table) -> None:
    """Adds each listed candidate's score, and 1, to its two units `members` [candidates, 2]."""
    listed, scores = _look_up(table, candidates)
    for i in range(len(listed)):
        for side in range(2):
            by_unit[members[listed[i], side], 0] += scores[i]
            by_unit[members[listed[i], side], 1] += 1


@compiled()
def _look_up(table: Table, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions of the candidates that are listed, and their values."""
    keys, slots, values, _ = table
    found, listed, count = find_all(keys, slots, candidates), np.empty(len(candidates) + 1, np.uint32), np.uint64(0)
    for i in range(len(found)):
        listed[count] = i
        count += np.uint64(found[i] >= 0)
    scores = np.empty(count, np.float32)
    for i in range(count):
        scores[i] = values[np.uint32(found[listed[i]])]
    return listed[:count], scores


@compiled()
def summarise(
    out: np.ndarray, scores: np.ndarray, ids: np.ndarray, offsets: np.ndarray, groups: np.ndarray, by_polarity: bool
) -> None:
    """Adds to `out` [texts, lexicons, groups, 4] the count, sum, maximum and last score of the tokens in a lexicon.

    `scores` [types, lexicons] is NaN where a type is not listed. Every token is in group 0, and `groups` [3, tokens]
    has its other groups, or -1. With `by_polarity`, the last two groups are the positive and the negative words.
    """
    for text in range(len(out)):
        for token in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            for lexicon in range(scores.shape[1]):
                score = scores[np.uint32(ids[token]), lexicon]
                if not np.isnan(score):
                    _add_score(out, text, lexicon, np.uint32(0), score)
                    for i in range(3):
                        if groups[i, token] >= 0:
                            _add_score(out, text, lexicon, np.uint32(groups[i, token]), score)
                    if by_polarity and score != 0:
                        _add_score(out, text, lexicon, np.uint32(out.shape[2] - 1 - (score > 0)), abs(score))


@helper
def _add_score(out: np.ndarray, text: int, lexicon: int, group: int, score: float) -> None:
    found = out[text, lexicon, group]
    found[2] = max(score, found[2] if found[0] else score)
    found[0], found[1], found[3] = found[0] + np.float32(1), found[1] + score, score
