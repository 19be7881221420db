"""How surprising a text is to a language model."""

import dataclasses

import numpy as np

from lingtext.core.errors import UserError
from lingtext.features.extractor import EXTRACTORS, Extractor, check_among
from lingtext.text.corpus import Corpus
from lingtext.text.needs import Need, NeedKind

_STATISTICS = (
    *("log_probability", "log2_probability", "perplexity", "word_perplexity"),
    *("surprisal", "surprisal_variance", "cumulative_variance"),
)


@EXTRACTORS.register("language_model.v1")
@dataclasses.dataclass
class Surprisal(Extractor):
    """Log probability, perplexity, surprisal and its variance under a Kneser-Ney model of words or tags."""

    kind = "dense"
    of: str = "words"  # the stream, such as `tags:penn`
    order: int = 5
    # The others are log2_probability, word_perplexity (which leaves out the end marker) and cumulative_variance (of the
    # running log probability). log_probability is to base 10, and surprisal is in bits.
    statistics: tuple[str, ...] = ("log_probability", "perplexity", "surprisal", "surprisal_variance")
    min_count: int = 1  # rarer words become `<unk>`
    # The model is read from `arpa`, or else estimated from `texts`, or else from train in `folds` parts.
    arpa: str = ""
    texts: tuple[str, ...] = ()
    texts_of: str = ""  # the stream to read from `texts`, if it is not `of`
    as_given: bool = False  # keeps the rows of `texts` that are also in the data
    folds: int = 5

    def check(self) -> None:
        check_among("statistics", self.statistics, _STATISTICS)
        if not 1 <= self.order <= 9 or self.folds < 2:
            raise UserError(f"order must be from 1 to 9 and folds at least 2, not {self.order} and {self.folds}.")
        if self.arpa and self.texts:
            raise UserError("give arpa or texts, not both.")

    def needs(self) -> list[str]:
        options = {name: value for name, value in dataclasses.asdict(self).items() if name != "statistics"}
        return [self.of, Need.with_options(NeedKind.LANGUAGE_MODEL, **options | ({"order": 0} if self.arpa else {}))]

    @property
    def columns(self) -> list[str]:
        return [name.replace("_", " ") for name in self.statistics]

    def transform(self, corpus: Corpus) -> np.ndarray:
        scores = corpus.annotations[self.needs()[1]].astype(np.float64)  # log10, with each text's end
        sizes = corpus.stream(self.of).lengths + 1
        rows = np.repeat(np.arange(len(corpus)), sizes)
        total = np.bincount(rows, scores, len(corpus))

        def variance(values: np.ndarray) -> np.ndarray:
            deviations = values - (np.bincount(rows, values, len(corpus)) / sizes)[rows]
            return np.bincount(rows, deviations**2, len(corpus)) / sizes

        # An ARPA file without `<unk>` scores it at -100, whose perplexity would overflow.
        formulas = {
            "log_probability": lambda: total,
            "log2_probability": lambda: total * np.log2(10),
            "perplexity": lambda: 10 ** (-total / sizes).clip(max=30),
            "word_perplexity": lambda: 10 ** (-total / (sizes - 1).clip(1)).clip(max=30),
            "surprisal": lambda: -total * np.log2(10),
            "surprisal_variance": lambda: variance(scores * np.log2(10)),
            "cumulative_variance": lambda: variance(np.cumsum(scores)),
        }
        return np.column_stack([formulas[name]() for name in self.statistics]).astype(np.float32)
