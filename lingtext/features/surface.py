"""INFODENS's surface and lexical features. Punctuation counts as tokens, and an empty text gives zeros."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from lingtext.core.errors import UserError, notice
from lingtext.features.extractor import EXTRACTORS, Extractor, check_among
from lingtext.features.ngrams import count_distinct
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Tools
from lingtext.text.ngrams import find_ngrams
from lingtext.text.normalising import caseless

# Nouns, verbs, adjectives and adverbs, as Penn and Universal Dependencies tag them.
_CONTENT = "NN NNS NNP NNPS VB VBD VBG VBN VBP VBZ JJ JJR JJS RB RBR RBS NOUN PROPN VERB ADJ ADV"
# Their closed classes and punctuation.
_FUNCTION = (
    "CC DT EX IN MD PDT POS PRP PRP$ RP TO WDT WP WP$ WRB , . : `` '' -LRB- -RRB- HYPH NFP "
    "ADP AUX CCONJ DET PART PRON SCONJ PUNCT"
)
# The rest of their tags, which are neither.
_OTHER = "CD FW LS SYM UH ADD AFX GW XX $ # ( ) NUM INTJ X"
# If less than this share of a stream's tags are in those lists, it is taken to use another tag set.
_LEAST_KNOWN = 0.9


@EXTRACTORS.register("surface.v1")
@dataclasses.dataclass
class Surface(Extractor):
    """Length in tokens, mean word length, syllables per token, and the type-token ratio."""

    kind = "dense"
    statistics: tuple[str, ...] = ("length", "word_length", "syllable_ratio", "type_token_ratio")
    vowels: str = "aeiou"  # a syllable is counted wherever one of these is followed by a non-vowel

    def check(self) -> None:
        check_among("statistics", self.statistics, Surface.statistics)
        if not self.vowels:
            raise UserError("vowels must have at least one letter.")

    @property
    def columns(self) -> list[str]:
        return [name.replace("_", " ") for name in self.statistics]

    def transform(self, corpus: Corpus) -> np.ndarray:
        letters = corpus.words_for([self.vowels])[0] if corpus.is_normalised else self.vowels
        vowels = "".join(f"\\x{{{ord(letter):x}}}" for letter in letters)
        spellings = caseless(corpus.types) if corpus.ignores_case else corpus.types  # ß is as long as SS
        syllables = f"[{vowels}][^{vowels}]"
        formulas = {
            "length": lambda: corpus.lengths,
            "word_length": lambda: corpus.mean_by_text(pc.utf8_length(spellings).to_numpy()[corpus.ids]),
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
    of: str = "tags:penn"  # a stream of tags; the default lists below cover Penn and universal tags
    statistics: tuple[str, ...] = ("density", "ratio")
    function_tags: tuple[str, ...] = tuple(_FUNCTION.split())
    content_tags: tuple[str, ...] = tuple(_CONTENT.split())

    def check(self) -> None:
        check_among("statistics", self.statistics, Lexical.statistics)

    def needs(self) -> list[str]:
        return [self.of]

    def fit(self, shards: Iterable[Corpus], tools: Tools) -> None:
        """Learns nothing, but gives a notice if the lists of tags are for another tag set than the stream's."""
        stream = next(iter(shards)).stream(self.of)
        counts = collections.Counter(stream.types.take(stream.ids).to_pylist())
        known = sum(counts[tag] for tag in f"{_CONTENT} {_FUNCTION} {_OTHER}".split())
        for statistic, option in (("density", "function_tags"), ("ratio", "content_tags")):
            tags = getattr(self, option)
            is_foreign = tags == getattr(Lexical, option) and known < _LEAST_KNOWN * counts.total()
            if statistic in self.statistics and counts and (is_foreign or not counts.keys() & tags):
                common = " ".join(tag for tag, _ in counts.most_common(8))
                notice(
                    f"The lexical {statistic} will be wrong, since the tags of {self.of} ({common} ...) are not of the "
                    f"tag set that {option} lists. Set that option of the block to your own tags."
                )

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
