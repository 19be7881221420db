"""Scores texts with a language model, and scores the model's own training rows out of fold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from lingtext.core.parallel import in_parallel
from lingtext.core.storage import State
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.kneser_ney import estimate
from lingtext.text.language_model import LanguageModel


class Scorer:
    """The tool for a `language_model` need: a model, and the stream that it scores."""

    def __init__(self, of: str, model: State, fold_models: Sequence[LanguageModel] = ()) -> None:
        """`fold_models[k]` was estimated without the training rows of fold k. Fold models are not saved."""
        self.of, self.model, self.fold_models = of, LanguageModel(model), fold_models

    @classmethod
    def fit(cls, shards: Iterable[Corpus], of: str, order: int, min_count: int, folds: int) -> Scorer:
        """Estimates a model of the stream `of` from all the rows, and one more without each fold."""

        def without(fold: int) -> LanguageModel:
            kept = Reiterable(lambda corpus: corpus.stream(of).select(corpus.folds(folds) != fold), shards)
            return estimate(kept, order, min_count, quiet=fold >= 0)

        whole, *fold_models = in_parallel(without, range(-1, folds))
        return cls(of, whole.state(), fold_models)

    def annotate(self, corpus: Corpus) -> np.ndarray:
        """Returns float32 [tokens + texts], as `LanguageModel.score` does."""
        stream = corpus.stream(self.of)
        if not (corpus.is_training and self.fold_models):
            return self.model.score(stream)
        scores, folds = np.empty(len(stream.ids) + len(stream), np.float32), corpus.folds(len(self.fold_models))
        for fold, model in enumerate(self.fold_models):
            scores[np.repeat(folds == fold, stream.lengths + 1)] = model.score(stream.select(folds == fold))
        return scores

    def state(self) -> State:
        return {"of": self.of, "model": self.model.state()}
