"""Ranks columns by their mutual information with the label."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse, special

from lingtext.core.blocks import Block
from lingtext.features.values import Features

_DENSE_ROWS = 10_000


@dataclasses.dataclass
class Ranking:
    """Columns from the best down. They are numbered from 0 through the blocks, in the order of their names."""

    columns: np.ndarray
    scores: np.ndarray
    kept: dict[str, np.ndarray]  # bool [width], by block


def rank_columns(train: Features, blocks: Sequence[Block], keep: int, seed: int) -> Ranking:
    """The best `keep` columns, or all for -1."""
    scores = np.concatenate([mutual_information(train.matrix(block), train.labels, seed) for block in blocks])
    best = np.argsort(-scores.round(12), kind="stable")[: keep if keep > 0 else None]
    parts = np.split(np.isin(np.arange(len(scores)), best), np.cumsum([block.width for block in blocks])[:-1])
    return Ranking(best, scores[best], {block.name: part for block, part in zip(blocks, parts, strict=True)})


def mutual_information(block: Any, labels: np.ndarray, seed: int = 0) -> np.ndarray:
    """[width], in nats. Labels are int32 classes or float32 values.

    A dense column gets scikit-learn's nearest-neighbour estimate, on a sample of the rows. A sparse one counts as
    present or absent, which gives scikit-learn's exact figure for all the columns at once; values are cut into tenths.
    """
    is_value = labels.dtype.kind == "f"
    if sparse.issparse(block):
        classes = np.searchsorted(np.quantile(labels, np.arange(1, 10) / 10), labels) if is_value else labels
        members = sparse.csr_array((np.ones(len(classes)), (classes, np.arange(len(classes))))) / len(classes)
        prior = members.sum(axis=1)[:, None]  # [classes, 1]
        present = (members @ (block != 0)).toarray()  # [classes, width], as shares of all rows
        joints = (present, (prior - present).clip(0))
        return np.sum([special.rel_entr(joint, prior * joint.sum(axis=0)) for joint in joints], axis=(0, 1)).clip(0)

    from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

    rows = np.sort(np.random.default_rng(seed).permutation(len(labels))[:_DENSE_ROWS])
    if len(rows) < 4 or not (is_value or np.bincount(labels[rows]).max() > 1):  # no neighbours to measure
        return np.zeros(block.shape[1])
    return (mutual_info_regression if is_value else mutual_info_classif)(block[rows], labels[rows], random_state=seed)
