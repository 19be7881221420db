"""lingCNN's linguistic features, for words (its matrix Q) and for sentences."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import regex
import scipy

from lingtext.core.errors import UserError
from lingtext.core.once import built_once
from lingtext.core.wording import quoted
from lingtext.features.extractor import EXTRACTORS, Extractor, Finding
from lingtext.kernels.lexicons import BIGRAM, COLUMNS, LISTED, NEGATIVE, POSITIVE, SKIPGRAM
from lingtext.kernels.sentiment import count_marks, summarise
from lingtext.kernels.spelling import FOREIGN, STRETCHED
from lingtext.models.linear import as_sparse
from lingtext.text.corpus import Corpus, marks_of
from lingtext.text.lexicon import LexiconSet
from lingtext.text.needs import Need, NeedKind, Tools
from lingtext.text.patterns import Kind

PAPER_LEXICONS = ("mpqa", "opinion", "nrc_emotion", "sentiment140", "hashtag")
_ELONGATED = regex.compile(r"(\p{L})\1\1")
_NEGATION = Need.of(NeedKind.NEGATION)
# The published lexicons' full names, and the commonest of ARK's tags, for explanations.
_FULL_NAMES = {"mpqa": "MPQA", "nrc_emotion": "NRC Emotion", "hashtag": "NRC Hashtag", "sentiment140": "Sentiment140"}
_FULL_NAMES |= {"vader": "VADER", "afinn": "AFINN"}
_GROUPS = {"all": "words", "capitals": "words in capitals", "tag N": "nouns", "tag V": "verbs", "tag A": "adjectives"}
_GROUPS |= {"tag R": "adverbs", "tag ^": "names", "tag !": "interjections", "tag E": "emoticons", "tag ,": "signs"}
_STATISTICS = {"count": "number", "sum": "total score", "max": "highest score", "last": "last score"}


@dataclasses.dataclass
class _FromLexicons(Extractor):
    """The base class of extractors that read several lexicons."""

    _averages = False  # whether a word in several n-grams gets their mean score, and not their sum
    lexicons: tuple[str, ...] = PAPER_LEXICONS

    @built_once
    def _lexicon_needs(self) -> list[Need]:
        return [Need.of(NeedKind.LEXICON, name, self._averages) for name in self.lexicons]

    def _set_for(self, corpus: Corpus) -> LexiconSet:
        first, *others = [corpus.tools[need] for need in self._lexicon_needs]
        return first.with_others(*others)

    @property
    def _titles(self) -> list[str]:
        """The lexicons' names as the columns show them, which for a file is without its folders."""
        return [Path(name).name for name in self.lexicons]

    def _in_lexicon(self, place: int) -> str:
        title = self.lexicons[place].rpartition("/")[2]
        return f"in the {_FULL_NAMES.get(title, title)} lexicon"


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
        vars(self).pop("_sources", None)

    def transform(self, corpus: Corpus) -> np.ndarray:
        if not self.lexicons:
            return corpus.annotations[_NEGATION][:, None].astype(np.float32)
        lexicons = self._set_for(corpus)
        if "_sources" not in vars(self):
            self._sources = lexicons.sources(self.state["taken"])
        values = lexicons.by_token(corpus, self._sources, getattr(self, "limit", np.inf), spare=1)
        values[:, -1] = corpus.annotations[_NEGATION]
        return values

    def describe(self, finding: Finding) -> str:
        sources, words = [(place, i) for place, own in enumerate(self.state["taken"]) for i in own], finding.words()
        if finding.column == len(sources):
            return f"{quoted(words)} is negated" if words else "negated words"
        place, column = sources[finding.column]
        is_positive = column == POSITIVE or (column != NEGATIVE and finding.value > 0)
        claim = f"{'positive' if is_positive else 'negative'} {self._in_lexicon(place)}"
        if not (words and finding.corpus and finding.quote):
            return f"{ {BIGRAM: 'phrases', SKIPGRAM: 'pairs of words'}.get(column, 'words') } that are {claim}"
        if not finding.value:  # a scaling has shifted the column
            return f"words that are not {claim}"
        if column == BIGRAM:
            phrases = finding.corpus.tools[self._lexicon_needs[place]].phrases_around(finding.corpus, finding.token)
            words = finding.quote(*(max if is_positive else min)(phrases)[1:]) if phrases else words
        return f"{quoted(words)}{', with a word near it,' * (column == SKIPGRAM)} is {claim}"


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


@EXTRACTORS.register("sentence_counts.v1")
@dataclasses.dataclass
class SentenceCounts(Extractor):
    """Per text: words in capitals, elongated words, emoticons, punctuation sequences and negated words."""

    kind = "dense"
    emoticons: str = "sentistrength"  # the lexicon that lists them; "" counts every emoticon and emoji

    def needs(self) -> list[str]:
        return [_NEGATION, *([self._emoticon_need] if self.emoticons else [])]

    @property
    def columns(self) -> list[str]:
        return ["words in capitals", "elongated words", "emoticons", "punctuation sequences", "negated words"]

    def transform(self, corpus: Corpus) -> np.ndarray:
        return self._counts(corpus, corpus.offsets)

    def by_word(self, corpus: Corpus) -> np.ndarray:
        return self._counts(corpus, np.arange(len(corpus.ids) + 1))

    def describe(self, finding: Finding) -> str:
        return f"the number of {super().describe(finding)}"

    def _counts(self, corpus: Corpus, offsets: np.ndarray) -> np.ndarray:
        marks = marks_of(corpus)
        if len(foreign := (marks & FOREIGN).nonzero()[0]):
            marks, words = marks.copy(), corpus.types.take(foreign).to_pylist()
            marks[foreign[[bool(_ELONGATED.search(word.lower())) for word in words]]] |= STRETCHED
        if self.emoticons:
            emoticon = corpus.tools[self._emoticon_need].with_others().by_type(corpus)[:, LISTED] > 0
        else:
            emoticon = corpus.is_kind(Kind.EMOTICON, Kind.EMOJI)
        return count_marks(marks, emoticon, corpus.annotations[_NEGATION], corpus.ids, offsets)

    @built_once
    def _emoticon_need(self) -> Need:
        return Need.of(NeedKind.LEXICON, self.emoticons)


@EXTRACTORS.register("sentence_sentiment.v1")
@dataclasses.dataclass
class SentenceSentiment(_FromLexicons):
    """Per text and lexicon: the count, sum, maximum and last of its words' scores.

    Each is taken over the whole text, its hashtags, its words in capitals, and each part of speech.
    """

    kind = "dense"
    _by_polarity = explains_zeros = False
    tagger: str = "ark"  # "" leaves out the parts of speech

    def needs(self) -> list[str]:
        return [*self._lexicon_needs, *([Need.of(NeedKind.TAGS, self.tagger)] if self.tagger else [])]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        tags = tools[Need.of(NeedKind.TAGS, self.tagger)].tags if self.tagger else []
        groups = ["all", "hashtags", "capitals", *(f"tag {tag}" for tag in tags)]
        groups += ["positive words", "negative words"] if self._by_polarity else []
        self.state["groups"] = len(groups)
        self.state["columns"] = [
            f"{title} {statistic} ({group})" for title in self._titles for group in groups for statistic in _STATISTICS
        ]

    def transform(self, corpus: Corpus) -> np.ndarray:
        return self._summaries(corpus, self._tags(corpus), corpus.ids, corpus.offsets)

    def by_word(self, corpus: Corpus) -> scipy.sparse.coo_array:
        """Counts and sums are those of each token alone. A maximum or a last score is shared by the tokens with it."""
        tags = self._tags(corpus)
        pairs = corpus.ids + (tags * np.int64(len(corpus.types)) if len(tags) else 0)
        _, firsts, kinds = np.unique(pairs, return_index=True, return_inverse=True)
        alone = self._summaries(
            corpus, tags[firsts] if len(tags) else tags, corpus.ids[firsts], np.arange(len(firsts) + 1)
        )
        parts = as_sparse(alone).tocsr()[kinds].tocoo()
        texts, is_one = corpus.rows[parts.row], parts.col % len(_STATISTICS) >= 2
        has_it = is_one & (parts.data == self.transform(corpus)[texts, parts.col])
        cells = texts * np.int64(self.width) + parts.col
        parts.data = np.where(is_one, parts.data * has_it / np.bincount(cells, has_it)[cells].clip(1), parts.data)
        return parts

    def describe(self, finding: Finding) -> str:
        group, words = finding.name[:-1].rpartition(" (")[2], finding.words()
        group = _GROUPS.get(group, group.replace("tag ", "words with the tag "))
        statistic, place = list(_STATISTICS.values())[finding.column % 4], finding.column // (4 * self.state["groups"])
        claim = f"the {statistic} of the {group} {self._in_lexicon(place)} is {finding.compared()}"
        return f"{claim}, as in {quoted(words)}" if words else claim

    def _tags(self, corpus: Corpus) -> np.ndarray:
        return corpus.stream(f"{NeedKind.TAGS}:{self.tagger}").ids if self.tagger else corpus.ids[:0]

    def _summaries(self, corpus: Corpus, tags: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Returns the block of the texts that `offsets` cut these tokens of the corpus into."""
        out = np.empty((len(offsets) - 1, len(self.lexicons), self.state["groups"], 4), np.float32)
        if self.lexicons:
            by_type = self._set_for(corpus).by_type(corpus), corpus.kinds, marks_of(corpus)
            summarise(out, *by_type, tags, ids, offsets, self._by_polarity)
        return out.reshape(len(out), self.width)


@EXTRACTORS.register("sentence_sentiment.v2")
@dataclasses.dataclass
class PolarSentenceSentiment(SentenceSentiment):
    """As version 1, and also over the positive words and over the negative words, by their absolute scores.

    Mohammad et al. (2013), who devised these features, take them for each polarity. A maximum over all words says
    nothing of the most negative one.
    """

    # It reads only the scores of single words, and names the same need as `word_sentiment.v2` to share its lexicons.
    _averages = _by_polarity = True
