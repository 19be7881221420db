"""Tokenises texts by their distinct *pieces*, which are strings that a tokenizer can split without their context.

A *spelling* is some pieces as uint8: each token's UTF-8 is followed by END_OF_WORD, and each piece's by END_OF_PIECE.
"""

import numpy as np

from lingtext.kernels.compiling import compiled
from lingtext.kernels.hash_table import number_keys
from lingtext.kernels.hashing import hash_byte_strings, hash_bytes
from lingtext.kernels.spelling import Strings

# Two bytes that UTF-8 never uses.
END_OF_WORD, END_OF_PIECE = 0xFF, 0xFE


@compiled()
def distinct_strings(data: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the bytes and bounds of the distinct strings, and each string's place among them as int32.

    Strings with equal hashes count as one.
    """
    places, firsts = number_keys(hash_byte_strings(data, bounds))
    out, ends = np.empty(bounds[-1] - bounds[0], np.uint8), np.empty(len(firsts) + 1, np.int64)
    size = ends[0] = 0
    for i in range(len(firsts)):
        for at in range(bounds[firsts[i]], bounds[firsts[i] + 1]):
            out[np.uint64(size)], size = data[np.uint64(at)], size + 1
        ends[i + 1] = size
    return out[:size], ends, places


@compiled()
def sort_pieces(distinct: Strings, is_whole: np.ndarray, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the spelling of the distinct pieces that are one token, and the others with END_OF_PIECE after each.

    `pieces` are positions in `distinct`. They are renumbered in place, with the whole pieces first.
    """
    (data, bounds), count = distinct, len(is_whole)
    out, numbers = np.empty(len(data) + 2 * count, np.uint8), np.empty(count, np.int32)
    size = number = middle = 0
    for wanted in (True, False):
        middle = size
        for i in range(count):
            if is_whole[i] == wanted:
                for at in range(bounds[i], bounds[i + 1]):
                    out[size], size = data[at], size + 1
                out[size], size = END_OF_WORD, size + wanted
                out[size], size, numbers[i], number = END_OF_PIECE, size + 1, number, number + 1
    for i in range(len(pieces)):
        pieces[i] = numbers[np.uint32(pieces[i])]
    return out[:middle], out[middle:size]


@compiled()
def read_pieces(spelling: np.ndarray, pieces: np.ndarray, piece_offsets: np.ndarray) -> tuple:
    """Expands texts from pieces into words, given the words of each distinct piece.

    Args:
        spelling: That of the distinct pieces.
        pieces: int32, the pieces of all the texts, as positions among the distinct ones.
        piece_offsets: int64 [texts + 1], where each text starts in `pieces`.

    Returns:
        The words' bytes, int64 [words + 1] of where each starts in them, their hashes, each token's word as int32
        [tokens], and each text's first token as int64 [texts + 1].
    """
    data, bounds = np.empty(len(spelling), np.uint8), np.empty(len(spelling) + 1, np.int64)
    hashes, first_words = np.empty(len(spelling), np.uint64), np.empty(len(spelling) + 1, np.int64)
    size = words = distinct = bounds[0] = first_words[0] = 0
    for byte in spelling:
        if byte == END_OF_WORD:
            hashes[words], bounds[words + 1] = hash_bytes(data, bounds[words], size), size
            words += 1
        elif byte == END_OF_PIECE:
            distinct += 1
            first_words[distinct] = words
        else:
            data[size] = byte
            size += 1
    tokens = 0
    for piece in pieces:
        tokens += first_words[piece + 1] - first_words[piece]
    ids, offsets = np.empty(tokens, np.int32), np.empty(len(piece_offsets), np.int64)
    tokens = offsets[0] = 0
    for text in range(len(offsets) - 1):
        for at in range(piece_offsets[text], piece_offsets[text + 1]):
            for word in range(first_words[pieces[at]], first_words[pieces[at] + 1]):
                ids[tokens] = word
                tokens += 1
        offsets[text + 1] = tokens
    return data[:size], bounds[: words + 1], hashes[:words], ids, offsets


@compiled()
def tokens_of_pieces(spelling: np.ndarray, pieces: np.ndarray, piece_offsets: np.ndarray) -> tuple:
    """Does `read_pieces`, and returns the bytes and the bounds of the distinct tokens, the ids and the offsets."""
    data, bounds, _, ids, offsets = read_pieces(spelling, pieces, piece_offsets)
    data, bounds, places = distinct_strings(data, bounds)
    for i in range(len(ids)):
        ids[i] = places[np.uint32(ids[i])]
    return data, bounds, ids, offsets
