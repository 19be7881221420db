"""Ranks columns by their mutual information with the label."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import sparse, special

from lingtext.core.blocks import Block
from lingtext.core.settings import Task
from lingtext.features.extractor import Matrix
from lingtext.features.values import Features

_DENSE_ROWS = 10_000


@dataclasses.dataclass
class Ranking:
    """The kept columns, best first. They are numbered from 0 across the blocks, in the order of the blocks' names."""

    columns: np.ndarray
    scores: np.ndarray
    kept: dict[str, np.ndarray]  # bool [width], by block


def rank_columns(train: Features, blocks: Sequence[Block], task: Task, keep: int, seed: int) -> Ranking:
    """Keeps the `keep` most informative columns, or all of them if `keep` is -1."""
    scores = np.concatenate([mutual_information(train.matrix(block), train.labels, task, seed) for block in blocks])
    best = np.argsort(-scores.round(12), kind="stable")[: keep if keep > 0 else None]
    parts = np.split(np.isin(np.arange(len(scores)), best), np.cumsum([block.width for block in blocks])[:-1])
    return Ranking(best, scores[best], {block.name: part for block, part in zip(blocks, parts, strict=True)})


def mutual_information(block: Matrix, labels: np.ndarray, task: Task, seed: int = 0) -> np.ndarray:
    """Returns each column's mutual information with the label, [width], in nats.

    Dense columns get scikit-learn's nearest-neighbour estimate, on a sample of the rows. Sparse columns count as
    present or absent, which gives the exact figure for all of them at once. For that, regression labels are binned
    into deciles.
    """
    is_regression = task == Task.REGRESSION
    if sparse.issparse(block):
        classes = np.searchsorted(np.quantile(labels, np.arange(1, 10) / 10), labels) if is_regression else labels
        members = sparse.csr_array((np.ones(len(classes)), (classes, np.arange(len(classes))))) / len(classes)
        prior = members.sum(axis=1)[:, None]  # [classes, 1]
        present = (members @ (block != 0)).toarray()  # [classes, width], as shares of all rows
        joints = (present, (prior - present).clip(0))
        return np.sum([special.rel_entr(joint, prior * joint.sum(axis=0)) for joint in joints], axis=(0, 1)).clip(0)

    from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

    rows = np.sort(np.random.default_rng(seed).permutation(len(labels))[:_DENSE_ROWS])
    if len(rows) < 4 or not (is_regression or np.bincount(labels[rows]).max() > 1):  # no neighbours to measure
        return np.zeros(block.shape[1])
    return (mutual_info_regression if is_regression else mutual_info_classif)(
        block[rows], labels[rows], random_state=seed
    )
