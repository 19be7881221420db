"""Tells which rows are the same to a model, and which are of one group."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.kernels.hashing import combine
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_strings
from lingtext.text.normalising import caseless


def row_hashes(corpus: Corpus) -> np.ndarray:
    """Returns uint64 [texts], a hash of all that a model reads: each text's words, and its cells in other columns."""
    cells = (pc.utf8_trim_whitespace(caseless(corpus.columns[name])) for name in sorted(corpus.columns))
    return functools.reduce(combine, map(hash_strings, cells), np.array(corpus.text_hashes))


def group_keys(cells: pa.Array) -> np.ndarray:
    """Returns uint64 [rows], equal for the cells that name one group, and 0 for a blank cell."""
    encoded = cells.dictionary_encode()
    names = pc.utf8_trim_whitespace(caseless(encoded.dictionary))
    return np.where(pc.binary_length(names).to_numpy() > 0, hash_strings(names), np.uint64(0))[encoded.indices]
