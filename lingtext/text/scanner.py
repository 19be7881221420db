"""The `simple` tokenizer's rules, as compiled loops over UTF-8.

A token is a run of letters and digits, with any apostrophes inside it, or else one character. A letter of a script
without spaces also stands alone. Combining marks stay with what they follow.
"""

import functools

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from lingtext.kernels.hash_table import build_slots, find_slot
from lingtext.kernels.hashing import FNV_START, add_byte, combine, hash_bytes
from lingtext.text.hashing import utf8_of
from lingtext.text.prose import UNSPACED

_SPACE, _ALONE, _APOSTROPHE, _LETTER, _MARK = range(5)
_CODES = 0x20000  # past these come only ideographs and tags, which stand alone


def fold(words: pa.Array) -> pa.Array:
    """Lower-cases words and straightens their apostrophes."""
    return pc.replace_substring(pc.utf8_lower(words), "’", "'")


@functools.cache
def tables(lowercase: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns two arrays indexed by code point: the character's role, and its code point after any folding."""
    codes = np.arange(_CODES, dtype=np.uint32)
    codes[0xD800:0xE000] = ord(" ")  # surrogates
    characters, roles = codes.tobytes().decode("utf-32-le"), np.full(_CODES, _ALONE, np.uint8)
    for role, pattern in (
        (_LETTER, r"[\p{L}\p{N}_]"),
        (_ALONE, UNSPACED),
        (_APOSTROPHE, "['’]"),
        (_SPACE, r"[\s\p{Cc}\p{Cf}]"),
        (_MARK, r"[\p{M}\u200c\u200d\xad]"),
    ):
        for run in regex.finditer(f"{pattern}+", characters):
            roles[run.start() : run.end()] = role
    if lowercase:
        codes = np.frombuffer(fold(pa.array([characters]))[0].as_py().encode("utf-32-le"), np.uint32).copy()
    return roles, codes


def scan(texts: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Tokenises texts, and returns the `types`, `ids` and `offsets` of their Corpus."""
    spelling, ends, ids, offsets = _intern(*utf8_of(texts), tables(True)[0])
    return pa.StringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(spelling)), ids, offsets


@numba.njit(cache=True, nogil=True, inline="always")
def _decode(data: np.ndarray, at: int) -> tuple[int, int]:
    """Returns the code point at byte `at`, and the byte at which the next character starts."""
    code = int(data[at])
    if code < 0x80:
        return code, at + 1
    size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    code &= 0x7F >> size
    for i in range(1, size):
        code = code << 6 | data[at + i] & 0x3F
    return code, at + size


@numba.njit(cache=True, nogil=True, inline="always")
def _role(data: np.ndarray, at: int, roles: np.ndarray) -> tuple[int, int]:
    code, after = _decode(data, at)
    return int(roles[code]) if code < _CODES else _ALONE, after


@numba.njit(cache=True, nogil=True)
def _cut(data: np.ndarray, bounds: np.ndarray, roles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each token's byte range, [tokens, 2], and each text's first token, [texts + 1]."""
    # Every character writes to the spans, which is quicker than a branch at each word. The first span is a dummy.
    spans, offsets = np.empty((bounds[-1] - bounds[0] + 2, 2), np.int64), np.zeros(len(bounds), np.int64)
    count = stop = 0
    for text in range(len(bounds) - 1):
        at, end, inside = bounds[text], bounds[text + 1], _SPACE
        while at < end:
            byte = data[np.uint64(at)]
            role, after = int(roles[byte]), at + 1
            if byte >= 0x80:
                role, after = _role(data, at, roles)
            if role == _APOSTROPHE and inside == _LETTER and after < end and _role(data, after, roles)[0] == _LETTER:
                role = _LETTER
            spans[np.uint64(count + 1), 0] = at
            count += (role != _SPACE) & (role != _MARK) & ((role != _LETTER) | (inside != _LETTER))
            inside = inside if role == _MARK else role
            stop = stop if inside == _SPACE else after
            spans[np.uint64(count), 1], at = stop, after
        offsets[text + 1] = count
    return spans[1 : count + 1], offsets


@numba.njit(cache=True, nogil=True)
def _intern(data: np.ndarray, bounds: np.ndarray, roles: np.ndarray) -> tuple:
    """Returns the bytes and offsets of the distinct tokens, which are told apart by hash, and a Corpus's arrays."""
    spans, offsets = _cut(data, bounds, roles)
    ids, keys = np.empty(len(spans), np.int32), np.empty(len(spans), np.uint64)
    spelling, ends = np.empty(bounds[-1] - bounds[0], np.uint8), np.zeros(len(spans) + 1, np.int32)
    slots, types = np.zeros(1024, np.int32), 0
    for token in range(len(spans)):
        start, stop = spans[token, 0], spans[token, 1]
        key = hash_bytes(data, start, stop)
        slot = find_slot(keys, slots, key)
        if slots[slot]:
            ids[token] = slots[slot] - 1
            continue
        keys[types], ids[token], ends[types + 1] = key, types, ends[types] + stop - start
        for at in range(start, stop):
            spelling[ends[types] + at - start] = data[at]
        types += 1
        slots[slot] = types
        if 3 * types > len(slots):
            slots = build_slots(keys[:types], 4 * len(slots))
    return spelling[: ends[types]].copy(), ends[: types + 1].copy(), ids, offsets


@numba.njit(cache=True, nogil=True)
def word_hashes(data: np.ndarray, bounds: np.ndarray, roles: np.ndarray, folded: np.ndarray) -> tuple:
    """Returns a Corpus's `hashes[ids]` and `offsets` without building the Corpus.

    This is a fast form of `scan`, `fold` and `hash_strings` together: it folds each character as it hashes it.
    """
    spans, offsets = _cut(data, bounds, roles)
    hashes = np.empty(len(spans), np.uint64)
    for token in range(len(spans)):
        at, key = spans[token, 0], FNV_START
        while at < spans[token, 1]:
            code, at = _decode(data, at)
            code = int(folded[code]) if code < _CODES else code
            trailing = 0 if code < 0x80 else 1 if code < 0x800 else 2 if code < 0x10000 else 3  # UTF-8 bytes
            key = add_byte(key, (0xFF80 >> trailing & 0xFF | code >> 6 * trailing) if trailing else code)
            for i in range(trailing - 1, -1, -1):
                key = add_byte(key, 0x80 | code >> 6 * i & 0x3F)
        hashes[token] = combine(key, np.uint64(0))
    return hashes, offsets
