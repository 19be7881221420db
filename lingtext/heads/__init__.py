"""Heads: the classifiers and regressors that learn from blocks of features. Importing this package registers them."""

from lingtext.features.examples import HEADS, Examples
from lingtext.heads import delta, flax_heads, prototypes, scikit_heads, stack  # noqa: F401
from lingtext.heads.ensemble import Ensemble, heads_of
from lingtext.heads.head import Head, MatrixHead, NetworkHead

__all__ = ["HEADS", "Ensemble", "Examples", "Head", "MatrixHead", "NetworkHead", "heads_of"]
