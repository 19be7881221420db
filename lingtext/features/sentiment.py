"""lingCNN's linguistic features, for words (its matrix Q) and for sentences."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numba
import numpy as np
import regex

from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.text.corpus import Corpus
from lingtext.text.lexicon import COLUMNS, LISTED, UNIGRAM
from lingtext.text.patterns import Kind

PAPER_LEXICONS = ("mpqa", "opinion", "nrc_emotion", "sentiment140", "hashtag")
_ELONGATED = regex.compile(r"(\p{L})\1\1")


def _title(lexicon: str) -> str:
    """A lexicon's name in column names: for a file, without its folders."""
    return Path(lexicon).name


@EXTRACTORS.register("word_sentiment.v1")
@dataclasses.dataclass
class WordSentiment(Extractor):
    """Per token: two indicators from each polarity lexicon, the scores of each other one, and negation."""

    kind = "token"
    lexicons: tuple[str, ...] = PAPER_LEXICONS

    def needs(self) -> list[str]:
        return [*(f"lexicon:{name}" for name in self.lexicons), "negation"]

    def fit(self, shards: Iterable[Corpus], tools: Mapping[str, Any]) -> None:
        taken = [tools[f"lexicon:{name}"].word_columns for name in self.lexicons]
        names = [f"{_title(name)} {COLUMNS[i]}" for name, its in zip(self.lexicons, taken, strict=True) for i in its]
        self.state = {"taken": taken, "columns": [*names, "negated"]}

    def transform(self, corpus: Corpus) -> np.ndarray:
        found = corpus.annotations
        parts = [found[f"lexicon:{name}"][:, its] for name, its in zip(self.lexicons, self.state["taken"], strict=True)]
        return np.column_stack([*parts, found["negation"]]).astype(np.float32, copy=False)


@EXTRACTORS.register("sentence_counts.v1")
@dataclasses.dataclass
class SentenceCounts(Extractor):
    """Per text: words in capitals, elongated words, emoticons, punctuation sequences and negated words."""

    kind = "dense"
    emoticons: str = "sentistrength"  # the lexicon that lists them; "" counts every emoticon and emoji

    def needs(self) -> list[str]:
        return ["negation", *([f"lexicon:{self.emoticons}"] if self.emoticons else [])]

    @property
    def columns(self) -> list[str]:
        return ["words in capitals", "elongated words", "emoticons", "punctuation sequences", "negated words"]

    def transform(self, corpus: Corpus) -> np.ndarray:
        elongated = np.array([bool(_ELONGATED.search(word.lower())) for word in corpus.types.to_pylist()], bool)
        elongated &= np.isin(corpus.kinds, (Kind.WORD, Kind.HASHTAG))
        if self.emoticons:
            emoticon = corpus.annotations[f"lexicon:{self.emoticons}"][:, LISTED]
        else:
            emoticon = np.isin(corpus.kinds, (Kind.EMOTICON, Kind.EMOJI))[corpus.ids]
        ids, negated = corpus.ids, corpus.annotations["negation"]
        marks = [corpus.is_capitals[ids], elongated[ids], emoticon, corpus.is_run[ids], negated]
        return np.column_stack([corpus.sum_by_text(mark) for mark in marks])


@EXTRACTORS.register("sentence_sentiment.v1")
@dataclasses.dataclass
class SentenceSentiment(Extractor):
    """Per text and lexicon: the count, sum, maximum and last of its words' scores.

    Each is taken over the whole text, its hashtags, its words in capitals, and each part of speech.
    """

    kind = "dense"
    lexicons: tuple[str, ...] = PAPER_LEXICONS
    tagger: str = "ark"  # "" leaves out the parts of speech

    def needs(self) -> list[str]:
        return [*(f"lexicon:{name}" for name in self.lexicons), *([f"tags:{self.tagger}"] if self.tagger else [])]

    def fit(self, shards: Iterable[Corpus], tools: Mapping[str, Any]) -> None:
        tags = tools[f"tags:{self.tagger}"].tags if self.tagger else []
        groups = ["all", "hashtags", "capitals", *(f"tag {tag}" for tag in tags)]
        self.state["groups"] = len(groups)
        self.state["columns"] = [
            f"{_title(name)} {statistic} ({group})"
            for name in self.lexicons
            for group in groups
            for statistic in ("count", "sum", "max", "last")
        ]

    def transform(self, corpus: Corpus) -> np.ndarray:
        # [tokens, 4]: the groups that each token is in, or -1.
        groups = np.zeros((len(corpus.ids), 4), np.int16)
        groups[:, 1] = np.where(corpus.kinds == Kind.HASHTAG, 1, -1)[corpus.ids]
        groups[:, 2] = np.where(corpus.is_capitals, 2, -1)[corpus.ids]
        groups[:, 3] = corpus.stream(f"tags:{self.tagger}").ids + 3 if self.tagger else -1
        out = np.zeros((len(corpus), len(self.lexicons), self.state["groups"], 4), np.float32)
        for i, name in enumerate(self.lexicons):
            _summarise(out[:, i], corpus.annotations[f"lexicon:{name}"], groups, corpus.rows)
        return out.reshape(len(corpus), len(self.columns))


@numba.njit(cache=True, nogil=True)
def _summarise(out: np.ndarray, found: np.ndarray, groups: np.ndarray, rows: np.ndarray) -> None:
    """Fills `out` [texts, groups, 4] from the tokens that the lexicon lists."""
    for token in range(len(rows)):
        if found[token, LISTED]:
            text, score = rows[token], found[token, UNIGRAM]
            for i in range(groups.shape[1]):
                group = groups[token, i]
                if group >= 0:
                    if out[text, group, 0] == 0 or score > out[text, group, 2]:
                        out[text, group, 2] = score
                    out[text, group, 0] += 1
                    out[text, group, 1] += score
                    out[text, group, 3] = score
