"""Heads, which learn labels from blocks. Importing a module registers its own."""

from lingtext.heads import classic, networks, stack  # noqa: F401
from lingtext.heads.head import HEADS, Examples, Head, MatrixHead, NetworkHead, heads_of

__all__ = ["HEADS", "Examples", "Head", "MatrixHead", "NetworkHead", "heads_of"]
