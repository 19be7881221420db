"""Extractors, which turn a Corpus into named blocks of features. Importing a module registers its own."""

from lingtext.features import columns, encoders, learned, ngrams, quantiles, sentiment, surface, surprisal, words  # noqa: F401
from lingtext.features.extractor import EXTRACTORS, Extractor

__all__ = ["EXTRACTORS", "Extractor"]
