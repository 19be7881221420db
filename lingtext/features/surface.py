"""INFODENS's surface and lexical features. Punctuation counts as tokens, and an empty text gives zeros."""

import dataclasses

import numpy as np
import pyarrow.compute as pc

from lingtext.core.errors import UserError
from lingtext.features.extractor import EXTRACTORS, Extractor, check_among
from lingtext.features.ngrams import count_distinct
from lingtext.text.corpus import Corpus
from lingtext.text.ngrams import find_ngrams

# Nouns, verbs, adjectives and adverbs, as Penn and Universal Dependencies tag them.
_CONTENT = "NN NNS NNP NNPS VB VBD VBG VBN VBP VBZ JJ JJR JJS RB RBR RBS NOUN PROPN VERB ADJ ADV"
# Their closed classes and punctuation.
_FUNCTION = (
    "CC DT EX IN MD PDT POS PRP PRP$ RP TO WDT WP WP$ WRB , . : `` '' -LRB- -RRB- HYPH NFP "
    "ADP AUX CCONJ DET PART PRON SCONJ PUNCT"
)


@EXTRACTORS.register("surface.v1")
@dataclasses.dataclass
class Surface(Extractor):
    """Length in tokens, mean word length, syllables per token, and the type-token ratio."""

    kind = "dense"
    statistics: tuple[str, ...] = ("length", "word_length", "syllable_ratio", "type_token_ratio")
    vowels: str = "aeiou"  # a syllable is one of these before another character of its token

    def check(self) -> None:
        check_among("statistics", self.statistics, Surface.statistics)
        if not self.vowels:
            raise UserError("vowels must have at least one letter.")

    @property
    def columns(self) -> list[str]:
        return [name.replace("_", " ") for name in self.statistics]

    def transform(self, corpus: Corpus) -> np.ndarray:
        vowels = "".join(f"\\x{{{ord(letter):x}}}" for letter in self.vowels)
        syllables = f"[{vowels}][^{vowels}]"
        formulas = {
            "length": lambda: corpus.lengths,
            "word_length": lambda: corpus.mean_by_text(pc.utf8_length(corpus.types).to_numpy()[corpus.ids]),
            "syllable_ratio": lambda: corpus.mean_by_text(
                pc.count_substring_regex(corpus.words, syllables).to_numpy()[corpus.ids]
            ),
            "type_token_ratio": lambda: count_distinct(find_ngrams(corpus, 1)) / corpus.lengths.clip(1),
        }
        return np.column_stack([formulas[name]() for name in self.statistics]).astype(np.float32)


@EXTRACTORS.register("lexical.v1")
@dataclasses.dataclass
class Lexical(Extractor):
    """Lexical density, the share of tokens without a function tag; and lexical ratio, the share with a content tag."""

    kind = "dense"
    of: str = "tags:penn"
    statistics: tuple[str, ...] = ("density", "ratio")
    function_tags: tuple[str, ...] = tuple(_FUNCTION.split())
    content_tags: tuple[str, ...] = tuple(_CONTENT.split())

    def check(self) -> None:
        check_among("statistics", self.statistics, Lexical.statistics)

    def needs(self) -> list[str]:
        return [self.of]

    @property
    def columns(self) -> list[str]:
        return [f"lexical {name}" for name in self.statistics]

    def transform(self, corpus: Corpus) -> np.ndarray:
        tags = corpus.stream(self.of)
        names = tags.types.to_pylist()
        counts = {
            "density": np.array([name not in self.function_tags for name in names], bool),
            "ratio": np.array([name in self.content_tags for name in names], bool),
        }
        return np.column_stack([tags.mean_by_text(counts[name][tags.ids]) for name in self.statistics])
