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
from lingtext.kernels.sketching import BINS, EMPTY, MIXERS, least_hashes
from lingtext.text.hashing import utf8_of

TRAIN_BYTES, HELD_OUT_BYTES = 6 << 20, 1 << 20

# Shorter texts are often alike by chance. With these values a text of 15 words is near a copy that has one changed.
_FEWEST_SHINGLES, _FEWEST_CHARACTERS, _LEAST_SHARED = 10, 60, 0.6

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
        least, shingles = least_hashes(*utf8_of(texts))
        is_long = (shingles >= _FEWEST_SHINGLES) & (pc.utf8_length(texts).to_numpy() >= _FEWEST_CHARACTERS)
        self.rows, self.least = np.flatnonzero(is_long), np.ascontiguousarray(least[is_long].T)  # uint32 [bins, texts]
        # Alike texts agree on the least hash of most quarters, so each pair of quarters is a key to find them by.
        quarters = self.least.reshape(4, BINS // 4, -1).min(axis=1).astype(np.uint64)
        pairs = itertools.combinations(quarters, 2)
        self.keys = [(one * MIXERS[0] + other) * MIXERS[1] for one, other in pairs]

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
            is_used = (ours != EMPTY) | (theirs != EMPTY)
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
