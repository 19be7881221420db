"""Distant supervision: a Flax head first learns the noisy labels of the `pretrain` rows, in the same loop."""

import dataclasses
import logging
from typing import Any

import numpy as np

from lingtext import config as configs
from lingtext.core.settings import Settings
from lingtext.evaluation.labels import loosely
from lingtext.extraction.store import Store
from lingtext.heads import NetworkHead
from lingtext.heads.ranking import Ranking
from lingtext.inference.workdir import HeadFolder
from lingtext.training.backend import JaxBackend
from lingtext.training.clock import Clock
from lingtext.training.continuing import Start
from lingtext.training.loop import Loop

log = logging.getLogger(__name__)


def pretrain(
    settings: Settings, head: NetworkHead, store: Store, place: HeadFolder, clock: Clock, ranking: Ranking | None
) -> tuple[Start, list[dict[str, Any]]]:
    """Returns where fine-tuning starts, and the history. A label that train has too keeps its weights."""
    assert store.pretraining
    asked, train = settings.pretrain, head.training(settings.train)
    rate, size = asked.learning_rate or train.learning_rate, asked.batch_size or train.batch_size
    head = dataclasses.replace(
        head, learning_rate=rate, batch_size=size, max_epochs=asked.epochs, warmup_epochs=0.0, decay_epochs=0.0
    )
    # These are for fine-tuning.
    plain = {
        "class_weights": "none",
        "max_examples": 0,
        "rates": {},
        "freeze": (),
        "warmup_epochs": 0,
        "decay_epochs": 0,
    }
    plain_settings = configs.settings_of(settings, {f"train.{key}": value for key, value in plain.items()})

    log.info("Pretraining.")
    # Scaled as on train, or a column that the noisy rows lack would be switched off.
    loop = Loop(
        plain_settings, head, store.pretraining, clock, ranking, across_hosts=True, scaled_as=store.splits["train"]
    )
    model, history = loop.fit(place.pretraining, JaxBackend())
    log.info("Fine-tuning.")
    places = {loosely(label): i for i, label in enumerate(store.labels)}
    labels = [places.get(loosely(label), -1) for label in store.pretraining.labels] or [0]
    columns = {block.name: np.arange(block.width) for block in model.blocks}
    return Start(model, columns, np.array(labels), keeps_units=False), history
