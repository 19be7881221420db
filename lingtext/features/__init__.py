"""Extractors, which turn a Corpus into named blocks of features. Importing this package registers them."""

from lingtext.features import columns, encoders, learned, ngrams, quantiles, sentiment, surface, surprisal, words  # noqa: F401
from lingtext.features.extractor import EXTRACTORS, Extractor

__all__ = ["EXTRACTORS", "Extractor"]
