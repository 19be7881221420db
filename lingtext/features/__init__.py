"""Extractors, which turn a Corpus into named blocks of features. Importing this package registers them."""

from lingtext.features import (  # noqa: F401
    columns,
    diversity,
    encoders,
    learned,
    ngrams,
    pairs,
    portable,
    quantiles,
    readability,
    sentiment,
    static_vectors,
    style,
    stylometry,
    surface,
    surprisal,
    syntax,
    words,
)
from lingtext.features.extractor import EXTRACTORS, Extractor, Finding

__all__ = ["EXTRACTORS", "Extractor", "Finding"]
