"""lingCNN's linguistic features, for words (its matrix Q) and for sentences."""

import dataclasses
import string
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import regex

from lingtext.core.errors import UserError
from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.features.tools import Tools, get_tool
from lingtext.kernels.sentiment import summarise
from lingtext.text.corpus import Corpus
from lingtext.text.lexicon import COLUMNS, LISTED, MEAN_PREFIX, UNIGRAM, Lexicon
from lingtext.text.patterns import Kind
from lingtext.text.tagger import Tagger

PAPER_LEXICONS = ("mpqa", "opinion", "nrc_emotion", "sentiment140", "hashtag")
_ELONGATED = regex.compile(r"(\p{L})\1\1")
# RE2 has no back-references, but it quickly rules out most words: those of ASCII with no letter three times in a row.
_MAYBE_ELONGATED = "(?i)[^ -~]|" + "|".join(3 * letter for letter in string.ascii_lowercase)


def _title(lexicon: str) -> str:
    """Returns a lexicon's name as column names show it: a file's name loses its folders."""
    return Path(lexicon).name


@EXTRACTORS.register("word_sentiment.v1")
@dataclasses.dataclass
class WordSentiment(Extractor):
    """Per token: two indicators from each polarity lexicon, the scores of each other one, and negation.

    The scores of overlapping n-grams add up. Version 2 follows the paper.
    """

    kind = "token"
    _need_prefix = "lexicon:"
    lexicons: tuple[str, ...] = PAPER_LEXICONS

    def needs(self) -> list[str]:
        return [*(self._need_prefix + name for name in self.lexicons), "negation"]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        taken = [get_tool(tools, self._need_prefix + name, Lexicon).word_columns for name in self.lexicons]
        names = [
            f"{_title(name)} {COLUMNS[i]}" for name, columns in zip(self.lexicons, taken, strict=True) for i in columns
        ]
        self.state = {"taken": taken, "columns": [*names, "negated"]}

    def transform(self, corpus: Corpus) -> np.ndarray:
        found = (corpus.annotations[self._need_prefix + name] for name in self.lexicons)
        parts = [scores[:, i] for scores, columns in zip(found, self.state["taken"], strict=True) for i in columns]
        return np.array([*parts, corpus.annotations["negation"]], np.float32).T.copy()


@EXTRACTORS.register("word_sentiment.v2")
@dataclasses.dataclass
class BoundedWordSentiment(WordSentiment):
    """As version 1, but a word in several n-grams gets their mean score, and every score is clipped.

    A few very large scores would otherwise win the max-pooling from the word vectors beside them.
    """

    _need_prefix = f"lexicon:{MEAN_PREFIX}"
    limit: float = 1.0  # the largest absolute value of a score

    def check(self) -> None:
        if not self.limit >= 1:
            raise UserError(f"limit is {self.limit}, but must be at least 1, which is the size of the indicators.")

    def transform(self, corpus: Corpus) -> np.ndarray:
        return super().transform(corpus).clip(-self.limit, self.limit)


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
        elongated = corpus.matches(_MAYBE_ELONGATED) & np.isin(corpus.kinds, (Kind.WORD, Kind.HASHTAG))
        words = corpus.types.filter(elongated).to_pylist()
        elongated[elongated.nonzero()] = [bool(_ELONGATED.search(word.lower())) for word in words]
        if self.emoticons:
            emoticon = corpus.annotations[f"lexicon:{self.emoticons}"][:, LISTED]
        else:
            emoticon = np.isin(corpus.kinds, (Kind.EMOTICON, Kind.EMOJI))[corpus.ids]
        ids, negated = corpus.ids, corpus.annotations["negation"]
        flags = [corpus.is_capitals[ids], elongated[ids], emoticon, corpus.is_run[ids], negated]
        return np.column_stack([corpus.sum_by_text(flag) for flag in flags])


@EXTRACTORS.register("sentence_sentiment.v1")
@dataclasses.dataclass
class SentenceSentiment(Extractor):
    """Per text and lexicon: the count, sum, maximum and last of its words' scores.

    Each is taken over the whole text, its hashtags, its words in capitals, and each part of speech.
    """

    kind = "dense"
    _need_prefix, _by_polarity = "lexicon:", False
    lexicons: tuple[str, ...] = PAPER_LEXICONS
    tagger: str = "ark"  # "" leaves out the parts of speech

    def needs(self) -> list[str]:
        tags = [f"tags:{self.tagger}"] if self.tagger else []
        return [*(self._need_prefix + name for name in self.lexicons), *tags]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        tags = get_tool(tools, f"tags:{self.tagger}", Tagger).tags if self.tagger else []
        groups = ["all", "hashtags", "capitals", *(f"tag {tag}" for tag in tags)]
        groups += ["positive words", "negative words"] if self._by_polarity else []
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
            found = corpus.annotations[self._need_prefix + name]
            summarise(out[:, i], found[:, LISTED], found[:, UNIGRAM], groups, corpus.rows, self._by_polarity)
        return out.reshape(len(corpus), len(self.columns))


@EXTRACTORS.register("sentence_sentiment.v2")
@dataclasses.dataclass
class PolarSentenceSentiment(SentenceSentiment):
    """As version 1, and also over the positive words and over the negative words, by the size of their scores.

    Mohammad et al. (2013), whose features these are, take them for each polarity. A maximum over all words says
    nothing of the most negative one.
    """

    # It reads only the scores of single words, and names the same need as `word_sentiment.v2` to share its lexicons.
    _need_prefix, _by_polarity = f"lexicon:{MEAN_PREFIX}", True
