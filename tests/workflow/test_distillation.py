import shutil

import numpy as np
import pytest

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.inference.classifier import Classifier
from lingtext.text.needs import Need
from lingtext.workflow.run import prepare, train_and_evaluate

TRAIN, TEST = (list(Source(f"demo:{split}").texts()) for split in ("train", "test"))
FEW = {f"data.{split}": f"demo:{split}" for split in ("train", "dev", "test")} | {"data.train_rows": 30}


@pytest.fixture
def unlabelled(write):
    return str(write("unlabelled.txt", "\n".join(TRAIN + TEST[:5])))


def test_the_teachers_probabilities_become_the_targets(linear, small, unlabelled, monkeypatch):
    own = FEW | {"distil.teacher": str(linear), "distil.texts": unlabelled}
    store, teacher = prepare(small(own | {"distil.weight": 0.5})), lingtext.load(linear)
    assert store.survey["outside"] == {"distil": {"rows": 450, "held_out": 5, "copies": 30, "held_out_left": 0}}
    np.testing.assert_allclose(store.probabilities["train"][30:], teacher.predict_proba(TRAIN[30:]), atol=1e-5)
    train = store.splits["train"]
    np.testing.assert_array_equal(store.probabilities["train"][:30], np.eye(3)[train.labels[:30]])
    assert train.weights[-1] == pytest.approx(train.weights[0] / 2)
    assert (
        prepare(small(own | {"distil.temperature": 4})).probabilities["train"][30:].max()
        < store.probabilities["train"][30:].max()
    )

    monkeypatch.setattr(Classifier, "shard_outputs", lambda *_: pytest.fail("a text was labelled twice"))
    assert len(prepare(small(own | {"distil.rows": 100})).splits["train"].labels) == 130


@pytest.mark.slow
@pytest.mark.parametrize("student", ["default", "fast"])
def test_a_student_gains_and_then_needs_no_teacher(linear, unlabelled, tmp_path, student):
    teacher = shutil.copytree(linear, tmp_path / "teacher")
    plain = (
        FEW | {"train.devices": 1, "log.report": False} | ({"heads.stack.refit": False} if student == "default" else {})
    )
    alone = train_and_evaluate(configs.load(student, plain), tmp_path / "alone")
    own = {"distil.teacher": str(teacher), "distil.texts": unlabelled}
    taught = train_and_evaluate(configs.load(student, plain | own), tmp_path / "taught")
    assert taught["splits"]["test"]["accuracy"] > alone["splits"]["test"]["accuracy"] + 0.1
    shutil.rmtree(teacher)
    scores = lingtext.load(tmp_path / "taught").evaluate(Source("demo:test").examples())
    assert scores["accuracy"] == taught["splits"]["test"]["accuracy"]


def test_vectors_that_learn_from_train_follow_the_teachers_rows(small, unlabelled):
    plain = {"vectors.source": "skipgram"}
    own = plain | {"distil.teacher": "any", "distil.texts": unlabelled}
    assert len({Toolbox(small(each)).digest(Need("vectors")) for each in (plain, own, own | {"distil.rows": 9})}) == 3


def test_a_teacher_that_has_seen_the_test_set_is_refused(linear, small, unlabelled):
    own = {"distil.teacher": str(linear), "distil.texts": unlabelled, "data.more_tests.later": "demo:dev"}
    with pytest.raises(UserError, match="has learnt from 90 of the 90 texts of later"):
        prepare(small(own))


def test_folds_of_rows_that_the_teacher_has_learnt_are_refused_at_once(linear, small, unlabelled):
    with pytest.raises(UserError, match="480 texts of data.train, which the folds score"):
        prepare(small({"distil.teacher": str(linear), "distil.texts": unlabelled, "data.folds": 3}))


@pytest.mark.slow
@pytest.mark.parametrize("refit", [False, True])
def test_dev_is_not_held_out_if_the_teacher_has_learnt_it(refit, unlabelled, tmp_path):
    train_and_evaluate(configs.load("default", FEW | {"heads.stack.refit": refit}), tmp_path / "teacher")
    own = {"distil.teacher": str(tmp_path / "teacher"), "distil.texts": unlabelled}
    results = train_and_evaluate(configs.load("default", FEW | own), tmp_path / "student")
    assert results["splits"]["dev"].get("copies", 0) == 90 * refit


@pytest.mark.parametrize(("task", "labels"), [("regression", ("1", "-1")), ("multilabel", ("a,b", "c"))])
def test_a_config_as_teacher_is_trained_on_the_same_data(cli, write, tmp_path, monkeypatch, task, labels):
    monkeypatch.chdir(tmp_path)
    rows = "".join(
        f"{word} {i}\t{label}\n" for i in range(30) for word, label in zip(("up", "down"), labels, strict=True)
    )
    write("train.tsv", f"text\tlabel\n{rows}")
    write("more.txt", "".join(f"up high {i}\ndown low {i}\n" for i in range(50)))
    distil = ("--config.distil.teacher=default", "--config.distil.texts=more.txt")
    status, _, errors = cli("--train=train.tsv", f"--task={task}", "--workdir=run", *distil)
    assert status == 0, errors
    assert len(list(tmp_path.glob("runs/default-*/results.json"))) == 1
    high, low, blank = lingtext.load("run").predict(["high", "low", ""])
    assert high - 0.1 > blank > low + 0.1 if task == "regression" else (high, low) == (["a", "b"], ["c"])
