"""The types of a run's results. They are plain dicts at run time, and results.json holds them as they are."""

import statistics
from collections.abc import Sequence
from typing import NotRequired, TypedDict

from lingtext.core.storage import State
from lingtext.evaluation.metrics import AtThreshold, Metric, Scores, metrics_in


class EpochRecord(TypedDict):
    """One finished epoch of a Flax head."""

    epoch: int  # from 1
    step: int
    loss: float  # the mean over the epoch's steps
    dev: dict[Metric, float | None]  # empty without a dev set
    best: bool  # whether it beat all the earlier epochs
    seconds: float
    reading: State  # the fields of its Calibration


History = list[EpochRecord]


def best_epoch(history: History) -> EpochRecord:
    return [record for record in history if record["best"]][-1]


class BestEpoch(TypedDict):
    epoch: int
    step: int
    metric: Metric


class ChosenThreshold(AtThreshold):
    """The threshold that `train.precision` led to, and its scores on the rows that chose it."""

    wanted: float  # the precision that was asked for
    chosen_on: str  # "dev", or "folds" for cross-validation
    examples: int


class FoldScores(TypedDict):
    """One metric over the folds of a cross-validation."""

    mean: float
    deviation: float
    folds: list[float]


def over_folds(by_fold: Sequence[Scores]) -> dict[Metric, FoldScores]:
    """Summarises each metric that is defined in every fold."""
    found: dict[Metric, FoldScores] = {}
    for metric in metrics_in(by_fold):
        if len(values := [value for scores in by_fold if (value := scores.get(metric)) is not None]) == len(by_fold):
            found[metric] = {"mean": statistics.mean(values), "deviation": statistics.stdev(values), "folds": values}
    return found


class HeadResults(TypedDict, total=False):
    """What training one head gave. The first five keys are always there."""

    splits: dict[str, Scores]  # for each held-out split that has labels
    chosen: State  # the hyperparameters that a search selected, or an ensemble's weights
    devices: str
    examples_per_second: float
    seconds: dict[str, float]  # by activity, and the "total"
    is_saved: bool  # absent for a head that is for comparison only
    ranking: list[tuple[int, float]]  # with `rank`: each kept column and its mutual information
    learning_curve: list[list[float]]  # for a quick matrix head: pairs of training rows and dev score
    threshold: ChosenThreshold  # only with `train.precision`
    cross_validation: dict[Metric, FoldScores]  # only with `data.folds`, which also adds the split "folds"
    # The rest are for Flax heads.
    best: BestEpoch
    history: History
    pretraining: History
    seconds_for_input: float


class SplitInfo(TypedDict, total=False):
    rows: int
    digest: str  # of its source
    sample: bool  # whether the source is only a sample of its corpus
    texts: str  # for a held-out split: the digest of its texts
    seen: int  # for a held-out split after `start_from`: its rows that the old model was trained or selected on


class Environment(TypedDict):
    python: str
    packages: dict[str, str]  # versions, by name
    system: str
    processor: str
    cores: int


class NearCopies(TypedDict):
    """The texts of a held-out split that nearly repeat one of train, and are not copies of it."""

    rows: int  # how many were found
    compared: int  # the split's rows that were looked at, which on large data are a sample
    with_train: int  # the same for train


class Giveaway(TypedDict):
    """A class of train that can be told by how its texts start or end."""

    label: str
    place: str  # "header" or "footer"
    example: str  # the commonest such line or phrase
    share: float  # of the class's texts that have one, in a sample


class Survey(TypedDict):
    """The counts that a run shows before it trains. The store and results.json keep them."""

    rows: dict[str, int]  # by split
    classes: dict[str, int]  # training rows, by class
    empty_texts: int  # training rows without a token
    duplicates: int  # training rows that repeat an earlier one, in all that the model reads
    conflicts: int  # training texts whose copies have different labels
    also_in_train: dict[str, int]  # by held-out split, its rows that repeat one of train
    in_groups_of_train: NotRequired[dict[str, int]]  # with groups: by held-out split, its rows whose group is in train
    near_copies: NotRequired[dict[str, NearCopies]]  # by held-out split
    giveaways: NotRequired[list[Giveaway]]
    # For "pretrain" and "distil": the "rows" used, the "held_out" texts and "copies" left out, and "held_out_left".
    outside: dict[str, dict[str, int]]


class RunResults(HeadResults, total=False):
    """The results of the run's best head, and those of the run as a whole. `seconds` covers the whole run."""

    head: str  # the best head's name
    metric: Metric  # that chose it
    data: dict[str, SplitInfo]
    check: Survey
    heads: dict[str, HeadResults]
    environment: Environment
