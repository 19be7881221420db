"""What the two distributions ship and import. .ci/light tests the light one in an environment of its own."""

import configparser
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from light_install import ABSENT

import lingtext

ROOT = Path(__file__).parents[1]


def test_setup_cfg_ships_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("lingtext/**/*.py")}
    assert set(setup["options"]["packages"].split()) == packages | {"lingtext.configs"}


@pytest.mark.slow
def test_loading_and_predicting_import_only_the_lower_layers(trained):
    code = "import json, sys, lingtext; lingtext.load(sys.argv[1]).predict(['good']); print(json.dumps([*sys.modules]))"
    modules = json.loads(subprocess.run([sys.executable, "-c", code, trained], capture_output=True, check=True).stdout)
    assert set(ABSENT) & set(modules) == set()

    layers = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]["layers"]
    upper = tuple(f"lingtext.{name}." for row in layers[: layers.index("inference")] for name in row.split(" | "))
    imported = {module for module in modules if f"{module}.".startswith(upper)}
    assert imported == set()


@pytest.mark.slow
def test_the_predict_command_imports_nothing_of_training(trained, write):
    code = "import sys; from lingtext.main import execute; assert not execute(sys.argv); print(*sys.modules)"
    command = [sys.executable, "-c", code, "predict", f"--workdir={trained}", f"--input={write('a.txt', 'good')}"]
    answer, modules = subprocess.check_output(command, text=True).splitlines()
    assert "label" in json.loads(answer)
    unwanted = (*(f"lingtext.{name}" for name in ("config", "heads", "training", "workflow")), "tabulate", *ABSENT)
    assert set(unwanted) & set(modules.split()) == set()


@pytest.mark.parametrize("verb", ["train", "prepare", "sweep", "features", "infodens"])
def test_without_jax_a_verb_that_trains_names_the_package(cli, monkeypatch, verb):
    monkeypatch.setitem(sys.modules, "jax", None)
    status, out, err = cli(verb)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert f"`lingtext {verb}` needs the whole lingtext package" in err


@pytest.mark.parametrize("name", ["TextClassifier", "TextFeatures", "prepare", "sweep", "train_and_evaluate"])
def test_without_jax_a_name_that_trains_names_the_package(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(lingtext.UserError, match=f"lingtext.{name} needs the whole lingtext package"):
        getattr(lingtext, name)
