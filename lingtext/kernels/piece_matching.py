"""Cuts words into the pieces of a subword vocabulary, longest first, as WordPiece does."""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.hash_table import find_position
from lingtext.kernels.hashing import FNV_START, add_byte, finish


@compiled()
def match_pieces(
    data: np.ndarray, offsets: np.ndarray, keys: np.ndarray, slots: np.ndarray, longest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Finds the pieces of each `data[offsets[i] : offsets[i + 1]]`. A byte that starts no piece is skipped.

    Args:
        data: uint8, the words' UTF-8.
        offsets: [words + 1], where each word starts.
        keys: uint64 [vocabulary], the `hash_bytes` of each piece.
        slots: The hash table of `keys`.
        longest: The most bytes that a piece has.

    Returns:
        The pieces' positions in `keys`, int32 [pieces], and the offset of each word's pieces, int64 [words + 1].
    """
    pieces, starts, count = np.empty(len(data), np.int32), np.zeros(len(offsets), np.int64), 0
    prefixes = np.empty(longest, np.uint64)
    for word in range(len(offsets) - 1):
        at, stop = np.int64(offsets[word]), np.int64(offsets[word + 1])
        while at < stop:
            piece, length = _longest_piece(data[at : min(at + longest, stop)], keys, slots, prefixes)
            pieces[count] = piece
            count += piece >= 0
            at += length
        starts[word + 1] = count
    return pieces[:count], starts


@compiled()
def _longest_piece(data: np.ndarray, keys: np.ndarray, slots: np.ndarray, prefixes: np.ndarray) -> tuple[int, int]:
    """Returns the longest piece that `data` starts with and its length, or -1 and 1. `prefixes` is scratch space."""
    value = FNV_START
    for i in range(len(data)):
        value = add_byte(value, data[i])
        prefixes[i] = finish(value)
    for length in range(len(data), 0, -1):
        piece = find_position(keys, slots, prefixes[length - 1])
        if piece >= 0:
            return piece, length
    return -1, 1
