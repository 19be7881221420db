"""Extractors, which turn a Corpus into named blocks of features. Importing this package registers them."""

from lingtext.features import (  # noqa: F401
    columns,
    encoders,
    learned,
    ngrams,
    pairs,
    quantiles,
    sentiment,
    static_vectors,
    surface,
    surprisal,
    words,
)
from lingtext.features.extractor import EXTRACTORS, Extractor, Finding

__all__ = ["EXTRACTORS", "Extractor", "Finding"]
