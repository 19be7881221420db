"""Trains the Flax heads of several runs in bundles. Each run is then left to score and save its heads."""

import collections
import contextlib
import dataclasses
from collections.abc import Hashable, Mapping
from pathlib import Path

from lingtext.config import flatten, matches, settings_of
from lingtext.core.clock import Clock
from lingtext.core.errors import UserError
from lingtext.core.settings import Settings
from lingtext.extraction.store import input_digests
from lingtext.heads import NetworkHead, heads_of
from lingtext.workdir.folder import Workdir
from lingtext.workflow.checks import check_against_store
from lingtext.workflow.claiming import claimed
from lingtext.workflow.run import prepare

# The settings in which a bundle's runs may differ. None of them changes the compiled step.
_OWN = (
    *("seed", "model.dropout", "model.initial_filter_scale", "model.blocks.*.scale", "model.blocks.*.l2_factor"),
    *("train.l2", "train.adagrad_epsilon", "train.rates.*", "train.freeze*", "train.class_weights"),
    *("train.max_examples", "train.patience", "train.tune_*", "heads.*.dropout"),
    *(
        f"{group}.{key}"
        for group in ("train", "heads.*")
        for key in ("learning_rate", "max_epochs", "warmup_epochs", "decay_epochs")
    ),
)


def shared_part(settings: Settings) -> str | None:
    """Returns a key that is equal for runs that may train together, or None for a run that cannot."""
    if not _heads_to_bundle(settings):
        return None
    return repr({key: value for key, value in flatten(settings.to_dict()).items() if not matches(key, _OWN)})


def train_together(runs: Mapping[Path, Settings]) -> dict[Path, UserError]:
    """Trains runs that have one `shared_part`, by work folder. Returns the errors of those that failed."""
    from lingtext.training.bundle import shape_of
    from lingtext.training.learner import Learner
    from lingtext.training.loop import fit_together

    failures: dict[Path, UserError] = {}
    alike: dict[Hashable, dict[Path, Learner]] = collections.defaultdict(dict)  # each by its folder of checkpoints
    owners: dict[Path, Path] = {}
    with contextlib.ExitStack() as claims:
        for workdir, settings in runs.items():
            try:
                store = prepare(settings)
                check_against_store(settings, store)
                folder = claims.enter_context(claimed(Workdir(workdir), settings, input_digests(settings), store))
                on_one_device = settings_of(settings, {"train.devices": 1})  # which does not change the result
                for name, head in _heads_to_bundle(settings).items():
                    seeded = dataclasses.replace(on_one_device, seed=settings.seed + head.seed_offset)
                    if shape := shape_of(learner := Learner(seeded, head, store, Clock())):
                        alike[shape, head.blocks][folder.head(name).checkpoints] = learner
                        owners[folder.head(name).checkpoints] = workdir
            except UserError as error:
                failures[workdir] = error
        for learners in alike.values():
            failures |= {owners[checkpoints]: error for checkpoints, error in fit_together(learners).items()}
    return failures


def _heads_to_bundle(settings: Settings) -> dict[str, NetworkHead]:
    """Returns the Flax heads that start from nothing but the store."""
    if settings.start_from or settings.pretrain.data:
        return {}
    return {name: head for name, head in heads_of(settings).items() if isinstance(head, NetworkHead) and not head.rank}
