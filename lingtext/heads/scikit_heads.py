"""The scikit-learn classifiers and regressors that INFODENS offers, with its settings."""

import dataclasses
import logging
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.parallel import cores
from lingtext.core.progress import progress
from lingtext.core.settings import Task
from lingtext.features.examples import HEADS, Examples
from lingtext.features.extractor import Matrix
from lingtext.files.outputs import writing_output
from lingtext.heads.flax_heads import PAPER_COSTS
from lingtext.heads.head import Judge, MatrixHead
from lingtext.models.linear import linear_scores

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

log = logging.getLogger(__name__)

# The values to try for each of an estimator's parameters.
Grid = dict[str, Sequence[float | str]]

_BOTH = ("classification", "regression")
_VALUES_WORTH_PROCESSES = 1_000_000


@dataclasses.dataclass
class ScikitHead(MatrixHead):
    """Wraps a scikit-learn estimator. It searches `grid` on dev, or by cross-validation if there is no dev set."""

    can_be_saved = False

    folds: int = 5  # without a dev set, the search is scored on this many folds
    joblib: str = ""  # a file to dump the fitted estimator to, which lingtext itself never loads

    def estimator(self, regression: bool) -> "BaseEstimator":
        raise NotImplementedError

    def grid(self, regression: bool) -> Grid:
        return {"C": self.costs} if hasattr(self, "costs") else {}

    def check(self) -> None:
        if self.folds < 2 or min(getattr(self, "costs", [1]), default=0) <= 0:
            raise UserError("folds must be at least 2, and any costs above 0.")

    def fit(self, train: Examples, judge: Judge | None) -> None:
        from sklearn.model_selection import ParameterGrid
        from sklearn.utils.parallel import Parallel, delayed

        grid = self.grid(train.task == Task.REGRESSION)
        settings, rows = list(ParameterGrid(grid)), (train.matrix, train.labels, train.weights)
        if len(settings) == 1 or judge is None:
            self.chosen = settings[0] if len(settings) == 1 else self.chosen or self._cross_validated(train, grid)
            self.fit_again(train)
            return
        jobs = (delayed(_fitted)(self._configured(train, setting), *rows) for setting in settings)
        fitted = progress("Searching", Parallel(_processes(train), return_as="generator")(jobs), total=len(settings))
        self.chosen, model = max(zip(settings, fitted, strict=True), key=lambda pair: judge(partial(_scores, pair[1])))
        self._keep(model, train)

    def fit_again(self, everything: Examples) -> None:
        model = self._configured(everything, self.chosen)
        self._keep(_fitted(model, everything.matrix, everything.labels, everything.weights), everything)

    def scores(self, examples: Examples) -> np.ndarray:
        return linear_scores(self.state, examples.blocks) if self.can_be_saved else _scores(self._model, examples)

    def _configured(self, train: Examples, settings: dict[str, Any]) -> "BaseEstimator":
        model = self.estimator(train.task == Task.REGRESSION).set_params(**settings)
        return model.set_params(random_state=self.seed) if "random_state" in model.get_params() else model

    def _cross_validated(self, train: Examples, grid: Grid) -> dict[str, Any]:
        from sklearn.model_selection import GridSearchCV, PredefinedSplit

        folds = train.folds(max(1, min(self.folds, len(train.labels) // 2)), self.seed)
        if not folds.any():
            raise UserError("there are too few rows or groups to search by cross-validation. Give a dev set.")
        model, splits = self._configured(train, {}), PredefinedSplit(folds)
        search = GridSearchCV(model, grid, cv=splits, refit=False, n_jobs=_processes(train))
        return _fitted(search, train.matrix, train.labels, train.weights).best_params_

    def _keep(self, model: "BaseEstimator", train: Examples) -> None:
        """Keeps a fitted estimator, and copies its weights into a linear state if the head can be saved."""
        self._model = model
        if np.max(getattr(model, "n_iter_", 0)) == getattr(model, "max_iter", None):
            log.warning("%s stopped at its limit of %d iterations.", type(model).__name__, model.max_iter)
        if self.joblib:
            import joblib

            with writing_output(Path(self.joblib), "train") as draft:
                joblib.dump(model, draft)
        if not self.can_be_saved:
            return
        if hasattr(model, "coefs_"):
            kernels, biases = list(model.coefs_), list(model.intercepts_)
        else:
            kernels, biases = [np.atleast_2d(model.coef_).T], [np.atleast_1d(model.intercept_)]
        if train.classes == 2:  # scikit-learn keeps the second class's score alone
            kernels[-1], biases[-1] = np.pad(kernels[-1], [(0, 0), (1, 0)]), np.pad(biases[-1], (1, 0))
        first, *layers = [
            {"kernel": np.ascontiguousarray(kernel, np.float32), "bias": bias.astype(np.float32)}
            for kernel, bias in zip(kernels, biases, strict=True)
        ]
        self.state = {"kernels": train.by_block(first["kernel"]), "bias": first["bias"], "layers": layers}


def _processes(train: Examples) -> int:
    """Returns how many processes a search uses. Threads would share LIBLINEAR's one random generator."""
    return cores() if train.matrix.size > _VALUES_WORTH_PROCESSES else 1


def _fitted(model: "BaseEstimator", matrix: Matrix, labels: np.ndarray, weights: np.ndarray) -> "BaseEstimator":
    with warnings.catch_warnings(action="ignore"):  # a search passes through settings that do not converge
        try:
            return model.fit(matrix, labels, **({"sample_weight": weights} if (weights != 1).any() else {}))
        except ValueError as error:
            raise UserError(f"scikit-learn cannot fit it: {' '.join(str(error).split())[:300]}") from None


def _scores(model: "BaseEstimator", examples: Examples) -> np.ndarray:
    if examples.task == Task.REGRESSION:
        return model.predict(examples.matrix)[:, None]
    if hasattr(model, "predict_proba"):
        return np.log(model.predict_proba(examples.matrix).clip(1e-12))
    return np.eye(examples.classes)[model.predict(examples.matrix)]


@HEADS.register("logistic_regression.v1")
@dataclasses.dataclass
class LogisticRegression(ScikitHead):
    """scikit-learn: logistic regression."""

    can_be_saved = True
    costs: tuple[float, ...] = (1.0,)  # the values of C to search

    def estimator(self, regression: bool) -> "BaseEstimator":
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression()


@HEADS.register("liblinear.v1")
@dataclasses.dataclass
class Liblinear(ScikitHead):
    """scikit-learn: LIBLINEAR's linear SVM or SVR, with a search over C."""

    tasks = _BOTH
    can_be_saved = True
    costs: tuple[float, ...] = PAPER_COSTS  # the values of C to search

    def estimator(self, regression: bool) -> "BaseEstimator":
        from sklearn.svm import LinearSVC, LinearSVR

        return LinearSVR() if regression else LinearSVC()


@HEADS.register("scikit_mlp.v1")
@dataclasses.dataclass
class ScikitMlp(ScikitHead):
    """scikit-learn: a multi-layer perceptron."""

    tasks = _BOTH
    can_be_saved = True
    hidden: tuple[int, ...] = (100,)  # the sizes of the hidden layers

    def estimator(self, regression: bool) -> "BaseEstimator":
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        return (MLPRegressor if regression else MLPClassifier)(hidden_layer_sizes=self.hidden)


@HEADS.register("rbf_svm.v1")
@dataclasses.dataclass
class RbfSvm(ScikitHead):
    """scikit-learn, for comparison: an SVM with an RBF kernel, with a search over C and gamma."""

    costs: tuple[float, ...] = tuple(10.0**power for power in range(-2, 11))  # the values of C to search
    gammas: tuple[float, ...] = tuple(10.0**power for power in range(-9, 4))  # the values of gamma to search

    def estimator(self, regression: bool) -> "BaseEstimator":
        from sklearn.svm import SVC

        return SVC(max_iter=1_000_000)  # with the largest costs it may never converge

    def grid(self, regression: bool) -> Grid:
        return {"C": self.costs, "gamma": self.gammas}


@HEADS.register("decision_tree.v1")
@dataclasses.dataclass
class DecisionTree(ScikitHead):
    """scikit-learn, for comparison: a decision tree."""

    tasks = _BOTH

    def estimator(self, regression: bool) -> "BaseEstimator":
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        return DecisionTreeRegressor() if regression else DecisionTreeClassifier()


@HEADS.register("random_forest.v1")
@dataclasses.dataclass
class RandomForest(ScikitHead):
    """scikit-learn, for comparison: a random forest, with a search over bootstrapping and the criterion."""

    tasks = _BOTH
    trees: int = 20
    search: bool = True  # whether to search over bootstrapping and the criterion

    def estimator(self, regression: bool) -> "BaseEstimator":
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        return (RandomForestRegressor if regression else RandomForestClassifier)(self.trees)

    def grid(self, regression: bool) -> Grid:
        criteria = ["squared_error"] if regression else ["gini", "entropy"]
        return {"bootstrap": [True, False], "criterion": criteria} if self.search else {}


@HEADS.register("ada_boost.v1")
@dataclasses.dataclass
class AdaBoost(ScikitHead):
    """scikit-learn, for comparison: AdaBoost."""

    tasks = _BOTH
    trees: int = 20

    def estimator(self, regression: bool) -> "BaseEstimator":
        from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor

        return (AdaBoostRegressor if regression else AdaBoostClassifier)(n_estimators=self.trees)
