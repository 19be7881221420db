"""The scikit-learn classifiers and regressors that INFODENS offers, with its settings."""

import dataclasses
import itertools
import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from lingtext.core.errors import UserError
from lingtext.core.parallel import cores
from lingtext.core.progress import progress
from lingtext.heads.flax_heads import PAPER_COSTS
from lingtext.heads.head import HEADS, Examples, MatrixHead, linear_scores

log = logging.getLogger(__name__)

_BOTH = ("classification", "regression")
_VALUES_WORTH_PROCESSES = 1_000_000


@dataclasses.dataclass
class ScikitHead(MatrixHead):
    """Wraps an estimator. It searches `grid` on dev, or without dev by cross-validation."""

    can_be_saved = False

    folds: int = 5
    joblib: str = ""  # a file to dump the fitted estimator to, which lingtext itself never loads

    def estimator(self, regression: bool) -> Any:
        raise NotImplementedError

    def grid(self, regression: bool) -> dict[str, Any]:
        return {}

    def check(self) -> None:
        if self.folds < 2 or min(getattr(self, "costs", [1]), default=0) <= 0:
            raise UserError("folds must be at least 2, and any costs above 0.")

    def fit(self, train: Examples, judge: Callable[[Callable[[Examples], np.ndarray]], float] | None) -> None:
        grid = self.grid(not train.classes)
        settings = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        if len(settings) == 1 or judge is None:
            self.chosen = settings[0] if len(settings) == 1 else self._cross_validated(train, grid)
            self.fit_again(train)
            return
        from sklearn.utils.parallel import Parallel, delayed

        jobs = (
            delayed(_fitted)(self._made(train, each), train.matrix, train.labels, train.weights) for each in settings
        )
        fitted = progress("Searching", Parallel(_processes(train), return_as="generator")(jobs), total=len(settings))
        self.chosen, model = max(zip(settings, fitted, strict=True), key=lambda pair: judge(_scorer(pair[1])))
        self._keep(model, train)

    def fit_again(self, everything: Examples) -> None:
        model = _fitted(self._made(everything, self.chosen), everything.matrix, everything.labels, everything.weights)
        self._keep(model, everything)

    def scores(self, examples: Examples) -> np.ndarray:
        if self.can_be_saved:
            return linear_scores(self.state, examples)
        return _scorer(self._model)(examples)

    def _made(self, train: Examples, settings: dict[str, Any]) -> Any:
        model = self.estimator(not train.classes).set_params(**settings)
        return model.set_params(random_state=self.seed) if "random_state" in model.get_params() else model

    def _cross_validated(self, train: Examples, grid: dict[str, Any]) -> dict[str, Any]:
        from sklearn.model_selection import GridSearchCV

        folds = min(self.folds, np.bincount(train.labels).max() if train.classes else len(train.labels) // 2)
        if folds < 2:
            raise UserError("there are too few rows to search by cross-validation. Give a dev set.")
        search = GridSearchCV(self._made(train, {}), grid, cv=folds, refit=False, n_jobs=_processes(train))
        return _fitted(search, train.matrix, train.labels, train.weights).best_params_

    def _keep(self, model: Any, train: Examples) -> None:
        self._model = model
        if np.max(getattr(model, "n_iter_", 0)) == getattr(model, "max_iter", None):
            log.warning("%s stopped at its limit of %d iterations.", type(model).__name__, model.max_iter)
        if self.joblib:
            import joblib

            joblib.dump(model, self.joblib)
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
    """Processes, since LIBLINEAR's threads would share one random generator."""
    return cores() if train.matrix.size > _VALUES_WORTH_PROCESSES else 1


def _fitted(model: Any, matrix: Any, labels: np.ndarray, weights: np.ndarray) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a search passes through settings that do not converge
        try:
            return model.fit(matrix, labels, **({"sample_weight": weights} if (weights != 1).any() else {}))
        except ValueError as error:
            raise UserError(f"scikit-learn cannot fit it: {' '.join(str(error).split())[:300]}") from None


def _scorer(model: Any) -> Callable[[Examples], np.ndarray]:
    def scores(examples: Examples) -> np.ndarray:
        if not examples.classes:
            return model.predict(examples.matrix)[:, None]
        if hasattr(model, "predict_proba"):
            return np.log(model.predict_proba(examples.matrix).clip(1e-12))
        return np.eye(examples.classes)[model.predict(examples.matrix)]

    return scores


@HEADS.register("logistic_regression.v1")
@dataclasses.dataclass
class LogisticRegression(ScikitHead):
    """scikit-learn: logistic regression."""

    can_be_saved = True
    costs: tuple[float, ...] = (1.0,)

    def estimator(self, regression: bool) -> Any:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression()

    def grid(self, regression: bool) -> dict[str, Any]:
        return {"C": self.costs}


@HEADS.register("liblinear.v1")
@dataclasses.dataclass
class Liblinear(ScikitHead):
    """scikit-learn: LIBLINEAR's linear SVM or SVR, with a search over C."""

    tasks = _BOTH
    can_be_saved = True
    costs: tuple[float, ...] = PAPER_COSTS

    def estimator(self, regression: bool) -> Any:
        from sklearn.svm import LinearSVC, LinearSVR

        return LinearSVR() if regression else LinearSVC()

    def grid(self, regression: bool) -> dict[str, Any]:
        return {"C": self.costs}


@HEADS.register("scikit_mlp.v1")
@dataclasses.dataclass
class ScikitMlp(ScikitHead):
    """scikit-learn: a multi-layer perceptron."""

    tasks = _BOTH
    can_be_saved = True
    hidden: tuple[int, ...] = (100,)

    def estimator(self, regression: bool) -> Any:
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        return (MLPRegressor if regression else MLPClassifier)(hidden_layer_sizes=self.hidden)


@HEADS.register("rbf_svm.v1")
@dataclasses.dataclass
class RbfSvm(ScikitHead):
    """scikit-learn, for comparison: an SVM with an RBF kernel, with a search over C and gamma."""

    costs: tuple[float, ...] = tuple(10.0**power for power in range(-2, 11))
    gammas: tuple[float, ...] = tuple(10.0**power for power in range(-9, 4))

    def estimator(self, regression: bool) -> Any:
        from sklearn.svm import SVC

        return SVC(max_iter=1_000_000)  # with the largest costs it may never converge

    def grid(self, regression: bool) -> dict[str, Any]:
        return {"C": self.costs, "gamma": self.gammas}


@HEADS.register("decision_tree.v1")
@dataclasses.dataclass
class DecisionTree(ScikitHead):
    """scikit-learn, for comparison: a decision tree."""

    tasks = _BOTH

    def estimator(self, regression: bool) -> Any:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        return DecisionTreeRegressor() if regression else DecisionTreeClassifier()


@HEADS.register("random_forest.v1")
@dataclasses.dataclass
class RandomForest(ScikitHead):
    """scikit-learn, for comparison: a random forest, with a search over bootstrapping and the criterion."""

    tasks = _BOTH
    trees: int = 20
    search: bool = True

    def estimator(self, regression: bool) -> Any:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        return (RandomForestRegressor if regression else RandomForestClassifier)(self.trees)

    def grid(self, regression: bool) -> dict[str, Any]:
        criteria = ["squared_error"] if regression else ["gini", "entropy"]
        return {"bootstrap": [True, False], "criterion": criteria} if self.search else {}


@HEADS.register("ada_boost.v1")
@dataclasses.dataclass
class AdaBoost(ScikitHead):
    """scikit-learn, for comparison: AdaBoost."""

    tasks = _BOTH
    trees: int = 20

    def estimator(self, regression: bool) -> Any:
        from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor

        return (AdaBoostRegressor if regression else AdaBoostClassifier)(n_estimators=self.trees)
