"""The head protocol. A head is a Flax network that the loop trains, or fits itself to matrices."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.errors import UserError
from lingtext.core.registry import Registry
from lingtext.core.settings import ModelSettings, TrainSettings
from lingtext.core.storage import State
from lingtext.features.values import side_by_side

_OF_TRAIN = ("optimizer", "learning_rate", "batch_size", "max_epochs", "warmup_epochs", "decay_epochs")


@dataclasses.dataclass(kw_only=True)
class Head:
    """Subclasses are dataclasses, whose fields are their config options."""

    tasks: ClassVar[tuple[str, ...]] = ("classification",)

    blocks: tuple[str, ...] = ()  # those that it reads; none means all
    rank: int = 0  # keeps so many columns, by mutual information; -1 ranks and keeps them all
    seed_offset: int = 0  # added to the config's seed

    def check(self) -> None:
        """Raises UserError for options that cannot work. It runs before any data loads."""

    def blocks_among(self, blocks: Sequence[Block], model: ModelSettings) -> list[Block]:
        return [block for block in blocks if block.is_read_by(model) and block.name in (self.blocks or [block.name])]


@dataclasses.dataclass(kw_only=True)
class NetworkHead(Head):
    """Shapes the one Flax network, and gives its loss."""

    hidden: tuple[int, ...] = (0,)  # the sizes of its ReLU layers; 0 is no layer
    dropout: float = 0.0  # after each of them
    # Each of these that is set replaces the key of `train`, for this head.
    optimizer: str = ""
    learning_rate: float = 0.0
    batch_size: int = 0
    max_epochs: int = 0
    warmup_epochs: float = 0.0
    decay_epochs: float = 0.0

    def check(self) -> None:
        if min(self.hidden, default=0) < 0 or not 0 <= self.dropout < 1:
            raise UserError("hidden must be positive sizes, and dropout at least 0 and below 1.")

    def training(self, train: TrainSettings) -> TrainSettings:
        own = {key: value for key, value in vars(self).items() if key in _OF_TRAIN and value}
        return dataclasses.replace(train, **own)

    @property
    def candidates(self) -> list[dict[str, Any]]:
        """The settings of each model, for a head that trains several side by side and lets dev choose."""
        return [{}]

    def l2(self, examples: int) -> np.ndarray | None:
        """[candidates]: for a linear head whose objective fixes the penalty. None leaves it to `train.l2`."""
        return None

    def loss(self, outputs: Any, labels: Any) -> Any:
        """[rows, classes] and a Batch's labels -> [rows], in JAX. Regression has one output, standardised."""
        raise NotImplementedError

    def soft_loss(self, outputs: Any, probabilities: Any) -> Any:
        """The same for a teacher's probabilities [rows, classes]."""
        return self.loss(outputs, probabilities.argmax(axis=1))


@dataclasses.dataclass
class Examples:
    """Rows as a matrix head sees them."""

    blocks: dict[str, Any]  # float32 [rows, width] each, dense or sparse, already scaled
    classes: int  # 0 in regression
    labels: Any = None  # as in a Batch; None when predicting
    weights: Any = None  # float32 [rows]

    @cached_property
    def matrix(self) -> Any:
        """All the blocks side by side, sparse if any of them is."""
        return side_by_side(list(self.blocks.values()))

    def by_block(self, kernel: np.ndarray) -> dict[str, np.ndarray]:
        """Cuts a kernel over `matrix` into one for each block."""
        ends = np.cumsum([block.shape[1] for block in self.blocks.values()])
        return dict(zip(self.blocks, np.split(kernel, ends[:-1]), strict=True))


@dataclasses.dataclass(kw_only=True)
class MatrixHead(Head):
    # False for one that is only there to be compared, and whose state is not saved.
    can_be_saved: ClassVar[bool] = True

    # Whether a run can afford to fit it twice more, on a few rows, for a learning curve.
    is_quick: ClassVar[bool] = False

    refit: bool = False  # once it has been scored on dev, learns from dev too

    def __post_init__(self) -> None:
        # All that `scores` needs, as arrays and JSON values. It is what gets saved.
        self.state: State = {}
        # What a search settled on, for results.json.
        self.chosen: dict[str, Any] = {}
        self.seed = 0

    def blocks_among(self, blocks: Sequence[Block], model: ModelSettings) -> list[Block]:
        """A tuned encoder is part of a network, so it is left to the Flax heads."""
        return [block for block in super().blocks_among(blocks, model) if block.kind != "pieces"]

    def fit(self, train: Examples, judge: Callable[[Callable[[Examples], np.ndarray]], float] | None) -> None:
        """`judge` tells how well a function like `scores` does on dev, higher being better. None without dev."""
        raise NotImplementedError

    def fit_again(self, everything: Examples) -> None:
        """For `refit`: learns from train and dev together, keeping what `fit` chose."""
        self.fit(everything, None)

    def scores(self, examples: Examples) -> np.ndarray:
        """[rows, classes] of logits, or [rows, 1] of values."""
        raise NotImplementedError


HEADS: Registry[Head] = Registry("head")


def linear_scores(state: State, examples: Examples) -> np.ndarray:
    """From `kernels` by block and a `bias`, then any `layers` of a ReLU, a `kernel` and a `bias`.

    A head whose state has this form can be explained and pruned.
    """
    scores = sum((examples.blocks[name] @ kernel for name, kernel in state["kernels"].items()), state["bias"])
    for layer in state.get("layers", []):
        scores = np.maximum(scores, 0) @ layer["kernel"] + layer["bias"]
    return scores
