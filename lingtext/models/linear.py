"""The arithmetic of fully connected ReLU layers in NumPy, which matrix heads and `inference.forward` share.

A matrix head has a *linear state* if it holds `kernels` (one for each block), a `bias`, and optionally more `layers`,
each with a `kernel` and a `bias`. Such a head can be explained and pruned. A block's kernel is
[columns, units], and may be a CSR array if the block is sparse.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from lingtext.core.storage import State
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.hashing import combine
from lingtext.kernels.products import times_dense, times_sparse
from lingtext.kernels.rows import count_columns, sum_rows

# A dense or sparse array.
Matrix: TypeAlias = "np.ndarray | scipy.sparse.sparray"

# The most weights in a sparse block's dense kernel. With more, columns are dropped or the kernel is made sparse.
MOST_DENSE_WEIGHTS = 30_000_000
# A kernel with at most this many columns is multiplied without BLAS, whose threads would then busy-wait on our cores.
_NARROW = 8


class Layer(NamedTuple):
    kernel: np.ndarray  # [units of the previous layer, units]; empty in the first layer
    bias: np.ndarray  # [units]

    @classmethod
    def first(cls, bias: np.ndarray) -> Layer:
        return cls(np.zeros((0, len(bias)), np.float32), bias)


def as_dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def as_sparse(matrix: Matrix) -> scipy.sparse.sparray:
    if not isinstance(matrix, np.ndarray):
        return matrix
    places = np.flatnonzero(matrix != 0)  # several times as quick as SciPy's search among the floats
    return scipy.sparse.coo_array((matrix.ravel()[places], np.divmod(places, matrix.shape[1])), matrix.shape)


def entries_at(matrix: Matrix, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Returns `matrix[rows, columns]`. SciPy would go through a whole row for each, which is slow for a long text."""
    if isinstance(matrix, np.ndarray):
        return matrix[rows, columns]
    cells, width = matrix.tocoo(), np.int64(matrix.shape[1])
    keys, wanted = (combine((i * width + j).view(np.uint64), np.uint64(0)) for i, j in (cells.coords, (rows, columns)))
    return np.append(cells.data, 0)[HashIndex(keys).find(wanted)]


def squared_lengths(matrix: scipy.sparse.csr_array) -> np.ndarray:
    """Returns float32 [rows]."""
    return sum_rows(matrix.indptr, matrix.data)[1]


def commonest_columns(matrix: scipy.sparse.csr_array, count: int) -> np.ndarray:
    """Returns, in order, at most `count` columns that the most rows have. Of an empty matrix it returns the first."""
    counts = count_columns(matrix.indices, matrix.shape[1])
    return np.sort(np.argsort(-counts, kind="stable")[: min(count, np.count_nonzero(counts) or 1)])


def product(values: Matrix, kernel: Matrix) -> np.ndarray:
    """Returns `values @ kernel` as a dense array."""
    if isinstance(values, np.ndarray) and isinstance(kernel, np.ndarray) and kernel.shape[1] <= _NARROW:
        return np.vecdot(values[:, None], np.ascontiguousarray(kernel.T, np.result_type(values, kernel)))
    # The compiled loops check no bounds, so SciPy is left to refuse shapes that do not fit.
    suits_loop = values.dtype == kernel.dtype == np.float32 and values.shape[1:] == kernel.shape[:-1]
    if isinstance(values, np.ndarray) or not (suits_loop and values.format == "csr"):
        return as_dense(values @ kernel)
    return rows_times(values.indptr, values.indices, values.data, kernel)


def rows_times(offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, kernel: Matrix) -> np.ndarray:
    """Returns the `product` of the three arrays of a float32 CSR matrix and a float32 kernel."""
    if isinstance(kernel, np.ndarray):
        return times_dense(offsets, columns, values, np.ascontiguousarray(kernel))
    return times_sparse(offsets, columns, values, kernel.indptr, kernel.indices, kernel.data, kernel.shape[1])


def pre_activations(layers: Sequence[Layer], terms: Iterable[Iterable[np.ndarray]]) -> list[np.ndarray]:
    """Returns each layer's values before its ReLU, [texts, units]. The last layer's are the model's raw outputs.

    `terms` holds, for each layer, the arrays [texts, units] that blocks of features add to it.
    """
    values: list[np.ndarray] = []
    for layer, added in zip(layers, terms, strict=True):
        total = sum(added, layer.bias)
        values.append(total + product(np.maximum(values[-1], 0), layer.kernel) if values else total)
    return values


def layers_of(state: State) -> list[Layer]:
    """Returns the layers of a linear state."""
    return [Layer.first(state["bias"]), *(Layer(layer["kernel"], layer["bias"]) for layer in state.get("layers", []))]


def linear_scores(state: State, blocks: Mapping[str, Matrix]) -> np.ndarray:
    """Returns the raw outputs of a linear state, [rows, outputs]. Every block enters at the first layer."""
    layers = layers_of(state)
    products = (product(blocks[name], kernel) for name, kernel in state["kernels"].items())
    return pre_activations(layers, [products, *(() for _ in layers[1:])])[-1]
