"""What follows from a token's spelling: its kind, its folded form, and the marks that sentiment features count.

Tokens are `Strings`. The loops read a table of characters, uint32 [CODES]. An entry's low byte holds the character's
class and the UNSTABLE flag, and its other bits are the code point of its lower case.
"""

import numpy as np

from lingtext.kernels.compiling import compiled, helper
from lingtext.kernels.hashing import FNV_START, add_byte, finish
from lingtext.kernels.utf8 import encoded_byte, encoded_size, read_character

Strings = tuple[np.ndarray, np.ndarray]  # uint8 of UTF-8, and int64 [strings + 1] of where each string starts

WORD, USER, WEB, HASHTAG, EMOTICON, EMOJI, PUNCTUATION = range(7)  # the values of `lingtext.text.patterns.Kind`
# The classes of characters. CASED is for what has a case, but is no lower-case or upper-case letter, such as ǅ and ⓐ.
OTHER, CASED, LETTER, TITLE, NUMBER, CASED_NUMBER, LOWER, UPPER = range(8)
UNSTABLE = 8  # folding the character's case may take more than to lower-case it
# What `respell` does to a token's case.
KEEP_CASE, FOLD, FOLD_BUT_EMOTICONS = range(3)
# The bits of `mark_types`. A CUE starts a negation, and a STOP ends one.
RUN, CAPITALS, STRETCHED, CUE, STOP, FOREIGN = (1 << bit for bit in range(6))

_AT, _HASH, _UNDERSCORE, _HYPHEN, _APOSTROPHE, _BACKTICK, _LEFT, _RIGHT, _N, _T, _S = b"@#_-'`[]nts"
_DOLLAR, _PERCENT = b"$%"
_ELLIPSIS, _CURLY_APOSTROPHE = ord("…"), ord("’")
_USER, _WEB, _HTTP, _SLASHES = (np.frombuffer(word, np.uint8) for word in (b"<user>", b"<web>", b"http", b"://"))
IS_ALPHANUMERIC, IS_DIGIT, _IS_ALPHABETIC, _IS_IN_NUMBER, IS_IN_NAME, _IS_IN_PATH, _IS_SENTENCE_MARK, _IS_STOP = (
    np.array([is_class(bytes([byte])) or byte in others for byte in range(256)])
    for is_class, others in (
        (bytes.isalnum, b""),
        (bytes.isdigit, b""),
        (bytes.isalpha, b""),
        (lambda _: False, b".,:/"),
        (bytes.isalnum, b"_"),
        (bytes.isalnum, b"_./"),
        (lambda _: False, b".!?,"),
        (lambda _: False, b".!?,:;"),
    )
)


def packed_words(words: list[str]) -> np.ndarray:
    """Packs each word, of at most eight ASCII characters, into one number."""
    return np.array([int.from_bytes(word.encode("ascii")) for word in words])


@helper
def character_entry(characters: np.ndarray, code: int) -> np.int64:
    """Returns a character's entry in the table. Past its end are only ideographs and invisible characters."""
    if code < len(characters):
        return np.int64(characters[np.uint64(code)])
    return np.int64(code << 8 | UNSTABLE | (LETTER if code < 0xE0000 else OTHER))


@helper
def _is_listed(data: np.ndarray, start: int, stop: int, words: np.ndarray, case_bit: int) -> bool:
    """Returns whether a token is among `packed_words`, once `case_bit` is set in each of its letters."""
    key, found = 0, False
    for at in range(start, stop if stop - start <= 8 else start):
        key = key << 8 | data[at] | case_bit * _IS_ALPHABETIC[data[at]]
    for word in range(len(words) if key else 0):
        found |= key == words[word]
    return found


@helper
def _all_among(data: np.ndarray, start: int, stop: int, members: np.ndarray) -> bool:
    found = start < stop
    for at in range(start, stop):
        found &= members[data[np.uint64(at)]]
    return found


@helper
def _after(data: np.ndarray, at: int, stop: int, prefix: np.ndarray) -> int:
    """Returns where a prefix that starts here ends, or `stop` if there is none."""
    for i in range(len(prefix)):
        if at + i >= stop or data[at + i] != prefix[i]:
            return stop
    return at + len(prefix)


@helper
def word_end(data: np.ndarray, start: int, stop: int) -> int:
    """Returns where a word of ASCII's letters and digits ends, or `start` if none starts there.

    It may hold hyphens and apostrophes, and the signs of numbers such as `$1,000`, `7:30pm` and `2.5%`.
    """
    at = start + (data[start] == _DOLLAR and start + 1 < stop and IS_DIGIT[data[start + 1]])
    while at < stop and IS_ALPHANUMERIC[data[np.uint64(at)]]:
        at += 1
        while at < stop and IS_ALPHANUMERIC[data[np.uint64(at)]]:
            at += 1
        if at == stop:
            break
        (code, size), follows_digit = read_character(data, at), IS_DIGIT[data[at - 1]]
        following = data[at + size] if at + size < stop else 0
        is_joiner = (code == _HYPHEN) | (code == _APOSTROPHE) | (code == _CURLY_APOSTROPHE)
        if is_joiner & IS_ALPHANUMERIC[following] | _IS_IN_NUMBER[min(code, 255)] & follows_digit & IS_DIGIT[following]:
            at += size
        else:
            return at + (code == _PERCENT and follows_digit)
    return at


@helper
def _common_kind(data: np.ndarray, start: int, stop: int, characters: np.ndarray, faces: np.ndarray) -> int:
    if start == stop:
        return -1
    is_plain, at = True, stop if word_end(data, start, stop) == stop else start
    while at < stop and is_plain:  # a word may also be letters and digits of any script
        code, size = read_character(data, at)
        at, is_plain = at + size, character_entry(characters, code) & 7 >= LETTER
    if is_plain:
        return -1 if _is_listed(data, start, stop, faces, 0) else WORD
    if (data[start] == _AT) | (data[start] == _HASH) and _all_among(data, start + 1, stop, IS_IN_NAME):
        return USER if data[start] == _AT else HASHTAG
    at = _after(data, start, stop, _HTTP)
    at = _after(data, at + (at < stop and data[at] == _S), stop, _SLASHES)
    if _all_among(data, at, stop, _IS_IN_PATH) and characters[data[stop - 1]] & 7 >= LETTER:
        return WEB
    return PUNCTUATION if _all_among(data, start, stop, _IS_SENTENCE_MARK) else -1


@compiled()
def common_kinds(strings: Strings, characters: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kind of each string that is plainly one token, int8 [strings], and the positions of the others.

    `faces` are the `packed_words` that are spelt like words, and yet are emoticons.
    """
    data, bounds = strings
    kinds, others, count = np.empty(len(bounds) - 1, np.int8), np.empty(len(bounds), np.int64), 0
    for i in range(len(kinds)):
        kinds[i], others[count] = _common_kind(data, bounds[i], bounds[i + 1], characters, faces), i
        count += kinds[i] < 0
    return kinds, others[:count]


@compiled()
def respell(strings: Strings, kinds: np.ndarray, characters: np.ndarray, placeholders: bool, case: int) -> tuple:
    """Applies `lingtext.text.spelling.respelt` to the tokens that need only the table.

    Returns the new tokens' bytes and bounds, and the positions of the other tokens, which are left empty.
    """
    data, bounds = strings
    out, ends = np.empty(2 * (bounds[-1] - bounds[0]) + len(_USER) * len(kinds), np.uint8), np.empty_like(bounds)
    others, count, size = np.empty(len(bounds), np.int64), 0, np.int64(0)
    ends[0] = 0
    for i in range(len(kinds)):
        at, stop, kind, is_left = bounds[i], bounds[i + 1], kinds[i] if placeholders else WORD, False
        if (kind == USER) | (kind == WEB):
            for j in range(len(_USER) if kind == USER else len(_WEB)):
                out[size], size = _USER[j] if kind == USER else _WEB[j], size + 1
        elif kind == PUNCTUATION and stop > at + 1:
            out[size], size, last = _LEFT, size + 1, -1
            while last < 256:  # each round appends the next lowest byte
                lowest = 256
                for j in range(at, stop):
                    lowest = data[j] if last < data[j] < lowest else lowest
                out[size], size, last = lowest if lowest < 256 else _RIGHT, size + 1, lowest
                is_left |= 0x80 <= lowest < 256
        else:
            folds = case == FOLD or (case == FOLD_BUT_EMOTICONS and kinds[i] != EMOTICON)
            while at < stop:
                code, width = read_character(data, at)
                entry, at = character_entry(characters, code), at + width
                is_left |= (code >= 0x80) & (case != KEEP_CASE) & ((entry & UNSTABLE > 0) | (not folds))
                code = entry >> 8 if folds else code
                for index in range(encoded_size(code)):
                    out[np.uint64(size)], size = encoded_byte(code, encoded_size(code), index), size + 1
        ends[i + 1] = size = ends[i] if is_left else size
        others[count], count = i, count + is_left
    return out[:size], ends, others[:count]


@compiled()
def hash_terms(terms: Strings, kinds: np.ndarray, characters: np.ndarray) -> np.ndarray:
    """Returns `Corpus.lexicon_hashes`, given `Corpus.terms`."""
    (data, bounds), hashes = terms, np.empty((2, len(kinds)), np.uint64)
    for i in range(len(kinds)):
        first, second, at, stop = FNV_START, FNV_START, bounds[i], bounds[i + 1]
        for j in range(at, stop):
            first = add_byte(first, data[np.uint64(j)])
        if (kinds[i] == USER) | (kinds[i] == WEB):  # names and addresses score nothing
            first = second = add_byte(FNV_START, 32)
        elif (kinds[i] == EMOTICON) | (kinds[i] == HASHTAG):
            while at < stop and data[at] == _HASH:
                at += 1
            while at < stop:
                code, size = read_character(data, at)
                code, at = character_entry(characters, code) >> 8, at + size
                for index in range(encoded_size(code)):
                    second = add_byte(second, encoded_byte(code, encoded_size(code), index))
        else:
            second = first
        hashes[0, i], hashes[1, i] = finish(first), finish(second)
    return hashes


@compiled()
def mark_types(strings: Strings, kinds: np.ndarray, characters: np.ndarray, cues: np.ndarray) -> np.ndarray:
    """Returns each token's bits, uint8 [tokens]. `cues` are `packed_words` in lower case, and so is any word in n't.

    A FOREIGN word or hashtag is one beyond ASCII, and is never marked as STRETCHED.
    """
    (data, bounds), marks = strings, np.empty(len(kinds), np.uint8)
    for i in range(len(kinds)):
        at, stop = bounds[i], bounds[i + 1]
        count = capitals = third = second = last = np.int64(0)
        has_lower = is_stretched = has_stop = False
        while at < stop:
            code, size = read_character(data, at)
            entry, at, count = character_entry(characters, code), at + size, count + 1
            group, third, second, last = entry & 7, second, last, entry >> 8
            capitals += group == UPPER
            has_lower |= (group == LOWER) | (group == CASED) | (group == TITLE) | (group == CASED_NUMBER)
            is_stretched |= (group >= LOWER) & (third == second) & (second == last)
            has_stop |= _IS_STOP[min(code, 255)] | (code == _ELLIPSIS)
        is_word, is_sign = (kinds[i] == WORD) | (kinds[i] == HASHTAG), kinds[i] == PUNCTUATION
        is_cue = (third == _N) & ((second == _APOSTROPHE) | (second == _BACKTICK)) & (last == _T)
        is_stop = (is_sign & has_stop) | (kinds[i] == EMOTICON) | (kinds[i] == EMOJI)
        marks[i] = (
            RUN * (is_sign & ((count > 1) | (last == _ELLIPSIS)))
            + CAPITALS * (is_word & (capitals > 1) & (not has_lower))
            + is_word * (FOREIGN if count < stop - bounds[i] else STRETCHED * is_stretched)
            + (STOP if is_stop else CUE * (is_cue | _is_listed(data, bounds[i], stop, cues, 0x20)))
        )
    return marks
