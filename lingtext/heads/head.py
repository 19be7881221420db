"""The head protocol. A head either describes a Flax network for the training loop, or fits itself to matrices."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.errors import UserError
from lingtext.core.settings import ModelSettings, TrainSettings
from lingtext.core.storage import State
from lingtext.features.examples import Examples

if TYPE_CHECKING:
    from jax import Array

# The settings in `train` that a Flax head can replace with its own.
TRAIN_OVERRIDES = ("optimizer", "learning_rate", "batch_size", "max_epochs", "warmup_epochs", "decay_epochs")


@dataclasses.dataclass(kw_only=True)
class Head:
    """What all heads share. A subclass is a dataclass, whose fields are its options in a config.

    Attributes:
        tasks: The tasks that the head supports.
        can_be_saved: False for a head that is only trained for comparison, and whose state is not saved.
        blocks: The names of the blocks that it reads. Empty means all of them.
        rank: How many columns to keep, chosen by mutual information. 0 skips the ranking, and -1 keeps every column.
        seed_offset: Added to the config's seed.
    """

    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    can_be_saved: ClassVar[bool] = True

    blocks: tuple[str, ...] = ()
    rank: int = 0
    seed_offset: int = 0

    def check(self) -> None:
        """Checks the head's options, before any data is loaded.

        Raises:
            UserError: An option cannot work.
        """

    def blocks_among(self, blocks: Sequence[Block], model: ModelSettings) -> list[Block]:
        """Selects the blocks that this head reads.

        Args:
            blocks: All the blocks of the run.
            model: The config's `model` group, which can switch whole kinds of block off.

        Returns:
            The selected blocks, in the order given.
        """
        return [block for block in blocks if block.is_read_by(model) and block.name in (self.blocks or [block.name])]


@dataclasses.dataclass(kw_only=True)
class NetworkHead(Head):
    """A head that sets the layers and the loss of the Flax network. A subclass implements `loss`.

    The options from `optimizer` on replace the settings of the same name in `train`, unless they are 0 or empty.

    Attributes:
        hidden: The sizes of the hidden ReLU layers. A size of 0 adds no layer.
        dropout: The dropout rate after each hidden layer.
    """

    hidden: tuple[int, ...] = (0,)
    dropout: float = 0.0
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
        """Returns the `train` settings with this head's overrides applied."""
        overrides = {key: value for key, value in vars(self).items() if key in TRAIN_OVERRIDES and value}
        return dataclasses.replace(train, **overrides)

    @property
    def candidates(self) -> list[dict[str, Any]]:
        """The hyperparameters of each model that the head trains in the same pass. The best on dev is kept."""
        return [{}]

    def l2(self, examples: int) -> np.ndarray | None:
        """Gives the L2 penalty of a linear head whose objective fixes it, as an SVM's C does.

        Args:
            examples: The number of training rows.

        Returns:
            One penalty for each candidate, or None to use `train.l2`.
        """
        return None

    def loss(self, outputs: "Array", labels: "Array") -> "Array":
        """Computes each row's loss. JAX traces this method.

        Args:
            outputs: Logits [rows, classes], or in regression standardised values [rows, 1].
            labels: Class ids [rows] in classification, 0 or 1 [rows, classes] in the multilabel task, or
                standardised values [rows] in regression.

        Returns:
            The losses, [rows].
        """
        raise NotImplementedError

    def soft_loss(self, outputs: "Array", probabilities: "Array") -> "Array":
        """Computes each row's loss in distillation. By default it is `loss` against the teacher's likeliest class.

        Args:
            outputs: Logits [rows, classes].
            probabilities: The teacher's probabilities [rows, classes].

        Returns:
            The losses, [rows].
        """
        return self.loss(outputs, probabilities.argmax(axis=1))


# Takes a function like `MatrixHead.scores`, and returns its score on dev. Higher is better.
Judge = Callable[[Callable[[Examples], np.ndarray]], float]


@dataclasses.dataclass(kw_only=True)
class MatrixHead(Head):
    """A head that fits itself to feature matrices. A subclass implements `fit` and `scores`.

    Attributes:
        is_quick: Whether a run can afford to fit it twice more, on a few rows, for a learning curve.
        needs_dev: False for a head that chooses its settings and calibrates itself on folds of the training rows.
        refit: Whether to fit it again on train and dev together, once it has been scored on dev.
        bounded: Whether to hold each value of a new text within its range in train, so that no odd one runs away.
        state: All that `scores` needs, as arrays and JSON values. `fit` fills it, and lingtext saves it.
        chosen: The hyperparameters that `fit` selected, for results.json. If it is filled before `fit`, they were
            selected on a dev set that is now among the training rows, and `fit` may use them without a search.
        out_of_fold: If `fit` cross-validates, it may leave here the logits [rows, classes] that training rows got from
            models that had not learnt them, and those rows' labels. They help to choose the decision rule.
        out_of_fold_labels: If `out_of_fold` has only some labels: bool [classes], true for those.
        seed: The seed for `fit` to use.
    """

    is_quick: ClassVar[bool] = False
    needs_dev: ClassVar[bool] = True

    refit: bool = False
    bounded: bool = False

    def __post_init__(self) -> None:
        self.state: State = {}
        self.chosen: dict[str, Any] = {}
        self.out_of_fold: tuple[np.ndarray, np.ndarray] | None = None
        self.out_of_fold_labels: np.ndarray | None = None
        self.seed = 0

    def blocks_among(self, blocks: Sequence[Block], model: ModelSettings) -> list[Block]:
        """Selects blocks as `Head.blocks_among` does, but no fine-tuned encoder, which only a network can train."""
        return [block for block in super().blocks_among(blocks, model) if block.kind != "pieces"]

    def fit(self, train: Examples, judge: Judge | None) -> None:
        """Learns from the training rows, and leaves the result in `state`.

        Args:
            train: The training rows.
            judge: Takes a function like `scores` and returns its score on dev, where higher is better. It is None
                if there is no dev set.
        """
        raise NotImplementedError

    def fit_again(self, everything: Examples) -> None:
        """Learns again for `refit`. A head that searches overrides this to keep the hyperparameters that it chose.

        Args:
            everything: The rows of train and dev together.
        """
        self.fit(everything, None)

    def scores(self, examples: Examples) -> np.ndarray:
        """Computes the head's outputs from `state`.

        Args:
            examples: The rows to score, without labels.

        Returns:
            Logits [rows, classes], or in regression values [rows, 1].
        """
        raise NotImplementedError
