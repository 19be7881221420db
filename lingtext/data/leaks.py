"""Finds what flatters a model's scores: held-out texts that nearly repeat one of train, and telltale headers.

Both are looked for in a bounded sample of the raw texts, so that they cost little and suit any tokenizer.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from lingtext.evaluation.results import Giveaway
from lingtext.text.hashing import utf8_of

TRAIN_BYTES, HELD_OUT_BYTES = 6 << 20, 1 << 20

# A shingle is the 12 bytes from the start of a word, or from a character of a script such as Thai or Chinese.
_SHINGLE_BYTES, _BINS, _EMPTY = 12, 32, np.uint32(0xFFFFFFFF)
# Shorter texts are often alike by chance. With these values a text of 15 words is near a copy that has one changed.
_FEWEST_SHINGLES, _FEWEST_CHARACTERS, _LEAST_SHARED = 10, 60, 0.6
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93], np.uint64)

_HEADER_LINES, _FOOTER_LINES, _EDGE_CHARACTERS = 8, 4, 600
_FEWEST_ROWS, _PURITY, _CHANCE = 10, 0.9, 0.01
# The share of a class that must be given away: by whole lines, and by one phrase that runs on into the text.
_LEAST_BY_LINES, _LEAST_BY_PHRASE = 0.3, 0.9
_LONG_TEXT = 100  # characters

# "header" or "footer", whether it is a whole line, and its text.
_Edge = tuple[str, bool, str]


class Sample:
    """Keeps a uniform sample of about `size` bytes of the texts that it is given, or all of them if they fit."""

    def __init__(self, size: int) -> None:
        self._size, self._bytes, self._rows = size, 0, 0
        self._random = np.random.default_rng(0)
        self._shards: list[tuple[pa.Array, np.ndarray, np.ndarray]] = []

    def add(self, texts: pa.Array) -> None:
        self._bytes += texts.nbytes
        lots = self._random.random(len(texts), np.float32)
        kept = np.flatnonzero(lots * self._bytes < self._size)
        self._shards.append((texts if len(kept) == len(texts) else texts.take(kept), self._rows + kept, lots[kept]))
        self._rows += len(texts)

    def drawn(self) -> tuple[pa.Array, np.ndarray]:
        """Returns the texts, and their positions among all that were added."""
        texts, rows = [], []
        for shard, positions, lots in self._shards:
            kept = np.flatnonzero(lots * self._bytes < self._size)
            texts.append(shard if len(kept) == len(shard) else shard.take(kept))
            rows.append(positions[kept])
        return pa.concat_arrays(texts), np.concatenate(rows)


class Sketches:
    """A MinHash of each text that is long enough to compare, with one permutation (Li, Owen and Zhang 2012)."""

    def __init__(self, texts: pa.Array) -> None:
        data, offsets = utf8_of(texts)
        data, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
        folded = np.concatenate([data | np.uint8(32), np.zeros(16, np.uint8)])  # ignores the case of ASCII
        is_start = np.append(True, data <= 32)
        is_start[offsets] = True
        is_start[:-1] &= data > 32
        is_start[:-1] |= (data - np.uint8(0xE0)) < 11  # from the scripts of India to Chinese
        starts = np.flatnonzero(is_start[:-1])
        bounds = starts.searchsorted(offsets)
        counts = (starts.searchsorted(offsets[1:] - _SHINGLE_BYTES, "right") - bounds[:-1]).clip(0)
        is_long = (counts >= _FEWEST_SHINGLES) & (pc.utf8_length(texts).to_numpy() >= _FEWEST_CHARACTERS)
        self.rows, counts = np.flatnonzero(is_long), counts[is_long]
        starts = starts[np.arange(counts.sum()) + np.repeat(bounds[self.rows] - counts.cumsum() + counts, counts)]

        words = np.ndarray(len(data) + 8, np.uint64, folded, strides=1)  # the eight bytes from every position
        hashes = words[starts] * _MIXERS[0]
        hashes = ((hashes ^ hashes >> np.uint64(32)) + words[starts + _SHINGLE_BYTES - 8]) * _MIXERS[1]
        hashes = (hashes >> np.uint64(32)).astype(np.uint32)
        least = np.full(_BINS * len(counts), _EMPTY)
        np.minimum.at(least, hashes % _BINS * np.intp(len(counts)) + np.repeat(np.arange(len(counts)), counts), hashes)
        self.least = least.reshape(_BINS, -1)  # uint32 [bins, texts]
        # Alike texts agree on the least hash of most quarters, so each pair of quarters is a key to find them by.
        quarters = self.least.reshape(4, _BINS // 4, -1).min(axis=1).astype(np.uint64)
        pairs = itertools.combinations(quarters, 2)
        self.keys = [(one * _MIXERS[0] + other) * _MIXERS[1] for one, other in pairs]

    def near(self, others: "Sketches") -> np.ndarray:
        """Returns the positions of the texts that share most of their shingles with one of `others`."""
        is_near = np.zeros(len(self.rows), bool)
        if not len(others.rows):
            return self.rows[is_near]
        bits = (16 * len(others.rows)).bit_length()
        shift = np.uint64(64 - bits)
        for own_keys, other_keys in zip(self.keys, others.keys, strict=True):
            table = np.zeros(1 << bits, np.int32)  # a text that is overwritten here can be found by another key
            table[(other_keys >> shift).view(np.int64)] = np.arange(len(other_keys))
            found = table[(own_keys >> shift).view(np.int64)]
            hits = np.flatnonzero(other_keys[found] == own_keys)
            ours, theirs = self.least[:, hits], others.least[:, found[hits]]
            is_used = (ours != _EMPTY) | (theirs != _EMPTY)
            is_near[hits] |= (is_used & (ours == theirs)).sum(axis=0) >= _LEAST_SHARED * is_used.sum(axis=0)
        return self.rows[is_near]


def giveaways(texts: pa.Array, labels: np.ndarray, classes: Sequence[str]) -> list[Giveaway]:
    """Returns the classes that a header or a footer gives away, the clearest first.

    `texts` have no copies among them, and `labels` are as the store holds them. A line or a phrase at one end of the
    texts gives a class away if nearly all the texts with it have that class, and are too many for that to be chance.
    """
    holders = collections.defaultdict[_Edge, list[int]](list)
    for row, text in enumerate(texts.to_pylist()):
        for edge in _edges(text):
            holders[edge].append(row)
    if not (edges := [edge for edge, own in holders.items() if len(own) > 2]):
        return []
    holding = np.array([len(holders[edge]) for edge in edges])
    rows = np.concatenate([holders[edge] for edge in edges])
    has = sparse.csr_array((np.ones(len(rows)), rows, np.append(0, holding.cumsum())), (len(edges), len(texts)))
    places = labels.nonzero() if labels.ndim == 2 else (np.arange(len(texts)), labels)
    members = sparse.csr_array((np.ones(len(places[0])), places), (len(texts), len(classes)))
    sizes, both = members.sum(axis=0), (has @ members).tocoo()  # [classes], and [edges, classes]

    counts, size, is_line = both.data, sizes[both.col], np.array([edge[1] for edge in edges])[both.row]
    is_telling = (counts >= _PURITY * holding[both.row]) & ((size / len(texts)) ** (counts - 1) <= _CHANCE)
    is_telling &= (size >= _FEWEST_ROWS) & (is_line | (counts >= _LEAST_BY_PHRASE * size))
    telling = collections.defaultdict[tuple[int, str], list[int]](list)
    for number, label in zip(both.row[is_telling].tolist(), both.col[is_telling].tolist(), strict=True):
        telling[label, edges[number][0]].append(number)

    found: list[Giveaway] = []
    for (label, place), own in telling.items():
        share = members[np.unique(has[own].indices)].sum(axis=0)[label] / sizes[label]
        best = max(own, key=lambda number: (holding[number], edges[number][1], len(edges[number][2])))
        if share >= _LEAST_BY_LINES:
            found.append({"label": classes[label], "place": place, "example": edges[best][2], "share": float(share)})
    return sorted(found, key=lambda each: -each["share"])


def _edges(text: str) -> Iterator[_Edge]:
    """Yields the lines and the phrases at each end of a text."""
    text = text.strip()
    if "\n" in text:
        top = list(filter(None, map(str.strip, text[:_EDGE_CHARACTERS].splitlines())))
        bottom = list(filter(None, map(str.strip, text[-_EDGE_CHARACTERS:].splitlines())))
        half = (len(top) + 1) // 2 if len(text) <= _EDGE_CHARACTERS else len(top) + len(bottom)
        yield from {("header", True, line[:80]): None for line in top[: min(half, _HEADER_LINES)]}
        yield from {("footer", True, line[:80]): None for line in bottom[-min(half, _FOOTER_LINES) :]}
    first, last = text[:80].split(maxsplit=6), text[-80:].rsplit(maxsplit=3)
    # A short text's first word or two are its content, unless they are a tag, as in "[bug]".
    if len(text) >= _LONG_TEXT or len(first) > 6:
        for count in (1, 2, 3) if len(text) >= _LONG_TEXT else (3,):
            yield "header", False, " ".join(first[:count])
            yield "footer", False, " ".join(last[-count:])
    if len(text) < _LONG_TEXT and len(first) > 1 and first[0].endswith((":", "]")):
        yield "header", False, first[0]
