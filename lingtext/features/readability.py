"""The usual readability formulas for English. docs/style.md gives each with its source."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from lingtext.core.once import built_once
from lingtext.features.extractor import EXTRACTORS
from lingtext.features.rates import is_word, word_counts
from lingtext.features.style import WithSentences
from lingtext.kernels.hash_table import HashIndex
from lingtext.text import norms
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Tools

_FORMULAS = ("Flesch reading ease", "Flesch-Kincaid grade", "Gunning fog", "SMOG", "Coleman-Liau", "ARI", "LIX")


@EXTRACTORS.register("readability.v1")
@dataclasses.dataclass
class Readability(WithSentences):
    """Flesch, Flesch-Kincaid, fog, SMOG, Coleman-Liau, ARI and LIX, with syllables from the CMU dictionary."""

    kind = "dense"
    is_english_only = True

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        self.state["keys"], self.state["syllables"] = norms.syllables()

    @property
    def columns(self) -> list[str]:
        return [*_FORMULAS, "syllables in a word", "letters in a word", "share of polysyllables"]

    def transform(self, corpus: Corpus) -> np.ndarray:
        counted, words, by_type = is_word(corpus), word_counts(corpus).astype(np.float64), self._syllables(corpus)
        lengths = pc.count_substring_regex(corpus.types, r"[\pL\pN]").to_numpy()
        syllables, letters, polysyllables, long_words = (
            corpus.sum_by_text(each[corpus.ids]) / words
            for each in (by_type * counted, lengths, (by_type >= 3) & counted, lengths > 6)
        )
        length = words / np.bincount(self.sentences(corpus)[0], minlength=len(corpus)).clip(1)
        formulas = [
            206.835 - 1.015 * length - 84.6 * syllables,
            0.39 * length + 11.8 * syllables - 15.59,
            0.4 * (length + 100 * polysyllables),
            1.043 * np.sqrt(30 * polysyllables * length) + 3.1291,
            5.88 * letters - 29.6 / length - 15.8,
            4.71 * letters + 0.5 * length - 21.43,
            length + 100 * long_words,
        ]
        return np.column_stack([*formulas, syllables, letters, polysyllables]) * (letters > 0)[:, None]

    def _syllables(self, corpus: Corpus) -> np.ndarray:
        """Returns [types]. A word that the dictionary lacks has one for each run of vowels but a silent final `e`."""
        found, lower = self._index.find(norms.keys_of(corpus.types)), pc.utf8_lower(corpus.types)
        runs = pc.count_substring_regex(
            pc.replace_substring_regex(lower, "([^aeiouyl])e$", r"\1"), "[aeiouy]+"
        ).to_numpy()
        return np.where(found >= 0, self.state["syllables"][found], runs).clip(1)

    @built_once
    def _index(self) -> HashIndex:
        return HashIndex(self.state["keys"])
