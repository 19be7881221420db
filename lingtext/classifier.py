"""A trained model, opened from its work folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lingtext.data.batches import Features
from lingtext.data.sources import in_shards
from lingtext.errors import UserError
from lingtext.features.pipeline import Pipeline
from lingtext.models.network import Network, split
from lingtext.training.checkpoints import Checkpoints, best_epoch
from lingtext.training.devices import Devices, cache_compilations
from lingtext.training.metrics import score
from lingtext.training.steps import Predictor
from lingtext.training.workdir import Workdir


class Classifier:
    """Needs nothing outside the folder: no data, no lexicon files, no TensorFlow."""

    def __init__(self, path: str | Path, step: int | None = None) -> None:
        """Opens the checkpoint at `step`, or the one that did best on dev."""
        workdir = Workdir(path)
        run = workdir.read()
        self.config, self.labels = run.config, run.labels
        network = Network(run.config, run.blocks, len(run.labels))
        structure, like = split(network)
        untrained = UserError(f"{path} has no checkpoint yet: its first epoch has not ended.")
        if not workdir.checkpoints.is_dir():
            raise untrained
        with Checkpoints(workdir.checkpoints, read_only=True) as checkpoints:
            if not checkpoints.steps:
                raise untrained
            self.step: int = best_epoch(checkpoints.history())["step"] if step is None else step
            weights = checkpoints.weights(self.step, like)

        cache_compilations()
        devices = Devices()
        self._weights = devices.put(weights)
        self._blocks = network.blocks
        self._pipeline = Pipeline.load(workdir.pipeline)
        self._predictor = Predictor(structure, len(run.labels), devices)

    def predict_proba(self, texts: Iterable[str]) -> np.ndarray:
        """float64 [texts, labels], in the order of `self.labels`."""
        if isinstance(texts, str):
            raise TypeError("Expected several texts. Put a single one in a list.")
        shards = [self._logits(shard) for shard in in_shards(texts, self.config.data.shard_rows)]
        logits = np.concatenate([np.zeros((0, len(self.labels))), *shards])
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def predict(self, texts: Iterable[str]) -> list[str]:
        return [self.labels[i] for i in self.predict_proba(texts).argmax(axis=1)]

    def evaluate(self, examples: Iterable[tuple[str, str]]) -> dict[str, Any]:
        """Scores (text, label) pairs. A label that training never saw counts as an error."""
        ids = {label: i for i, label in enumerate(self.labels)}
        gold, predicted = [], []
        for shard in in_shards(examples, self.config.data.shard_rows):
            gold += [ids.setdefault(label, len(ids)) for _, label in shard]
            predicted += self._logits([text for text, _ in shard]).argmax(axis=1).tolist()
        return score(np.array(gold, int), np.array(predicted, int), list(ids))

    def _logits(self, texts: Sequence[str]) -> np.ndarray:
        corpus = self._pipeline.tokenizer(texts)
        features = Features.of(self._blocks, self._pipeline.transform(corpus), corpus.lengths)
        return self._predictor.logits(self._weights, features.only(self._blocks))
