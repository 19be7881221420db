"""The part-of-speech tagger's loops: hashing the features of each word type, Viterbi decoding, and training."""

import numpy as np

from lingtext.kernels.compiling import compiled, helper
from lingtext.kernels.counting import longest_span
from lingtext.kernels.hashing import FNV_START, add_byte, combine, finish
from lingtext.kernels.lanes import LANES, add, empty_rows, first_largest, load, splat, store, where_greater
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


@compiled(inline="always")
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


@compiled(inline="always")
def _row(rows: np.ndarray, ids: np.ndarray, position: int, template: int) -> int:
    """Returns the row of the weights that a template selects at a token."""
    at = np.uint64(position + _OFFSETS[template])  # before the text's start, this is very large
    return rows[np.uint64(ids[at] if at < np.uint64(len(ids)) else len(rows) - 1), template]


@compiled()
def _own_scores(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the tag scores from each type's own attributes, [types, tags rounded up to LANES]."""
    own = empty_rows(len(rows), weights.shape[1])
    for number in range(len(rows)):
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


@helper
def _viterbi(scores: np.ndarray, transitions: np.ndarray, transposed: np.ndarray, path: np.ndarray) -> None:
    """Writes the best tags to `path`, and overwrites `scores`. The last row of `transitions` starts a text."""
    length, tags = len(path), len(transitions) - 1
    for position in range(length):
        for column in range(0, tags, LANES):
            best = splat(-np.inf) if position else load(transitions, tags, column)
            for before in range(tags if position else 0):
                score = add(splat(scores[np.uint64(position - 1), before]), load(transitions, before, column))
                best = where_greater(best, score, best, score)
            store(scores, position, column, add(load(scores, position, column), best))
    # The backward pass recomputes each best previous tag, which is quicker than storing back-pointers for all tags.
    after = np.uint64(tags)
    for position in range(length - 1, -1, -1):
        tag, highest = np.uint64(0), np.float32(-np.inf)
        for column in range(0, tags, LANES):
            other = np.uint64(column) + first_largest(
                add(load(scores, position, column), load(transposed, after, column))
            )
            value = scores[np.uint64(position), other] + transposed[after, other]
            tag, highest = other if value > highest else tag, max(value, highest)
        path[position] = after = tag


@compiled()
def tag_texts(
    rows: np.ndarray, ids: np.ndarray, offsets: np.ndarray, weights: np.ndarray, transitions: np.ndarray
) -> np.ndarray:
    """Returns each token's tag as int32. `rows` [types + 1, templates] index the rows of `weights` [features, tags]."""
    tags, scores = np.empty(len(ids), np.int32), empty_rows(longest_span(offsets), weights.shape[1])
    own, transposed = _own_scores(rows, weights), _transposed(transitions)
    for text in range(len(offsets) - 1):
        start, stop = offsets[text], offsets[text + 1]
        for position in range(stop - start):
            for column in range(0, weights.shape[1], LANES):
                store(scores, position, column, load(own, ids[np.uint64(start + position)], column))
        _add_neighbours(scores, rows, ids[start:stop], weights)
        _viterbi(scores, transitions, transposed, tags[start:stop])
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
    for text in order:
        ids, gold = all_ids[offsets[text] : offsets[text + 1]], all_gold[offsets[text] : offsets[text + 1]]
        scores, guess = _own_scores(rows[ids], weights), np.empty_like(gold)
        _add_neighbours(scores, rows, ids, weights)
        for position in range(len(ids)):
            scores[position, gold[position]] -= margin
        _viterbi(scores, weights[first_transition:], _transposed(weights[first_transition:]), guess)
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
