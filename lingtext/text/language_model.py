"""A back-off n-gram language model, as an ARPA file describes one.

The n-grams of each order are a sorted array of keys. A key packs an n-gram's last word with its context: the
position, one order down, of the words before it. So keys never collide, and a loaded model needs no index built.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lingtext.core.storage import State
from lingtext.kernels.hash_table import HashIndex
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings

# Every vocabulary starts with these.
MARKERS = ["<unk>", "<s>", "</s>"]
UNKNOWN, START, END = range(3)


class Level(NamedTuple):
    """The n-grams of one order. The keys of unigrams are the word ids."""

    keys: np.ndarray  # int64 [n-grams], ascending
    scores: np.ndarray  # float32 [n-grams]: log10 probabilities; NaN for an n-gram that is only a context
    backoffs: np.ndarray  # float32 [n-grams]: log10 weights


class Vocabulary:
    """Maps words to ids. The first words are the MARKERS."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        # Without the markers, so that a literal `<s>` in a text is an unknown word and not a boundary.
        self._index = HashIndex(hash_strings(pa.array(words[len(MARKERS) :], pa.string())))

    def ids(self, corpus: Corpus) -> np.ndarray:
        """Returns int32 [tokens], each token's position in `self.words`, or UNKNOWN."""
        found = self._index.find(corpus.hashes)
        return np.where(found < 0, UNKNOWN, found + len(MARKERS))[corpus.ids]

    def marked_ids(self, corpus: Corpus) -> np.ndarray:
        """Returns int32 [tokens + 2 * texts], the ids with START before each text and END after it."""
        ids = np.full(len(corpus.ids) + 2 * len(corpus), END, np.int32)
        ids[corpus.offsets[:-1] + 2 * np.arange(len(corpus))] = START
        ids[np.arange(len(corpus.ids)) + 2 * corpus.rows + 1] = self.ids(corpus)
        return ids


class LanguageModel:
    """A model from `kneser_ney.estimate` or `arpa.read_arpa`. It is immutable, so threads can share it."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.order: int = state["order"]
        self.vocabulary = Vocabulary(state["words"])
        self.levels = [Level(*(state[f"{name}{n}"] for name in Level._fields)) for n in range(1, self.order + 1)]

    @classmethod
    def from_levels(cls, words: list[str], levels: list[Level]) -> "LanguageModel":
        arrays = {f"{name}{n}": array for n, level in enumerate(levels, 1) for name, array in level._asdict().items()}
        return cls({"order": len(levels), "words": words, **arrays})

    def respelt(self, spellings: list[str]) -> "LanguageModel":
        """Returns the model with another spelling for each word of its vocabulary, such as its lower case.

        If several words would get one spelling, the word that already has it keeps it, or else the likeliest gets it.
        """
        words, taken = list(self.vocabulary.words), set(self.vocabulary.words)
        for word in np.argsort(-self.levels[0].scores, kind="stable").tolist():
            if spellings[word] and spellings[word] not in taken and " " not in spellings[word]:
                words[word] = spellings[word]
                taken.add(spellings[word])
        return LanguageModel(self._state | {"words": words})

    def state(self) -> State:
        return self._state

    def score(self, corpus: Corpus) -> np.ndarray:
        """Returns float32 [tokens + texts], the log10 probability of each text's tokens and then of its `</s>`."""
        ids = self.vocabulary.marked_ids(corpus)
        scores = self.levels[0].scores[ids]
        # Where the n-grams that the model holds end in `ids`, and their positions in their level.
        ends, found = np.arange(len(ids)), ids
        for lower, level in zip(self.levels, self.levels[1:], strict=False):
            goes_on = ids[ends] != END
            ends, contexts = ends[goes_on] + 1, found[goes_on]
            # Back off everywhere, then overwrite where the longer n-gram has a probability of its own.
            scores[ends] += lower.backoffs[contexts]
            found = _find(level.keys, pack(contexts, ids[ends]))
            ends, found = ends[found >= 0], found[found >= 0]
            listed = level.scores[found]
            scores[ends] = np.where(np.isnan(listed), scores[ends], listed)
        return scores[ids != START]


def pack(contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Packs context positions and word ids into int64 keys, which sort by context and then by word."""
    return contexts.astype(np.int64) << 32 | words


def unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the context positions and the word ids of keys."""
    return keys >> 32, keys & 0xFFFFFFFF


def _find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns the position of each wanted key in the ascending `keys`, or -1."""
    found = np.full(len(wanted), -1)
    if len(keys):
        order = np.argsort(wanted)  # searches in ascending order stay in the processor's cache
        wanted = wanted[order]
        nearest = np.searchsorted(keys[:-1], wanted)
        found[order] = np.where(keys[nearest] == wanted, nearest, -1)
    return found
