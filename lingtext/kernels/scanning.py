"""Cuts UTF-8 into the tokens of the `simple` tokenizer, and hashes them in the same pass.

The loops read a table of characters, uint32 [CODES]. An entry's low byte is the character's role, and its other bits
are the code point that is hashed in its place, such as its lower case.
"""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.counting import longest_span
from lingtext.kernels.hash_table import build_slots, find_slot
from lingtext.kernels.hashing import FNV_START, add_byte, finish
from lingtext.kernels.utf8 import encoded_byte, encoded_size, read_character

# The roles of characters. A combining MARK stays with what it follows, and an ALONE is always a token by itself.
SPACE, MARK, LETTER, ALONE, APOSTROPHE = range(5)
CODES = 0x20000  # past these come only ideographs and tags, which stand alone


@compiled(_nrt=False)
def _character(data: np.ndarray, at: int, characters: np.ndarray) -> tuple[np.int64, int]:
    """Returns the table's entry for the character at byte `at`, and the byte at which the next character starts."""
    code, size = read_character(data, at)
    return np.int64(characters[code]) if code < CODES else code << 8 | ALONE, at + size


@compiled()
def _add_code(key: np.uint64, code: int) -> np.uint64:
    """Adds the UTF-8 bytes of a code point to a hash."""
    size = encoded_size(code)
    for index in range(size):
        key = add_byte(key, encoded_byte(code, size, index))
    return key


@compiled(_nrt=False)
def scan_text(
    data: np.ndarray, at: int, end: int, characters: np.ndarray, hashes: np.ndarray, starts: np.ndarray
) -> int:
    """Finds the tokens of `data[at:end]`, and returns their number.

    Each token's hash goes in `hashes` and its first byte in `starts`, from index 1 on. Both need two more entries than
    the text has bytes. That is because every character writes to them, as a branch-free append.
    """
    count, inside, key = 0, np.int64(SPACE), FNV_START
    while at < end:
        byte = data[np.uint64(at)]
        entry, after = np.int64(characters[byte]), at + 1
        role = entry & 0xFF
        starts[np.uint64(count + 1)] = at
        if byte < 0x80 and role != APOSTROPHE:
            is_new = (role >= LETTER) & ((role != LETTER) | (inside != LETTER))
            key, inside = add_byte(FNV_START if is_new else key, entry >> 8), role
        else:
            entry, after = _character(data, at, characters)
            role = entry & 0xFF
            if role == APOSTROPHE and inside == LETTER and after < end:
                role = np.int64(LETTER) if _character(data, after, characters)[0] & 0xFF == LETTER else role
            is_new = (role >= LETTER) & ((role != LETTER) | (inside != LETTER))
            key, inside = _add_code(FNV_START if is_new else key, entry >> 8), inside if role == MARK else role
        count += is_new
        hashes[np.uint64(count + (inside == SPACE))], at = key, after
    for token in range(1, count + 1):
        hashes[token] = finish(hashes[token])
    return count


@compiled()
def intern_tokens(data: np.ndarray, bounds: np.ndarray, characters: np.ndarray) -> tuple:
    """Tokenises the texts `data[bounds[i] : bounds[i + 1]]`. Tokens with equal hashes count as one type.

    Returns:
        The bytes of the types, int32 [types + 1] of where each starts in them, each token's type as int32 [tokens],
        and each text's first token as int64 [texts + 1].
    """
    longest, most = longest_span(bounds), bounds[-1] - bounds[0]
    hashes, starts = np.empty(longest + 2, np.uint64), np.empty(longest + 2, np.int64)
    ids, keys = np.empty(most, np.int32), np.empty(most, np.uint64)
    spelling, ends = np.empty(most, np.uint8), np.empty(most + 1, np.int32)
    offsets, slots = np.zeros(len(bounds), np.int64), np.zeros(1024, np.int32)
    types = size = ends[0] = 0
    for text in range(len(bounds) - 1):
        tokens, first = scan_text(data, bounds[text], bounds[text + 1], characters, hashes, starts), offsets[text]
        starts[tokens + 1], offsets[text + 1] = bounds[text + 1], first + tokens
        while 4 * (types + tokens) > len(slots):
            slots = build_slots(keys[:types], 4 * len(slots))
        for token in range(1, tokens + 1):
            slot = find_slot(keys, slots, hashes[token])
            if not slots[slot]:
                at = starts[token]
                while at < starts[token + 1]:  # a token ends at the next one, or at a space before that
                    entry, after = _character(data, at, characters)
                    if entry & 0xFF == SPACE:
                        break
                    while at < after:
                        spelling[size], size, at = data[at], size + 1, at + 1
                keys[types], types = hashes[token], types + 1
                slots[slot], ends[types] = types, size
            ids[np.uint64(first + token - 1)] = slots[slot] - 1
    return spelling[:size], ends[: types + 1], ids[: offsets[-1]], offsets
