"""lingtext as scikit-learn estimators."""

import dataclasses
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import ClassifierTags, InputTags, Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from lingtext import config as configs
from lingtext.core.blocks import Block
from lingtext.core.errors import UserError, new_job
from lingtext.core.limits import check_length
from lingtext.core.plugins import import_files
from lingtext.core.settings import DEFAULTS, Settings, Task, Tree
from lingtext.evaluation.labels import number_of
from lingtext.extraction.store import input_digests, open_store
from lingtext.features.learned import Learned
from lingtext.features.pipeline import Pipeline
from lingtext.features.values import Features, describe_blocks, side_by_side
from lingtext.files.rows import in_shards
from lingtext.files.table import as_cell, has_columns
from lingtext.inference.classifier import Classifier
from lingtext.inference.containers import Texts, as_table, inputs_of
from lingtext.inference.explanation import Explanation
from lingtext.text.parts import split_columns
from lingtext.training.learned_blocks import train_block
from lingtext.workflow.checks import check
from lingtext.workflow.run import train_and_evaluate

_Label = str | list[str] | dict[str, float]
_OTHER_COLUMNS = ("numbers", "categories")
# An estimator learns from its arguments alone, keeps every label that they have, and writes no pages or curves.
_IN_MEMORY: Tree = {
    **{"data.dev": "", "data.test": "", "data.more_tests": {}, "data.predict": "", "data.folds": 0},
    **{"data.merge_labels": False, "log.report": False, "log.tensorboard": False},
}


class _Estimator(BaseEstimator):
    """The base of the estimators. It turns the arguments of `fit` into a config and a file of rows."""

    def __init__(
        self,
        config: str | Tree | ConfigDict = "default",
        overrides: Mapping[str, object] | None = None,
        text: str | Sequence[str] | None = None,
        numbers: Sequence[str] = (),
        categories: Sequence[str] = (),
        seed: int | None = None,
        pair: Sequence[str] = (),
    ) -> None:
        """Stores the arguments. They are checked by `fit`.

        Args:
            config: The name of a config that ships with lingtext, a config file, or the config itself.
            overrides: Changes to the config, by dotted key, as in `{"train.max_epochs": 5}`.
            text: The text column or columns, where X is a table: a data frame, an Arrow table, a list of records or a
                dict of columns. A table with one column needs none named.
            numbers: Numeric columns of the table, to use as features beside the text.
            categories: Categorical columns of the table, to use as features beside the text.
            seed: The random seed. The default is the config's.
            pair: Two text columns of the table to compare with each other, in place of `text`.
        """
        self.config, self.overrides, self.seed, self.pair = config, overrides, seed, pair
        self.text, self.numbers, self.categories = text, numbers, categories

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # As for scikit-learn's own vectorizers, X is a sequence of strings and not a matrix. A missing text is empty.
        tags.input_tags = InputTags(one_d_array=True, two_d_array=False, string=True, allow_nan=True)
        return tags

    def _configured(self, task: Task) -> Settings:
        """Returns the config's settings, after the changes that this estimator's arguments ask for."""
        changes: Tree = {"task": task.value} | ({} if self.seed is None else {"seed": self.seed})
        changes |= {f"features.{key}": {"names": names} for key in _OTHER_COLUMNS if (names := getattr(self, key))}
        if len(self.pair):
            changes["data.pair"] = self.pair if isinstance(self.pair, str) else list(map(str, self.pair))
        changes |= self.overrides or {}
        if isinstance(self.config, str | Path):
            return configs.settings_of(configs.load(str(self.config), changes))
        return configs.settings_of(ConfigDict(self.config), changes)

    def _settings(
        self, X: Texts, labels: Sequence[_Label], task: Task, folder: Path, **by_row: ArrayLike | None
    ) -> Settings:
        """Writes the rows to a file in `folder`, and returns the config's settings with that file as training data.

        `by_row` may give each row a `weight` and a `group`.
        """
        settings, table = self._configured(task), as_table(X)
        data, present = settings.data, [] if isinstance(table, list) else list(table)
        named = [self.text] if isinstance(self.text, str) else self.text
        if data.pair:
            by_name = {str(name): name for name in present}
            if named or not set(data.pair) <= set(by_name):
                raise UserError(f"With pair, X must be a table with the columns {data.pair}, and text is left out.")
            named = [by_name[name] for name in data.pair]
        self._text = list(named or (present if len(present) == 1 else data.text if present else ["text"]))
        given = {role: column_or_1d(cells).tolist() for role, cells in by_row.items() if cells is not None}
        read, _ = split_columns(Pipeline(settings.text, settings.features).data_columns)
        others = [*read, *filter(None, (data.split, "" if "group" in given else data.group, data.date))]
        rows = _rows_of(table, self._text, others)

        columns: dict[str, Sequence] = {}
        for number, name in enumerate(self._text):
            if set(self._text) <= set(present):  # the text columns are kept apart, since a block may read one alone
                columns[str(name)] = [row[0] for row in _rows_of(table, [name], ())]
            else:
                columns[str(name)] = ["" if number else row[0] for row in rows]
        columns |= {name: [row[place] for row in rows] for place, name in enumerate(others, 2)}
        # The saved model will look for the labels under this name in the files that it is scored on.
        label = "label_" if has_columns(list(columns), [data.label]) else data.label
        columns |= {label: labels} | {f"{role}_": list(map(as_cell, cells)) for role, cells in given.items()}
        for name, what in ((label, "labels"), ("weight_", "weights"), ("group_", "groups")):
            if len(columns.get(name, rows)) != len(rows):
                raise UserError(f"There are {len(rows)} texts, but {len(columns[name])} {what}.")
        if not rows:
            raise UserError("There are no texts to learn from.")
        if not any(given.get("weight", [1])):
            raise UserError("Every sample_weight is zero.")
        with (path := folder / "train.jsonl").open("w", encoding="utf-8") as file:
            for row in zip(*columns.values(), strict=True):
                file.write(json.dumps(dict(zip(columns, row, strict=True))) + "\n")
        changes = {"data.train": str(path), "data.text": list(map(str, self._text)), "data.label": label}
        changes |= {"data.weight": ""} | {f"data.{role}": f"{role}_" for role in given}
        are_maps = {"data.merge_labels": True} if isinstance(labels[0], dict) else {}  # or a map would be a label
        return configs.settings_of(settings, changes | _IN_MEMORY | are_maps)

    def _rows(self, X: Texts, others: Sequence[str]) -> list[tuple[str, ...]]:
        return _rows_of(X, self._text, others)


class _Model(_Estimator):
    """The base of the estimators that train a model."""

    def explain(
        self, text: str | Mapping[str, object], label: object = None, columns: Mapping[str, object] | None = None
    ) -> Explanation:
        """Explains the prediction for one text.

        Args:
            text: The text, or a record with its columns, such as the two texts of a pair.
            label: The class to explain, as it was given to `fit`. The default is what `predict` gives.
            columns: The text's value in each other column that the model reads.

        Returns:
            The contribution of each word and feature to the score.

        Raises:
            UserError: If the label is unknown, a column is missing, or the head cannot be explained.
        """
        check_is_fitted(self)
        return self._fitted.explain(text, None if label is None else as_cell(label).strip(), columns)

    def save(self, path: str | Path, prune: float = 0.0, quantize: bool = False) -> None:
        """Exports the model for `lingtext.load` and the command line. The arguments are as in `Classifier.save`."""
        check_is_fitted(self)
        self._fitted.save(path, prune, quantize)

    @new_job()
    def _train(self, X: Texts, labels: Sequence[_Label], task: Task, **by_row: ArrayLike | None) -> Self:
        with tempfile.TemporaryDirectory() as scratch:
            settings = self._settings(X, labels, task, Path(scratch), **by_row)
            results = train_and_evaluate(settings, Path(scratch, "run"), Path(scratch, "store"))
            self._fitted = Classifier(Path(scratch, "run"), plugins=settings.plugins)
        self.results_ = results
        return self

    def _outputs(self, X: Texts) -> np.ndarray:
        check_is_fitted(self)
        return self._fitted.outputs(self._rows(X, self._fitted.data_columns))


class TextClassifier(ClassifierMixin, _Model):
    """A scikit-learn classifier of texts, for one label per text or for several.

    Attributes:
        classes_: The sorted labels, in the type that `y` gave them, and then any `data.none_label` that `y` lacks.
        results_: The scores and timings of training, as a run's results.json holds them.
    """

    def __sklearn_tags__(self) -> Tags:
        return dataclasses.replace(super().__sklearn_tags__(), classifier_tags=ClassifierTags(multi_label=True))

    def fit(self, X: Texts, y: Any, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Trains the config's model, and returns this estimator.

        Args:
            X: The texts, or a table.
            y: A label for each text. For a multilabel task, a 0/1 matrix or a list of labels for each text. Labels may
                also be probabilities, as a dict for each text or as a matrix whose columns are the classes 0, 1 and so
                on, or those that a data frame names. The task is then multilabel unless each row sums to 1.
            sample_weight: A weight for each text.
            groups: A group for each text, such as its author. The splits and folds within training keep each whole.

        Raises:
            UserError: If the config is invalid, a column is missing, the arguments differ in length, or a label is a
                number with a fraction, which is a target for `TextRegressor`.
        """
        if soft := _as_probabilities(y):
            classes, table = soft
            names, is_single = list(map(as_cell, classes.tolist())), np.allclose(table.sum(axis=1), 1, atol=0.02)
            maps = [dict(zip(names, row, strict=True)) for row in table.tolist()]
            task = Task.CLASSIFICATION if is_single else Task.MULTILABEL
            self._train(X, maps, task, weight=sample_weight, group=groups)
            return self._with_classes(classes, names, as_matrix=True)
        y = _targets(y)
        is_multilabel = len(y) > 0 and isinstance(y[0], list | tuple | set | np.ndarray)
        as_matrix = is_multilabel and len(set(map(len, y))) == 1 and {x for row in y for x in row} <= {0, 1}
        given = list(map(np.flatnonzero, y)) if as_matrix else y if is_multilabel else [[label] for label in y]
        present = [label for row in given for label in row if as_cell(label).strip()]
        classes = np.arange(len(y[0])) if as_matrix else np.unique(present)
        if classes.dtype.kind == "f" and (fractions := [x for x in classes.tolist() if not float(x).is_integer()]):
            raise UserError(f"Unknown label type: y has continuous values, such as {fractions[0]}. Use TextRegressor.")
        if len(classes) == 1:
            raise UserError(f"y has only one class, {as_cell(classes[0])!r}. A classifier needs at least two.")
        names = [as_cell(label).strip() for label in classes.tolist()]
        if len(set(names)) < len(classes):
            raise UserError("Some labels differ only in the spaces around them. Make them the same, or distinct.")
        cells = [[as_cell(label).strip() for label in row] for row in given]
        task = Task.MULTILABEL if is_multilabel else Task.CLASSIFICATION
        self._train(X, cells if is_multilabel else [row[0] for row in cells], task, weight=sample_weight, group=groups)
        return self._with_classes(classes, names, as_matrix)

    def _with_classes(self, classes: np.ndarray, names: list[str], as_matrix: bool) -> Self:
        """Keeps the classes of `y`, and after them a none label that `y` lacks."""
        if (none := self._fitted.settings.data.none_label) in set(self._fitted.labels) - set(names):
            is_number = classes.dtype.kind in "iuf" and number_of(none) is not None
            mixed = classes if is_number or classes.dtype.kind == "U" else classes.astype(object)
            classes, names = np.append(mixed, np.array(number_of(none) if is_number else none)), [*names, none]
        self.classes_, self._names, self._as_matrix = classes, names, as_matrix
        return self

    def predict_proba(self, X: Texts) -> np.ndarray:
        """Returns the probabilities for texts or a table: [texts, classes], in the order of `classes_`."""
        outputs = self._outputs(X)
        return self._by_class(self._fitted.probabilities(outputs), 0.0)

    def predict(self, X: Texts) -> np.ndarray | list[list[str | int]]:
        """Returns the labels for texts or a table, in the form of `y`: an array, a 0/1 matrix or lists.

        Class weights and cut-offs apply, so a label need not be the likeliest in `predict_proba`.
        """
        outputs = self._outputs(X)
        margins = self._by_class(self._fitted.margins(outputs), -np.inf)
        if self._fitted.settings.task == Task.CLASSIFICATION:
            return self.classes_[margins.argmax(axis=1)]
        return (margins > 0).astype(int) if self._as_matrix else [self.classes_[row].tolist() for row in margins > 0]

    def _by_class(self, values: np.ndarray, unseen: float) -> np.ndarray:
        """Puts the model's columns in the order of `classes_`. A class that the model lacks gets the value `unseen`."""
        positions = {label: i for i, label in enumerate(self._fitted.labels)}
        padded = np.pad(values, [(0, 0), (0, 1)], constant_values=unseen)
        return padded[:, [positions.get(name, -1) for name in self._names]]

    def score(self, X: Texts, y: Any, sample_weight: Sequence[float] | np.ndarray | None = None) -> float:
        """Returns the accuracy on `X` and `y`. In a multilabel task, a text counts only if all its labels are right."""
        if not isinstance(predicted := self.predict(X), list):
            return super().score(X, y, sample_weight)
        return float(np.average([set(a) == set(b) for a, b in zip(predicted, y, strict=True)], weights=sample_weight))


class TextRegressor(RegressorMixin, _Model):
    """A scikit-learn regressor that predicts a number for each text."""

    def fit(
        self, X: Texts, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Trains the config's model, and returns this estimator.

        Args:
            X: The texts, or a table.
            y: A number for each text.
            sample_weight: A weight for each text.
            groups: A group for each text, such as its author. The splits and folds within training keep each whole.

        Raises:
            UserError: If the config is invalid, a column is missing, or the arguments differ in length.
        """
        values = list(map(as_cell, column_or_1d(_targets(y)).tolist()))
        return self._train(X, values, Task.REGRESSION, weight=sample_weight, group=groups)

    def predict(self, X: Texts) -> np.ndarray:
        """Returns the predicted value for each text or row of a table, float64 [texts]."""
        return self._outputs(X)[:, 0]


class TextFeatures(TransformerMixin, _Estimator):
    """A scikit-learn transformer that gives a config's blocks of features as one sparse matrix."""

    def __sklearn_tags__(self) -> Tags:
        return dataclasses.replace(super().__sklearn_tags__(), transformer_tags=TransformerTags(preserves_dtype=[]))

    def fit(self, X: Texts, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Fits the extractors, and returns this transformer. The arguments and errors are as in `fit_transform`."""
        self.fit_transform(X, y, groups)
        return self

    @new_job()
    def fit_transform(self, X: Texts, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> sparse.csr_array:
        """Fits the extractors, and returns the features of the same texts.

        Args:
            X: The texts, or a table.
            y: A label for each text. Only blocks that learn from labels need it.
            groups: A group for each text. The folds behind any out-of-fold values keep each group whole.

        Returns:
            float32 [texts, columns]. Unlike `transform`, this has out-of-fold values for the blocks that have them.

        Raises:
            UserError: If the config is invalid, a column is missing, or a block needs `y` and it is not given.
        """
        X = as_table(X)
        count = len(X if isinstance(X, list) else next(iter(X.values()), ()))
        y = None if y is None else _targets(y)
        # A block cannot learn from lists of labels, or from one label that every text has.
        has_labels = y is not None and not any(map(np.ndim, y[:1])) and len(set(y)) > 1
        given = np.asarray(y) if has_labels else np.zeros(count)
        are_counts = given.dtype.kind in "iu" and len(np.unique(given)) > DEFAULTS["limits"]["classes"]
        task = Task.REGRESSION if given.dtype.kind == "f" or are_counts else Task.CLASSIFICATION
        with tempfile.TemporaryDirectory() as scratch:
            settings = self._settings(X, list(map(as_cell, given.tolist())), task, Path(scratch), group=groups)
            changes = {"heads": {}, "train.metric": "auto", "data.dev_share": 0, "data.test_share": 0, "data.split": ""}
            settings = configs.settings_of(settings, changes | {"train.class_weights": "none", "distil": {}})
            check(settings)
            extractors = Pipeline(settings.text, settings.features).extractors
            if not has_labels and any(isinstance(extractor, Learned) for extractor in extractors.values()):
                raise UserError("A block of this config learns from labels, so fit needs y, with at least two values.")
            store = open_store(settings, input_digests(settings), train_block, Path(scratch, "store"))
            if len(store.splits["train"].labels) != count:
                raise UserError("Every text needs a label here, since each must keep its row.")
            self._plugins, self._fitted = settings.plugins, store.pipeline()
            self.n_columns_, self._longest = sum(block.width for block in store.blocks), settings.limits.text_characters
            return _joined(store.splits["train"], store.blocks).copy()

    def transform(self, X: Texts) -> sparse.csr_array:
        """Returns the features of texts or a table, float32 [texts, columns]."""
        check_is_fitted(self)
        pipeline, parts = self._fitted, [sparse.csr_array((0, self.n_columns_), dtype=np.float32)]
        for shard in in_shards(self._rows(X, pipeline.data_columns), 20_000):
            texts, _, *cells = zip(*shard, strict=True)
            check_length("A text", max(map(len, texts)), self._longest)
            corpus = pipeline.read(texts, dict(zip(pipeline.data_columns, cells, strict=True)))
            values = pipeline.transform(corpus)
            blocks = describe_blocks(pipeline.extractors, values)
            parts.append(_joined(Features.of(blocks, values, corpus.lengths), blocks))
        return sparse.vstack(parts, format="csr")

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Returns each column's name as `BLOCK:FEATURE`. `input_features` is ignored."""
        check_is_fitted(self)
        extractors = self._fitted.extractors
        return np.array([f"{name}:{column}" for name in extractors for column in extractors[name].columns], object)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the pipeline's arrays and JSON values, as a saved model does."""
        return vars(self) | ({"_fitted": self._fitted.state()} if "_fitted" in vars(self) else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_fitted" in state:
            import_files(self._plugins)
            self._fitted = Pipeline.from_state(state["_fitted"])


def _rows_of(X: Texts, text: Sequence[str], others: Sequence[str]) -> list[tuple[str, ...]]:
    """Returns rows of the joined text, an empty label and the cells of the columns `others`."""
    if split_columns(others)[0] and isinstance(X := as_table(X), list):
        raise UserError("Several columns must come as a data frame, so that they have names.")
    return inputs_of(X, text, others).rows()


def _as_probabilities(y: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the classes and float [rows, classes], if `y` is dicts or a matrix that has values between 0 and 1."""
    rows, named = _targets(y), getattr(y, "columns", None)
    if len(rows) and all(isinstance(row, dict) for row in rows):
        classes = sorted({label for row in rows for label in row})
        return np.array(classes), np.array([[row.get(label, 0) for label in classes] for row in rows], float)
    if not len(rows) or not all(
        isinstance(row, list | tuple | np.ndarray) and len(row) == len(rows[0]) for row in rows
    ):
        return None
    if (table := np.array(list(rows))).dtype.kind != "f" or table.shape[1] < 2 or not ((table > 0) & (table < 1)).any():
        return None
    return np.arange(table.shape[1]) if named is None else np.array(list(named)), table


def _targets(y: Any) -> Any:
    """Returns `y` as a list or a NumPy array. A single column becomes a vector, with scikit-learn's usual warning."""
    if y is None:
        raise UserError("This estimator requires y to be passed, but the target y is None.")
    y = y.to_pylist() if isinstance(y, pa.Array | pa.ChunkedArray) else y
    y = y.toarray() if sparse.issparse(y) else np.asarray(y) if hasattr(y, "__array__") else list(y)
    return column_or_1d(y, warn=True) if getattr(y, "shape", ())[1:] == (1,) else y


def _joined(features: Features, blocks: Sequence[Block]) -> sparse.csr_array:
    matrix = sparse.csr_array(side_by_side(list(map(features.matrix, blocks))))
    if matrix.nnz < 2**31:  # LIBLINEAR accepts only 32-bit indices
        matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix
