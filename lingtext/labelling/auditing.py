"""Finds the rows of a training file whose labels are probably wrong."""

import collections
import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ml_collections import ConfigDict

from lingtext.config import settings_of
from lingtext.core.errors import UserError, new_job, notice
from lingtext.core.settings import Settings, Task
from lingtext.data.sources import Source
from lingtext.evaluation.calibration import Calibration
from lingtext.evaluation.labels import Labels, loosely
from lingtext.evaluation.scored import NEVER
from lingtext.features.pipeline import Pipeline
from lingtext.files.rows import rows_of
from lingtext.inference.classifier import Classifier
from lingtext.labelling.doubts import least_listed, true_classes
from lingtext.text.cells import folded
from lingtext.workflow.folds import COUNT, Fold, can_cross_validate, pooled, train_folds
from lingtext.workflow.run import ready, run

_MOST_EXPLAINED, _WORDS = 1000, 5
_LOWEST_LOGIT = -30.0  # a probability of about 0, but not so low that it would dominate the fit of the temperature


class AuditedRow(TypedDict):
    """What `audit` finds about one row. The command writes it on a line.

    Attributes:
        row: The row's number among the file's data rows, from 1.
        text: Its text.
        label: Its label, or its labels in the multilabel task.
        suggested: The likeliest other label, or the corrected labels. It equals `label` if the row is not doubtful.
        doubt: The estimated probability that the label is wrong, or in the multilabel task that its worst label is.
        words: The words and phrases that speak most for the change, as typed, for the 1,000 most doubtful rows.
        spans: Where each occurrence of those starts and ends in the text.
        conflicts_with: For each other labelling of the same text, the number of the first row that has it.
    """

    row: int
    text: str
    label: str | list[str]
    suggested: str | list[str]
    doubt: float
    words: list[str]
    spans: list[list[int]]
    conflicts_with: list[int]


@new_job()
def audit(config: ConfigDict | Settings, every_row: bool = False) -> list[AuditedRow]:
    """Lists the rows of `data.train` whose labels are probably wrong, and the copies of a text whose labels differ.

    It trains the config five times, so that each row is judged by a model that never saw it. Nothing is kept.

    Args:
        config: A config, such as `lingtext.config.load` returns. Its dev and test sets are not read.
        every_row: Whether to list all the labelled rows, and not only the doubtful ones.

    Returns:
        The rows, most doubtful first.

    Raises:
        UserError: The config or the data cannot be used, or the task is regression.
    """
    settings = settings_of(config)
    if settings.task == Task.REGRESSION:
        raise UserError("audit is for labels and not for regression. A run's report lists its largest errors.")
    if not can_cross_validate(settings):
        raise UserError("audit needs a config that learns only from the file, without a teacher or a first stage.")
    # Every row is audited, so none is set aside for a test or for being the latest.
    whole = {"data.dev": "", "data.split": "", "data.date": "", "data.test_share": 0.0, "data.train_rows": 0}
    # A none label is audited as the class that its rows make up, and is not there without them.
    settings = ready(settings_of(settings, whole | {"data.folds": COUNT, "data.none_label": ""}))
    source = Source.under(settings, settings.data.train, Pipeline(settings.text, settings.features).data_columns)
    source.digest()  # refuses standard input, as training does
    tables = list(source.tables())
    has_label = [pc.not_equal(table["label"], "").to_numpy() for table in tables]
    if not any(map(np.any, has_label)):
        raise UserError(f"{source.name} has no labelled rows.")
    table, numbers = pa.concat_tables(map(pa.Table.filter, tables, has_label)), np.flatnonzero(np.hstack(has_label)) + 1

    encoder = Labels(settings, source.name)
    encoded, names = encoder.encode(table["label"].combine_chunks()), encoder.names()
    gold = encoder.renumber(encoded, names)

    with tempfile.TemporaryDirectory() as scratch:
        runs = train_folds(settings, COUNT, Path(scratch), run)
        verdicts = _judge(table, gold, names, runs)
        order = np.argsort(-verdicts.doubts, kind="stable")
        spans = _words_behind(order[verdicts.is_doubtful[order]][:_MOST_EXPLAINED], table, verdicts, names, runs)

    def named(labels: np.ndarray) -> str | list[str]:
        return [names[i] for i in np.flatnonzero(labels)] if labels.ndim else names[labels]

    return [
        {
            "row": int(numbers[row]),
            "text": (text := table["text"][row].as_py()),
            "label": named(gold[row]),
            "suggested": named(verdicts.suggested[row]),
            "doubt": float(verdicts.doubts[row]),
            "words": list(dict.fromkeys(text[start:end] for start, end in spans.get(row, []))),
            "spans": spans.get(row, []),
            "conflicts_with": numbers[verdicts.conflicts.get(row, [])].tolist(),
        }
        for row in order.tolist()
        if every_row or verdicts.is_doubtful[row] or row in verdicts.conflicts
    ]


@dataclasses.dataclass
class _Verdicts:
    doubts: np.ndarray  # [rows]
    is_doubtful: np.ndarray  # bool [rows]
    suggested: np.ndarray  # shaped as the gold labels
    disputed: np.ndarray  # [rows]: the label that the row should most likely gain or lose
    gains: np.ndarray  # bool [rows]: whether it should gain it
    conflicts: dict[int, list[int]]  # by row, the first rows of its text's other labellings


def _judge(table: pa.Table, gold: np.ndarray, names: list[str], runs: Sequence[Fold]) -> _Verdicts:
    count, everyone, is_multilabel = len(names), np.arange(len(table)), gold.ndim == 2
    pool = pooled(runs, [fold.scored(runs[0].results["head"], Calibration(), names) for fold in runs], names)
    scored, logits = np.sort(np.concatenate([fold.rows for fold in runs])), pool.outputs
    if is_multilabel:  # a model that has never seen a label cannot dispute it
        logits = np.where((logits <= NEVER) & (gold[scored] > 0), -_LOWEST_LOGIT, logits)
    else:
        is_known = logits[np.arange(len(scored)), gold[scored]] > NEVER
        scored, logits = scored[is_known], logits[is_known]
    logits = logits.clip(_LOWEST_LOGIT)
    if unscored := len(table) - len(scored):
        notice(f"{unscored} rows cannot be judged, since no unrelated row has their label. Is it misspelt?")

    # `named` has the given labels, one-hot: [rows, 1, classes], or [rows, labels, 2] with a binary choice per label.
    named = np.eye(2 if is_multilabel else count, dtype=np.float32)[gold if is_multilabel else gold[:, None]]
    votes, conflicts = named.copy(), dict[int, list[int]]()
    for copies in _conflicting_copies(table, gold):
        # Copies with the same label may not be independent, so the votes are scaled until the rarest label has one.
        votes[sum(copies, [])] = sum(len(rows) * named[rows[0]] for rows in copies) / min(map(len, copies))
        conflicts |= {row: [others[0] for others in copies if others is not rows] for rows in copies for row in rows}
    sides, chances = named.shape[2], named.astype(np.float64)
    if is_multilabel:
        logits = np.pad(logits.reshape(-1, 1), [(0, 0), (1, 0)])
    found = true_classes(logits, gold[scored].ravel(), votes[scored].reshape(-1, sides), named.shape[1])
    chances[scored] = found.reshape(len(scored), -1, sides)

    others = chances * (1 - named)
    doubts = others.sum(axis=2)  # [rows, choices]
    is_doubtful = doubts >= least_listed(doubts)
    if is_multilabel:
        disputed = doubts.argmax(axis=1)
        suggested, gains = np.where(is_doubtful, 1 - gold, gold), gold[everyone, disputed] == 0
    else:
        disputed = others[:, 0].argmax(axis=1)
        suggested, gains = np.where(is_doubtful[:, 0], disputed, gold), np.ones(len(table), bool)
    return _Verdicts(doubts.max(axis=1), is_doubtful.any(axis=1), suggested, disputed, gains, conflicts)


def _conflicting_copies(table: pa.Table, gold: np.ndarray) -> list[list[list[int]]]:
    """Returns the copies of each row that has several labellings, by labelling. Case and spacing are ignored."""
    copies = collections.defaultdict[tuple[str, ...], dict[bytes, list[int]]](dict)
    for row, cells in enumerate(rows_of([table.drop_columns("label")])):
        copies[tuple(map(folded, cells))].setdefault(gold[row].tobytes(), []).append(row)
    return [list(by_labels.values()) for by_labels in copies.values() if len(by_labels) > 1]


def _words_behind(
    rows: np.ndarray, table: pa.Table, verdicts: _Verdicts, names: list[str], runs: Sequence[Fold]
) -> dict[int, list[list[int]]]:
    """Returns, by row, the places of the words that speak most for the change. The model that judged it says."""
    found = {}
    for fold in runs:
        if not len(held_out := np.intersect1d(rows, fold.rows)):
            continue
        model = Classifier(fold.workdir.path, head=runs[0].results["head"], plugins=fold.settings.plugins)
        for label in np.unique(verdicts.disputed[held_out]):
            group = held_out[verdicts.disputed[held_out] == label]
            try:
                own_name = {loosely(name): name for name in model.labels}.get(loosely(names[label]), names[label])
                own_name = names[label] if names[label] in model.labels else own_name
                explanations = list(model.explain_rows(rows_of([table.take(group)]), own_name))
            except UserError:  # the head cannot be explained, or this fold never saw the label
                continue
            for row, explanation in zip(group.tolist(), explanations, strict=True):
                sign = 1 if verdicts.gains[row] else -1
                ranked = sorted(explanation.spans, key=lambda span: -sign * span.contribution)[:_WORDS]
                found[row] = [[*span[:2]] for span in ranked if sign * span[2] > max(sign * ranked[0][2] / 5, 0)]
    return found
