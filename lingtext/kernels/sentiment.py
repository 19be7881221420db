"""The loops of lingCNN's lexicon features: finding listed phrases and skip-n-grams, and summing scores by text."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from lingtext.kernels.compiling import compiled, helper
from lingtext.kernels.counting import longest_span
from lingtext.kernels.hash_table import find_all, find_position
from lingtext.kernels.hashing import combine, hashes_at
from lingtext.kernels.lanes import prefetch
from lingtext.kernels.spelling import CAPITALS, CUE, HASHTAG, PUNCTUATION, RUN, STOP, STRETCHED

# What a lexicon says of a token. The last two depend on its context.
COLUMNS = ("listed", "positive", "negative", "unigram", "bigram", "skipgram")
LISTED, POSITIVE, NEGATIVE, UNIGRAM, BIGRAM, SKIPGRAM = range(len(COLUMNS))
# Bit flags for the sides of a skip-n-gram on which a word or a two-word phrase is listed.
LEFT, RIGHT = 1, 2
# Skip-n-grams are looked up about this many at a time.
_BATCH, _TOKENS_IN_CACHE = 2048, 128
_AHEAD = 32  # how many look-ups ahead to prefetch
# A Bloom filter holds 6 to 12 keys in each 64 bits, since its length is rounded down to a power of two.
_KEYS_PER_UINT64 = 6


class Table(NamedTuple):
    """A hash table of n-grams, behind a Bloom filter that rules out most of those that it lacks.

    The keys ascend, each in the first free slot from its `home`. So a look-up waits for memory only once.
    """

    # float32 [slots, 2 + lexicons rounded up to even]. A row starts with its uint64 key, which in a free slot is the
    # largest number; the last slot is free. Then come the values, with NaN where a lexicon lacks the key.
    rows: np.ndarray
    bloom: np.ndarray  # from `bloom_filter`
    homes: int  # the number of slots that may be a `home`


@register_jitable
def home(key, homes):  # type: ignore[no-untyped-def]
    """Returns the slot of a `Table` from which a key, or each in an array, is searched for."""
    return (key >> np.uint64(32)) * np.uint64(homes) >> np.uint64(32)


@compiled()
def pair_hash(left, right):  # type: ignore[no-untyped-def]
    """Hashes a skip-n-gram from the hashes of its two sides."""
    return combine(combine(left, np.uint64(0)), right)


@compiled()
def look_up_words(hashes: np.ndarray, keys: np.ndarray, slots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns what each lexicon says of each type, float32 [types, lexicons, BIGRAM].

    `hashes` are `Corpus.lexicon_hashes`. `values` has a row for each key, and a last one of zeros.
    """
    firsts, found = find_all(keys, slots, hashes[0]), np.empty((hashes.shape[1], values.shape[1], BIGRAM), np.float32)
    for i in range(len(found)):
        second = firsts[i] if hashes[0, i] == hashes[1, i] else find_position(keys, slots, hashes[1, i])
        for lexicon in range(values.shape[1]):
            row = firsts[i] if values[firsts[i], lexicon, LISTED] else second
            for column in range(BIGRAM):
                found[i, lexicon, column] = values[row, lexicon, column]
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
    """Does `fill_columns` for a corpus whose `lexicon_hashes` are `hashes`, about `at_a_time` tokens at a time.

    `ngrams` are the `Table` of phrases and the most words in one, and the `sides`, `table` and `window` of
    `score_pairs`. The tables are plain tuples, which Numba takes from Python sooner.
    """
    (phrases, longest, sides, pairs, window), first = ngrams, 0
    has_pairs = Table(*pairs).homes > 0
    while first < len(offsets) - 1:
        stop = first + 1
        while stop < len(offsets) - 1 and offsets[stop] - offsets[first] < at_a_time:
            stop += 1
        own, bounds = slice(offsets[first], offsets[stop]), np.empty(stop - first + 1, np.int64)
        for text in range(len(bounds)):
            bounds[text] = offsets[first + text] - offsets[first]
        tokens, first = hashes_at(hashes[0], ids[own]), stop
        in_phrases = score_phrases(tokens, bounds, Table(*phrases), longest)
        in_pairs = score_pairs(tokens, bounds, Table(*sides), Table(*pairs), window) if has_pairs else in_phrases
        fill_columns(out[own], sources, by_type, ids[own], in_phrases, in_pairs, limit)


@compiled()
def fill_columns(
    out: np.ndarray,
    sources: np.ndarray,
    by_type: np.ndarray,
    ids: np.ndarray,
    phrases: np.ndarray,
    pairs: np.ndarray,
    limit: float,
) -> None:
    """Fills the first columns of `out` [tokens, columns] with the lexicons' values, clipped to `limit`.

    A row of `sources` holds one of COLUMNS, the lexicon's place in `by_type`, `phrases` or `pairs`, and whether a word
    in several n-grams gets their mean score.
    """
    bound = np.float32(limit)
    for first in range(0, len(ids), _TOKENS_IN_CACHE):
        tokens = range(np.uint64(first), np.uint64(min(first + _TOKENS_IN_CACHE, len(ids))))
        for i in range(len(sources)):
            column, lexicon, averages = np.uint64(sources[i, 0]), np.uint64(sources[i, 1]), sources[i, 2] > 0
            if column < BIGRAM:
                for token in tokens:
                    out[token, i] = max(-bound, min(by_type[np.uint32(ids[token]), lexicon, column], bound))
            else:
                totals = phrases if column == BIGRAM else pairs
                for token in tokens:
                    count = max(totals[token, lexicon, 1], np.float32(1)) if averages else np.float32(1)
                    out[token, i] = max(-bound, min(totals[token, lexicon, 0] / count, bound))


@compiled()
def score_phrases(tokens: np.ndarray, offsets: np.ndarray, table: Table, longest: int) -> np.ndarray:
    """Returns float32 [tokens, lexicons, 2]: the total score and the number of the phrases that hold each token."""
    totals = np.zeros((len(tokens), table.rows.shape[1] - 2, 2), np.float32)
    phrases, firsts = tokens.copy(), np.empty(len(tokens), np.uint64)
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
                _add_scores(totals, firsts[listed[i]] + step, scores, i)
    return totals


@register_jitable(_nrt=False, forceinline=True)  # a `helper` whose call would cost more than its work
def _add_scores(totals: np.ndarray, place: int, scores: np.ndarray, row: int) -> None:
    for lexicon in range(scores.shape[1]):
        is_listed = scores[row, lexicon] == scores[row, lexicon]  # false for NaN
        totals[place, lexicon, 0] += scores[row, lexicon] if is_listed else np.float32(0)
        totals[place, lexicon, 1] += np.float32(is_listed)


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
def _units_and_roles(tokens: np.ndarray, sides: Table) -> tuple[np.ndarray, np.ndarray]:
    """Returns the hashes and the roles, each [2 * tokens], of the word and the two-word phrase at each token."""
    units, roles = np.empty(2 * len(tokens), np.uint64), np.zeros(2 * len(tokens), np.int8)
    candidates, count = np.empty(len(units) + 1, np.uint64), np.uint64(0)
    for token in range(len(tokens)):
        units[2 * token] = tokens[token]
        units[2 * token + 1] = combine(tokens[token], tokens[min(token + 1, len(tokens) - 1)])
    for unit in range(len(units)):
        candidates[count] = unit
        count += np.uint64(_may_hold(sides.bloom, units[unit]))
    listed, found = _look_up(sides, units[candidates[:count]])
    for i in range(len(listed)):
        for lexicon in range(found.shape[1]):
            roles[candidates[listed[i]]] |= np.int8(found[i, lexicon] if found[i, lexicon] > 0 else 0)
    return units, roles


@compiled()
def score_pairs(tokens: np.ndarray, offsets: np.ndarray, sides: Table, table: Table, window: int) -> np.ndarray:
    """Returns float32 [tokens, lexicons, 2]: the total score and the number of the skip-n-grams that hold each token.

    Each side of a skip-n-gram is a *unit*: a word or a two-word phrase. A unit's *roles* are its LEFT and RIGHT flags,
    which `sides` gives. At most `window` tokens are skipped.
    """
    (units, roles), bloom = _units_and_roles(tokens, sides), table.bloom
    longest, by_unit = longest_span(offsets), np.zeros((len(units), table.rows.shape[1] - 2, 2), np.float32)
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
    totals = np.empty((len(tokens), by_unit.shape[1], 2), np.float32)
    for token in range(len(totals)):
        # A token lies in its word, in the phrase that it starts, and in the one that it ends.
        word, starting, ending = np.uint64(2 * token), np.uint64(2 * token + 1), 2 * token - 1
        for own in range(by_unit.shape[1]):
            for i in range(2):
                totals[token, own, i] = by_unit[word, own, i] + by_unit[starting, own, i] + by_unit[ending, own, i]
    return totals


@compiled()
def _add_listed(by_unit: np.ndarray, candidates: np.ndarray, members: np.ndarray, table: Table) -> None:
    """Adds each listed candidate's score, and 1, to its two units `members` [candidates, 2]."""
    listed, scores = _look_up(table, candidates)
    for i in range(len(listed)):
        for side in range(2):
            _add_scores(by_unit, members[listed[i], side], scores, i)


@compiled()
def _look_up(table: Table, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions of the candidates that are listed, and their values."""
    (rows, _, homes), keys = table, table.rows.view(np.uint64)
    listed, count, last = np.empty(len(candidates) + 1, np.uint32), np.uint64(0), len(candidates) - 1
    scores = np.empty((len(listed), rows.shape[1] - 2), np.float32)
    for i in range(-_AHEAD if len(candidates) else 0, len(candidates)):
        coming = home(candidates[np.uint64(min(i + _AHEAD, last))], homes)
        prefetch(rows, coming, 0)
        prefetch(rows, coming, 12)
        if i >= 0:
            key = candidates[np.uint64(i)]
            slot = home(key, homes)
            while keys[slot, 0] < key:
                slot += np.uint64(1)
            for lexicon in range(scores.shape[1]):  # a branch-free append
                scores[count, lexicon] = rows[slot, 2 + lexicon]
            listed[count], count = i, count + np.uint64(keys[slot, 0] == key)
    return listed[:count], scores


@compiled()
def find_negated(marks: np.ndarray, kinds: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns bool [tokens], true for those between a CUE and the next STOP that are not punctuation."""
    negated = np.empty(len(ids), np.bool_)
    for text in range(len(offsets) - 1):
        is_inside = False
        for token in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            own = marks[np.uint32(ids[token])]
            is_inside &= own & STOP == 0
            negated[token] = is_inside & (kinds[np.uint32(ids[token])] != PUNCTUATION)
            is_inside |= own & CUE > 0
    return negated


@compiled()
def count_marks(
    marks: np.ndarray, is_emoticon: np.ndarray, negated: np.ndarray, ids: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Counts each text's words in capitals, stretched words, emoticons, runs and negated words, float32 [texts, 5]."""
    counts = np.zeros((len(offsets) - 1, 5), np.float32)
    for text in range(len(counts)):
        for token in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            own, is_face = marks[np.uint32(ids[token])], is_emoticon[np.uint32(ids[token])]
            flags = own & CAPITALS > 0, own & STRETCHED > 0, is_face, own & RUN > 0, negated[token]
            for i in range(len(flags)):
                counts[text, i] += np.float32(flags[i])
    return counts


@compiled()
def summarise(
    out: np.ndarray,
    by_type: np.ndarray,
    kinds: np.ndarray,
    marks: np.ndarray,
    tags: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    by_polarity: bool,
) -> None:
    """Adds to `out` [texts, lexicons, groups, 4] the count, sum, maximum and last score of the tokens in a lexicon.

    The groups are all tokens, hashtags, words in capitals, and each tag, unless `tags` [tokens] is empty. With
    `by_polarity`, the last two are the positive and the negative words. `by_type` is from `look_up_words`.
    """
    for text in range(len(out)):
        for token in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            own = np.uint32(ids[token])
            for lexicon in range(by_type.shape[1]):
                if by_type[own, lexicon, LISTED]:
                    score = by_type[own, lexicon, UNIGRAM]
                    _add_score(out, text, lexicon, np.uint32(0), score)
                    if kinds[own] == HASHTAG:
                        _add_score(out, text, lexicon, np.uint32(1), score)
                    if marks[own] & CAPITALS:
                        _add_score(out, text, lexicon, np.uint32(2), score)
                    if len(tags):
                        _add_score(out, text, lexicon, np.uint32(3 + tags[token]), score)
                    if by_polarity and score != 0:
                        _add_score(out, text, lexicon, np.uint32(out.shape[2] - 1 - (score > 0)), abs(score))


@helper
def _add_score(out: np.ndarray, text: int, lexicon: int, group: int, score: float) -> None:
    found = out[text, lexicon, group]
    found[2] = max(score, found[2] if found[0] else score)
    found[0], found[1], found[3] = found[0] + np.float32(1), found[1] + score, score
