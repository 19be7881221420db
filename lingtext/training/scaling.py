"""Fits the scaling of a block's columns to their statistics on train."""

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.memory import release
from lingtext.core.settings import ModelSettings
from lingtext.features.extractor import Matrix
from lingtext.features.values import Features
from lingtext.inference.forward import Scaling
from lingtext.models.linear import as_dense

_ROWS_AT_A_TIME, _VALUES_AT_A_TIME = 1 << 16, 1 << 23
_SCALING = {"token": "word_scaling", "dense": "sentence_scaling", "sparse": "sparse_scaling"}


def fit_scaling(values: Matrix, block: Block, model: ModelSettings) -> Scaling:
    """Returns a block's scaling, by the method that `model` sets for its kind. The values are not changed."""
    method = getattr(model, _SCALING[block.kind]) if block.kind in _SCALING else "none"
    factor = model.block(block.name).scale
    if method == "none":
        # A block may have millions of columns, which then share one number.
        return {key: np.broadcast_to(np.float32(own), block.width) for key, own in (("shift", 0), ("scale", factor))}
    mean, mean_square, largest = column_statistics(values)
    shift = mean if method == "standard" else np.zeros(block.width)
    spread = largest if method == "maxabs" else np.sqrt(np.maximum(mean_square - shift**2, 0))
    # A column that never varies in train has no trained weights, so it is switched off.
    varies = spread > 1e-6 * np.abs(shift)
    scale = np.divide(factor, spread, out=np.zeros(block.width), where=varies)
    return {"shift": shift.astype(np.float32), "scale": scale.astype(np.float32)}


def bounds_of(values: Matrix) -> Scaling:
    """Returns each column's range. In a sparse block it always holds 0."""
    low, high = (as_dense(each).ravel() for each in (values.min(axis=0), values.max(axis=0)))
    if not isinstance(values, np.ndarray):
        low, high = low.clip(max=0), high.clip(0)
    return {"low": low.astype(np.float32), "high": high.astype(np.float32)}


def column_statistics(values: Matrix) -> np.ndarray:
    """Returns each column's mean, mean square and largest magnitude, [3, width]."""
    sums, squares, largest = totals = np.zeros((3, values.shape[1]))
    for start in range(0, values.shape[0], _ROWS_AT_A_TIME):
        rows = values[start : start + _ROWS_AT_A_TIME]
        if not isinstance(rows, np.ndarray):
            data = rows.data.astype(np.float64)
            sums += np.bincount(rows.indices, data, len(sums))
            squares += np.bincount(rows.indices, data**2, len(sums))
            np.maximum.at(largest, rows.indices, np.abs(data))
        else:
            sums += rows.sum(axis=0, dtype=np.float64)
            squares += np.einsum("ij,ij->j", rows, rows, dtype=np.float64)
            np.maximum(largest, np.abs(rows).max(axis=0), out=largest)
        release(values if isinstance(values, np.ndarray) else (values.data, values.indices))
    totals[:2] /= max(values.shape[0], 1)
    return totals


def document_frequency(features: Features, bag: str, width: int) -> np.ndarray:
    """Returns the number of texts that have each column of a sparse block, [width]."""
    counts, ids = np.zeros(width, np.int64), features.bags[bag].ids
    for start in range(0, len(ids), _VALUES_AT_A_TIME):
        counts += np.bincount(ids[start : start + _VALUES_AT_A_TIME], minlength=width)
        release(ids)
    return counts
