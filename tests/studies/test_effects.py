"""A study's statistics agree with SciPy and statsmodels, and find nothing where there is nothing."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.multitest import multipletests

from lingtext.core.settings import Task
from lingtext.studies import effects
from lingtext.studies.distinctive import Column, Documents, contrasts, too_few

RANDOM = np.random.default_rng(0)
OWN, REST, MORE = RANDOM.normal(0.5, 1, (20, 6)), RANDOM.normal(0, 2, (20, 6)), RANDOM.gamma(2, size=(45, 6))


def test_the_tests_are_scipys():
    np.testing.assert_allclose(effects.compared(OWN, REST, True).p, stats.ttest_rel(OWN, REST).pvalue)
    both = [stats.ttest_ind(OWN, MORE, equal_var=is_equal).pvalue for is_equal in (True, False)]
    np.testing.assert_allclose(effects.compared(OWN, MORE, False).p, np.max(both, axis=0))


def test_a_correlation_and_its_interval_are_scipys():
    values, target = MORE[:, 1:] + MORE[:, :1], MORE[:, 0]
    found = effects.correlated(values - values.mean(axis=0), target - target.mean(), np.arange(45), 1)
    expected = stats.pearsonr(values, target[:, None], axis=0)
    np.testing.assert_allclose(found[:3], [expected.statistic, *expected.confidence_interval()])
    assert (found.p >= expected.pvalue * (1 - 1e-9)).all()


def test_the_regression_and_the_correction_are_those_of_statsmodels():
    design = np.column_stack([np.arange(45) < 15, np.ones(45), MORE[:, 0]])
    gaps, errors, freedom = effects.first_coefficient(design, MORE[:, 1:])
    fits = [sm.OLS(column, design).fit() for column in MORE[:, 1:].T]
    np.testing.assert_allclose([gaps, errors], np.transpose([(f.params[0], max(f.bse[0], f.HC3_se[0])) for f in fits]))
    assert freedom == fits[0].df_resid
    p = np.linspace(0.2, 0.001, 30) ** 2
    np.testing.assert_allclose(effects.holm(p), multipletests(p, method="holm")[1])


@pytest.mark.parametrize("is_paired", [True, False])
def test_an_effects_interval_covers_the_truth_19_times_in_20(is_paired):
    shared, own, rest = np.random.default_rng(1).normal(size=(3, 25, 4000))
    found = effects.compared(own + shared * is_paired + 1, rest + shared * is_paired, is_paired)
    truth = 1 / np.sqrt(1 + is_paired)
    assert 0.94 < np.mean((found.low < truth) & (truth < found.high)) < 0.975


def documents(values, units, gold, lengths=None, task=Task.CLASSIFICATION):
    columns = [Column("block", i, str(i)) for i in range(values.shape[1])]
    lengths = np.arange(len(units)) % 7 + 10 if lengths is None else lengths
    return Documents(columns, values, lengths, units, gold, [] if task == Task.REGRESSION else list("abc"), task)


@pytest.mark.parametrize("design", ["within groups", "by group", "no groups", "values"])
def test_shuffled_labels_give_a_finding_in_at_most_one_study_of_20(design):
    """The rows of a group are alike, and the features are skewed and mostly zero, as the rates of words are."""
    found = []
    for seed in range(200):
        random, units = np.random.default_rng(seed), np.arange(90) // (1 if design == "no groups" else 3)
        values = random.poisson(random.gamma(0.5, 2, (90, 40))[units]).astype(float)
        by_group = random.permutation(np.arange(units.max() + 1) % 3)[units]
        gold = random.permuted(np.tile([0, 1, 2], (30, 1)), axis=1).ravel() if design == "within groups" else by_group
        task = Task.REGRESSION if design == "values" else Task.CLASSIFICATION
        own = contrasts(documents(values, units, gold, task=task), "group")
        assert all(each.is_tested for each in own)
        found.append(
            [any((getattr(each, name).p < 0.05).any() for each in own) for name in ("plain", "at_equal_length")]
        )
    assert np.mean(found, axis=0).max() <= 0.05


def test_pairing_finds_what_the_groups_would_hide_and_length_explains_what_follows_from_it():
    random, units, gold = np.random.default_rng(0), np.arange(90) // 3, np.arange(90) % 3
    lengths = np.exp(4 + gold / 4 + random.normal(0, 0.3, 90))
    values = np.column_stack([random.normal(0, 10, 30)[units] + gold, np.log(lengths)]) + random.normal(0, 0.1, (90, 2))
    first = contrasts(documents(values, units, gold, lengths), "group")[0]
    assert first.design.startswith("paired within the 30 groups")
    assert (first.plain.effect < 0).all() and (first.plain.p < 0.001).all()
    assert first.at_equal_length.p[0] < 0.001 and first.at_equal_length.p[1] > 0.05


def test_too_few_groups_get_a_message_and_no_number():
    units = np.arange(45) // 5
    found = contrasts(documents(MORE, units, units % 3), "group")
    assert np.isnan([[*each.plain[1:], *each.at_equal_length] for each in found]).all()
    assert "too few groups to test" in too_few(found, "group")[0]
