"""Trains a linear Flax head over sparse blocks on the CPU, as `fast` has, in one kernel and without JAX.

It takes the steps that JAX would take, on the same batches. Importing JAX and saving checkpoints would take longer than
most such trainings do, so one that is stopped starts again.
"""

import contextlib
import time

import numpy as np

from lingtext.core import hosts
from lingtext.core.blocks import Bag
from lingtext.core.clock import Clock
from lingtext.core.memory import release
from lingtext.core.parallel import in_parallel
from lingtext.core.progress import progress
from lingtext.core.settings import Settings, Task
from lingtext.evaluation.labels import class_weights
from lingtext.extraction.batches import Schedule
from lingtext.extraction.store import Store
from lingtext.features.values import differs_from
from lingtext.heads import NetworkHead
from lingtext.heads.flax_heads import Regression, Softmax
from lingtext.inference.forward import BlockInput, ForwardPass
from lingtext.kernels import linear_steps
from lingtext.models.linear import Layer
from lingtext.models.running import runs_in_kernels
from lingtext.training.choices import Choices
from lingtext.training.epochs import LOSS_LIMIT, Epochs
from lingtext.training.monitoring import Monitor
from lingtext.training.scaling import fit_scaling
from lingtext.workdir.folder import HeadFolder

_LOSSES = {Task.CLASSIFICATION: linear_steps.SOFTMAX, Task.MULTILABEL: linear_steps.SIGMOID}
_MOST_UNROLLED = 4  # outputs. The kernel is compiled once for each number up to this


class SparseLearner(Epochs):
    """A head that `suits` allows, on one data set."""

    @staticmethod
    def suits(settings: Settings, head: NetworkHead, store: Store) -> bool:
        """Returns whether the kernel can do all that the settings ask, and no accelerator would do it."""
        train, blocks = head.training(settings.train), head.blocks_among(store.blocks, settings.model)
        options = [settings.model.block(block.name) for block in blocks]
        is_linear = type(head) in (Softmax, Regression) and not any([*head.hidden, *(own.embedding for own in options)])
        is_sparse = all(block.kind == "sparse" for block in blocks) and all(own.l2_factor == 1 for own in options)
        has_one_rate = not (train.warmup_epochs or train.decay_epochs or train.rates or train.freeze)
        is_plain = (train.optimizer, train.dtype, train.feed) == ("adagrad", "float32", "direct") and has_one_rate
        needs_jax = store.pretraining or settings.log.profile or train.devices > 1 or hosts.count > 1
        return is_linear and is_sparse and is_plain and not needs_jax and runs_in_kernels()

    def __init__(self, settings: Settings, head: NetworkHead, store: Store, choices: Choices | None = None) -> None:
        super().__init__(settings, head, store, choices)
        train, features = self.train, self.splits["train"]
        sizes = self.pace.batch_size, train.steps_per_call, 1
        self.schedule = Schedule(features, *sizes, settings.seed, window_bytes=train.window_mb * 1e6)
        self._scalings = [fit_scaling(features.matrix(block), block, settings.model) for block in self.blocks]
        self._is_scaled = [differs_from(scaling["scale"], 1) for scaling in self._scalings]
        self._firsts = np.cumsum([0, *(block.width for block in self.blocks)]).tolist()
        # The weights of two classes are always each other's negatives, so only their difference is trained.
        self._is_binary = settings.task == Task.CLASSIFICATION and len(store.labels) == 2
        self._outputs = max(len(store.labels), 1) - self._is_binary
        if settings.task == Task.CLASSIFICATION:
            self._class_weights = class_weights(store.splits["train"].labels, store.labels, train.class_weights)

    def fit(self, folder: HeadFolder, clock: Clock) -> ForwardPass:
        """Trains until the head is done, and returns the network of its best epoch."""
        table = np.zeros((self._firsts[-1] + 1, 2 * self._outputs), np.float32)
        state = {"step": 0, "loss": 0.0, "diverged": 0}
        with contextlib.closing(Monitor(self, folder.tensorboard)) as monitor:
            while not self.is_done:
                started = time.perf_counter()
                with clock("train"):
                    losses = self._train_epoch(table)
                if len(bad := np.flatnonzero(~(losses < LOSS_LIMIT))):
                    state["diverged"] = state["step"] + bad[0] + 1
                state |= {"step": state["step"] + len(losses), "loss": losses.sum()}
                seconds = time.perf_counter() - started
                with clock("evaluate"):
                    network = self._network(table)
                    outputs = network.predict(self.splits["dev"]) if "dev" in self.splits else None
                self.end_epoch(state, outputs, seconds)
                monitor.after_epoch(self.history[-1])
                if self.history[-1]["best"]:
                    best = network
        return best

    def _train_epoch(self, table: np.ndarray) -> np.ndarray:
        """Returns the loss of each step. Other threads gather the batches, so the result does not depend on them."""
        epoch, calls, losses = len(self.history), range(self.schedule.calls_per_epoch), []
        loss = linear_steps.SIGMOID if self._is_binary else _LOSSES.get(self.settings.task, linear_steps.SQUARES)
        size = np.float32(1 + self._is_binary)  # of a weight in the table, over one of the network
        rule = self.pace.rate * size, self.pace.epsilon, np.float32(self.train.l2) / size
        few = (0,) * self._outputs * (self._outputs <= _MOST_UNROLLED)
        self.schedule.plan(epoch)  # caches the plan, which each thread would otherwise compute
        asked, gathered = time.perf_counter(), in_parallel(lambda call: self._batches(epoch, call), calls)
        for batches in progress(f"Epoch {epoch + 1}", gathered, total=len(calls), unit="call"):
            self.seconds_for_input += time.perf_counter() - asked
            losses.append(linear_steps.train_steps(*batches, loss, rule, table, few))
            asked = time.perf_counter()
        release(self.schedule.features)
        return np.concatenate(losses)

    def _batches(self, epoch: int, call: int) -> tuple[np.ndarray, ...]:
        """Returns the first five arguments of `train_steps`, with all the blocks in one bag."""
        batch, bags = self.schedule.batches(epoch, call), []
        for block, first, scaling, is_scaled in zip(
            self.blocks, self._firsts, self._scalings, self._is_scaled, strict=False
        ):
            ids, values, owners = batch.blocks[block.name]
            bags.append(
                Bag(ids + first if first else ids, values * scaling["scale"][ids] if is_scaled else values, owners)
            )
        labels, shares = np.asarray(batch.labels), np.asarray(batch.weights)
        if self.settings.task == Task.REGRESSION:
            labels = ((labels - self.mean) / self.spread)[..., None]
        elif self.settings.task == Task.CLASSIFICATION:
            shares = shares * (labels @ self._class_weights if labels.ndim == 3 else self._class_weights[labels])
            labels = labels if labels.ndim == 3 else labels[..., None] == np.arange(len(self._class_weights))
            labels = labels[..., -self._outputs :]
        arrays = bags[0] if len(bags) == 1 else [np.hstack(parts) for parts in zip(*bags, strict=True)]
        shares = shares / shares.sum(axis=1, keepdims=True).clip(1e-30)
        steps = np.count_nonzero((batch.rows >= 0).any(axis=1))  # batches of padding alone come last
        return tuple(array[:steps] for array in (*arrays, labels.astype(np.float32), shares))

    def _network(self, table: np.ndarray) -> ForwardPass:
        if self._is_binary:
            is_last = len(self.history) + 1 >= self.most_epochs  # the sums of squares are then no longer needed
            weights = table if is_last else np.empty_like(table)
            for column, share in ((1, 0.5), (0, -0.5)):  # column 0 comes last, since both are made from it
                np.multiply(table[:, 0], share, out=weights[:, column])
        else:  # viewed as one item, a row's weights are copied several times as fast
            weights = table.view(f"V{4 * self._outputs}")[:, :1].copy().view(np.float32)
        *kernels, bias = np.split(weights, self._firsts[1:])
        parts = zip(self.blocks, kernels, self._scalings, strict=True)
        inputs = [BlockInput(block, 0, [kernel], scaling) for block, kernel, scaling in parts]
        return ForwardPass(inputs, [Layer.first(bias[0])])
