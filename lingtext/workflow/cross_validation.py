"""`data.folds`: scores every head out of fold, and writes each row's prediction."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.settings import Settings, Task
from lingtext.data.sources import Source
from lingtext.evaluation.results import HeadResults, SplitInfo, over_folds
from lingtext.evaluation.scored import ScoredSplit
from lingtext.files.path_names import FILE
from lingtext.files.writers import write_table
from lingtext.text.hashing import hash_strings
from lingtext.workdir.folder import FOLDS, Workdir
from lingtext.workflow.folds import Fold, calibration_of, pooled


def add_cross_validation(
    settings: Settings, folds: Sequence[Fold], by_head: dict[str, HeadResults], labels: Sequence[str], folder: Workdir
) -> SplitInfo:
    """Adds the folds' pooled rows to each head as the split FOLDS, and returns that split's description."""
    identities, texts = _identities(settings, folds)
    for name, results in by_head.items():
        scored = pooled(folds, [fold.scored(name) for fold in folds], labels)
        if settings.train.precision and folder.head(name).model.exists():
            # A threshold is for the saved model's probabilities, so the folds take its calibration. They keep their
            # own decisions, since that calibration was fitted on some of their rows.
            calibration = calibration_of(folder, name)
            outputs = pooled(folds, [fold.scored(name, calibration, labels) for fold in folds], labels).outputs
            scored = dataclasses.replace(scored, outputs=outputs, offsets=scored.outputs + scored.offsets - outputs)
        folder.save_truth(FOLDS, scored.gold, scored.kinship)
        folder.head(name).save_outputs(FOLDS, scored.outputs, scored.offsets)
        results["splits"][FOLDS] = scored.summary()
        by_fold = [fold.results["heads"][name]["splits"]["test"] for fold in folds]
        results["cross_validation"] = over_folds(by_fold)
        folder.head(name).out_of_fold.unlink(missing_ok=True)
        write_table(folder.head(name).out_of_fold, "train", iter([pa.table(identities | _answers(scored))]))
    tests = [fold.results["data"]["test"] for fold in folds]
    described: SplitInfo = {**tests[0], "rows": len(identities["row"]), "texts": texts}
    if "seen" in described:
        described["seen"] = sum(test["seen"] for test in tests)
    return described


def _identities(settings: Settings, folds: Sequence[Fold]) -> tuple[dict[str, pa.Array], str]:
    """Returns the columns that name each pooled row, and a digest of those rows' texts."""
    source = Source.under(settings, settings.data.train)
    named = {"file": FILE if source.is_documents else "", "group": settings.data.group}
    named = {role: column for role, column in named.items() if column}
    hashes, tables = [], []
    for table in Source.under(settings, source.name, list(named.values())).tables():
        hashes.append(hash_strings(table["text"].combine_chunks()))
        tables.append(table.drop_columns("text").rename_columns(["label", *named]))
    table = pa.concat_tables(tables)
    positions = np.concatenate([fold.rows for fold in folds])
    numbers = np.repeat(np.arange(1, len(folds) + 1), [len(fold.rows) for fold in folds])[np.argsort(positions)]
    rows = np.flatnonzero(pc.not_equal(table["label"], "").to_numpy())[np.sort(positions)]
    columns = {"row": pa.array(rows + 1), **{role: table[role].take(rows) for role in named}, "fold": pa.array(numbers)}
    return columns, f"{np.sum(np.concatenate(hashes)[rows] * (2 * rows.astype(np.uint64) + 1)):016x}"


def _answers(scored: ScoredSplit) -> dict[str, pa.Array]:
    if scored.task == Task.REGRESSION:
        return {"label": _shortest(scored.gold), "predicted_value": _shortest(scored.answers)}
    names = np.array(scored.labels, object)
    if scored.task == Task.MULTILABEL:
        gold, given = (
            pa.array([names[row > 0].tolist() for row in each], pa.list_(pa.string()))
            for each in (scored.gold, scored.answers)
        )
        return {"label": gold, "predicted_labels": given}
    probabilities = scored.probabilities()[np.arange(len(scored.gold)), scored.answers].round(6)
    gold, given = pa.array(names[scored.gold]), pa.array(names[scored.answers])
    return {"label": gold, "predicted_label": given, "probability": pa.array(probabilities)}


def _shortest(values: np.ndarray) -> pa.Array:
    """Returns float32 values as the doubles with the fewest digits, so that 0.1 is not written as 0.10000000149."""
    return pa.array(values).cast(pa.string()).cast(pa.float64())
