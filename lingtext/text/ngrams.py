"""N-grams as hashes: finding them in a Corpus, and counting them over many."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.kernels.counting import add_to_counts, add_to_sketch
from lingtext.kernels.hash_table import build_slots
from lingtext.kernels.hashing import hash_ngrams, hashes_at
from lingtext.text.corpus import Corpus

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
    """Hashes every n-gram of one order."""
    return Ngrams(*hash_ngrams(hashes_at(corpus.hashes, corpus.ids), corpus.offsets, np.array([order])))


def first_tokens(corpus: Corpus, ngrams: Ngrams) -> np.ndarray:
    """Returns [n-grams], the position of each n-gram's first token in the corpus."""
    return np.arange(len(ngrams.hashes)) + np.repeat((corpus.offsets - ngrams.offsets)[:-1], np.diff(ngrams.offsets))


def spell_ngrams(corpus: Corpus, starts: np.ndarray, order: int, joiner: str) -> pa.Array:
    """Returns the n-grams that start at these tokens as strings, with `joiner` between their words."""
    return pc.binary_join_element_wise(*(corpus.words.take(corpus.ids[starts + i]) for i in range(order)), joiner)


def spelling_of(corpus: Corpus) -> Corpus:
    """Returns a corpus with one text for each word type: its characters, with a space at either end."""
    joined = "".join(f" {word} " for word in corpus.words.to_pylist())
    letters = pa.array(np.frombuffer(joined.encode("utf-32-le"), np.uint32)).dictionary_encode()
    offsets = np.concatenate([[0], np.cumsum(pc.utf8_length(corpus.words).to_numpy() + 2)])
    types = pa.array(map(chr, letters.dictionary.to_pylist()), pa.string())
    return Corpus.verbatim(types, letters.indices.to_numpy(), offsets)


def count_ngrams(
    shards: Iterable[tuple[Corpus, np.ndarray | None]], order: int, min_count: int, tokens: int, joiner: str = " "
) -> Counted:
    """Returns the n-grams of one order that occur at least `min_count` times.

    Most n-grams are too rare to keep, so a first pass counts them in a count-min sketch, which rules them out before
    they take memory.

    Args:
        shards: Pairs of a corpus and how often each of its texts counts, or None for once. They may be read twice.
        order: The number of tokens in an n-gram.
        min_count: The cutoff.
        tokens: Roughly how many tokens there are, which sets the size of the sketch.
        joiner: What stands between the words in an n-gram's name.
    """
    sketch = np.zeros(1 << min(tokens.bit_length() + 1, _SKETCH_BITS) if min_count > 1 else 1, np.uint8)
    for corpus, repeats in shards if min_count > 1 else ():
        repeats = np.ones(len(corpus), np.int64) if repeats is None else repeats
        add_to_sketch(sketch, *find_ngrams(corpus, order), repeats)

    keys, counts, names = np.zeros(0, np.uint64), np.zeros(0, np.int64), [pa.array([], pa.large_string())]
    slots, size = np.zeros(0, np.int32), 0
    for corpus, repeats in shards:
        ngrams = find_ngrams(corpus, order)
        if size + len(ngrams.hashes) > len(keys):
            capacity = 1 << (size + len(ngrams.hashes)).bit_length()
            keys, counts = _grown(keys[:size], capacity), _grown(counts[:size], capacity)
            slots = build_slots(keys[:size], 2 * capacity)
        repeats = np.ones(len(corpus), np.int64) if repeats is None else repeats
        threshold = min(min_count, 255) if min_count > 1 else 0
        starts = add_to_counts(keys, counts, slots, size, *ngrams, corpus.offsets, repeats, sketch, threshold)
        size += len(starts)
        names.append(spell_ngrams(corpus, starts, order, joiner).cast(pa.large_string()))
    return Counted(keys, counts, pa.concat_arrays(names)).take(np.flatnonzero(counts[:size] >= min_count))


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    grown = np.zeros(size, array.dtype)
    grown[: len(array)] = array
    return grown
