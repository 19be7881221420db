"""Extractors, which turn a Corpus into named blocks of features."""

from lingtext.features import sentiment, words  # noqa: F401  (importing registers them)
from lingtext.features.extractor import EXTRACTORS, Extractor

__all__ = ["EXTRACTORS", "Extractor"]
