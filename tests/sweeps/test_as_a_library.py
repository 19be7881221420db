"""A sweep leaves the state of the program that calls it as it was."""

import os

import optuna
import pytest

import lingtext
from lingtext import config as configs
from lingtext.sweeps.space import Space


def test_environment_variables_last_only_as_long_as_the_sweep(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    before = dict(os.environ)

    def prepare(_):
        raise lingtext.UserError(f"preallocation is {os.environ['XLA_PYTHON_CLIENT_PREALLOCATE']}")

    monkeypatch.setattr("lingtext.sweeps.sweep.prepare", prepare)
    with pytest.raises(lingtext.UserError, match="preallocation is false"):
        lingtext.sweep(configs.load("demo", {"sweep.seeds": 2}), tmp_path)
    assert dict(os.environ) == before


def test_a_search_keeps_optunas_verbosity():
    settings = configs.settings_of(configs.load("demo", {"sweep.over.model.filters": "int(1,3)", "sweep.trials": 2}))
    optuna.logging.set_verbosity(optuna.logging.INFO)
    assert Space(settings).setting(0, [])["model.filters"] in (1, 2, 3)
    assert optuna.logging.get_verbosity() == optuna.logging.INFO
