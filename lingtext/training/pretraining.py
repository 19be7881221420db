"""Distant supervision: a Flax head first learns the noisy labels of the `pretrain` rows, in the same loop."""

import dataclasses
import logging

import numpy as np

from lingtext import config as configs
from lingtext.core.clock import Clock
from lingtext.core.settings import DEFAULTS, Settings
from lingtext.evaluation.labels import loosely
from lingtext.evaluation.results import History
from lingtext.extraction.store import Store
from lingtext.heads import NetworkHead
from lingtext.heads.ranking import Ranking
from lingtext.training.continuing import WarmStart
from lingtext.training.learner import Learner
from lingtext.training.loop import fit
from lingtext.workdir.folder import HeadFolder

log = logging.getLogger(__name__)


def pretrain(
    settings: Settings, head: NetworkHead, store: Store, folder: HeadFolder, clock: Clock, ranking: Ranking | None
) -> tuple[WarmStart, History]:
    """Returns the starting point for fine-tuning, and the history. Labels that train also has keep their weights."""
    assert store.pretraining
    stage, train = settings.pretrain, head.training(settings.train)
    rate, size = stage.learning_rate or train.learning_rate, stage.batch_size or train.batch_size
    head = dataclasses.replace(
        head, learning_rate=rate, batch_size=size, max_epochs=stage.epochs, warmup_epochs=0.0, decay_epochs=0.0
    )
    for_fine_tuning = ("class_weights", "max_examples", "rates", "freeze", "warmup_epochs", "decay_epochs")
    settings = configs.settings_of(settings, {f"train.{key}": DEFAULTS["train"][key] for key in for_fine_tuning})

    log.info("Pretraining.")
    # Columns are scaled by their statistics on train. Otherwise one that the noisy rows lack would be switched off.
    scaled_as = store.splits["train"]
    learner = Learner(settings, head, store.pretraining, clock, ranking, across_hosts=True, scaled_as=scaled_as)
    network = fit(learner, folder.pretraining)
    log.info("Fine-tuning.")
    positions = {loosely(label): i for i, label in enumerate(store.labels)}
    labels = [positions.get(loosely(label), -1) for label in store.pretraining.labels] or [0]
    columns = {block.name: np.arange(block.width) for block in network.blocks}
    return WarmStart(network, columns, np.array(labels), keeps_units=False), learner.history
