import json

import numpy as np
import pytest

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.data.sources import Source
from lingtext.extraction.dataset import Dataset
from lingtext.features.values import Features
from lingtext.heads import Ensemble, heads_of
from lingtext.training.ensembles import fit_mix
from lingtext.workflow import run
from lingtext.workflow.run import train_and_evaluate

ROWS = list(Source("demo:test").examples())


@pytest.fixture(scope="module")
def mixed(small, tmp_path_factory):
    heads = {"heads.softmax": {}, "heads.stack": {}, "heads.all": {"head": "ensemble", "seeds": 2}}
    train_and_evaluate(small(heads), folder := tmp_path_factory.mktemp("mixed"))
    return folder


def on_test(folder, head):
    return np.load(folder / f"heads/{head}/predictions/test.npy")


@pytest.mark.slow
def test_each_seed_is_a_model_of_its_own(mixed, trained):
    np.testing.assert_array_equal(on_test(mixed, "softmax"), on_test(trained, "softmax"))
    assert np.abs(on_test(mixed, "softmax") - on_test(mixed, "softmax_seed1")).max() > 0.1
    weights = json.loads((mixed / "results.json").read_text())["heads"]["all"]["chosen"]
    assert list(weights) == ["softmax", "softmax_seed1", "stack", "stack_seed1"]
    assert sum(weights.values()) == pytest.approx(1) and weights["softmax"] == weights["softmax_seed1"]


@pytest.mark.slow
def test_an_ensemble_is_saved_used_and_explained_as_one_model(mixed, tmp_path):
    lingtext.load(mixed, head="all").save(tmp_path / "model")
    model = lingtext.load(tmp_path / "model", head="all")
    assert lingtext.load(tmp_path / "model").head == "all"
    outputs = model.outputs(ROWS)
    np.testing.assert_allclose(outputs, on_test(mixed, "all"), atol=1e-4)
    why = model.explain(ROWS[0][0])
    assert why.score == pytest.approx(np.log(why.probability / (1 - why.probability)), abs=1e-4)
    assert sum(each.contribution for each in why.features) == pytest.approx(why.score - why.baseline, abs=1e-4)
    assert len({each[:2] for each in why.features}) == len(why.features)
    with pytest.raises(UserError, match="cannot be pruned"):
        model.save(tmp_path / "small", prune=0.5)


@pytest.mark.slow
def test_an_ensemble_goes_on_to_new_rows(mixed, cli, tmp_path):
    lingtext.load(mixed, head="all").save(tmp_path / "model")
    status, _, errors = cli(f"--start_from={tmp_path / 'model'}", "--train=demo:train", f"--workdir={tmp_path / 'run'}")
    assert status == 0, errors
    assert lingtext.load(tmp_path / "run", head="all").predict(["I love it"]) == ["positive"]


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_a_member_that_only_guesses_gets_no_say(task):
    random = np.random.default_rng(0)
    truth = random.normal(size=(2000, 1 if task == "regression" else 3)).astype(np.float32)
    gold = {
        "classification": truth.argmax(axis=1),
        "multilabel": (truth > 0).astype(np.int8),
        "regression": truth[:, 0],
    }[task]
    data = Dataset([], list("abc") * (task != "regression"), {"dev": Features.of([], {}, np.zeros(2000), gold)})
    on_dev = {name: truth * (name != "noise") + random.normal(size=truth.shape) / 2 for name in ("one", "two", "noise")}
    settings, offsets = configs.settings_of({"task": task}), dict.fromkeys(on_dev, np.zeros(1))
    weights = fit_mix(settings, Ensemble(members=tuple(on_dev)), data, on_dev, offsets)[0]
    assert weights["noise"] < 0.05 and min(weights["one"], weights["two"]) > 0.4


def test_members_default_to_the_plain_head_and_must_be_savable():
    assert list(heads_of(configs.load("demo", {"heads.ensemble": {"seeds": 2}}))) == [
        "softmax",
        "softmax_seed1",
        "ensemble",
    ]
    with pytest.raises(UserError, match="heads that can be saved: stack"):
        heads_of(configs.load("default", {"heads.rbf_svm": {}, "heads.ensemble": {"members": ("rbf_svm",)}}))


@pytest.mark.slow
def test_a_lucky_seed_does_not_become_the_runs_head(tmp_path, monkeypatch):
    train_head = run.train_head

    def rigged(config, name, *rest):
        results = train_head(config, name, *rest)
        results["splits"]["dev"] |= dict.fromkeys(("accuracy", "macro_f1"), {"svm_seed1": 1, "svm": 0.5}.get(name, 0))
        return results

    monkeypatch.setattr(run, "train_head", rigged)
    values = {"data": {"train": "demo:train"}, "features": {"ngrams": {}}, "log": {"report": False}}
    config = configs.resolve(values, {"heads": {"svm": {}, "ensemble": {"seeds": 2}}})
    assert train_and_evaluate(config, tmp_path)["head"] == "svm"
