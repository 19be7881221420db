"""lingtext as scikit-learn estimators."""

import io
import json
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from ml_collections import ConfigDict
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from lingtext import config as configs
from lingtext.classifier import Classifier
from lingtext.core.errors import UserError
from lingtext.core.limits import check_length
from lingtext.core.settings import DEFAULTS, Settings, Task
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


class _Estimator(BaseEstimator):
    """What is fitted lives in a temporary folder, which a pickle takes along."""

    def __init__(
        self,
        config: str | Mapping[str, Any] | ConfigDict = "default",
        overrides: Mapping[str, Any] | None = None,
        text: str | Sequence[str] | None = None,
        numbers: Sequence[str] = (),
        categories: Sequence[str] = (),
        seed: int | None = None,
    ) -> None:
        """`config` is a name, a file or the settings themselves, and `overrides` changes its dotted keys.

        `text`, `numbers` and `categories` name a data frame's columns. With one column, that is the text.
        """
        self.config, self.overrides, self.seed = config, overrides, seed
        self.text, self.numbers, self.categories = text, numbers, categories

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key not in ("_folder", "_fitted")}
        if "_folder" in vars(self):
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                for path in Path(self._folder.name).rglob("*"):
                    archive.write(path, path.relative_to(self._folder.name))
            state["_packed"] = packed.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if packed := self.__dict__.pop("_packed", None):
            self._folder = tempfile.TemporaryDirectory()
            zipfile.ZipFile(io.BytesIO(packed)).extractall(self._folder.name)
            self._open()

    def _open(self) -> None:
        raise NotImplementedError

    def _settings(self, X: Any, labels: Sequence[Any], weights: Any, task: str, folder: Path) -> Settings:
        """The config, with these rows written out as its training file."""
        changes: dict[str, Any] = {
            f"features.{key}": {"names": getattr(self, key)} for key in ("numbers", "categories") if getattr(self, key)
        }
        changes |= {"task": task} | ({} if self.seed is None else {"seed": self.seed}) | dict(self.overrides or {})
        if isinstance(self.config, str | Path):
            settings = configs.settings_of(configs.load(str(self.config), changes))
        else:
            settings = configs.settings_of(ConfigDict(self.config), changes)
        own = list(X.columns) if hasattr(X, "columns") else []
        named = [self.text] if isinstance(self.text, str) else self.text
        self._text = list(named or (own if len(own) == 1 else settings.data.text if own else ["text"]))
        others = [
            *Pipeline(settings.text, settings.features).data_columns,
            *filter(None, (settings.data.split, settings.data.group, settings.data.date)),
        ]
        columns = self._columns(X, others)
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

    def _columns(self, X: Any, others: Sequence[str]) -> dict[str, Sequence[Any]]:
        """The text's columns and the others, as strings."""
        if isinstance(X, str):
            raise TypeError("Expected several texts. Put a single one in a list.")
        if not hasattr(X, "columns"):
            cells = np.asarray(X if hasattr(X, "__len__") else list(X), object)
            if others or cells.shape[1:] not in ((), (1,)):
                raise UserError("Several columns must come as a data frame, so that they have names.")
            texts = list(map(as_cell, cells.ravel()))
            return {str(name): [""] * len(texts) if i else texts for i, name in enumerate(self._text)}
        if missing := [name for name in (*self._text, *others) if name not in X.columns]:
            raise UserError(f"There is no column {missing[0]!r} among {list(X.columns)}. Name the text with text=...")
        return {str(name): list(map(as_cell, X[name])) for name in (*self._text, *others)}

    def _rows(self, X: Any, others: Sequence[str]) -> list[tuple[str, ...]]:
        columns = self._columns(X, others)
        texts = (
            " ".join(filter(None, cells)) for cells in zip(*(columns[str(name)] for name in self._text), strict=True)
        )
        return [(text, "", *rest) for text, *rest in zip(texts, *(columns[name] for name in others), strict=True)]


class _Model(_Estimator):
    def explain(self, text: str, label: Any = None, columns: Mapping[str, Any] | None = None) -> Explanation:
        check_is_fitted(self)
        return self._fitted.explain(text, None if label is None else as_cell(label).strip(), columns)

    def save(self, path: str | Path, prune: float = 0.0, quantize: bool = False) -> None:
        """For `lingtext.load` and the command line."""
        check_is_fitted(self)
        self._fitted.save(path, prune, quantize)

    def _train(self, X: Any, labels: Sequence[Any], weights: Any, task: str) -> Self:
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

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._fitted.outputs(self._rows(X, self._fitted.data_columns))


class TextClassifier(ClassifierMixin, _Model):
    """`y` has a label for each text. For several labels it is a matrix of 0 and 1, or a list of labels for each."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = y.toarray() if sparse.issparse(y) else y.to_numpy() if hasattr(y, "to_numpy") else y
        if not len(y):
            raise UserError("There are no texts to learn from.")
        several = isinstance(y[0], list | tuple | set | np.ndarray)
        self._as_matrix = several and len({len(row) for row in y}) == 1 and {x for row in y for x in row} <= {0, 1}
        if several and getattr(y, "shape", ())[1:] == (1,):  # one column of labels
            y, several, self._as_matrix = y.ravel(), False, False
        given = [np.flatnonzero(row) for row in y] if self._as_matrix else y if several else [[label] for label in y]
        present = [label for row in given for label in row if as_cell(label).strip()]
        classes = np.arange(len(y[0])) if self._as_matrix else np.unique(present)
        self._names = [as_cell(label).strip() for label in classes.tolist()]
        if len(set(self._names)) < len(classes):
            raise UserError("Some labels differ only in the spaces around them. Make them the same, or distinct.")
        cells = [[as_cell(label).strip() for label in row] for row in given]
        self._train(
            X,
            cells if several else [row[0] for row in cells],
            sample_weight,
            "multilabel" if several else "classification",
        )
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[texts, classes], in the order of `classes_`."""
        found = self._outputs(X)
        padded = np.pad(self._fitted.probabilities(found), [(0, 0), (0, 1)])  # for a column that no row marks
        return padded[:, [self._fitted.labels.index(n) if n in self._fitted.labels else -1 for n in self._names]]

    def predict(self, X: Any) -> Any:
        """In the form that `y` had."""
        probabilities = self.predict_proba(X)
        if self._fitted.settings.task == Task.CLASSIFICATION:
            return self.classes_[probabilities.argmax(axis=1)]
        marks = probabilities > 0.5
        return marks.astype(int) if self._as_matrix else [self.classes_[row].tolist() for row in marks]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. With several labels, a row is right only if all of them are."""
        if not isinstance(predicted := self.predict(X), list):
            return super().score(X, y, sample_weight)
        return float(np.average([set(a) == set(b) for a, b in zip(predicted, y, strict=True)], weights=sample_weight))


class TextRegressor(RegressorMixin, _Model):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._train(X, list(map(as_cell, np.ravel(y).tolist())), sample_weight, "regression")

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X)[:, 0]


class TextFeatures(TransformerMixin, _Estimator):
    """A config's blocks as one sparse matrix. `y` is needed only by blocks that learn from labels."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_array:
        """Unlike `transform`, this gives the training rows their out-of-fold values, where a block has those."""
        X = X if hasattr(X, "__len__") else list(X)
        given = np.zeros(len(X)) if y is None or np.ndim(y) != 1 else np.asarray(y)
        are_counts = given.dtype.kind in "iu" and len(np.unique(given)) > DEFAULTS["limits"]["classes"]
        task = "regression" if given.dtype.kind == "f" or are_counts else "classification"
        with tempfile.TemporaryDirectory() as scratch:
            settings = self._settings(X, list(map(as_cell, given.tolist())), None, task, Path(scratch))
            changes = {"heads": {}, "train.metric": "auto", "data.dev_share": 0, "data.test_share": 0, "data.split": ""}
            settings = configs.settings_of(settings, changes | {"train.class_weights": "none", "distil": {}})
            check(settings)
            extractors = Pipeline(settings.text, settings.features).extractors
            if np.ndim(y) != 1 and any(isinstance(each, Learned) for each in extractors.values()):
                raise UserError("A block of this config learns from labels, so fit needs y, with one for each text.")
            store = open_store(settings, input_digests(settings), JaxBackend(settings.task), Path(scratch, "store"))
            if len(store.splits["train"].labels) != len(X):
                raise UserError("Every text needs a label here, since each must keep its row.")
            self._plugins, self._folder = settings.plugins, tempfile.TemporaryDirectory()
            (store.folder / "pipeline").rename(Path(self._folder.name, "pipeline"))
            self._open()
            self.n_columns_, self._longest = sum(block.width for block in store.blocks), settings.limits.text_characters
            return _joined(store.splits["train"], store.blocks).copy()

    def transform(self, X: Any) -> sparse.csr_array:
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

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"{name}:{c}" for name, each in self._fitted.extractors.items() for c in each.columns], object)

    def _open(self) -> None:
        configs.resolve({"plugins": self._plugins})
        self._fitted = Pipeline.load(Path(self._folder.name, "pipeline"), backend=JaxBackend())


def _joined(features: Features, blocks: Sequence[Any]) -> sparse.csr_array:
    matrix = sparse.csr_array(side_by_side(list(map(features.matrix, blocks))))
    if matrix.nnz < 2**31:  # LIBLINEAR takes no other kind of index
        matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix
