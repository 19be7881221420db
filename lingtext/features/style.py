"""Features of style that say nothing of a topic: sentences, punctuation, word frequency and English grammar."""

from __future__ import annotations

import collections
import dataclasses
import functools
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc
import regex
import scipy

from lingtext.core.errors import notice
from lingtext.core.once import built_once
from lingtext.features.extractor import EXTRACTORS, Extractor
from lingtext.features.rates import Rates, is_word, word_counts
from lingtext.kernels.hash_table import HashIndex
from lingtext.text import norms
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Need, NeedKind, Tools

_SHORT, _LONG = 10, 30  # words in a sentence
# Which form of these marks a text has depends on its edition. So do brackets, ellipses and signs such as _, which are
# left out.
_ALIKE = {"quotation mark": r"[\p{Quotation_Mark}`]", "dash or hyphen": r"\p{Pd}"}
_BANDS = {"very common": 6, "common": 5, "middling": 4, "uncommon": 3, "rare": 0}  # by their least Zipf value
_UNLISTED = 2.5  # the Zipf value of a word that is rarer than one in a million


@dataclasses.dataclass
class WithSentences(Extractor):
    """The base class of extractors that need the texts' sentences."""

    splitter: str = "en"  # a language's code, for its rules in sentencex, or a plug-in

    def needs(self) -> list[str]:
        return [Need.of(NeedKind.SENTENCES, self.splitter)]

    def first_tokens(self, corpus: Corpus) -> np.ndarray:
        return corpus.annotations[Need.of(NeedKind.SENTENCES, self.splitter)]

    def sentences(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """Returns the text that each sentence is in and its number of words, for the sentences that have any."""
        is_first = self.first_tokens(corpus)
        lengths = np.bincount(is_first.cumsum() - 1, is_word(corpus)[corpus.ids], is_first.sum())
        return corpus.rows[is_first][lengths > 0], lengths[lengths > 0]


@EXTRACTORS.register("sentences.v1")
@dataclasses.dataclass
class Sentences(WithSentences):
    """The mean and the standard deviation of the sentences' lengths in words, and the shares of short and long ones."""

    kind = "dense"

    @property
    def columns(self) -> list[str]:
        return [
            "mean sentence length",
            "spread of sentence length",
            "share of short sentences",
            "share of long sentences",
        ]

    def transform(self, corpus: Corpus) -> np.ndarray:
        texts, lengths = self.sentences(corpus)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.bincount(texts, values, len(corpus)) / np.bincount(texts, minlength=len(corpus)).clip(1)

        spread = np.sqrt(mean((lengths - mean(lengths)[texts]) ** 2))
        return np.column_stack([mean(lengths), spread, mean(lengths <= _SHORT), mean(lengths >= _LONG)])


@EXTRACTORS.register("punctuation.v1")
@dataclasses.dataclass
class Punctuation(Rates):
    """Each punctuation mark of the training texts, in a hundred words. Those inside a word or a number do not count."""

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        names = {name for corpus in shards for own in _marks_by_type(corpus).values() for name in own}
        self.state["columns"] = sorted(names | {"full stop"})

    def counts(self, corpus: Corpus) -> scipy.sparse.csr_array:
        places, by_type = {name: i for i, name in enumerate(self.columns)}, collections.Counter[tuple[int, int]]()
        for token, names in _marks_by_type(corpus).items():
            by_type.update((token, places[name]) for name in names if name in places)
        cells = np.array(list(by_type), int).reshape(-1, 2).T
        return scipy.sparse.csr_array((list(by_type.values()), cells), (len(corpus.types), self.width))[corpus.ids]


def _marks_by_type(corpus: Corpus) -> dict[int, list[str]]:
    """Returns the names of the marks in each type that has nothing else, by its position."""
    types = np.flatnonzero(corpus.matches(r"^[\pP`]+$"))
    spellings = pc.replace_substring_regex(
        pc.replace_substring_regex(corpus.types.take(types), r"\.{2,}", "…"), "-{2,}", "—"
    )
    named = (list(filter(None, map(_name_of_mark, spelling))) for spelling in spellings.to_pylist())
    return dict(zip(types.tolist(), named, strict=True))


@functools.cache
def _name_of_mark(mark: str) -> str:
    own = unicodedata.name(mark, mark).lower() if regex.match(r"[\p{Terminal_Punctuation}¿¡]", mark) else ""
    return next((name for name, pattern in _ALIKE.items() if regex.match(pattern, mark)), own)


@EXTRACTORS.register("word_frequency.v1")
@dataclasses.dataclass
class WordFrequency(Rates):
    """How common the words are in the language, by wordfreq: their mean Zipf value, and their shares in five bands."""

    language: str = "auto"  # a code such as `de`; auto takes the one whose commonest words cover most of train

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        if not (language := language_in(self.language, shards)):
            notice(
                "No language of wordfreq fits the training texts, so the features of word frequency will mean little."
            )
        words, zipf = norms.frequencies(language or "en")
        self.state = {"language": language, "keys": norms.keys_of(words), "zipf": zipf}

    @property
    def columns(self) -> list[str]:
        return ["mean word frequency", *(f"{band} words" for band in _BANDS)]

    def counts(self, corpus: Corpus) -> scipy.sparse.csr_array:
        zipf = np.append(self.state["zipf"], _UNLISTED)[self._index.find(norms.keys_of(corpus.types))]
        # A name or a number would bring the topic in, so it counts as the text's other words do.
        is_name = (zipf == _UNLISTED) & corpus.matches(r"^\p{Lu}.*\p{Ll}") if self.state["language"] != "de" else False
        counted = is_word(corpus) & ~corpus.matches(r"\pN") & ~np.asarray(is_name)
        bands = (zipf[:, None] >= list(_BANDS.values())).argmax(axis=1)[:, None] == np.arange(len(_BANDS))
        by_type = scipy.sparse.csr_array(np.column_stack([zipf / 100, bands]) * counted[:, None])
        scales = word_counts(corpus) / corpus.sum_by_text(counted[corpus.ids]).clip(1)
        return by_type[corpus.ids] * scales[corpus.rows, None]

    @built_once
    def _index(self) -> HashIndex:
        return HashIndex(self.state["keys"])


def language_in(option: str, shards: Iterable[Corpus]) -> str:
    """Returns the language that an extractor's option names, or for `auto` that of the first shard, which may be ""."""
    return norms.language_of(next(iter(shards))) if option == "auto" else option


@EXTRACTORS.register("grammar.v1")
@dataclasses.dataclass
class Grammar(WithSentences, Rates):
    """English pronouns, connectives and passives, in a hundred words. They are found by their tags."""

    is_english_only = True
    penn: str = "penn"  # a tagger with the Penn Treebank's tags
    universal: str = "universal"  # one with universal tags, which tell conjunctions from prepositions

    def needs(self) -> list[str]:
        return [*super().needs(), *(Need.of(NeedKind.TAGS, name) for name in (self.penn, self.universal)), "lemmas:en"]

    @property
    def columns(self) -> list[str]:
        pronouns = ["pronouns", "personal pronouns", "possessive pronouns", "wh-pronouns"]
        connectives = ["coordinating connectives", "subordinating connectives", "connectives that open a sentence"]
        return [*pronouns, *connectives, "passives", "passives with an agent"]

    def counts(self, corpus: Corpus) -> np.ndarray:
        penn, universal, lemmas = map(corpus.stream, self.needs()[1:])
        is_first, tokens = self.first_tokens(corpus), np.arange(len(corpus.ids))

        def has(stream: Corpus, pattern: str) -> np.ndarray:
            return stream.matches(f"(?i)^(?:{pattern})$")[stream.ids]

        def before(is_found: np.ndarray) -> np.ndarray:
            """Marks the tokens whose next one, in the same sentence, is found."""
            return np.append(is_found & ~is_first, False)[1:]

        # After Biber (1988), a passive is a form of `be` and a past participle, with only adverbs between.
        last_other = np.maximum.accumulate(np.where(has(penn, "RB") & ~is_first, 0, tokens))
        follows_be = np.append(False, has(lemmas, "be")[last_other])[:-1] & ~is_first
        passives, subordinating = has(penn, "VBN") & follows_be, has(universal, "SCONJ")
        opening = is_first & (has(penn, "CC") | (has(penn, "RB") & before(has(corpus, ","))))
        pronouns = [has(penn, tags) for tags in (r"PRP\$?|WP\$?|WDT", "PRP", r"PRP\$", r"WP\$?|WDT")]
        return np.column_stack(
            [*pronouns, has(penn, "CC"), subordinating, opening, passives, passives & before(has(corpus, "by"))]
        )
