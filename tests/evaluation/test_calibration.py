import numpy as np
import pytest
from scipy.special import expit, softmax

from lingtext import config as configs
from lingtext.evaluation.calibration import Calibration, favour_of
from lingtext.evaluation.metrics import score_outputs


def drawn(rows=5000, prior=(0, 0, 0)):
    """Calibrated logits, and labels drawn from them."""
    random = np.random.default_rng(0)
    logits = random.normal(size=(rows, 3)) + prior
    return logits.astype(np.float32), (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("factor", [0.01, 1, 30])
def test_calibration_undoes_a_wrong_temperature(factor):
    logits, gold = drawn()
    calibration = Calibration().fitted((logits * factor, gold), "abc", configs.settings_of({}))
    assert calibration.scale * factor == pytest.approx(1, abs=0.05)


def test_a_small_dev_set_without_mistakes_leaves_some_doubt():
    logits, gold = np.float32([[1, 0], [0, 1]] * 3), np.array([0, 1] * 3)
    calibration = Calibration().fitted((logits, gold), "ab", configs.settings_of({}))
    assert softmax(calibration(logits)[0])[0] == pytest.approx(7 / 8, abs=0.005)


def test_offsets_favour_a_rare_class_when_the_metric_does():
    logits, gold = drawn(prior=(-1.5, 0, 0))
    config = configs.settings_of({"train": {"tune_offsets": True, "metric": "macro_recall"}})
    calibration = Calibration().fitted((logits, gold), "abc", config)
    assert calibration.offsets[0] > max(calibration.offsets[1:]) + 0.7
    np.testing.assert_allclose(softmax(calibration(logits), 1), softmax(logits, 1), atol=0.04)
    before, after = (
        score_outputs(gold, each, "abc", config.task)["macro_recall"] for each in (logits, calibration.margins(logits))
    )
    assert after > before + 0.03


def test_cutoffs_raise_f1_and_leave_classification_alone():
    random = np.random.default_rng(0)
    logits = random.normal(-2, 1, (3000, 3)).astype(np.float32)
    gold = (random.random(logits.shape) < 1 / (1 + np.exp(-logits))).astype(np.int8)
    config = configs.settings_of({"task": "multilabel", "train": {"tune_cutoff": True}})
    calibration = Calibration().fitted((logits, gold), "abc", config)
    before, after = (
        score_outputs(gold, each, "abc", config.task)["micro_f1"] for each in (logits, calibration.margins(logits))
    )
    assert after > before + 0.15
    # With calibrated probabilities, F1 is highest at a threshold of half of itself.
    assert calibration.offsets == pytest.approx([np.log(2 / after - 1)] * 3, abs=0.25)
    assert expit(calibration(logits)).mean(axis=0) == pytest.approx(gold.mean(axis=0), abs=0.002)
    single = configs.settings_of({"train": {"tune_cutoff": True}})
    assert not any(Calibration().fitted(drawn(prior=(-1.5, 0, 0)), "abc", single).offsets)


@pytest.mark.parametrize("has_dev", [False, True])
def test_class_weights_move_the_decision_and_not_the_probabilities(has_dev):
    logits, gold = drawn(prior=(-2, 0, 0))
    config = configs.settings_of({"train": {"class_weights": "balanced"}})
    favour = favour_of(config, gold, "abc")
    weighted = (logits + favour).astype(np.float32)  # the best outputs under the weighted loss
    calibration = Calibration().favouring(favour)
    calibration = calibration.fitted((weighted, gold), "abc", config) if has_dev else calibration
    np.testing.assert_allclose(softmax(calibration(weighted), 1), softmax(logits, 1), atol=0.04)
    np.testing.assert_array_equal(calibration.margins(weighted).argmax(axis=1), weighted.argmax(axis=1))
