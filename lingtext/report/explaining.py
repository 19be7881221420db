"""The parts of an explanation, under the import path that programs know them by."""

from lingtext.inference.explaining import Explanation, Feature, Word

__all__ = ["Explanation", "Feature", "Word"]
