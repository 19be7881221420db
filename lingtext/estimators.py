"""lingtext as scikit-learn estimators."""

import io
import json
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from lingtext import config as configs
from lingtext.classifier import Classifier
from lingtext.core.blocks import Block
from lingtext.core.errors import UserError
from lingtext.core.limits import check_length
from lingtext.core.settings import DEFAULTS, Settings, Task, Tree
from lingtext.extraction.store import input_digests, open_store
from lingtext.features.learned import Learned
from lingtext.features.pipeline import Pipeline
from lingtext.features.values import Features, describe_blocks, side_by_side
from lingtext.files.rows import in_shards
from lingtext.files.table import as_cell, has_columns
from lingtext.inference.explaining import Explanation
from lingtext.training.backend import JaxBackend
from lingtext.workflow.checks import check
from lingtext.workflow.run import train_and_evaluate


@runtime_checkable
class Frame(Protocol):
    """A data frame, such as one of pandas or Polars."""

    @property
    def columns(self) -> Iterable[str]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, name: str, /) -> Iterable[object]: ...


# The texts alone, or a data frame that has them among its columns.
Texts = Iterable[str] | Frame


class _Estimator(BaseEstimator):
    """The base of the estimators. The fitted state lives in a temporary folder, which a pickle includes."""

    def __init__(
        self,
        config: str | Tree | ConfigDict = "default",
        overrides: Mapping[str, object] | None = None,
        text: str | Sequence[str] | None = None,
        numbers: Sequence[str] = (),
        categories: Sequence[str] = (),
        seed: int | None = None,
    ) -> None:
        """Stores the arguments. They are checked by `fit`.

        Args:
            config: The name of a config that ships with lingtext, a config file, or the config itself.
            overrides: Changes to the config, by dotted key, as in `{"train.max_epochs": 5}`.
            text: The data frame's text column or columns. A frame with one column needs none named.
            numbers: Numeric columns of the data frame, to use as features beside the text.
            categories: Categorical columns of the data frame, to use as features beside the text.
            seed: The random seed. The default is the config's.
        """
        self.config, self.overrides, self.seed = config, overrides, seed
        self.text, self.numbers, self.categories = text, numbers, categories

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def __getstate__(self) -> dict[str, object]:
        state = {key: value for key, value in vars(self).items() if key not in ("_folder", "_fitted")}
        if "_folder" in vars(self):
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                for path in Path(self._folder.name).rglob("*"):
                    archive.write(path, path.relative_to(self._folder.name))
            state["_packed"] = packed.getvalue()
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        if packed := self.__dict__.pop("_packed", None):
            self._folder = tempfile.TemporaryDirectory()
            zipfile.ZipFile(io.BytesIO(packed)).extractall(self._folder.name)
            self._open()

    def _open(self) -> None:
        """Loads the fitted state from the temporary folder."""
        raise NotImplementedError

    def _settings(
        self, X: Texts, labels: Sequence[str | list[str]], weights: ArrayLike | None, task: Task, folder: Path
    ) -> Settings:
        """Writes the rows to a file in `folder`, and returns the config's settings with that file as training data."""
        changes: Tree = {
            f"features.{key}": {"names": getattr(self, key)} for key in ("numbers", "categories") if getattr(self, key)
        }
        changes |= (
            {"task": task.value} | ({} if self.seed is None else {"seed": self.seed}) | dict(self.overrides or {})
        )
        if isinstance(self.config, str | Path):
            settings = configs.settings_of(configs.load(str(self.config), changes))
        else:
            settings = configs.settings_of(ConfigDict(self.config), changes)
        present = list(X.columns) if isinstance(X, Frame) else []
        named = [self.text] if isinstance(self.text, str) else self.text
        self._text = list(named or (present if len(present) == 1 else settings.data.text if present else ["text"]))
        others = [
            *Pipeline(settings.text, settings.features).data_columns,
            *filter(None, (settings.data.split, settings.data.group, settings.data.date)),
        ]
        columns: dict[str, Sequence[str | list[str]]] = dict(self._columns(X, others))
        # A saved model looks for this column in the files that it is scored on.
        label = "label_" if has_columns(list(columns), [settings.data.label]) else settings.data.label
        columns |= {label: labels} | ({} if weights is None else {"weight_": np.asarray(weights).tolist()})
        texts = len(columns[str(self._text[0])])
        for name, what in ((label, "labels"), ("weight_", "weights")):
            if name in columns and len(columns[name]) != texts:
                raise UserError(f"There are {texts} texts, but {len(columns[name])} {what}.")
        with (folder / "train.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(
                json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in zip(*columns.values(), strict=True)
            )
        data = {
            "train": str(folder / "train.jsonl"),
            "dev": "",
            "test": "",
            "more_tests": {},
            "predict": "",
            "folds": 0,
        }
        data |= {"text": list(map(str, self._text)), "label": label, "weight": "" if weights is None else "weight_"}
        quiet = {"log.report": False, "log.tensorboard": False, "data.merge_labels": False}
        return configs.settings_of(settings, {f"data.{key}": value for key, value in data.items()} | quiet)

    def _columns(self, X: Texts, others: Sequence[str]) -> dict[str, list[str]]:
        """Returns the cells of the text columns and of `others` as strings, by column name."""
        if isinstance(X, str):
            raise TypeError("Expected several texts. Put a single one in a list.")
        if not isinstance(X, Frame):
            cells = np.asarray(X if hasattr(X, "__len__") else list(X), object)
            if others or cells.shape[1:] not in ((), (1,)):
                raise UserError("Several columns must come as a data frame, so that they have names.")
            texts = list(map(as_cell, cells.ravel()))
            return {str(name): [""] * len(texts) if i else texts for i, name in enumerate(self._text)}
        if missing := [name for name in (*self._text, *others) if name not in X.columns]:
            raise UserError(f"There is no column {missing[0]!r} among {list(X.columns)}. Name the text with text=...")
        return {str(name): list(map(as_cell, X[name])) for name in (*self._text, *others)}

    def _rows(self, X: Texts, others: Sequence[str]) -> list[tuple[str, ...]]:
        """Returns rows of the joined text, an empty label and the cells of `others`."""
        columns = self._columns(X, others)
        texts = (
            " ".join(filter(None, cells)) for cells in zip(*(columns[str(name)] for name in self._text), strict=True)
        )
        return [(text, "", *rest) for text, *rest in zip(texts, *(columns[name] for name in others), strict=True)]


class _Model(_Estimator):
    """The base of the estimators that train a model."""

    def explain(self, text: str, label: object = None, columns: Mapping[str, object] | None = None) -> Explanation:
        """Explains the prediction for one text.

        Args:
            text: The text.
            label: The class to explain, as it was given to `fit`. The default is the likeliest.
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

    def _train(self, X: Texts, labels: Sequence[str | list[str]], weights: ArrayLike | None, task: Task) -> Self:
        with tempfile.TemporaryDirectory() as scratch:
            settings = self._settings(X, labels, weights, task, Path(scratch))
            results = train_and_evaluate(settings, Path(scratch, "run"), Path(scratch, "store"))
            self._plugins, self._folder = settings.plugins, tempfile.TemporaryDirectory()
            Classifier(Path(scratch, "run")).save(Path(self._folder.name, "model"))
        self._open()
        self.results_ = results
        return self

    def _open(self) -> None:
        self._fitted = Classifier(Path(self._folder.name, "model"), plugins=self._plugins)

    def _outputs(self, X: Texts) -> np.ndarray:
        check_is_fitted(self)
        return self._fitted.outputs(self._rows(X, self._fitted.data_columns))


class TextClassifier(ClassifierMixin, _Model):
    """A scikit-learn classifier of texts, for one label a text or for several.

    Attributes:
        classes_: The sorted labels, in the type that `y` gave them.
        results_: The scores and timings of training, as a run's results.json holds them.
    """

    def fit(self, X: Texts, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Trains the config's model, and returns this estimator.

        Args:
            X: The texts, or a data frame.
            y: A label for each text. For a multilabel task, a 0/1 matrix or a list of labels for each text.
            sample_weight: A weight for each text.

        Raises:
            UserError: If the config is invalid, a column is missing, or the arguments differ in length.
        """
        y = y.toarray() if sparse.issparse(y) else y.to_numpy() if hasattr(y, "to_numpy") else y
        if not len(y):
            raise UserError("There are no texts to learn from.")
        is_multilabel = isinstance(y[0], list | tuple | set | np.ndarray)
        self._as_matrix = (
            is_multilabel and len({len(row) for row in y}) == 1 and {x for row in y for x in row} <= {0, 1}
        )
        if is_multilabel and getattr(y, "shape", ())[1:] == (1,):  # one column of labels
            y, is_multilabel, self._as_matrix = y.ravel(), False, False
        given = (
            [np.flatnonzero(row) for row in y] if self._as_matrix else y if is_multilabel else [[label] for label in y]
        )
        present = [label for row in given for label in row if as_cell(label).strip()]
        classes = np.arange(len(y[0])) if self._as_matrix else np.unique(present)
        self._names = [as_cell(label).strip() for label in classes.tolist()]
        if len(set(self._names)) < len(classes):
            raise UserError("Some labels differ only in the spaces around them. Make them the same, or distinct.")
        cells = [[as_cell(label).strip() for label in row] for row in given]
        self._train(
            X,
            cells if is_multilabel else [row[0] for row in cells],
            sample_weight,
            Task.MULTILABEL if is_multilabel else Task.CLASSIFICATION,
        )
        self.classes_ = classes
        return self

    def predict_proba(self, X: Texts) -> np.ndarray:
        """Returns the probabilities for texts or a data frame: [texts, classes], in the order of `classes_`."""
        outputs = self._outputs(X)
        padded = np.pad(self._fitted.probabilities(outputs), [(0, 0), (0, 1)])  # zeros for an unseen class
        return padded[:, [self._fitted.labels.index(n) if n in self._fitted.labels else -1 for n in self._names]]

    def predict(self, X: Texts) -> np.ndarray | list[list[str | int]]:
        """Returns the labels for texts or a data frame, in the form of `y`: an array, a 0/1 matrix or lists."""
        probabilities = self.predict_proba(X)
        if self._fitted.settings.task == Task.CLASSIFICATION:
            return self.classes_[probabilities.argmax(axis=1)]
        label_matrix = probabilities > 0.5
        return label_matrix.astype(int) if self._as_matrix else [self.classes_[row].tolist() for row in label_matrix]

    def score(self, X: Texts, y: Any, sample_weight: Sequence[float] | np.ndarray | None = None) -> float:
        """Returns the accuracy on `X` and `y`. In a multilabel task, a text counts only if all its labels are right."""
        if not isinstance(predicted := self.predict(X), list):
            return super().score(X, y, sample_weight)
        return float(np.average([set(a) == set(b) for a, b in zip(predicted, y, strict=True)], weights=sample_weight))


class TextRegressor(RegressorMixin, _Model):
    """A scikit-learn regressor that predicts a number for each text."""

    def fit(self, X: Texts, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains the config's model, and returns this estimator.

        Args:
            X: The texts, or a data frame.
            y: A number for each text.
            sample_weight: A weight for each text.

        Raises:
            UserError: If the config is invalid, a column is missing, or the arguments differ in length.
        """
        return self._train(X, list(map(as_cell, np.ravel(y).tolist())), sample_weight, Task.REGRESSION)

    def predict(self, X: Texts) -> np.ndarray:
        """Returns the predicted value for each text or row of a data frame, float64 [texts]."""
        return self._outputs(X)[:, 0]


class TextFeatures(TransformerMixin, _Estimator):
    """A scikit-learn transformer that gives a config's blocks of features as one sparse matrix."""

    def fit(self, X: Texts, y: ArrayLike | None = None) -> Self:
        """Fits the extractors, and returns this transformer. The arguments and errors are as in `fit_transform`."""
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Texts, y: ArrayLike | None = None) -> sparse.csr_array:
        """Fits the extractors, and returns the features of the same texts.

        Args:
            X: The texts, or a data frame.
            y: A label for each text. Only blocks that learn from labels need it.

        Returns:
            float32 [texts, columns]. Unlike `transform`, this has out-of-fold values for the blocks that have them.

        Raises:
            UserError: If the config is invalid, a column is missing, or a block needs `y` and it is not given.
        """
        X = X if isinstance(X, Sized) else list(X)
        has_labels = y is not None and np.ndim(y) == 1
        given = np.asarray(y) if has_labels else np.zeros(len(X))
        are_counts = given.dtype.kind in "iu" and len(np.unique(given)) > DEFAULTS["limits"]["classes"]
        task = Task.REGRESSION if given.dtype.kind == "f" or are_counts else Task.CLASSIFICATION
        with tempfile.TemporaryDirectory() as scratch:
            settings = self._settings(X, list(map(as_cell, given.tolist())), None, task, Path(scratch))
            changes = {"heads": {}, "train.metric": "auto", "data.dev_share": 0, "data.test_share": 0, "data.split": ""}
            settings = configs.settings_of(settings, changes | {"train.class_weights": "none", "distil": {}})
            check(settings)
            extractors = Pipeline(settings.text, settings.features).extractors
            if not has_labels and any(isinstance(extractor, Learned) for extractor in extractors.values()):
                raise UserError("A block of this config learns from labels, so fit needs y, with one for each text.")
            store = open_store(settings, input_digests(settings), JaxBackend(settings.task), Path(scratch, "store"))
            if len(store.splits["train"].labels) != len(X):
                raise UserError("Every text needs a label here, since each must keep its row.")
            self._plugins, self._folder = settings.plugins, tempfile.TemporaryDirectory()
            (store.folder / "pipeline").rename(Path(self._folder.name, "pipeline"))
            self._open()
            self.n_columns_, self._longest = sum(block.width for block in store.blocks), settings.limits.text_characters
            return _joined(store.splits["train"], store.blocks).copy()

    def transform(self, X: Texts) -> sparse.csr_array:
        """Returns the features of texts or a data frame, float32 [texts, columns]."""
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

    def _open(self) -> None:
        configs.resolve({"plugins": self._plugins})
        self._fitted = Pipeline.load(Path(self._folder.name, "pipeline"), backend=JaxBackend())


def _joined(features: Features, blocks: Sequence[Block]) -> sparse.csr_array:
    matrix = sparse.csr_array(side_by_side(list(map(features.matrix, blocks))))
    if matrix.nnz < 2**31:  # LIBLINEAR accepts only 32-bit indices
        matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix
