"""Cuts UTF-8 at white space, and finds the words that the `prose` tokenizer gives for pieces of the common shapes.

A *piece* is a string between spaces. The patterns of `lingtext.text.prose` define its words. Wherever an emoticon, an
address or an abbreviation might match, a piece is *hard* and is left to the patterns. Calling too many pieces hard only
costs time.

The loops read a table of characters, uint32 [CODES]. An entry's low byte is the character's role, and its other bits
are the code point that replaces it in a word, such as its lower case.
"""

import numpy as np

from lingtext.kernels.compiling import compiled, helper
from lingtext.kernels.hash_table import build_slots, find_slot
from lingtext.kernels.hashing import FNV_START, add_byte, finish
from lingtext.kernels.pieces import END_OF_PIECE, END_OF_WORD
from lingtext.kernels.utf8 import encoded_byte, encoded_size, read_character

# The roles of characters. A run of STOPs, such as `?!`, is one token. A SIGN is always a token by itself. A JOINER,
# such as a hyphen or an apostrophe, may be part of a word, and has its own rule in `_token_end`.
HARD, SPACE, STOP, SIGN, JOINER, LETTER, DIGIT = range(7)
CODES = 0x2030
ELLIPSIS = ord("…")
_LONGEST_PIECE = 60  # in bytes
_DOT, _COMMA, _APOSTROPHE, _HYPHEN, _AT, _HASH, _UNDERSCORE, _COLON, _SEMICOLON, _SLASH = b".,'-@#_:;/"
_OPENING, _LEFT, _RIGHT, _EXCLAMATION, _QUESTION = b"([]!?"
_D, _E, _L, _M, _N, _R, _S, _T, _V = b"delmnrstv"
_HTTP, _USER, _WEB = (np.frombuffer(word, np.uint8).astype(np.int64) for word in (b"http", b"<user>", b"<web>"))
_IS_IN_PATH = np.array([bytes([code]).isalnum() or code in b"./_-=?%#" for code in range(128)])


@compiled()
def find_pieces(
    data: np.ndarray, bounds: np.ndarray, characters: np.ndarray, exceptions: np.ndarray, as_written: bool
) -> tuple:
    """Cuts the texts `data[bounds[i] : bounds[i + 1]]` at ASCII's white space, and tokenises each distinct piece once.

    Args:
        data: uint8, valid UTF-8.
        bounds: int64 [texts + 1].
        characters: The table of characters.
        exceptions: int64 [exceptions, 2]. A row holds a word that makes its piece hard, from `packed_words`, and the
            character that must follow it for that, or 0 for any.
        as_written: Whether to give the tokens as they are, and not their words.

    Returns:
        The easy pieces as the `spelling` of `read_pieces`; the hard pieces, with END_OF_PIECE after each; and the
        `pieces` and `piece_offsets` of `read_pieces`, which number the hard pieces after the easy ones.
    """
    most = bounds[-1] - bounds[0] + len(bounds)
    spelling, hard = np.empty(4 * most, np.uint8), np.empty(most, np.uint8)
    pieces, numbers, keys = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.uint64)
    offsets, slots, scratch = np.empty(len(bounds), np.int64), np.empty(0, np.int32), np.empty((4, 256), np.int64)
    count = distinct = easy = size = hard_size = offsets[0] = np.int64(0)
    for text in range(len(bounds) - 1):
        at, end = bounds[text], bounds[text + 1]
        while at < end:
            start, key = at, FNV_START
            while at < end and characters[data[np.uint64(at)] * (data[np.uint64(at)] < 0x80)] & 0xFF != SPACE:
                key, at = add_byte(key, data[np.uint64(at)]), at + 1
            if at > start:
                if 4 * distinct >= len(slots):
                    slots = build_slots(keys[:distinct], max(4 * len(slots), 256))
                key = finish(key)
                slot = find_slot(keys, slots, key)
                if not slots[slot]:
                    after = _tokenise(data[start:at], characters, exceptions, as_written, scratch, spelling, size)
                    if after >= 0:
                        numbers[distinct], easy, size = easy, easy + 1, after
                    else:
                        numbers[distinct] = ~(distinct - easy)  # negative until the number of easy pieces is known
                        for i in range(start, at + 1):
                            hard[hard_size], hard_size = data[i] if i < at else END_OF_PIECE, hard_size + 1
                    keys[distinct], distinct = key, distinct + 1
                    slots[slot] = distinct
                pieces[np.uint64(count)], count = numbers[np.uint32(slots[slot] - 1)], count + 1
            at += 1
        offsets[text + 1] = count
    for i in range(count):
        pieces[i] = pieces[i] if pieces[i] >= 0 else easy + ~pieces[i]
    return spelling[:size], hard[:hard_size], pieces[:count], offsets


@helper
def _tokenise(
    piece: np.ndarray,
    characters: np.ndarray,
    exceptions: np.ndarray,
    as_written: bool,
    scratch: np.ndarray,
    out: np.ndarray,
    size: int,
) -> int:
    """Writes a piece's words at `out[size:]`, and returns where they end, or -1 if the piece is hard."""
    if len(piece) > _LONGEST_PIECE:
        return -1
    codes, roles, words, written = scratch[0], scratch[1], scratch[2], scratch[3]
    length = at = np.int64(0)
    while at < len(piece):
        code, width = read_character(piece, at)
        if code >= CODES or characters[code] & 0xFF == HARD:
            return -1
        codes[length], roles[length] = characters[code] >> 8, characters[code] & 0xFF
        written[length], length, at = code, length + 1, at + width
    for i in range(length, length + 8):  # so that a rule can look ahead
        codes[i], roles[i] = 0, SPACE
    count = _find_words(codes, roles, written if as_written else written[:0], length, exceptions, words)
    if count < 0:
        return -1
    for i in range(count):
        code, width = words[i], encoded_size(words[i])
        for index in range(width):
            out[size + index] = encoded_byte(code, width, index) if code else END_OF_WORD
        size += width
    out[size] = END_OF_PIECE
    return size + 1


@helper
def _find_words(
    codes: np.ndarray, roles: np.ndarray, written: np.ndarray, length: int, exceptions: np.ndarray, words: np.ndarray
) -> np.int64:
    """Writes the characters of each word and then a 0. Returns how many it wrote, or -1 if the piece is hard.

    Unless `written` is empty, a token's characters are taken from there.
    """
    count = at = np.int64(0)
    while at < length:
        is_web = at == 0 and _is_address(codes, roles, length)
        end = np.int64(length if is_web else _token_end(codes, roles, at, exceptions))
        if end < 0:
            return np.int64(-1)
        if len(written):
            for i in range(at, end):
                words[count], count = written[i], count + 1
        elif is_web or codes[at] == _AT:
            for i in range(len(_WEB) if is_web else len(_USER)):
                words[count], count = _WEB[i] if is_web else _USER[i], count + 1
        elif roles[at] == STOP and (end > at + 1 or codes[at] == ELLIPSIS):
            words[count], count = _LEFT, count + 1
            for mark in (_EXCLAMATION, _DOT, _QUESTION):
                is_there = False
                for i in range(at, end):
                    is_there |= mark == (_DOT if codes[i] == ELLIPSIS else codes[i])
                words[count], count = mark, count + is_there
            words[count], count = _RIGHT, count + 1
        else:
            for i in range(at, end):
                words[count], count = codes[i], count + 1
        words[count], count, at = 0, count + 1, end
    return count


@helper
def _is_address(codes: np.ndarray, roles: np.ndarray, length: int) -> bool:
    """Returns whether the whole piece is http:// or https:// and a path."""
    at = 4 + (codes[4] == _S)
    found = codes[at] == _COLON and codes[at + 1] == codes[at + 2] == _SLASH and roles[length - 1] >= LETTER
    for i in range(length if found else 0):
        found &= codes[i] == _HTTP[i] if i < 4 else i == at or (codes[i] < 128 and _IS_IN_PATH[codes[i]])
    return found


@helper
def _clitic_end(codes: np.ndarray, roles: np.ndarray, at: int) -> int:
    """Returns where a clitic such as `'s` or `n't` ends if one starts here, and otherwise 0."""
    first, second, end = codes[at + 1], codes[at + 2], 0
    if codes[at] == _APOSTROPHE:
        is_pair = ((first == _L) & (second == _L)) | (((first == _R) | (first == _V)) & (second == _E))
        end = at + 3 if is_pair else at + 2 if (first == _S) | (first == _M) | (first == _D) else 0
    elif (codes[at] == _N) & (first == _APOSTROPHE) & (second == _T):
        end = at + 3
    return end if end > 0 and roles[end] < LETTER else 0


@helper
def _token_end(codes: np.ndarray, roles: np.ndarray, at: np.int64, exceptions: np.ndarray) -> np.int64 | int:
    """Returns where the token that starts here ends, or -1 if the piece is hard."""
    clitic_end = _clitic_end(codes, roles, at)
    if clitic_end > 0:
        return clitic_end
    code, end = codes[at], at + 1
    before, after = roles[at - 1] if at else SPACE, roles[end]
    is_tag = after == LETTER and (code == _HASH or (code == _AT and at == 0))
    if roles[at] >= LETTER or is_tag:
        key, end = code, end + is_tag
        while not (codes[end] == _N and _clitic_end(codes, roles, end) > 0):
            is_in_number = (roles[end - 1] == DIGIT) & (roles[end + 1] == DIGIT)
            joins_digits = is_in_number & ((codes[end] == _DOT) | (codes[end] == _COMMA))
            if roles[end] < LETTER and not (joins_digits | (is_tag & (codes[end] == _UNDERSCORE))):
                break
            key, end = key << 8 | codes[end] & 0xFF, end + 1
        is_hard = is_tag and _clitic_end(codes, roles, at + 1) > 0
        for i in range(at, end if code == _AT else at):
            is_hard |= (codes[i] == _DOT) | (codes[i] == _COMMA)  # `@a1.5` is one token, but no name
        for i in range(len(exceptions) if end - at <= 8 else 0):
            is_hard |= (exceptions[i, 0] == key) & ((exceptions[i, 1] == 0) | (exceptions[i, 1] == codes[end]))
    elif roles[at] == STOP:
        while roles[end] == STOP:
            end += 1
        is_hard = code == _DOT and after >= LETTER  # a domain, a file's name or initials
    elif code == _APOSTROPHE:
        is_hard = codes[end] == _APOSTROPHE or (before >= LETTER and after >= LETTER)
    elif code == _HYPHEN:
        is_unit = before == DIGIT and after == LETTER and roles[at + 2] == LETTER  # 3-day, but not 8-D or a date
        is_hard = not (is_unit or (before == LETTER and after >= LETTER))
    elif code == _OPENING:
        is_hard = codes[at + 2] == _DOT or codes[at + 2] == _HYPHEN  # (o.o)
    elif (code == _COLON) | (code == _SEMICOLON):
        is_hard = not (after == SPACE and at > 1 and before >= LETTER and roles[at - 2] >= LETTER)
    else:
        is_hard = roles[at] != SIGN
    return -1 if is_hard else end
