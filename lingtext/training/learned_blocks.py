"""Trains the small networks behind the `fasttext` and `cnn` blocks."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np

from lingtext.config import settings_of
from lingtext.core.settings import Task
from lingtext.extraction.dataset import Dataset
from lingtext.extraction.flat_files import open_split, write_split
from lingtext.features.backend import Recipe, Trained
from lingtext.heads.flax_heads import Regression, Softmax
from lingtext.inference.backend import Weights
from lingtext.text.corpus import Corpus
from lingtext.training.clock import Clock
from lingtext.training.loop import Loop


def train_block(recipe: Recipe, shards: Iterable[Corpus], task: Task) -> Trained:
    """Extracts the recipe's inputs into a temporary folder, and trains its networks on them."""

    def extract(corpus: Corpus) -> dict[str, object]:
        return {name: extractor.transform(corpus) for name, extractor in recipe.inputs.items()}

    with tempfile.TemporaryDirectory() as folder:
        write_split(Path(folder), recipe.inputs, shards, extract)
        blocks, train = open_split(Path(folder))
        classes = 0
        if task != Task.REGRESSION:
            classes = train.labels.shape[1] if task == Task.MULTILABEL else int(train.labels.max()) + 1
        data = Dataset(blocks, list(map(str, range(classes))), {"train": train}, dict(recipe.tables))
        fixed = {"task": task, "train.devices": 1, "train.max_epochs": recipe.epochs}
        settings = settings_of({}, fixed | dict(recipe.overrides))
        loop = Loop(settings, Regression() if task == Task.REGRESSION else Softmax(), data, Clock())
        folds = np.concatenate([corpus.folds(recipe.folds or 1) for corpus in shards])
        whole, *by_fold = map(dict, _train_each(loop, recipe, folds))
    return Trained(blocks, classes, whole, by_fold)


def _train_each(loop: Loop, recipe: Recipe, folds: np.ndarray) -> list[Weights]:
    """Returns the weights learned from all the rows, and then those learned without each fold.

    The fold models share the first model's output layer, frozen, so that all their hidden units mean the same.
    """
    start = loop.starting_weights
    models = [loop.fit_in_memory(start)]
    start["params"]["layers"] = models[0]["params"]["layers"]
    factors = loop.objective["rates"]["factors"]["params"]
    factors["layers"] = jax.tree.map(np.zeros_like, factors["layers"])
    for fold in range(recipe.folds):
        if (folds == fold).all():
            models.append(start)
        else:
            loop.use_rows(np.flatnonzero(folds != fold))
            models.append(loop.fit_in_memory(start))
    return models
