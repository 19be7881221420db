"""N-grams as hashes: finding them in a Corpus, and counting them over many."""

from collections.abc import Iterable
from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.text.corpus import Corpus
from lingtext.text.hashing import combine

_SKETCH_BITS = 28


class Ngrams(NamedTuple):
    """Every n-gram of one order in a Corpus. None crosses the end of a text."""

    hashes: np.ndarray  # uint64 [n-grams]
    offsets: np.ndarray  # int64 [texts + 1]


class Counted(NamedTuple):
    """Distinct n-grams, in the order in which they first occur."""

    keys: np.ndarray  # uint64 [n-grams]
    counts: np.ndarray  # int64 [n-grams]
    names: pa.Array  # string [n-grams]

    def take(self, positions: np.ndarray) -> "Counted":
        return Counted(self.keys[positions], self.counts[positions], self.names.take(positions))


def find_ngrams(corpus: Corpus, order: int) -> Ngrams:
    offsets = np.concatenate([[0], np.cumsum(np.maximum(corpus.lengths - order + 1, 0))])
    return Ngrams(_hash_ngrams(corpus.hashes, corpus.ids, corpus.offsets, offsets, order), offsets)


def first_tokens(corpus: Corpus, ngrams: Ngrams) -> np.ndarray:
    """[n-grams]: where each starts among the corpus's tokens."""
    return np.arange(len(ngrams.hashes)) + np.repeat((corpus.offsets - ngrams.offsets)[:-1], np.diff(ngrams.offsets))


def spell_ngrams(corpus: Corpus, starts: np.ndarray, order: int, joiner: str) -> pa.Array:
    return pc.binary_join_element_wise(*(corpus.words.take(corpus.ids[starts + i]) for i in range(order)), joiner)


def spelling_of(corpus: Corpus) -> Corpus:
    """Each word type as a text of its characters, between spaces."""
    joined = "".join(f" {word} " for word in corpus.words.to_pylist())
    letters = pa.array(np.frombuffer(joined.encode("utf-32-le"), np.uint32)).dictionary_encode()
    offsets = np.concatenate([[0], np.cumsum(pc.utf8_length(corpus.words).to_numpy() + 2)])
    types = pa.array(map(chr, letters.dictionary.to_pylist()), pa.string())
    return Corpus.verbatim(types, letters.indices.to_numpy(), offsets)


def count_ngrams(
    shards: Iterable[tuple[Corpus, np.ndarray | None]], order: int, min_count: int, tokens: int, joiner: str = " "
) -> Counted:
    """The n-grams that occur at least `min_count` times in about `tokens` tokens.

    Each shard comes with how often each of its texts counts, or None for once. Most n-grams are too rare to keep,
    so a first pass into a byte for each hash value rules them out before they take memory.
    """
    sketch = np.zeros(1 << min(tokens.bit_length() + 1, _SKETCH_BITS) if min_count > 1 else 1, np.uint8)
    for corpus, times in shards if min_count > 1 else ():
        _sketch(sketch, *find_ngrams(corpus, order), np.ones(len(corpus), np.int64) if times is None else times)

    keys, counts, names = np.zeros(0, np.uint64), np.zeros(0, np.int64), [pa.array([], pa.large_string())]
    slots, size = np.zeros(0, np.int32), 0
    for corpus, times in shards:
        ngrams = find_ngrams(corpus, order)
        if size + len(ngrams.hashes) > len(keys):
            room = 1 << (size + len(ngrams.hashes)).bit_length()
            keys, counts = _grown(keys[:size], room), _grown(counts[:size], room)
            slots = _index(keys[:size], 2 * room)
        times = np.ones(len(corpus), np.int64) if times is None else times
        least = min(min_count, 255) if min_count > 1 else 0
        starts = _count(keys, counts, slots, size, *ngrams, corpus.offsets, times, sketch, least)
        size += len(starts)
        names.append(spell_ngrams(corpus, starts, order, joiner).cast(pa.large_string()))
    return Counted(keys, counts, pa.concat_arrays(names)).take(np.flatnonzero(counts[:size] >= min_count))


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    grown = np.zeros(size, array.dtype)
    grown[: len(array)] = array
    return grown


@numba.njit(cache=True, nogil=True)
def _hash_ngrams(hashes: np.ndarray, ids: np.ndarray, starts: np.ndarray, offsets: np.ndarray, n: int) -> np.ndarray:
    found = np.empty(offsets[-1], np.uint64)
    for text in range(len(offsets) - 1):
        for i in range(offsets[text], offsets[text + 1]):
            first = starts[text] + i - offsets[text]
            key = hashes[ids[first]]
            for token in range(first + 1, first + n):
                key = combine(key, hashes[ids[token]])
            found[i] = key
    return found


@numba.njit(cache=True, nogil=True, inline="always")
def _cell(sketch: np.ndarray, key: np.uint64) -> int:
    """From the high bits, since the low ones choose slots."""
    return np.int64(key >> np.uint64(32)) & (len(sketch) - 1)  # type: ignore[return-value]


@numba.njit(cache=True, nogil=True)
def _sketch(sketch: np.ndarray, hashes: np.ndarray, offsets: np.ndarray, times: np.ndarray) -> None:
    for text in range(len(times)):
        for i in range(offsets[text], offsets[text + 1]):
            cell = _cell(sketch, hashes[i])
            sketch[cell] = min(sketch[cell] + times[text], 255)


@numba.njit(cache=True, nogil=True, inline="always")
def _slot(keys: np.ndarray, slots: np.ndarray, key: np.uint64) -> int:
    """Where a key is, or would go. Slots hold positions from 1, so that untouched memory means empty."""
    slot = np.int64(key & np.uint64(len(slots) - 1))
    while slots[slot] and keys[slots[slot] - 1] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot  # type: ignore[return-value]


@numba.njit(cache=True, nogil=True)
def _index(keys: np.ndarray, size: int) -> np.ndarray:
    slots = np.zeros(size, np.int32)
    for i in range(len(keys)):
        slots[_slot(keys, slots, keys[i])] = i + 1
    return slots


@numba.njit(cache=True, nogil=True)
def _count(
    keys: np.ndarray,
    counts: np.ndarray,
    slots: np.ndarray,
    size: int,
    hashes: np.ndarray,
    offsets: np.ndarray,
    text_starts: np.ndarray,
    times: np.ndarray,
    sketch: np.ndarray,
    least: int,
) -> np.ndarray:
    """Adds to a table of `size` keys. Returns the token at which each new one starts."""
    starts, new = np.empty(len(hashes), np.int64), 0
    for text in range(len(times)):
        for i in range(offsets[text], offsets[text + 1]):
            if sketch[_cell(sketch, hashes[i])] >= least:
                slot = _slot(keys, slots, hashes[i])
                if not slots[slot]:
                    keys[size + new], starts[new] = hashes[i], text_starts[text] + i - offsets[text]
                    new += 1
                    slots[slot] = size + new
                counts[slots[slot] - 1] += times[text]
    return starts[:new].copy()
