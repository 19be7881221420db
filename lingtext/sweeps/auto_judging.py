"""How `auto` decides between two finished runs: on dev, and then on as many folds as it takes to tell them apart."""

import dataclasses
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.settings import Settings
from lingtext.evaluation.metrics import metric_of
from lingtext.report.comparing import Scored, bootstrap
from lingtext.workflow.folds import Folds, can_cross_validate
from lingtext.workflow.run import run

# With fewer dev rows than this, folds may be trained until they have scored twice as many.
_ENOUGH_ROWS = 2000
# A gap is clear if it is this many standard errors wide: more than the usual two, since each fold is a new look.
_CLEAR = 2.5
_RESAMPLES = 100
# Dev is too noisy to be relied on with fewer rows than this, however clear the gap seems.
_FEWEST_ROWS = 50


@dataclasses.dataclass
class Contender:
    """A finished run, and what its settings have scored in folds so far."""

    settings: Settings
    dev: Scored | None
    fold_seconds: float  # a guess until a fold has been timed
    folds: list[tuple[np.ndarray, np.ndarray]] = dataclasses.field(default_factory=list)  # each one's rows and outputs


class Verdict(NamedTuple):
    scores: list[float | None]  # of each contender, on the same rows
    judged_on: str
    error: float  # the standard error of the gap between two scores


class Judge:
    """Scores contenders on the same held-out rows. `folder` is for the folds' files."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._settings, self._folder, self._metric = settings, folder, metric_of(settings)
        self._folds: Folds | None = None

    def compare(self, contenders: list[Contender], until: float) -> Verdict:
        """Scores one or two contenders. Folds are added while two are close, if they can end by the time `until`."""
        scored, count = [each.dev for each in contenders if each.dev], 0
        while not scored or (len(scored) == 2 and self._is_worth_a_fold(contenders, scored, count, until)):
            count += 1
            scored = [self._in_folds(each, count) for each in contenders]
        rows = f"{len(scored[0].gold):,}"
        judged_on = f"{rows} rows in {count} fold{'s' * (count > 1)}" if count else f"{rows} dev rows"
        error = float(self._gaps(scored).std()) if len(scored) == 2 else 0.0
        return Verdict([each.scores(slice(None))[self._metric] for each in scored], judged_on, error)

    def _is_worth_a_fold(self, contenders: list[Contender], scored: list[Scored], count: int, until: float) -> bool:
        # Dev is the latest rows where there are dates, and random folds would not test what it tests.
        if not count and (len(scored[0].gold) >= _ENOUGH_ROWS or self._settings.data.date):
            return False
        if time.time() + sum(each.fold_seconds for each in contenders if len(each.folds) <= count) > until:
            return False
        gaps = self._gaps(scored)
        if len(scored[0].gold) >= _FEWEST_ROWS and abs(gaps.mean()) > _CLEAR * gaps.std():
            return False
        try:
            folds = self._dealt()
        except UserError:  # dev has to do
            return False
        return count < folds.needed_for(2 * _ENOUGH_ROWS)

    def _gaps(self, scored: list[Scored]) -> np.ndarray:
        """Returns the first score minus the second in each sample of a paired bootstrap, or 0 if one has no score."""
        table = bootstrap([[each] for each in scored], _RESAMPLES).get(self._metric, np.zeros((2, 2)))
        return table[1:, 0] - table[1:, 1]

    def _dealt(self) -> Folds:
        if not can_cross_validate(self._settings):
            raise UserError("There is no dev set to compare configs on. Name one with --dev.")
        if not self._folds:
            self._folder.mkdir(exist_ok=True)
            self._folds = Folds.of_training_rows(self._settings, self._folder)
        return self._folds

    def _in_folds(self, contender: Contender, count: int) -> Scored:
        """Returns a contender's outputs in the first `count` folds, and trains those that it lacks."""
        folds = self._dealt()
        while len(contender.folds) < count:
            started, fold = time.perf_counter(), folds.train(len(contender.folds), contender.settings, run)
            contender.folds.append((fold.rows, fold.outputs(fold.best_head)))
            contender.fold_seconds = time.perf_counter() - started
        rows, outputs = map(np.concatenate, zip(*contender.folds[:count], strict=True))
        return Scored(self._settings.task, "", list(folds.labels), folds.gold[rows], outputs)
