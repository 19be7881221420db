"""Class weights and offsets that are tuned for F1 change which label is given, and never the probabilities."""

import json

import numpy as np
import pytest
from related_rows import NO_HELD_OUT, write_rows

import lingtext
from lingtext import config as configs

# How often a text with each word has the rare label.
SHARES = {"never": 0.02, "seldom": 0.1, "often": 0.35}
TEXTS = [f"{word} today" for word in SHARES]


def rows(task, count, seed):
    random = np.random.default_rng(seed)
    words = random.choice(list(SHARES), count, p=[0.5, 0.3, 0.2])
    cells = ("common", "rare") if task == "classification" else ("[]", '["rare", "scarce"]')
    return [(f"{word} {seed}x{i}", cells[int(random.random() < SHARES[word])]) for i, word in enumerate(words)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "task, keys",
    [
        ("classification", {"train.class_weights": "balanced"}),
        ("classification", {"train.tune_offsets": True}),
        ("classification", {"train.class_weights": "balanced", "heads": {"stack": {}, "ensemble": {"seeds": 2}}}),
        ("multilabel", {}),
    ],
)
def test_every_way_to_predict_gives_the_rare_label_with_its_true_probability(task, keys, tmp_path, cli):
    files = {name: rows(task, 3000, seed) for seed, name in enumerate(("train", "dev"))}
    data = {f"data.{name}": write_rows(tmp_path / f"{name}.csv", own, ("text", "label")) for name, own in files.items()}
    words = {"features.words.orders": 1, "features.words.min_count": 2, "features.words.values": "binary"}
    config = configs.load("fast", NO_HELD_OUT | data | words | keys | {"task": task})
    results = lingtext.train_and_evaluate(config, tmp_path / "run")
    head = list(results["heads"])[-1]
    lingtext.load(tmp_path / "run", head=head).save(tmp_path / "model")
    model = lingtext.load(tmp_path / "model")

    rare = model.predict_proba(TEXTS)[:, model.labels.index("rare")]
    np.testing.assert_allclose(rare, list(SHARES.values()), atol=0.06)
    answers, key = model.predict(TEXTS), "label" if task == "classification" else "labels"
    assert ["rare" in answer for answer in answers] == [False, False, True]
    assert model.predict(TEXTS[2:]) == answers[2:]
    for top_k in (None, 1, 2):
        assert [line[key] for line in model.predictions(TEXTS, top_k=top_k)] == answers
    assert model.predictions(TEXTS, top_k=1)[2]["probabilities"]["rare"] == pytest.approx(rare[2])
    assert model.predict(TEXTS, threshold=0.5)[2] == ("common" if task == "classification" else [])
    assert model.evaluate(files["dev"])["macro_f1"] == results["heads"][head]["splits"]["dev"]["macro_f1"]

    (tmp_path / "new.txt").write_text("\n".join(TEXTS))
    _, lines, _ = cli("predict", f"--workdir={tmp_path}/model", f"--input={tmp_path}/new.txt")
    assert [json.loads(line)[key] for line in lines.splitlines()] == answers
    table = model.readout().table(model.predict_proba(TEXTS))
    assert table[f"predicted_{key}"].to_pylist() == answers
    if task == "classification":
        assert (model.explain(TEXTS[2]).label, table["probability"][2].as_py()) == ("rare", round(rare[2], 6))
