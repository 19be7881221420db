"""The part-of-speech tagger's loops: hashing the features of each word type, Viterbi decoding, and training."""

import numpy as np

from lingtext.kernels.compiling import compiled, helper, inlined
from lingtext.kernels.counting import longest_span
from lingtext.kernels.hash_table import find_all
from lingtext.kernels.hashing import FNV_START, add_byte, combine, finish
from lingtext.kernels.lanes import (
    LANES,
    add,
    empty_rows,
    first_at_least,
    largest,
    load,
    maximum,
    prefetch,
    prefetch_row,
    splat,
    store,
)
from lingtext.kernels.spelling import CASED_NUMBER, LOWER, NUMBER, UPPER, Strings, character_entry
from lingtext.kernels.utf8 import read_character

# The attributes of a word type. A squeezed word has no repeats of the letters that people stretch, so that
# `sooo` is `so`. The consonants are those of the squeezed word. A shape is such as `Aa0` for `Xbox360`.
ATTRIBUTES = (
    *("written", "word", "squeezed", "consonants", "shape", "kind", "length"),
    *(f"{side}{size}" for side in ("first", "last") for size in (1, 2, 3, 4)),
)
# Each feature of a token: an offset from it, and an attribute of the type there.
TEMPLATES = (
    *((0, name) for name in ATTRIBUTES),
    *((offset, name) for offset in (-1, 1) for name in ("word", "shape", "last2", "last3")),
    *((offset, "word") for offset in (-2, 2)),
)
_OFFSETS, _ATTRIBUTE_OF = np.array([(offset, ATTRIBUTES.index(name)) for offset, name in TEMPLATES]).T.copy()
_WRITTEN, _WORD, _SQUEEZED, _CONSONANTS, _SHAPE, _KIND, _LENGTH, _FIRST1, _LAST1 = *range(8), 11
_OWN = len(ATTRIBUTES)  # the first templates are about the token itself
_TYPES_AT_A_TIME = 512  # so that their hashes stay in the processor's cache
_AHEAD = 32  # how many tokens or types ahead to prefetch
_NO_TAG = np.uint64(np.iinfo(np.int16).max)
# A lead under _ROUNDING * max(abs(score), _LARGE_SCORE) may be due to rounding, and so decides nothing.
_ROUNDING, _LARGE_SCORE = np.float32(1e-6), np.float32(1000)
_ZERO, _LOWER, _UPPER = b"0aA"
_IS_STRETCHED, _IS_VOWEL = (np.isin(np.arange(256), list(letters)) for letters in (b"aehilosuy", b"aeiou'"))
# The sign for each class of characters, or 0 if they stand for themselves.
_SHAPE_OF = np.zeros(8, np.uint8)
_SHAPE_OF[[LOWER, UPPER, NUMBER, CASED_NUMBER]] = _LOWER, _UPPER, _ZERO, _ZERO


@compiled()
def feature_hashes(
    written: Strings, words: Strings, forms: Strings, kinds: np.ndarray, characters: np.ndarray
) -> np.ndarray:
    """Returns uint64 [types + 1, templates]. The last row is for positions beyond either end of a text.

    `characters` is the table of `lingtext.kernels.spelling`.
    """
    hashes, found = np.empty((len(kinds) + 1, len(_OFFSETS)), np.uint64), np.empty(len(ATTRIBUTES), np.uint64)
    for number in range(len(kinds)):
        found[:] = FNV_START
        for byte in written[0][written[1][number] : written[1][number + 1]]:
            found[_WRITTEN] = add_byte(found[_WRITTEN], byte)
        _hash_word(words[0][words[1][number] : words[1][number + 1]], found)
        previous, repeats, at = 0, 0, forms[1][number]
        while at < forms[1][number + 1]:
            code, size = read_character(forms[0], at)
            own = _SHAPE_OF[character_entry(characters, code) & 7]
            for i in range(1 if own else size):
                shape = own or forms[0][at + i]
                previous, repeats = shape, repeats + 1 if shape == previous else 0
                if not (repeats and shape in (_LOWER, _ZERO) or repeats > 1 and shape == _UPPER):
                    found[_SHAPE] = add_byte(found[_SHAPE], shape)
            at += size
        found[_KIND] = add_byte(FNV_START, _ZERO + kinds[number])
        for template in range(len(_OFFSETS)):
            hashes[number, template] = combine(finish(found[_ATTRIBUTE_OF[template]]), np.uint64(template))
    for template in range(len(_OFFSETS)):
        hashes[-1, template] = combine(np.uint64(0), np.uint64(template))
    return hashes


@compiled()
def feature_rows(
    written: Strings, words: Strings, forms: Strings, kinds: np.ndarray, characters: np.ndarray, index: tuple
) -> np.ndarray:
    """Returns int32: the position plus 1 of each of the `feature_hashes`, or 0 if the `index` lacks it.

    The `index` is the keys and the slots of a hash table.
    """
    rows = np.empty((len(kinds) + 1, len(_OFFSETS)), np.int32)
    for first in range(0, len(kinds) + 1, _TYPES_AT_A_TIME):
        some = (written[0], written[1][first:]), (words[0], words[1][first:]), (forms[0], forms[1][first:])
        hashes = feature_hashes(*some, kinds[first : first + _TYPES_AT_A_TIME], characters)
        found, out = find_all(index[0], index[1], hashes.ravel()), rows[first:].ravel()
        for i in range(len(found)):
            out[i] = found[i] + 1
    return rows


@inlined
def _hash_word(word: np.ndarray, found: np.ndarray) -> None:
    """Adds a word's bytes to the hash of each attribute that they belong to."""
    characters = 0
    for byte in word:
        characters += byte & 0xC0 != 0x80  # the other bytes continue a character
    previous = place = 0
    for byte in word:
        place += byte & 0xC0 != 0x80
        found[_WORD] = add_byte(found[_WORD], byte)
        if byte != previous or not _IS_STRETCHED[byte]:
            found[_SQUEEZED] = add_byte(found[_SQUEEZED], byte)
            found[_CONSONANTS] = found[_CONSONANTS] if _IS_VOWEL[byte] else add_byte(found[_CONSONANTS], byte)
        for size in range(4):
            first, last = found[_FIRST1 + size], found[_LAST1 + size]
            found[_FIRST1 + size] = add_byte(first, byte) if place <= size + 1 else first
            found[_LAST1 + size] = add_byte(last, byte) if characters - place <= size else last
        previous = byte
    found[_LENGTH] = add_byte(FNV_START, _ZERO + min(characters, 8))


@inlined
def _row(rows: np.ndarray, ids: np.ndarray, position: int, template: int) -> np.uint32:
    """Returns the row of the weights that a template selects at a token."""
    at = np.uint64(position + _OFFSETS[template])  # before the text's start, this is very large
    return np.uint32(rows[np.uint32(ids[at] if at < np.uint64(len(ids)) else len(rows) - 1), template])


@compiled()
def _own_scores(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the tag scores from each type's own attributes, [types, tags rounded up to LANES]."""
    own = empty_rows(len(rows), weights.shape[1])
    for number in range(len(rows)):
        prefetch(rows, number + _AHEAD, 0)
        prefetch_row(own, number + _AHEAD)
        for column in range(0, weights.shape[1], LANES):
            total = splat(0)
            for template in range(_OWN):
                total = add(total, load(weights, rows[number, template], column))
            store(own, number, column, total)
    return own


@helper
def _add_neighbours(scores: np.ndarray, rows: np.ndarray, ids: np.ndarray, weights: np.ndarray) -> None:
    """Adds the tag scores from each token's neighbours to one text's `scores` [tokens, tags rounded up to LANES]."""
    for position in range(len(ids)):
        for column in range(0, weights.shape[1], LANES):
            total = load(scores, position, column)
            for template in range(_OWN, len(_OFFSETS)):
                total = add(total, load(weights, _row(rows, ids, position, template), column))
            store(scores, position, column, total)


@compiled()
def _transposed(transitions: np.ndarray) -> np.ndarray:
    """Returns the transition scores as [next tag, previous tag], padded with -inf. The last row is the text's end."""
    tags = len(transitions) - 1
    transposed = empty_rows(tags + 1, tags)
    for after in range(tags + 1):
        for before in range(transposed.shape[1]):
            transposed[after, before] = -np.inf if before >= tags else transitions[before, after] if after < tags else 0
    return transposed


def rival_gains(transitions: np.ndarray) -> np.ndarray:
    """Returns [tag, rival]: the largest `transitions[rival, next] - transitions[tag, next]` over the next tags.

    It is at least 0, since the text may end there. The diagonal and the padding are no rivals, and hold -inf.
    """
    tags = len(transitions) - 1
    gains, scores = empty_rows(tags, tags), transitions[:tags, :tags]
    gains[:, tags:], gains[:, :tags] = -np.inf, [(scores - own).max(axis=1, initial=0) for own in scores]
    np.fill_diagonal(gains, -np.inf)
    return gains


@inlined
def _best_tag(scores: np.ndarray, position: int, transposed: np.ndarray, after: int) -> np.uint64:
    """Returns the first of the tags at a position that score best together with the tag `after` them."""
    highest, tag = splat(-np.inf), _NO_TAG
    for column in range(0, scores.shape[1], LANES):
        highest = maximum(highest, add(load(scores, position, column), load(transposed, after, column)))
    for column in range(0, scores.shape[1], LANES):
        lane = first_at_least(add(load(scores, position, column), load(transposed, after, column)), largest(highest))
        tag = min(tag, np.uint64(column) + lane if lane < LANES else _NO_TAG)
    return tag


@helper
def _viterbi(
    scores: np.ndarray, transitions: np.ndarray, transposed: np.ndarray, gains: np.ndarray, path: np.ndarray
) -> None:
    """Writes the best tags to `path`, and overwrites `scores`. The last row of `transitions` starts a text.

    At most tokens, the tag that the features favour leads by more than its `rival_gains`. Every best path then goes
    through that tag, so no other is tried. `path` first holds those favourites, and then _NO_TAG for each that is not
    sure, until the backward pass decides.
    """
    tags = np.uint64(len(transitions) - 1)
    for position in range(len(path)):
        path[position] = _best_tag(scores, position, transposed, tags)
    previous, lead, is_sure = tags, np.float32(0), True
    for position in range(len(path)):
        favourite, rivals = np.uint64(path[position]), splat(-np.inf)
        for column in range(0, scores.shape[1], LANES):
            best = add(splat(lead), load(transitions, previous, column))
            for before in range(np.uint64(0) if is_sure else tags):
                score = splat(scores[np.uint64(position - 1), before])
                best = maximum(best, add(score, load(transitions, before, column)))
            best = add(load(scores, position, column), best)
            store(scores, position, column, best)
            rivals = maximum(rivals, add(best, load(gains, favourite, column)))
        previous, lead = favourite, scores[np.uint64(position), favourite]
        is_sure = first_at_least(rivals, splat(lead - _ROUNDING * max(abs(lead), _LARGE_SCORE))) == LANES
        path[position] = favourite if is_sure else _NO_TAG
    # The backward pass recomputes each best previous tag, which is quicker than storing back-pointers for all tags.
    after = tags
    for position in range(len(path) - 1, -1, -1):
        if path[position] == _NO_TAG:
            path[position] = _best_tag(scores, position, transposed, after)
        after = np.uint64(path[position])


@inlined
def _prefetch(rows: np.ndarray, own: np.ndarray, weights: np.ndarray, ids: np.ndarray, token: int) -> None:
    """Prefetches the rows of a coming token's type, and for a nearer token the weights that those rows select."""
    far = np.uint32(ids[np.uint64(min(token + _AHEAD, len(ids) - 1))])
    near = np.uint32(ids[np.uint64(min(token + _AHEAD // 2, len(ids) - 1))])
    prefetch(rows, far, _OWN)
    prefetch(rows, far, len(_OFFSETS) - 1)
    prefetch_row(own, far)
    for template in range(_OWN, len(_OFFSETS)):
        if _ATTRIBUTE_OF[template] == _WORD:  # the other attributes have few values, which stay in the cache
            prefetch_row(weights, np.uint32(rows[near, template]))


@compiled()
def tag_texts(
    rows: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    transitions: np.ndarray,
    gains: np.ndarray,
) -> np.ndarray:
    """Returns each token's tag as int32. `rows` [types + 1, templates] index the rows of `weights` [features, tags]."""
    tags, scores = np.empty(len(ids), np.int32), empty_rows(longest_span(offsets), weights.shape[1])
    own, transposed = _own_scores(rows, weights), _transposed(transitions)
    for text in range(len(offsets) - 1):
        start, stop = offsets[text], offsets[text + 1]
        for position in range(stop - start):
            _prefetch(rows, own, weights, ids, start + position)
            for column in range(0, weights.shape[1], LANES):
                store(scores, position, column, load(own, ids[np.uint64(start + position)], column))
        _add_neighbours(scores, rows, ids[start:stop], weights)
        _viterbi(scores, transitions, transposed, gains, tags[start:stop])
    return tags


@compiled()
def train_pass(
    rows: np.ndarray,
    all_ids: np.ndarray,
    offsets: np.ndarray,
    all_gold: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    timed_updates: np.ndarray,
    first_transition: int,
    step: int,
    margin: float,
) -> None:
    """Runs one epoch of the perceptron in place. For averaging, `timed_updates` sums each update times its step."""
    # The transitions change with every text, so their `rival_gains` are left unbounded.
    gains = np.full((weights.shape[1], weights.shape[1]), np.inf, np.float32)
    for text in order:
        ids, gold = all_ids[offsets[text] : offsets[text + 1]], all_gold[offsets[text] : offsets[text + 1]]
        scores, guess = _own_scores(rows[ids], weights), np.empty_like(gold)
        _add_neighbours(scores, rows, ids, weights)
        for position in range(len(ids)):
            scores[position, gold[position]] -= margin
        _viterbi(scores, weights[first_transition:], _transposed(weights[first_transition:]), gains, guess)
        for path, sign in ((gold, 1), (guess, -1)):
            for position in range(len(ids)):
                tag = path[position]
                row = first_transition + path[position - 1] if position else len(weights) - 1
                weights[row, tag] += sign
                timed_updates[row, tag] += sign * step
                if gold[position] != guess[position]:
                    for template in range(rows.shape[1]):
                        row = _row(rows, ids, position, template)
                        weights[row, tag] += sign
                        timed_updates[row, tag] += sign * step
        step += 1
