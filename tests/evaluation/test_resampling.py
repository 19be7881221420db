import numpy as np
import pytest

from lingtext import UserError
from lingtext.core.settings import Task
from lingtext.evaluation.metrics import METRICS
from lingtext.evaluation.scored import Kinship, ScoredSplit
from lingtext.report.comparing import compare


def by_group(right, size):
    """Each group's rows are all right, or all wrong."""
    right, units = np.repeat(right, size), np.repeat(np.arange(len(right), dtype=np.uint64), size)
    kinship = Kinship.of_new_rows(units, has_groups=True)
    return ScoredSplit(Task.CLASSIFICATION, "", ["a", "b"], 0 * right, np.eye(2)[1 - right], kinship=kinship)


@pytest.mark.parametrize("task", Task)
def test_the_sums_of_a_resample_give_the_metrics_of_its_rows(task):
    random = np.random.default_rng(0)
    outputs = random.normal(size=(50, 1 if task == Task.REGRESSION else 3))
    gold = {
        Task.CLASSIFICATION: random.integers(4, size=50),
        Task.MULTILABEL: random.integers(2, size=(50, 4)),
        Task.REGRESSION: 1e5 + outputs[:, 0] + random.normal(size=50),
    }[task]
    labels = [] if task == Task.REGRESSION else ["negative", "neutral", "positive", "unseen"]
    scored, rows = ScoredSplit(task, "", labels, gold, outputs), random.integers(50, size=50)
    found = (tally := scored.tally()).metrics(np.bincount(rows, minlength=50)[None] @ tally.terms)
    assert {name: found[name][0] for name in METRICS[task]} == {
        name: pytest.approx(scored.scores(rows)[name]) for name in METRICS[task]
    }


def test_an_interval_is_as_wide_as_the_groups_make_it():
    right = np.arange(40) % 4 > 0
    single, fifty = (by_group(1 * right, size).summary() for size in (1, 50))
    assert fifty["intervals"]["accuracy"] == pytest.approx(single["intervals"]["accuracy"], abs=0.03)
    assert np.diff(fifty["intervals"]["accuracy"]) > 0.25 and fifty["groups"] == 40


@pytest.mark.parametrize("seed", range(3))
def test_with_many_rare_classes_an_interval_holds_its_score(seed):
    random, gold = np.random.default_rng(seed), np.arange(400)
    answers = np.where(random.random(400) < 0.5, gold, random.permutation(gold))
    scores = ScoredSplit(Task.CLASSIFICATION, "", list(map(str, gold)), gold, np.eye(400)[answers]).summary()
    assert all(low < scores[metric] < high for metric, (low, high) in scores["intervals"].items())


@pytest.mark.slow
def test_equally_good_models_seldom_seem_to_differ_on_few_groups():
    random = np.random.default_rng(0)
    pairs = [[[by_group(random.integers(2, size=12), 20)] for _ in range(2)] for _ in range(100)]
    assert np.mean([compare(*pair)["accuracy"].p < 0.05 for pair in pairs]) < 0.1


def test_too_few_groups_get_no_interval_and_no_test():
    scored = by_group(np.array([1, 0, 1]), 100)
    assert scored.summary()["intervals"] == {}
    with pytest.raises(UserError, match="at least 5 groups"):
        compare([scored], [scored])
