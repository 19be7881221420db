"""Cuts tweets at white space, and between words and punctuation marks, before the tokenizer's slow pattern reads them.

The pattern in `lingtext.text.patterns` defines the tokens, and runs once for each distinct piece. Cutting `good!` into
`good` and `!` leaves far fewer of those. A cut is made only where it cannot change the tokens. A rule here may miss a
safe cut, which only costs time, but it must never make an unsafe one.
"""

import numpy as np

from lingtext.kernels.compiling import compiled, helper
from lingtext.kernels.pieces import distinct_strings, sort_pieces
from lingtext.kernels.spelling import IS_ALPHANUMERIC, IS_DIGIT, IS_IN_NAME, common_kinds, word_end
from lingtext.kernels.utf8 import read_character

_DOT, _UNDERSCORE, _SLASH, _AT = b"._/@"
_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3001)])  # no later character is white space
# A letter, 8 or 0 by itself may be part of an emoticon, as in `8)`. The other digits and `$` start none.
_IS_TAG, _IS_COLON, _IS_NO_EYE = (np.isin(np.arange(256), list(members)) for members in (b"@#", b":;", b"$12345679"))
# Sets of marks, indexed by their last byte of UTF-8. Those beyond ASCII all start with the bytes E2 80.
_OPENS, _CLOSES, _SEPARATES = (
    np.isin(np.arange(256), [mark.encode()[-1] for mark in marks]) for marks in ("\"'([*“‘", "\"')]*.!?,”’…", ".!?,…")
)
_SHORTEST_BEFORE_COLON = 3  # a shorter word may be part of an emoticon, as in `Do:`
# With a full stop after them, these are abbreviations or start an address.
_ABBREVIATIONS = np.array([int.from_bytes(word) for word in b"mr mrs ms dr st jr sr vs sen www".split()])
_LONGEST_BEFORE_AT = 64  # in an e-mail address


@compiled()
def find_tweet_pieces(data: np.ndarray, bounds: np.ndarray, characters: np.ndarray, faces: np.ndarray) -> tuple:
    """Returns what `lingtext.kernels.prose.find_pieces` does. The last two arguments are those of `common_kinds`."""
    pieces, starts, offsets = cut_pieces(data, bounds)
    spelling, ends, numbers = distinct_strings(pieces, starts)
    kinds, is_whole = common_kinds((spelling, ends), characters, faces)[0], np.empty(len(ends) - 1, np.bool_)
    for i in range(len(kinds)):
        is_whole[i] = kinds[i] >= 0
    easy, hard = sort_pieces((spelling, ends), is_whole, numbers)
    return easy, hard, numbers, offsets


@compiled()
def cut_pieces(data: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts the texts `data[bounds[i] : bounds[i + 1]]` at white space, and inside pieces like `"word?!"` or `yes,no`.

    Returns:
        The bytes of the pieces, int64 [pieces + 1] of where each starts in them, and int64 [texts + 1] of where each
        text starts among the pieces.
    """
    out, starts = np.empty(bounds[-1] - bounds[0], np.uint8), np.empty(bounds[-1] - bounds[0] + 1, np.int64)
    offsets, size, count = np.zeros(len(bounds), np.int64), np.int64(0), np.int64(0)
    for text in range(len(bounds) - 1):
        at, end = bounds[text], bounds[text + 1]
        while at < end:
            start, is_plain, space = at, True, 0
            while at < end:
                byte = data[np.uint64(at)]
                if not IS_ALPHANUMERIC[byte]:
                    space = 0 if 0x80 <= byte < 0xC0 else _space_bytes(data, at)  # 0 inside a character
                    if space:
                        break
                    is_plain = False
                out[np.uint64(size + at - start)], at = byte, at + 1
            shift, size = size - start, size + at - start
            while 0 <= start < at:
                marks, after = (-1, -1) if is_plain else _cuts(data, start, at)
                starts[count], count = start + shift, count + 1
                if marks >= 0:
                    starts[count], count = marks + shift, count + 1
                start = after
            at += space
        offsets[text + 1] = count
    starts[count] = size
    return out[:size], starts[: count + 1], offsets


@helper
def _space_bytes(data: np.ndarray, at: int) -> int:
    """Returns the number of bytes in the character at `at` if it is white space, and otherwise 0."""
    code, size = read_character(data, at)
    return size if code < len(_IS_SPACE) and _IS_SPACE[code] else 0


@helper
def _cuts(data: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """Returns two cuts in `data[start:end]`, or -1 for no cut: before its first marks, and before the next word."""
    marks = _name_end(data, start, end) if _IS_TAG[data[start]] else word_end(data, start, end)
    if marks == start:
        after = start + 1 if data[start] == _DOT and start + 1 < end and data[start + 1] == _AT else start
        after = max(after, _after_mark(data, start, end, _OPENS))
        return -1, after if after > start and _starts_word(data, after, end) else -1
    if marks == end or not (_IS_NO_EYE[data[start]] or _starts_word(data, start, end)):
        return -1, -1
    if _IS_COLON[data[marks]]:  # beside another mark it may be part of an emoticon
        return marks if marks + 1 == end and marks - start >= _SHORTEST_BEFORE_COLON else -1, -1
    if data[marks] == _DOT and _is_abbreviation(data, start, marks):
        return -1, -1
    if _after_marks(data, marks, end, _CLOSES) == end:
        return marks, -1
    after = marks + 1 if data[marks] == _SLASH else _after_marks(data, marks, end, _SEPARATES)
    if after == marks or not _starts_word(data, after, end):
        return -1, -1
    is_number = IS_DIGIT[data[marks - 1]] and IS_DIGIT[data[after]]
    may_be_one_token = after == marks + 1 and (is_number or data[marks] == _DOT and not _IS_TAG[data[after]])
    for at in range(after + 1, min(after + 1 + _LONGEST_BEFORE_AT, end) if data[marks] == _DOT else 0):
        may_be_one_token |= data[at] == _AT
    return (-1, -1) if may_be_one_token else (marks, after)


@helper
def _name_end(data: np.ndarray, start: int, end: int) -> int:
    """Returns where the user name or the hashtag that starts here ends."""
    at = start + 1
    while at < end and IS_IN_NAME[data[np.uint64(at)]]:
        at += 1
    return at


@helper
def _starts_word(data: np.ndarray, at: int, end: int) -> bool:
    """Returns whether the two characters at `at` rule out an emoticon, which a cut before them might change."""
    return at + 1 < end and (IS_ALPHANUMERIC[data[at]] or _IS_TAG[data[at]]) and IS_ALPHANUMERIC[data[at + 1]]


@helper
def _is_abbreviation(data: np.ndarray, start: int, stop: int) -> bool:
    key, found = 0, False
    for at in range(start, min(stop, start + 4)):
        key = key << 8 | data[at] | 0x20  # in lower case
    for word in range(len(_ABBREVIATIONS)):
        found |= key == _ABBREVIATIONS[word]
    return found


@helper
def _after_mark(data: np.ndarray, at: int, end: int, marks: np.ndarray) -> int:
    """Returns where the character at `at` ends if it is in the table of `marks`, and otherwise `at`."""
    if at + 2 < end and data[at] == 0xE2 and data[at + 1] == 0x80 and marks[data[at + 2]]:
        return at + 3
    return at + 1 if at < end and data[at] < 0x80 and marks[data[at]] else at


@helper
def _after_marks(data: np.ndarray, at: int, end: int, marks: np.ndarray) -> int:
    while _after_mark(data, at, end, marks) > at:
        at = _after_mark(data, at, end, marks)
    return at
