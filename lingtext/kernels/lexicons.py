"""Finds what several lexicons say of each token: as a word, in listed phrases, and in listed skip-n-grams.

Each side of a skip-n-gram is a *unit*: a word or a two-word phrase. So two units start at each token. A unit's *roles*
are the sides on which it is listed. They are the first column of the table of phrases, so that two words in a row are
looked up only once.
"""

import numpy as np

from lingtext.kernels.compiling import compiled, inlined
from lingtext.kernels.counting import longest_span
from lingtext.kernels.hash_table import find_all, find_position
from lingtext.kernels.hashing import combine
from lingtext.kernels.lanes import (
    HALF,
    LANES,
    add,
    aligned_rows,
    divide,
    empty_rows,
    load,
    lower_halves,
    maximum,
    prefetch,
    splat,
    store,
    swap_halves,
    where_greater,
)
from lingtext.kernels.ngram_table import Table, look_up

# What a lexicon says of a token. The last two depend on its context.
COLUMNS = ("listed", "positive", "negative", "unigram", "bigram", "skipgram")
LISTED, POSITIVE, NEGATIVE, UNIGRAM, BIGRAM, SKIPGRAM = range(len(COLUMNS))
OF_WORD = BIGRAM  # the number of columns that depend on the word alone
LEFT, RIGHT = 1, 2  # the bits of a unit's roles
_PAIRS_AT_A_TIME, _TOKENS_IN_CACHE = 4096, 64
_NO_PHRASE = np.uint64(1)  # a hash that no table holds. That of an empty term, 0, may be listed


@compiled()
def pair_hash(left, right):  # type: ignore[no-untyped-def]
    """Hashes a skip-n-gram from the hashes of its two sides."""
    return combine(combine(left, np.uint64(0)), right)


@compiled()
def look_up_words(hashes: np.ndarray, keys: np.ndarray, slots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns what each lexicon says of each type, float32 [types, lexicons * OF_WORD rounded up to LANES].

    `hashes` are `Corpus.lexicon_hashes`: a lexicon that lacks a type's first hash is asked for its second. `values` has
    a row like the result's for each key, and a last one of zeros.
    """
    firsts, found = find_all(keys, slots, hashes[0]), empty_rows(hashes.shape[1], values.shape[1])
    for i in range(len(found)):
        for column in range(0, values.shape[1], LANES):
            store(found, i, column, load(values, firsts[i] if firsts[i] >= 0 else len(values) - 1, column))
    for i in range(len(found)):
        if hashes[0, i] != hashes[1, i]:
            second = find_position(keys, slots, hashes[1, i])
            for column in range(values.shape[1]):
                if not values[firsts[i], column - column % OF_WORD + LISTED]:
                    found[i, column] = values[second, column]
    return found


@compiled()
def score_tokens(
    out: np.ndarray,
    sources: np.ndarray,
    limit: float,
    by_type: np.ndarray,
    hashes: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    ngrams: tuple,
    at_a_time: int,
) -> None:
    """Fills the first columns of `out` [tokens, columns] with what the lexicons say, clipped to `limit`.

    `by_type` is from `look_up_words`, and `hashes` are the types' first `lexicon_hashes`. `sources` gives each column's
    place in a row of `by_type` that is followed by the columns of the phrases and then of the skip-n-grams, each
    rounded up to HALF. About `at_a_time` tokens are taken at a time.

    `ngrams` are the `Table` of phrases, the most words in one, the `Table` of skip-n-grams, the most tokens that one
    skips, and whether a word in several n-grams gets their mean score. The tables are plain tuples, which Numba takes
    from Python sooner.
    """
    phrases, longest, pairs, window, averages = Table(*ngrams[0]), ngrams[1], Table(*ngrams[2]), ngrams[3], ngrams[4]
    (listed, values), word_roles = look_up(phrases, hashes), np.zeros(len(hashes), np.int8)
    for i in range(len(listed)):
        word_roles[listed[i]] = _roles(values, i)
    first = 0
    while first < len(offsets) - 1:
        stop = first + 1
        while stop < len(offsets) - 1 and offsets[stop] - offsets[first] < at_a_time:
            stop += 1
        own, bounds = ids[offsets[first] : offsets[stop]], np.empty(stop - first + 1, np.int64)
        for text in range(len(bounds)):
            bounds[text] = offsets[first + text] - offsets[first]
        units, roles = np.empty(2 * len(own), np.uint64), np.zeros(2 * len(own), np.int8)
        for token in range(len(own)):
            units[2 * token], roles[2 * token] = hashes[np.uint32(own[token])], word_roles[np.uint32(own[token])]
        in_phrases = _score_phrases(units, roles, bounds, phrases, longest)
        in_pairs = _score_pairs(units, roles, bounds, pairs, window)
        _fill(out[offsets[first] :], sources, by_type, own, in_phrases, in_pairs, averages, limit)
        first = stop


@inlined
def _roles(values: np.ndarray, row: int) -> np.int8:
    return np.int8(values[row, 0] if values[row, 0] > 0 else 0)  # it is NaN for a phrase that is no side


@compiled()
def _totals(rows: int, table: Table) -> np.ndarray:
    """Returns rows of zeros, in which each vector is for the sums of HALF of a table's columns and for their counts."""
    return aligned_rows(rows, 2 * (table.rows.shape[1] - 2))


@inlined
def _add_scores(totals: np.ndarray, row: int, values: np.ndarray, found: int, column: int) -> None:
    """Adds the HALF scores from `values[found, column]` on to a row of `_totals`. Those that are NaN do not count."""
    scores, lowest, zeros = load(values, found, column), splat(-np.inf), splat(0)
    added = lower_halves(where_greater(scores, lowest, scores, zeros), where_greater(scores, lowest, splat(1), zeros))
    store(totals, row, 2 * column, add(load(totals, row, 2 * column), added))


@compiled()
def _score_phrases(units: np.ndarray, roles: np.ndarray, offsets: np.ndarray, table: Table, longest: int) -> np.ndarray:
    """Returns the `_totals` of the phrases that hold each token.

    `units` and `roles` [2 * tokens] come with each word's hash and roles in their even places. The odd places are
    filled in here, for the two-word phrases that are listed.
    """
    tokens = len(units) // 2
    totals, phrases = _totals(tokens, table), np.empty(tokens, np.uint64)
    for token in range(tokens):
        phrases[token] = units[2 * token]
    for extra in range(1, min(longest, longest_span(offsets))):
        for first in range(tokens - extra):
            phrases[first] = combine(phrases[first], units[np.uint64(2 * (first + extra))])  # as `hash_ngram` gives
        for text in range(len(offsets) - 1):
            for first in range(max(offsets[text], offsets[text + 1] - extra), offsets[text + 1]):
                phrases[first] = _NO_PHRASE  # it would run past its text's end
        listed, values = look_up(table, phrases)
        for i in range(len(listed) if extra == 1 else 0):
            units[2 * listed[i] + 1], roles[2 * listed[i] + 1] = phrases[listed[i]], _roles(values, i)
        for step in range(extra + 1):
            for column in range(0, values.shape[1], HALF):
                for i in range(len(listed)):
                    _add_scores(totals, listed[i] + step, values, i, column)
    return totals


@compiled()
def _score_pairs(units: np.ndarray, roles: np.ndarray, offsets: np.ndarray, table: Table, window: int) -> np.ndarray:
    """Returns the `_totals` of the skip-n-grams that have each unit as a side.

    Before them is a row of zeros, which stands for the phrase that would end at the first token.
    """
    longest, by_unit = longest_span(offsets), _totals(1 + len(units), table)
    most, count = _PAIRS_AT_A_TIME + 2 * min(window, longest), np.uint64(0)
    candidates, members = np.empty(most, np.uint64), np.empty((most, 2), np.uint32)
    # For each text: the units that may be a left side, those that may be a right side, and how many of the latter
    # start before each token. The first two are filled by branch-free appends.
    lefts, rights = np.empty(2 * longest + 1, np.uint32), np.empty(2 * longest + 1, np.uint32)
    rights_before = np.empty(longest + 1, np.uint32)
    for text in range(len(offsets) - 1 if table.homes else 0):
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
                right = rights[np.uint64(j)]
                candidates[count] = pair_hash(left_hash, units[right])
                members[count, 0], members[count, 1], count = left, right, count + np.uint64(1)
            if count >= _PAIRS_AT_A_TIME:
                _add_listed(by_unit, candidates[:count], members, table)
                count = np.uint64(0)
    _add_listed(by_unit, candidates[:count], members, table)
    return by_unit


@compiled()
def _add_listed(by_unit: np.ndarray, candidates: np.ndarray, members: np.ndarray, table: Table) -> None:
    """Adds each listed candidate's scores to its two units `members` [candidates, 2]."""
    listed, values = look_up(table, candidates)
    for column in range(0, values.shape[1], HALF):
        for i in range(len(listed)):
            for side in range(2):
                _add_scores(by_unit, 1 + members[listed[i], side], values, i, column)


@compiled()
def _fill(
    out: np.ndarray,
    sources: np.ndarray,
    by_type: np.ndarray,
    ids: np.ndarray,
    in_phrases: np.ndarray,
    in_pairs: np.ndarray,
    averages: bool,
    limit: float,
) -> None:
    """Takes the last step of `score_tokens`, given what `_score_phrases` and `_score_pairs` return."""
    words, phrases, pairs = by_type.shape[1], in_phrases.shape[1] // 2, in_pairs.shape[1] // 2
    rows = empty_rows(min(len(ids), _TOKENS_IN_CACHE), words + phrases + pairs + HALF)
    for first in range(0, len(ids), _TOKENS_IN_CACHE):
        tokens = range(min(_TOKENS_IN_CACHE, len(ids) - first))
        for column in range(0, words, LANES):
            for i in tokens:
                prefetch(by_type, ids[np.uint64(min(first + i + _TOKENS_IN_CACHE, len(ids) - 1))], column)
                prefetch(out, first + i + _TOKENS_IN_CACHE, column)
                store(rows, i, column, _clipped(load(by_type, ids[np.uint64(first + i)], column), limit))
        for column in range(0, phrases, HALF):
            for i in tokens:
                store(rows, i, words + column, _finished(load(in_phrases, first + i, 2 * column), averages, limit))
        for column in range(0, pairs, HALF):
            for i in tokens:
                totals = _of_token(in_pairs, first + i, 2 * column)
                store(rows, i, words + phrases + column, _finished(totals, averages, limit))
        for column in range(len(sources)):
            source = np.uint64(sources[column])
            for i in tokens:
                out[np.uint64(first + i), column] = rows[np.uint64(i), source]


@inlined
def _of_token(by_unit: np.ndarray, token: int, column: int):  # type: ignore[no-untyped-def]
    """Adds up the three units that hold a token: its word, the phrase that it starts, and the one that it ends."""
    word = 1 + 2 * token
    return add(add(load(by_unit, word, column), load(by_unit, word + 1, column)), load(by_unit, word - 1, column))


@inlined
def _finished(totals, averages: bool, limit: float):  # type: ignore[no-untyped-def]
    """Turns a vector of `_totals` into one whose first HALF lanes are the sums or the means, clipped to `limit`."""
    return _clipped(divide(totals, maximum(swap_halves(totals), splat(1))) if averages else totals, limit)


@inlined
def _clipped(values, limit: float):  # type: ignore[no-untyped-def]
    return maximum(splat(-limit), where_greater(values, splat(limit), splat(limit), values))
