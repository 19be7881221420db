"""The training loop, which trains one Flax head or a bundle of them.

Each learner of a bundle has its own seed, batches, hyperparameters and early stopping, and ends as it would have alone.
It leaves the same checkpoints too, so a lone run can resume from a bundle's, and a bundle from a lone run's.
"""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from lingtext.core.blocks import Weights
from lingtext.core.errors import UserError
from lingtext.evaluation.results import best_epoch
from lingtext.inference.forward import ForwardPass
from lingtext.inference.networks import flax_network
from lingtext.models.devices import explaining_exhaustion
from lingtext.training.bundle import Bundle
from lingtext.training.learner import Learner
from lingtext.training.monitoring import Monitor
from lingtext.training.stopping import SaveTimer, deferred_signals
from lingtext.workdir.checkpoints import Checkpoints, weights_at
from lingtext.workdir.folder import HeadFolder

log = logging.getLogger(__name__)

_LESS_MEMORY = (
    "Lower train.batch_size. If that does not help, the model is too large, or with train.feed=resident the data."
)


@explaining_exhaustion(_LESS_MEMORY)
def fit(learner: Learner, folder: HeadFolder) -> ForwardPass:
    """Trains one learner, from its latest checkpoint if it has one, and returns the network of its best epoch."""
    bundle = Bundle([learner], [learner.resume(folder.checkpoints)])
    learner.devices.announce(learner.pace.batch_size, has_encoder=bool(learner.splits["train"].pieces))
    with contextlib.closing(Monitor(learner, folder.tensorboard)) as monitor:
        _train(bundle, [folder.checkpoints], monitor)
    best, weights, last_step = best_epoch(learner.history), bundle.state["weights"], int(bundle.state["step"])
    del bundle  # frees the optimizer's moments before another copy of the weights is read
    if best["step"] != last_step:
        with learner.clock("checkpoint"):
            weights = weights_at(folder.checkpoints, best["step"], learner.starting_weights)
    return flax_network(jax.tree.map(np.asarray, weights), learner.blocks, learner.settings.model, best["reading"])


@explaining_exhaustion("Lower sweep.bundle, which is how many trials train together.")
def fit_together(learners: Mapping[Path, Learner]) -> dict[Path, UserError]:
    """Trains learners of one shape, each given by its folder of checkpoints. Returns the errors of those that failed.

    A bundle starts each epoch together, so a learner that was stopped within one is left to `fit`, as is a lone one.
    """
    states = {folder: learner.resume(folder) for folder, learner in learners.items()}
    folders = [folder for folder, learner in learners.items() if not (learner.unfinished or learner.is_done)]
    if len(folders) < 2:
        return {}
    log.info("Training a bundle of %d on %s.", len(folders), learners[folders[0]].devices.describe())
    bundle = Bundle([learners[folder] for folder in folders], [states[folder] for folder in folders])
    del states
    return _train(bundle, folders)


@explaining_exhaustion(_LESS_MEMORY)
def fit_folds(learner: Learner, folds: np.ndarray, count: int) -> list[Weights]:
    """Returns the weights that are learnt from all the rows, and then those learnt without each of `count` folds.

    There is no dev set and nothing is saved. The models of the folds share the first model's output layer, frozen, so
    that their hidden units all mean the same.
    """

    def trained(rows: np.ndarray | None) -> Weights:
        learner.use_rows(rows)
        bundle = Bundle([learner])
        for epoch in range(learner.most_epochs):
            bundle.train_epoch([epoch])
            learner.check_finite(bundle.state)
        return jax.tree.map(np.array, bundle.state["weights"])

    whole, start, factors = trained(None), learner.starting_weights, learner.objective["rates"]["factors"]["params"]
    start["params"]["layers"] = whole["params"]["layers"]
    factors["layers"] = jax.tree.map(np.zeros_like, factors["layers"])
    others = (np.flatnonzero(folds != fold) for fold in range(count))
    return [whole, *(trained(rows) if len(rows) else start for rows in others)]


def _train(bundle: Bundle, folders: Sequence[Path], monitor: Monitor | None = None) -> dict[Path, UserError]:
    """Trains until every learner is done. A lone learner's error is raised, and a bundle's are returned by folder."""
    learners, first, clock = bundle.learners, bundle.learners[0], bundle.learners[0].clock
    failures: dict[Path, UserError] = {}

    def after_call(calls: int) -> None:
        if monitor:
            monitor.after_call(bundle.state)
        if calls < first.schedule.calls_per_epoch and timer.is_due(calls):  # a bundle's epoch is a single call
            unfinished = first.within_epoch(bundle.state, calls, clock.so_far("train") - began)
            with clock("checkpoint"):
                checkpoints[0].save(bundle.state, first.history, unfinished)
            timer.saved()

    def end_epoch(number: int, outputs: np.ndarray | None, seconds: float, saves: bool) -> None:
        learner, state = learners[number], bundle.state_of(number)
        learner.end_epoch(state, outputs, seconds)
        if monitor:
            monitor.after_epoch(learner.history[-1])
        with clock("checkpoint"):
            if saves or learner.is_done:
                checkpoints[number].save(state, learner.history)
            elif learner.history[-1]["best"]:
                checkpoints[number].hold(state, learner.history)
            if learner.is_done or not bundle.is_alone:  # otherwise the next epoch overlaps the writing
                checkpoints[number].wait()

    with deferred_signals() as signals, contextlib.ExitStack() as stack:
        timer = SaveTimer(signals, first.train.save_minutes)
        checkpoints = [stack.enter_context(Checkpoints(folders[i], each.first_step)) for i, each in enumerate(learners)]
        # A learner that has ended stays in the program and is ignored, since a smaller bundle would be compiled anew.
        while training := [i for i, each in enumerate(learners) if not (each.is_done or folders[i] in failures)]:
            calls, seconds = (first.unfinished["calls"], first.unfinished["seconds"]) if first.unfinished else (0, 0)
            began = clock.seconds["train"] - seconds
            bundle.train_epoch([len(learner.history) for learner in learners], calls, after_call)
            seconds, outputs = (clock.seconds["train"] - began) / len(learners), bundle.dev_outputs()
            saves = bundle.is_alone or timer.is_due(0)  # saving a whole bundle takes longer than its epoch
            for number in training:
                try:
                    end_epoch(number, outputs[number], seconds, saves)
                except UserError as error:
                    if bundle.is_alone:
                        raise
                    failures[folders[number]] = error
            if saves:
                timer.saved()
    return failures
