"""scikit-learn's estimator checks. They pass matrices of numbers, so adapters spell each row out as a text."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import DataConversionWarning, SkipTestWarning
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator, estimator_checks_generator
from sklearn.utils.validation import validate_data

from lingtext import TextClassifier, TextFeatures, TextRegressor, UserError

CONFIG = {"features": {"ngrams": {"orders": 1}}, "heads": {"stack": {"costs": 3.0, "folds": 2, "refit": True}}}
TEXTS = [f"{word} number {i}" for i in range(20) for word in ("tea", "pie", "park")]

# These are about the columns or the type of a matrix of numbers.
NOT_APPLICABLE = {
    *("check_n_features_in", "check_n_features_in_after_fitting", "check_complex_data", "check_dtype_object"),
    *("check_estimators_empty_data_messages", "check_fit1d", "check_fit2d_predict1d"),
    # Repeating a row also changes the IDF and the rows that dev and the folds get, which a weight does not.
    "check_sample_weight_equivalence_on_dense_data",
}


class Spelling:
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array, tags.input_tags.two_d_array = False, True
        return tags

    def spelt(self, X, reset=False):
        if sparse.issparse(X):
            return X
        halves = validate_data(self, 2 * np.asarray(X, float), reset=reset, skip_check_array=True).round()
        return [" ".join(f"x{i}is{x:.0f}".replace("-", "minus") for i, x in enumerate(row)) for row in halves]

    def _rows(self, X, others):
        return super()._rows(self.spelt(X), others)


class Classifier(Spelling, TextClassifier):
    def fit(self, X, y, sample_weight=None):
        return super().fit(self.spelt(X, reset=True), y, sample_weight)


class Regressor(Spelling, TextRegressor):
    def fit(self, X, y, sample_weight=None):
        return super().fit(self.spelt(X, reset=True), y, sample_weight)


class Features(Spelling, TextFeatures):
    def fit_transform(self, X, y=None, groups=None):
        return super().fit_transform(self.spelt(X, reset=True), y, groups)


CHECKS = [
    pytest.param(estimator, check, id=f"{type(estimator).__name__} {check.func.__name__}")
    for adapter in (Classifier, Regressor, Features)
    for estimator, check in estimator_checks_generator(adapter(CONFIG))
    if check.func.__name__ not in NOT_APPLICABLE and "readonly_memmap" not in check.keywords
]


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_a_check_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [TextClassifier(), TextRegressor(), TextFeatures()], ids=repr)
def test_the_tags_say_that_the_input_is_texts(estimator):
    tags = get_tags(estimator).input_tags
    assert (tags.string, tags.one_d_array, tags.two_d_array, tags.sparse) == (True, True, False, False)
    with pytest.warns(SkipTestWarning):
        check_estimator(estimator)


def test_a_column_of_labels_is_a_vector():
    with pytest.warns(DataConversionWarning):
        model = TextClassifier(CONFIG).fit(TEXTS, pd.DataFrame({"kind": ["drink", "food", "place"] * 20}))
    assert model.predict(["pie", "tea"]).tolist() == ["food", "drink"]


@pytest.mark.parametrize(
    "y", [[0, 0.5, 1], np.array([0, 0.5, 1], object), [[0.5], [0, 1], []], [0, 1, np.inf]], ids=str
)
def test_fractions_are_no_classes(y):
    with pytest.raises(UserError, match="continuous.*TextRegressor"):
        TextClassifier(CONFIG).fit(TEXTS[:3], y)


def test_whole_floats_are_classes_and_a_failed_fit_leaves_the_model_as_it_was():
    model = TextClassifier(CONFIG).fit(TEXTS, [1.0, 2.0, np.nan] * 20)
    with pytest.raises(UserError, match="60 texts, but 2 labels"):
        model.fit(TEXTS, ["a", "b"])
    assert model.predict(["pie", "tea"]).tolist() == [2.0, 1.0]
