"""A linear head that starts from the vectors of the classes' names, and that labelled rows then improve."""

import dataclasses

import numpy as np
from scipy import sparse

from lingtext.core.storage import State
from lingtext.features.examples import HEADS, Examples
from lingtext.heads.adapting import adapted
from lingtext.heads.head import Judge, MatrixHead
from lingtext.models.linear import Matrix, as_dense, linear_scores

# Similarities become logits through this factor over the variance of the names' vectors. Encoders differ fivefold in
# how far their similarities spread, but on intents and topics the best factor was from 11 to 18 for all of them.
_SHARPNESS = 14.0
_ROWS_A_NAME_IS_WORTH = 3.0
_COSTS = (3.0, 10.0, 30.0)  # without a dev set, the first


@HEADS.register("prototypes.v1")
@dataclasses.dataclass
class Prototypes(MatrixHead):
    """Gives a text the class whose vector is nearest. `--classes` sets it up, so that a class needs only its name."""

    needs_dev = False
    name_rows: int = 0  # how many of the first training rows are names of classes; with 0 it starts from class means

    def fit(self, train: Examples, judge: Judge | None) -> None:
        vectors, count = train.matrix, self.name_rows
        named = slice(count or None)
        members = _members(train.labels[named], np.ones(len(train.labels))[named], train.classes)
        names, has_name = _unit(as_dense(members @ vectors[named])), members.sum(axis=1) > 0
        # A class without a name starts among the others, unless it is a none label, whose blank rows are like no text.
        has_texts = np.bincount(train.labels, abs(vectors).sum(axis=1), train.classes) > 0
        names[~has_name & has_texts] = names[has_name].mean(axis=0)
        labels, blocks = train.labels[count:], {name: block[count:] for name, block in train.blocks.items()}
        rows = Examples(blocks, train.classes, labels, train.weights[count:])
        length = mean_length(vectors)
        start = nearest_prototype(names, rows, length)

        def fitted(cost: float) -> State:
            return adapted(start, rows, cost / length**2) if len(labels) else start

        costs = _COSTS if judge and len(labels) and not self.chosen else (self.chosen.get("C", _COSTS[0]),)
        states = {cost: fitted(cost) for cost in costs}
        best = max(costs, key=lambda cost: judge(lambda dev: linear_scores(states[cost], dev.blocks)) if judge else 0)
        self.state, self.chosen = states[best], {"C": best}

    def scores(self, examples: Examples) -> np.ndarray:
        return linear_scores(self.state, examples.blocks)


def nearest_prototype(names: np.ndarray, rows: Examples, length: float) -> State:
    """Returns the linear state that scores texts by their similarity to each class's prototype.

    A prototype is the unit vector of a name, in `names` [classes, size], moved towards the class's rows. All texts
    share a part that no name has, so only a row's difference from the mean text is added. Otherwise a class with a row
    would draw the texts of the classes that have none. Without rows, the bias is 0. `length` is that of a typical row.
    """
    centre = names.mean(axis=0)
    scale = _SHARPNESS / max(float(names.var(axis=0, ddof=1).sum()), 1e-3)
    prototypes, bias = names, np.zeros(len(names))
    if len(rows.labels):
        vectors, members = rows.matrix / length, _members(rows.labels, rows.weights, len(names))
        mean = (rows.weights @ vectors + 2 * centre) / (rows.weights.sum() + 2)
        # Centring the names and the texts helps, but their means are poorly known, so only half of each is taken away.
        moves = as_dense(members @ vectors) - np.outer(members.sum(axis=1), mean)
        prototypes = _unit(_ROWS_A_NAME_IS_WORTH * (names - centre / 2) + moves)
        prototypes *= np.linalg.norm(names - centre / 2, axis=1).mean()
        bias = -prototypes @ mean / 2
    kernel = np.ascontiguousarray(scale / length * prototypes.T, np.float32)
    return {"kernels": rows.by_block(kernel), "bias": (scale * bias).astype(np.float32)}


def mean_length(vectors: Matrix) -> float:
    return float(np.sqrt((vectors**2).sum(axis=1)).mean()) or 1.0


def _members(labels: np.ndarray, weights: np.ndarray, classes: int) -> sparse.csr_array:
    """Returns each row's weight in its class, [classes, rows]."""
    return sparse.csr_array((weights, (labels, np.arange(len(labels)))), (classes, len(labels)))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
