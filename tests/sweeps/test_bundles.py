"""Trials that train as one program end as they would have alone."""

import logging
import signal
import types

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from lingtext import config as configs
from lingtext.core.errors import Stopped
from lingtext.core.storage import read_json, write_json
from lingtext.sweeps.placing import bundles
from lingtext.sweeps.space import Space
from lingtext.sweeps.trials import Trial, run_trials
from lingtext.training.bundle import Bundle
from lingtext.workflow.run import train_and_evaluate

QUIET = {"log.tensorboard": False, "log.report": False}


def trials_of(folder, settings, changes, seeds=(0,)):
    write_json(folder / "sweep.json", {"config": settings.to_dict()})
    for number, setting in enumerate(changes):
        (folder / f"trials/{number:03}").mkdir(parents=True)
        write_json(folder / f"trials/{number:03}/setting.json", setting)
    return [[Trial(folder, number, seed) for seed in seeds] for number in range(len(changes))]


@pytest.fixture(autouse=True)
def as_on_an_accelerator(monkeypatch):
    monkeypatch.setenv("LINGTEXT_KERNELS", "0")
    logger = logging.getLogger("lingtext")
    monkeypatch.setattr(logger, "propagate", logger.propagate)  # which a worker turns off for good


def assert_as_alone(trial, folder):
    alone = train_and_evaluate(trial.settings(), folder, dev_only=True)
    bundled = read_json(trial.folder / "results.json")
    assert bundled["best"] == alone["best"] and len(bundled["history"]) == len(alone["history"])
    for key in (lambda epoch: epoch["loss"], lambda epoch: epoch["dev"]["macro_f1"]):
        np.testing.assert_allclose(*([key(epoch) for epoch in run["history"]] for run in (bundled, alone)), rtol=1e-4)
    weights = (
        load_file(each / "heads" / alone["head"] / "model/weights.safetensors") for each in (trial.folder, folder)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *weights)
    return alone


@pytest.mark.slow
def test_each_member_has_its_own_seed_rates_and_stop_even_when_one_diverges(small, tmp_path, monkeypatch):
    settings = small(QUIET | {"train.optimizer": "sgd", "train.patience": 1, "train.max_epochs": 5})
    changes = [
        {"train.learning_rate": 0.3, "train.l2": 0.01, "train.decay_epochs": 4.0},
        {"train.learning_rate": 1e30},
        {"train.learning_rate": 1e-9, "model.dropout": 0.2},  # does not improve, so it stops early
        {"train.learning_rate": -1.0},
    ]
    trials = [Trial(tmp_path, own.number, own.number) for (own,) in trials_of(tmp_path, settings, changes)]

    train_epoch, epochs = Bundle.train_epoch, []

    def stopped_in_second_epoch(self, numbers, *rest):
        epochs.append(numbers)
        if len(epochs) == 2:
            signal.raise_signal(signal.SIGTERM)
        return train_epoch(self, numbers, *rest)

    monkeypatch.setattr(Bundle, "train_epoch", stopped_in_second_epoch)
    with pytest.raises(Stopped):
        run_trials(trials)
    first, diverged, stopped, refused = run_trials(trials)
    assert epochs == [[0, 0, 0], [1, 0, 1], [2, 0], [3, 0]]  # the third had ended before the signal was heeded
    assert first == stopped == "" and "Training diverged" in diverged and "must be above 0" in refused
    assert len(assert_as_alone(trials[0], tmp_path / "first")["history"]) == 4
    assert len(assert_as_alone(trials[2], tmp_path / "third")["history"]) == 2


@pytest.mark.slow
def test_a_sweep_spreads_bundles_of_sparse_heads_over_its_workers(cli, tmp_path):
    data = [f"--{split}=demo:{split}" for split in ("train", "dev", "test")]
    model = ["--config.features={'ngrams': {}}", "--config.heads={'svm': {'costs': (0.1, 1.0)}}"]
    steps = [f"--config.train.{pair}" for pair in ("batch_size=70", "steps_per_call=3", "max_epochs=2", "devices=1")]
    flags = [*data, *model, *steps, "--config.log.report=false", "--config.log.tensorboard=false"]
    budget = ["--over=train.learning_rate=0.01,0.05", "--seeds=2", "--workers=2", "--config.sweep.bundle=32"]
    assert cli("sweep", "--config=demo", *flags, *budget, f"--workdir={tmp_path}/s")[0] == 0
    logs = [path.read_text() for path in tmp_path.glob("s/trials/*/*.log")]
    assert len(logs) == 4 and all("Training a bundle of 2" in log and "Epoch 1:" not in log for log in logs)
    assert_as_alone(Trial(tmp_path / "s", 1, 1), tmp_path / "alone")


@pytest.mark.parametrize(
    ("accelerators", "workers", "size", "expected"),
    [
        (True, 1, 0, [6, 6]),
        (True, 4, 0, [3] * 4),
        (True, 1, 4, [3] * 4),
        (False, 1, 0, [1] * 12),
        (False, 1, 6, [6, 6]),
    ],
)
def test_only_trials_of_one_shape_are_bundled(small, tmp_path, accelerators, workers, size, expected):
    over = {"sweep.over.model.word_features": "true,false", "sweep.over.train.l2": "0,0.1", "sweep.seeds": 3}
    space = Space(small(over))
    by_setting = trials_of(tmp_path, small(), [space.setting(number, []) for number in range(4)], space.seeds)
    found = list(bundles(by_setting, space, size, types.SimpleNamespace(have_accelerators=accelerators, count=workers)))
    assert list(map(len, found)) == expected and len({trial for bundle in found for trial in bundle}) == 12
    assert all(len({trial.settings().model.word_features for trial in bundle}) == 1 for bundle in found)


def test_heads_without_a_network_are_not_bundled(tmp_path):
    settings = configs.settings_of(configs.load("default", {"sweep.seeds": 3}))
    workers = types.SimpleNamespace(have_accelerators=True, count=1)
    assert (
        list(map(len, bundles(trials_of(tmp_path, settings, [{}], range(3)), Space(settings), 0, workers))) == [1] * 3
    )
