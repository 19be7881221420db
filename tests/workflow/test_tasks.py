"""Several labels, weights, and going on from a trained model."""

import json

import numpy as np
import pytest
from learnt import saved_network

import lingtext
from lingtext import config as configs
from lingtext.training import matrices
from lingtext.workflow.run import prepare, train_and_evaluate

FLAX = {"learning_rate": 0.3, "batch_size": 16, "max_epochs": 6}
TOPICS = {"drink": "tea", "food": "pie", "place": "park"}


def config_of(path, heads, **overrides):
    values = {"data": {"train": str(path)}, "features": {"ngrams": {}}, "heads": heads, "train": {"devices": 1}}
    return configs.resolve(values, overrides)


def mixtures(write, cell):
    chosen = [[topic for bit, topic in enumerate(TOPICS) if (1 + i % 7) >> bit & 1] for i in range(140)]
    rows = [
        {"text": " ".join([f"n{i}", *map(TOPICS.get, topics)]), "label": cell(topics)}
        for i, topics in enumerate(chosen)
    ]
    return write("rows.jsonl", "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("cell", [list, "; ".join, "|".join, repr], ids=["list", "semicolons", "bars", "python"])
def test_every_form_of_several_labels(write, cell):
    store = prepare(config_of(mixtures(write, cell), {}, **{"task": "multilabel", "data.dev_share": 0}))
    assert store.labels == list(TOPICS)
    assert store.splits["train"].labels[:3].tolist() == [[1, 0, 0], [0, 1, 0], [1, 1, 0]]


@pytest.mark.slow
def test_several_labels_from_training_to_prediction(write, tmp_path, cli):
    path, heads = mixtures(write, list), {"stack": {"refit": True}, "softmax": FLAX, "svm": FLAX | {"costs": 1.0}}
    results = train_and_evaluate(config_of(path, heads, task="multilabel"), tmp_path / "run")
    for head in heads:
        assert results["heads"][head]["splits"]["dev"]["micro_f1"] > 0.9
        assert lingtext.load(tmp_path / "run", head=head).predict(["tea park", "pie"]) == [["drink", "place"], ["food"]]
    flags = [f"--workdir={tmp_path}/run", "--head=stack"]
    new = write("new.txt", "__label__drink __label__new tea\n")
    assert json.loads(cli("predict", *flags, f"--input={new}")[1])["labels"] == ["drink"]
    scores = json.loads(cli("eval", *flags, f"--input={new}")[1])
    assert (scores["accuracy"], scores["micro_f1"], scores["classes"]["new"]["recall"]) == (0, pytest.approx(2 / 3), 0)
    assert "Use --task=multilabel" in cli(f"--train={path}", f"--workdir={tmp_path}/other")[2]


@pytest.mark.slow
@pytest.mark.parametrize("head", [{"stack": {}}, {"softmax": FLAX}, {"liblinear": {"costs": 1.0}}], ids=str)
@pytest.mark.parametrize("weights", [{"data.weight": "w"}, {"train.class_weights": "Rare=9"}], ids=str)
def test_weights_outvote_numbers(write, tmp_path, head, weights):
    rows = "".join(f"torn,{'rare,9' if i % 4 == 0 else 'common,1'}\n" for i in range(64))
    config = config_of(write("rows.csv", "text,label,w\n" + rows), head, **{"data.dev_share": 0} | weights)
    train_and_evaluate(config, tmp_path / "run")
    assert lingtext.load(tmp_path / "run").predict(["torn"]) == ["rare"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [[], ["--config=demo", "--config.model.filters=8", "--config.train.devices=1", "--config.features.ngrams={}"]],
    ids=["the stack", "lingCNN with a bag"],
)
def test_going_on_learns_a_new_label_and_keeps_the_old(write, cli, tmp_path, flags):
    def rows(name, **words):
        return write(
            name, "note,kind\n" + "".join(f"{w} {i},{label}\n" for label, w in words.items() for i in range(20))
        )

    first = rows("old.csv", drink="green tea", food="meat pie", sport="ball game")
    assert cli(f"--train={first}", "--text=note", "--label=kind", *flags, f"--workdir={tmp_path}/old")[0] == 0
    assert cli("export", f"--workdir={tmp_path}/old", f"--output={tmp_path}/model")[0] == 0
    second = rows("new.csv", animal="wild fox", drink="black coffee", food="meat pie")
    status, _, err = cli(f"--train={second}", f"--start_from={tmp_path}/model", f"--workdir={tmp_path}/new")
    assert status == 0, err
    texts = ["wild fox", "black coffee", "green tea", "meat pie", "ball game"]
    assert lingtext.load(tmp_path / "new").predict(texts) == ["animal", "drink", "drink", "food", "sport"]
    changed = [f"--train={second}", f"--start_from={tmp_path}/model", "--config.text.lowercase=false"]
    assert "text.lowercase is False, but must stay True" in cli(*changed)[2]


def test_the_defaults_adapt_to_many_rows_and_many_classes(write, tmp_path, monkeypatch):
    monkeypatch.setattr(matrices, "MOST_DENSE_WEIGHTS", 200)
    path = write("rows.csv", "text,label\n" + "".join(f"w{i % 10} n{i},{i % 10}\n" for i in range(300)))
    results = train_and_evaluate(config_of(path, {"stack": {"search_rows": 100}}), tmp_path / "run")
    assert results["splits"]["dev"]["accuracy"] == 1
    assert saved_network(tmp_path / "run", "stack")["inputs"][0]["kernels"][0].shape == (20, 10)


def test_the_interval_is_that_of_a_binomial():
    from lingtext.evaluation.scored import ScoredSplit

    gold, outputs = np.zeros(400, np.int32), np.eye(2)[[0] * 320 + [1] * 80]
    for task, labels in (("classification", gold), ("multilabel", np.eye(2, dtype=np.int8)[gold])):
        low, high = ScoredSplit(task, "", ["a", "b"], labels, outputs).summary()["intervals"]["accuracy"]
        assert (low, high) == pytest.approx((0.8 - 1.96 * 0.02, 0.8 + 1.96 * 0.02), abs=0.008)


def test_a_dev_set_drawn_from_train_keeps_its_weights_for_the_refit(write, tmp_path, cli):
    rows = [f"tea n{i},{'junk,0' if i % 4 else 'drink,4'}" for i in range(200)] + [
        f"pie n{i},food,8" for i in range(50)
    ]
    path = write("rows.csv", "\n".join(["text,label,w", *rows]))
    config = config_of(path, {"logistic_regression": {"refit": True}}, **{"data.weight": "w", "data.dev_share": 0.4})
    store = prepare(config)
    for split in store.splits.values():
        np.testing.assert_allclose(split.weights, np.array([4, 8, 0])[split.labels] / 2.4, rtol=1e-6)
    train_and_evaluate(config, tmp_path / "run")
    assert lingtext.load(tmp_path / "run").predict(["tea"]) == ["drink"]
    assert json.loads(cli("eval", f"--workdir={tmp_path}/run", "--split=dev")[1])["examples"] == 100


def test_evaluate_takes_labels_as_python_holds_them(write, tmp_path):
    train_and_evaluate(config_of(mixtures(write, list), {"stack": {}}, task="multilabel"), tmp_path / "run")
    model, forms = lingtext.load(tmp_path / "run"), [list, tuple, set, np.array]
    scores = model.evaluate([("tea pie", form(["drink", "food"])) for form in forms] + [("park", None)])
    assert (scores["examples"], scores["micro_f1"], list(scores["classes"])) == (4, 1, list(TOPICS))
