"""How `auto` decides between two finished runs: on dev, and then on as many folds as it takes to tell them apart."""

import dataclasses
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.settings import Settings
from lingtext.evaluation.metrics import metric_of
from lingtext.evaluation.scored import ScoredSplit, too_few
from lingtext.report.comparing import bootstrap
from lingtext.workflow.folds import Fold, can_cross_validate, folds_needed, pooled, train_fold
from lingtext.workflow.run import run

# With fewer dev rows than this, folds may be trained until they have scored twice as many.
_ENOUGH_ROWS = 2000
# A gap is significant at this many standard errors. That is over the usual two, since it is tested after each fold.
_CLEAR = 2.5
_RESAMPLES = 100
# Dev is too noisy to be relied on with fewer rows than this, however clear the gap seems.
_FEWEST_ROWS = 50


@dataclasses.dataclass
class Contender:
    """A finished run, and what its settings have scored in folds so far."""

    settings: Settings
    dev: ScoredSplit | None
    fold_seconds: float  # a guess until a fold has been timed
    rows: int  # of train and dev
    folds: list[tuple[Fold, ScoredSplit]] = dataclasses.field(default_factory=list)


class Verdict(NamedTuple):
    scores: list[float | None]  # of each contender, on the same rows
    judged_on: str
    error: float  # the standard error of the gap between two scores


class Judge:
    """Scores contenders on the same held-out rows. `folder` is for the folds' files."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._settings, self._folder, self._metric = settings, folder, metric_of(settings)

    def compare(self, contenders: list[Contender], until: float) -> Verdict:
        """Scores one or two contenders. Folds are added while two are close, if they can end by the time `until`."""
        scored, count = [each.dev for each in contenders if each.dev], 0
        while not scored or (len(scored) == 2 and self._is_worth_a_fold(contenders, scored, count, until)):
            try:
                scored, count = [self._in_folds(each, count + 1) for each in contenders], count + 1
            except UserError:
                if not scored:
                    raise
                break  # no more folds can be drawn, so the rows so far decide
        rows = f"{len(scored[0].gold):,}"
        judged_on = f"{rows} rows in {count} fold{'s' * (count > 1)}" if count else f"{rows} dev rows"
        error = float(self._gaps(scored).std()) if len(scored) == 2 else 0.0
        return Verdict([each.scores(slice(None))[self._metric] for each in scored], judged_on, error)

    def _is_worth_a_fold(
        self, contenders: list[Contender], scored: list[ScoredSplit], count: int, until: float
    ) -> bool:
        # Dev is the latest rows where there are dates, and random folds would not test what it tests.
        if not count and (len(scored[0].gold) >= _ENOUGH_ROWS or self._settings.data.date):
            return False
        if time.time() + sum(each.fold_seconds for each in contenders if len(each.folds) <= count) > until:
            return False
        gaps = self._gaps(scored)
        is_enough = len(scored[0].gold) >= _FEWEST_ROWS and not too_few(scored[0].summary())
        is_clear = is_enough and abs(gaps.mean()) > _CLEAR * gaps.std()
        return not is_clear and count < folds_needed(2 * _ENOUGH_ROWS, contenders[0].rows)

    def _gaps(self, scored: list[ScoredSplit]) -> np.ndarray:
        """Returns the first score minus the second in each sample of a paired bootstrap, or 0 if one has no score."""
        table = bootstrap([[each] for each in scored], _RESAMPLES)[0].get(self._metric, np.zeros((2, 2)))
        return table[1:, 0] - table[1:, 1]

    def _in_folds(self, contender: Contender, count: int) -> ScoredSplit:
        """Returns a contender's outputs in the first `count` folds, and trains those that it lacks."""
        if not can_cross_validate(self._settings):
            raise UserError("There is no dev set to compare configs on. Name one with --dev.")
        while len(contender.folds) < count:
            started = time.perf_counter()
            fold = train_fold(contender.settings, len(contender.folds) + 1, self._folder, run)
            contender.folds.append((fold, fold.scored(fold.results["head"])))
            contender.fold_seconds = time.perf_counter() - started
        folds, parts = zip(*contender.folds[:count], strict=True)
        return pooled(folds, parts)
