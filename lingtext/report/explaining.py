"""The parts of an explanation, under their documented import path."""

from lingtext.inference.explaining import Explanation, Feature, Word

__all__ = ["Explanation", "Feature", "Word"]
