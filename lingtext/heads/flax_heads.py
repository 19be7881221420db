"""The Flax heads. JAX is imported only when a loss is traced, so that checking a config stays quick.

`NetworkHead.loss` is public and takes no task, so these losses recognise multilabel rows by their two dimensions.
"""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from lingtext.core.errors import UserError
from lingtext.features.examples import HEADS
from lingtext.heads.head import NetworkHead

if TYPE_CHECKING:
    from jax import Array

# The values of C that INFODENS searches: ten values from 2^-5 to 2^5.
PAPER_COSTS = tuple(np.logspace(-5, 5, 10, base=2).round(5).tolist())


@HEADS.register("softmax.v1")
@dataclasses.dataclass
class Softmax(NetworkHead):
    """Flax: a linear layer with cross-entropy. Over token blocks it is lingCNN."""

    tasks = ("classification", "multilabel")

    def loss(self, outputs: "Array", labels: "Array") -> "Array":
        import optax

        if labels.ndim == 2:
            return optax.sigmoid_binary_cross_entropy(outputs, labels.astype(outputs.dtype)).sum(axis=1)
        return optax.softmax_cross_entropy_with_integer_labels(outputs, labels)

    def soft_loss(self, outputs: "Array", probabilities: "Array") -> "Array":
        import optax

        return optax.softmax_cross_entropy(outputs, probabilities)


@HEADS.register("mlp.v1")
@dataclasses.dataclass
class Mlp(Softmax):
    """Flax: ReLU layers with dropout, then softmax."""

    hidden: tuple[int, ...] = (100,)
    dropout: float = 0.3


@HEADS.register("svm.v1")
@dataclasses.dataclass
class Svm(NetworkHead):
    """Flax: a linear SVM with LIBLINEAR's objective. Every C trains in the same pass, and dev chooses."""

    tasks = ("classification", "multilabel")
    costs: tuple[float, ...] = PAPER_COSTS  # the values of C

    def check(self) -> None:
        if any(self.hidden) or min(self.costs, default=0) <= 0:
            raise UserError("an SVM has no hidden layers, and its costs must be above 0.")

    @property
    def candidates(self) -> list[dict[str, Any]]:
        return [{"C": cost} for cost in self.costs]

    def l2(self, examples: int) -> np.ndarray:
        return 1 / (np.array(self.costs) * examples)

    def loss(self, outputs: "Array", labels: "Array") -> "Array":
        """Returns the one-versus-rest squared hinge loss, summed over classes."""
        signs = 2.0 * (labels if labels.ndim == 2 else labels[:, None] == np.arange(outputs.shape[1])) - 1
        return ((1 - signs * outputs).clip(0) ** 2).sum(axis=1)


@HEADS.register("regression.v1")
@dataclasses.dataclass
class Regression(NetworkHead):
    """Flax: squared error, linear or with `hidden` layers."""

    tasks = ("regression",)

    def loss(self, outputs: "Array", labels: "Array") -> "Array":
        return (outputs[:, 0] - labels) ** 2
