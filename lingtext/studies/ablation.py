"""Ablation by retraining: a head is fitted to each choice of blocks in each fold, and the choices are compared."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from lingtext.core.blocks import Block
from lingtext.core.settings import Settings, Task
from lingtext.core.storage import replacing
from lingtext.evaluation import resampling
from lingtext.evaluation.metrics import Metric, format_score, range_of
from lingtext.evaluation.scored import FEWEST_GROUPS, NEVER, ScoredSplit
from lingtext.extraction.dataset import Dataset
from lingtext.extraction.store import Store
from lingtext.heads import MatrixHead
from lingtext.heads.stack import Stack
from lingtext.inference.forward import Affine
from lingtext.training.matrices import MatrixFitter
from lingtext.workdir.folder import is_readable, read_record

ALL, LENGTH_ALONE, TOPIC_ALONE, NOTHING = "all", "length alone", "topic words alone", "no features"
ENGINEERED, LEARNED, BOTH = "engineered", "learned", "engineered and learned"
LENGTH = Block("the length", "dense", 2)  # no config's block can have this name
_RESAMPLES = 2000
_MUCH_THE_SAME = 0.8  # a confound that gains this share of what the full model gains over no features


class Choice(NamedTuple):
    """The blocks that one row of the table reads."""

    blocks: tuple[str, ...]
    is_a_check: bool = False  # whether it has blocks that the config lacks, so that the config's head may not suit them


class AblationRow(TypedDict):
    """One row of a study's ablation. An interval or a p-value is None if there are too few groups.

    Attributes:
        blocks: What the model read, such as `all`, one block's name, or `all but` that name.
        score: Its score, over the rows of all the folds.
        low: The lower end of the score's 95% interval.
        high: The upper end.
        difference: The score less that of `all`.
        difference_low: The lower end of that difference's interval, from the same resamples.
        difference_high: The upper end.
        p: The two-sided p-value of the difference, which is not corrected for the number of rows.
    """

    blocks: str
    score: float | None
    low: float | None
    high: float | None
    difference: float | None
    difference_low: float | None
    difference_high: float | None
    p: float | None


def choices_of(own: Sequence[str], learned: Sequence[str], topic: str) -> dict[str, Choice]:
    """Returns the table's rows by name. `own` are the config's blocks, among which `learned` need not be."""
    engineered, is_added = tuple(name for name in own if name not in learned), not set(learned) <= set(own)
    choices = {ALL: Choice(tuple(own))}
    choices |= {f"{name} alone" if name in (ALL, ENGINEERED, LEARNED) else name: Choice((name,)) for name in own}
    choices |= {f"all but {name}": Choice(tuple(each for each in own if each != name)) for name in own if len(own) > 1}
    if engineered:
        choices |= {ENGINEERED: Choice(engineered), LEARNED: Choice(tuple(learned), is_added)}
        choices[BOTH] = Choice((*own, *learned) if is_added else tuple(own), is_added)
    return choices | {
        LENGTH_ALONE: Choice((LENGTH.name,), True),
        TOPIC_ALONE: Choice((topic,), True),
        NOTHING: Choice(()),
    }


def with_length(store: Store) -> Dataset:
    """Returns a fold's data with the block LENGTH: the logarithm of each whole row's length, and its square."""
    splits, centre = {}, None
    for name in ("train", "test"):
        features, firsts = store.splits[name], store.firsts(name)
        logs = np.log(np.add.reduceat(features.lengths, firsts).clip(1)).repeat(
            np.diff(firsts, append=len(features.labels))
        )
        centre = logs.mean() if centre is None else centre
        block = np.column_stack([logs - centre, (logs - centre) ** 2]).astype(np.float32)
        splits[name] = features._replace(per_text=features.per_text | {LENGTH.name: block})
    parts = store.tables, store.unseen, store.probabilities, store.units, store.kinship, store.pieces
    return Dataset([*store.blocks, LENGTH], store.labels, splits, *parts)


def scored_in_fold(settings: Settings, head: MatrixHead, data: Dataset, choice: Choice, path: Path) -> ScoredSplit:
    """Trains on a fold's training rows, and scores its test rows. The outputs are kept in `path`, to resume from."""
    if not is_readable(path):
        outputs = _margins(settings, head, data, choice)
        with replacing(path) as draft, draft.open("wb") as file:
            np.save(file, outputs)
    return ScoredSplit(
        settings.task, "", data.labels_of("test"), data.gold("test"), read_record(path), kinship=data.kinship["test"]
    )


def _margins(settings: Settings, head: MatrixHead, data: Dataset, choice: Choice) -> np.ndarray:
    """Returns the outputs for the whole test rows, with the decision rule's offsets added."""
    head = dataclasses.replace(head, blocks=choice.blocks, rank=0)
    if choice.is_a_check or len(head.blocks_among(data.blocks, settings.model)) < len(choice.blocks):
        head = head if isinstance(head, Stack) else Stack(blocks=choice.blocks)
    if choice.blocks:
        fitter = MatrixFitter(settings, head, data)
        calibration = fitter.fit()
        outputs = Affine.of(vars(calibration))(fitter.network.predict(data.splits["test"]))
        return data.of_whole_rows("test", outputs) + np.array(calibration.offsets, np.float32)
    gold = data.gold("train")
    if settings.task == Task.CLASSIFICATION:
        usual = np.bincount(gold, minlength=len(data.labels)) + NEVER
    else:
        usual = gold.mean(axis=0) - 0.5 if settings.task == Task.MULTILABEL else gold.mean(keepdims=True)
    return np.tile(np.float32(usual), (len(data.gold("test")), 1))


def compared(by_choice: Mapping[str, ScoredSplit], units: np.ndarray, metric: Metric, seed: int) -> list[AblationRow]:
    """Returns each choice's score and its difference from ALL's, with intervals from resampling the `units`."""
    scores = {name: scored.scores(slice(None))[metric] for name, scored in by_choice.items()}
    tallies = [scored.tally() for scored in by_choice.values()]
    samples, count = resampling.resampled(tallies, units, _RESAMPLES, np.random.default_rng(seed))
    by_name, rows = {name: own[metric] for name, own in zip(scores, samples, strict=True)}, []
    for name, score in scores.items():
        difference = None if score is None or scores[ALL] is None else score - (scores[ALL] or 0)
        ends: list[float | None] = [None] * 5
        gaps = by_name[name] - by_name[ALL]
        if count >= FEWEST_GROUPS and score is not None and difference is not None and np.isfinite(gaps).any():
            own, gaps = by_name[name][np.isfinite(gaps)], gaps[np.isfinite(gaps)]
            ends[:2] = np.clip(resampling.interval(own, score, count), *range_of(metric)).tolist()
            ends[2:] = *resampling.interval(gaps, difference, count), resampling.p_value(gaps, difference, count)
        low, high, gap_low, gap_high, p = ends
        rows.append(
            AblationRow(
                blocks=name,
                score=score,
                low=low,
                high=high,
                difference=difference,
                difference_low=gap_low,
                difference_high=gap_high,
                p=p,
            )
        )
    return rows


def findings_in(rows: Sequence[AblationRow], metric: Metric) -> tuple[list[str], list[str]]:
    """Returns sentences on what the features are worth, and on the confounds that would give much the same score."""
    by_name = {row["blocks"]: row for row in rows}
    scores = {name: row["score"] or 0.0 for name, row in by_name.items()}
    # A constant has no correlation, but for the noise between the folds' constants.
    floor = 0.0 if metric == "pearson" else scores[NOTHING]

    def figure(name: str) -> str:
        return format_score(scores[name], metric)

    low, high = (by_name[ALL][end] for end in ("low", "high"))
    ends = "" if low is None else f" (95% interval {format_score(low, metric)} to {format_score(high, metric)})"
    found = [
        f"With all the blocks, {metric} is {figure(ALL)}{ends}. With no features it is {format_score(floor, metric)}."
    ]
    if (scores[ALL] if low is None else low) <= floor:
        return [*found, "So the features are not shown to predict anything."], []
    if LEARNED in scores:
        engineered, learned, both = map(figure, (ENGINEERED, LEARNED, BOTH))
        found.append(f"The engineered blocks reach {engineered}, the learned ones {learned}, and both {both}.")
    confounds = []
    for name, title, advice in (
        (LENGTH_ALONE, "Text length", "Read the effects at equal length, or compare texts of like length."),
        (
            TOPIC_ALONE,
            "Topic words",
            "The classes may differ in what they are about, and not only in how they are written.",
        ),
    ):
        if scores[name] - floor >= _MUCH_THE_SAME * (scores[ALL] - floor):
            verdict = "most of that" if (by_name[name]["difference_high"] or 0) < 0 else "much the same"
            verdict = "a higher" if (by_name[name]["difference_low"] or 0) > 0 else verdict
            confounds.append(f"{title} alone would give {verdict} score: {figure(name)}. {advice}")
        else:
            found.append(f"{title} alone would give only {figure(name)}.")
    return found, confounds
