"""lingCNN's linguistic features, for words (its matrix Q) and for sentences."""

import dataclasses
import string
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import regex

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.kernels.sentiment import summarise
from lingtext.text.corpus import Corpus
from lingtext.text.lexicon import BIGRAM, COLUMNS, LISTED, UNIGRAM, Lexicon
from lingtext.text.needs import Need, NeedKind, Tools
from lingtext.text.patterns import Kind

PAPER_LEXICONS = ("mpqa", "opinion", "nrc_emotion", "sentiment140", "hashtag")
_ELONGATED = regex.compile(r"(\p{L})\1\1")
# RE2 has no back-references, but it quickly rules out most words: those of ASCII with no letter three times in a row.
_MAYBE_ELONGATED = "(?i)[^ -~]|" + "|".join(3 * letter for letter in string.ascii_lowercase)
_NEGATION = Need.of(NeedKind.NEGATION)


@dataclasses.dataclass
class _FromLexicons(Extractor):
    """The base class of extractors that read several lexicons."""

    _averages = False  # whether a word in several n-grams gets their mean score, and not their sum
    lexicons: tuple[str, ...] = PAPER_LEXICONS

    @built_once
    def _lexicon_needs(self) -> list[Need]:
        return [Need.of(NeedKind.LEXICON, name, self._averages) for name in self.lexicons]

    @property
    def _titles(self) -> list[str]:
        """The lexicons' names as the columns show them, which for a file is without its folders."""
        return [Path(name).name for name in self.lexicons]


@EXTRACTORS.register("word_sentiment.v1")
@dataclasses.dataclass
class WordSentiment(_FromLexicons):
    """Per token: two indicators from each polarity lexicon, the scores of each other one, and negation.

    The scores of overlapping n-grams add up. Version 2 follows the paper.
    """

    kind = "token"

    def needs(self) -> list[str]:
        return [*self._lexicon_needs, _NEGATION]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        taken = [tools[need].word_columns for need in self._lexicon_needs]
        names = [f"{title} {COLUMNS[i]}" for title, columns in zip(self._titles, taken, strict=True) for i in columns]
        self.state = {"taken": taken, "columns": [*names, "negated"]}

    def transform(self, corpus: Corpus) -> np.ndarray:
        sources = zip(self._lexicon_needs, self.state["taken"], strict=True)
        columns: list[tuple[Lexicon, int]] = [(corpus.tools[need], i) for need, taken in sources for i in taken]
        # The scores of single words are filled in for each type, and those of n-grams for each token.
        by_type = np.zeros((len(corpus.types), self.width), np.float32)
        for column, (lexicon, i) in enumerate(columns):
            if i < BIGRAM:
                by_type[:, column] = lexicon.by_type(corpus)[:, i]
        values = self._bounded(by_type).take(corpus.ids, axis=0)
        for column, (lexicon, i) in enumerate(columns):
            if i >= BIGRAM:
                values[:, column] = self._bounded(lexicon.in_context(corpus, i))
        values[:, -1] = corpus.annotations[_NEGATION]
        return values

    def _bounded(self, scores: np.ndarray) -> np.ndarray:
        """Applies any limit to the scores, in place."""
        return scores


@EXTRACTORS.register("word_sentiment.v2")
@dataclasses.dataclass
class BoundedWordSentiment(WordSentiment):
    """As version 1, but a word in several n-grams gets their mean score, and every score is clipped.

    A few very large scores would otherwise outweigh the word vectors in max-pooling.
    """

    _averages = True
    limit: float = 1.0  # the largest absolute value of a score

    def check(self) -> None:
        if not self.limit >= 1:
            raise UserError(f"limit is {self.limit}, but must be at least 1, which is the size of the indicators.")

    def _bounded(self, scores: np.ndarray) -> np.ndarray:
        return scores.clip(-self.limit, self.limit, out=scores)


@EXTRACTORS.register("sentence_counts.v1")
@dataclasses.dataclass
class SentenceCounts(Extractor):
    """Per text: words in capitals, elongated words, emoticons, punctuation sequences and negated words."""

    kind = "dense"
    emoticons: str = "sentistrength"  # the lexicon that lists them; "" counts every emoticon and emoji

    def needs(self) -> list[str]:
        return [_NEGATION, *([Need.of(NeedKind.LEXICON, self.emoticons)] if self.emoticons else [])]

    @property
    def columns(self) -> list[str]:
        return ["words in capitals", "elongated words", "emoticons", "punctuation sequences", "negated words"]

    def transform(self, corpus: Corpus) -> np.ndarray:
        elongated = corpus.matches(_MAYBE_ELONGATED, among=corpus.is_kind(Kind.WORD, Kind.HASHTAG))
        words = corpus.types.filter(elongated).to_pylist()
        elongated[elongated.nonzero()] = [bool(_ELONGATED.search(word.lower())) for word in words]
        if self.emoticons:
            emoticon = corpus.tools[self.needs()[1]].by_type(corpus)[:, LISTED] > 0
        else:
            emoticon = corpus.is_kind(Kind.EMOTICON, Kind.EMOJI)
        flags = [flag.take(corpus.ids) for flag in (corpus.is_capitals, elongated, emoticon, corpus.is_run)]
        flags.append(corpus.annotations[_NEGATION])
        return np.column_stack([np.bincount(corpus.rows[flag], minlength=len(corpus)) for flag in flags])


@EXTRACTORS.register("sentence_sentiment.v1")
@dataclasses.dataclass
class SentenceSentiment(_FromLexicons):
    """Per text and lexicon: the count, sum, maximum and last of its words' scores.

    Each is taken over the whole text, its hashtags, its words in capitals, and each part of speech.
    """

    kind = "dense"
    _by_polarity = False
    tagger: str = "ark"  # "" leaves out the parts of speech

    def needs(self) -> list[str]:
        return [*self._lexicon_needs, *([Need.of(NeedKind.TAGS, self.tagger)] if self.tagger else [])]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        tags = tools[Need.of(NeedKind.TAGS, self.tagger)].tags if self.tagger else []
        groups = ["all", "hashtags", "capitals", *(f"tag {tag}" for tag in tags)]
        groups += ["positive words", "negative words"] if self._by_polarity else []
        self.state["groups"] = len(groups)
        self.state["columns"] = [
            f"{title} {statistic} ({group})"
            for title in self._titles
            for group in groups
            for statistic in ("count", "sum", "max", "last")
        ]

    def transform(self, corpus: Corpus) -> np.ndarray:
        groups = np.full((3, len(corpus.ids)), -1, np.int16)
        groups[0] = np.where(corpus.kinds == Kind.HASHTAG, np.int16(1), np.int16(-1)).take(corpus.ids)
        groups[1] = np.where(corpus.is_capitals, np.int16(2), np.int16(-1)).take(corpus.ids)
        if self.tagger:
            groups[2] = corpus.stream(Need.of(NeedKind.TAGS, self.tagger)).ids + 3
        scores = np.empty((len(corpus.types), len(self.lexicons)), np.float32)
        for i, need in enumerate(self._lexicon_needs):
            found = corpus.tools[need].by_type(corpus)
            scores[:, i] = np.where(found[:, LISTED], found[:, UNIGRAM], np.nan)
        out = np.zeros((len(corpus), len(self.lexicons), self.state["groups"], 4), np.float32)
        summarise(out, scores, corpus.ids, corpus.offsets, groups, self._by_polarity)
        return out.reshape(len(corpus), self.width)


@EXTRACTORS.register("sentence_sentiment.v2")
@dataclasses.dataclass
class PolarSentenceSentiment(SentenceSentiment):
    """As version 1, and also over the positive words and over the negative words, by their absolute scores.

    Mohammad et al. (2013), who devised these features, take them for each polarity. A maximum over all words says
    nothing of the most negative one.
    """

    # It reads only the scores of single words, and names the same need as `word_sentiment.v2` to share its lexicons.
    _averages = _by_polarity = True
