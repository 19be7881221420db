"""Writes the report and the feature files in INFODENS's layouts."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse, stats
from sklearn import metrics

from lingtext.core.settings import Settings, Task
from lingtext.extraction.store import Store
from lingtext.features.exports import Csv, LibsvmFormat, Table, in_chunks
from lingtext.features.extractor import Extractor
from lingtext.features.values import Scaler, side_by_side
from lingtext.files.outputs import writing_output
from lingtext.infodens.features import NGRAM_KINDS
from lingtext.infodens.job import IniClassifier, Job
from lingtext.training.scaling import fit_scaling


def report_block(
    classifier: IniClassifier, gold: np.ndarray | None, predicted: np.ndarray, ranking: Sequence[Sequence[float]] | None
) -> str:
    """Returns one classifier's part of the report, which ends in a blank line unless it has a ranking.

    `gold` is None for unlabelled texts. `ranking` pairs the best features' mutual information with their indices.
    """
    if gold is None:
        lines = [f"Predicted with classifier: {classifier.name}"]
    elif classifier.task == Task.REGRESSION:
        with warnings.catch_warnings(action="ignore"):  # constant values have no correlation, which shows as nan
            pearson = tuple(map(float, stats.pearsonr(gold, predicted))) if len(gold) > 1 else (np.nan, np.nan)
        errors = predicted - gold
        lines = [f"{classifier.name}:", f"Average MAE: {np.abs(errors).mean()}", f"Average MSE: {(errors**2).mean()}"]
        lines.append(f"Average Pearson's r: {pearson}")
    else:
        names = gold.astype(str), predicted.astype(str)
        weighted = metrics.precision_recall_fscore_support(*names, average="weighted", zero_division=0)
        lines = [f"{classifier.name}:", f"Accuracy: {metrics.accuracy_score(*names)}"]
        lines += [f"{name}: {value}" for name, value in zip(("Precision", "Recall", "F-score"), weighted, strict=False)]
    if ranking:
        return "\n".join([*lines, "Ordered Mutual information and feature index:", f"{list(map(tuple, ranking))}\n"])
    return "\n".join(lines) + "\n\n"


def write_feature_files(job: Job, settings: Settings, store: Store, labels: Mapping[str, np.ndarray]) -> None:
    """Writes each split's scaled features in the job's formats, and a description of their columns."""
    labels = {name: labels.get(name, np.zeros(len(split.labels))) for name, split in store.splits.items()}
    if "csv" in job.formats:
        Csv().check(sum(map(len, labels.values())), store.blocks, settings.limits.to_dict())
    classes, train = np.unique(np.concatenate(list(labels.values()))).tolist(), store.splits["train"]
    scalings = {block: fit_scaling(train.matrix(block), block, settings.model) for block in store.blocks}
    for name, split in store.splits.items():
        matrix = side_by_side([Scaler(scaling)(split.matrix(block)) for block, scaling in scalings.items()])
        for suffix in job.formats:
            path = Path(f"{job.prefix}_{'train' if name == 'train' else 'test'}Feats.{suffix}")
            _write_features(path, sparse.csr_array(matrix), labels[name], classes)
    _write_descriptions(Path(job.descriptions), job, store.pipeline().extractors)


def _write_features(path: Path, matrix: sparse.csr_array, labels: np.ndarray, classes: list[float]) -> None:
    """Writes a feature matrix and its labels as LIBSVM, CSV or ARFF, according to the suffix of `path`."""
    table, width = Table(matrix, (), labels, None), matrix.shape[1]
    with writing_output(path, "infodens") as draft:
        if path.suffix == ".libsvm":
            LibsvmFormat().write(draft, table)
            return
        with draft.open("w", encoding="utf-8", newline="") as file:
            if path.suffix == ".csv":
                for rows, row_labels in in_chunks(table, width):
                    np.savetxt(file, np.column_stack([rows.toarray(), row_labels]), "%1.6g", ",")
                return
            attributes = "".join(f"@ATTRIBUTE {i} REAL\n" for i in range(width))
            attributes += f"@ATTRIBUTE y {{{', '.join(map(str, classes))}}}\n"
            file.write(f"% infodens feats\n@RELATION translationese\n\n{attributes}\n@DATA\n")
            for rows, row_labels in in_chunks(table):
                cells = [f"{i} {value!s}," for i, value in zip(rows.indices.tolist(), rows.data, strict=True)]
                for first, end, label in zip(rows.indptr, rows.indptr[1:], row_labels.tolist(), strict=False):
                    file.write(f"{{ {''.join(cells[first:end])}{width} {label} }}\n")


def _write_descriptions(path: Path, job: Job, extractors: Mapping[str, Extractor]) -> None:
    """Writes which columns of the feature matrix each feature has, counted from 0 across all the INI files."""
    lines, first = [], 0
    for number in range(job.count):
        lines.append(f"Feature Descriptors for config {number + 1}: ")
        for name, feature in job.features.items():
            if feature.ini != number:
                continue
            extractor, last = extractors[name], first + extractors[name].width - 1
            place = f"Feature {first}" if first == last else f"Features {first} to {last}"
            if feature.id not in NGRAM_KINDS:
                text = {"": f"from the file {feature.arguments}", "33": "mean word vector", "801": "fastText vector"}
                on_tags = " of tags" if feature.id in ("18", "21") else ""
                lines.append(f"{place}: {text.get(feature.id) or ', '.join(extractor.columns) + on_tags}")
            else:
                lines.append(f"{place}: {NGRAM_KINDS[feature.id]} ngrams with arguments: {feature.arguments}:")
                if size := feature.options.get("buckets"):
                    lines.append(f"Hashed N-grams with hash size {size}.")
                else:
                    lines += [f"{i}: {tuple(ngram.split(' '))}" for i, ngram in enumerate(extractor.columns)]
            first = last + 1
    with writing_output(path, "infodens") as draft:
        draft.write_text("\n".join(lines) + "\n", "utf-8", newline="\r\n")
