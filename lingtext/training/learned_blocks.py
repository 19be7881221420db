"""Trains the small networks behind the `fasttext` and `cnn` blocks."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lingtext.config import settings_of
from lingtext.core.clock import Clock
from lingtext.core.settings import Task
from lingtext.extraction.dataset import Dataset
from lingtext.extraction.flat_files import open_features, write_features
from lingtext.features.learned import Recipe, Trained
from lingtext.heads.flax_heads import Regression, Softmax
from lingtext.text.corpus import Corpus


def train_block(recipe: Recipe, shards: Iterable[Corpus]) -> Trained:
    """Extracts the recipe's inputs into a temporary folder, and trains its networks on them."""
    # JAX takes seconds to import, and few runs have such a block.
    from lingtext.training.learner import Learner
    from lingtext.training.loop import fit_folds

    def extract(corpus: Corpus) -> dict[str, object]:
        return {name: extractor.transform(corpus) for name, extractor in recipe.inputs.items()}

    with tempfile.TemporaryDirectory() as folder:
        write_features(Path(folder), recipe.inputs, shards, extract)
        blocks, train = open_features(Path(folder))
        train = train._replace(labels=np.concatenate([np.asarray(corpus.labels) for corpus in shards]))
        if train.labels.ndim == 2:
            task, classes = Task.MULTILABEL, train.labels.shape[1]
        elif train.labels.dtype.kind == "f":
            task, classes = Task.REGRESSION, 0
        else:
            task, classes = Task.CLASSIFICATION, int(train.labels.max()) + 1
        data = Dataset(blocks, list(map(str, range(classes))), {"train": train}, dict(recipe.tables))
        fixed = {"task": task, "train.devices": 1, "train.max_epochs": recipe.epochs}
        settings = settings_of({}, fixed | dict(recipe.overrides))
        learner = Learner(settings, Regression() if task == Task.REGRESSION else Softmax(), data, Clock())
        folds = np.concatenate([corpus.folds(recipe.folds or 1) for corpus in shards])
        whole, *by_fold = map(dict, fit_folds(learner, folds, recipe.folds))
    return Trained(blocks, classes, whole, by_fold)
