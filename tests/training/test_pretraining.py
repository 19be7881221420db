import jax
import numpy as np
import pytest
from learnt import flax_weights

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.data.sources import Source
from lingtext.training.rates import rates_at
from lingtext.workflow.run import prepare, train_and_evaluate

TEST = list(Source("demo:test").examples())


def table(rows):
    return "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows)


@pytest.fixture
def noisy(write):
    """Two words that only these rows explain, under one label that train has and one that it lacks."""
    rows = [
        (f"{word} number {i}", label) for i in range(150) for word, label in (("zorp", "Positive"), ("blag", "sad"))
    ]
    leaks = [(f"@someone {text.upper()} :)", "sad") for text, _ in TEST[:7]]
    return write("noisy.tsv", table(rows + leaks + rows[:4]))


def test_pretraining_leaves_out_held_out_texts_and_copies(small, noisy):
    store = prepare(small({"pretrain.data": str(noisy)}))
    assert store.survey["outside"] == {"pretrain": {"rows": 300, "held_out": 7, "copies": 4, "held_out_left": 0}}
    assert (store.labels, store.pretraining.labels) == (["negative", "neutral", "positive"], ["Positive", "sad"])
    sample = prepare(small({"pretrain.data": str(noisy), "pretrain.rows": 100})).pretraining.splits["train"].labels
    assert len(sample) == 100 and 30 < sample.sum() < 70


@pytest.mark.slow
def test_what_pretraining_taught_outlives_fine_tuning(small, noisy, tmp_path):
    own = {"pretrain.data": str(noisy), "pretrain.epochs": 3, "train.freeze": "words", "train.max_epochs": 1}
    results = train_and_evaluate(small(own), tmp_path / "run")
    assert [epoch["epoch"] for epoch in results["pretraining"]] == [1, 2, 3]
    model = lingtext.load(tmp_path / "run")
    assert model.labels == ["negative", "neutral", "positive"]
    happy, sad = model.predict_proba(["zorp", "blag"])[:, 2]
    assert happy > sad + 0.1

    # Going on neither pretrains again nor moves what is frozen.
    before = np.array(flax_weights(tmp_path / "run")["tables"]["words"])
    again = train_and_evaluate(small(own | {"train.max_epochs": 3}), tmp_path / "run")
    assert again["pretraining"] == results["pretraining"] and again["best"]["epoch"] > 1
    np.testing.assert_array_equal(flax_weights(tmp_path / "run")["tables"]["words"], before)


def test_each_group_learns_at_its_own_rate(small, tmp_path):
    def weights(name, own):
        train_and_evaluate(small({"train.max_epochs": 1, "log.report": False} | own), tmp_path / name)
        return flax_weights(tmp_path / name)

    start = weights("still", {"train.freeze": "words,convolution,layers,sentence_counts,sentence_sentiment"})
    moved = weights("run", {"train.rates.convolution": 0, "train.rates.sentence_counts": 0, "train.rates.words": 0.001})
    change = jax.tree.map(lambda a, b: np.abs(a - b), moved, start)
    assert max(map(np.max, jax.tree.leaves(change["params"]["convolution"]))) == 0
    assert 0 < change["tables"]["words"].max() < 0.001
    counts = len(start["fixed"]["scalers"]["sentence_counts"]["scale"])
    pooled, of_counts, of_sentiment = np.split(change["params"]["layers"]["layer0"]["kernel"], [16, 16 + counts])
    assert of_counts.max() == 0 and min(pooled.max(), of_sentiment.max()) > 0.03


def test_the_rate_warms_up_decays_and_thaws():
    rates = {"factors": {"a": 2.0, "b": 1.0}, "frozen": {"a": 0.0, "b": 1.0}, "steps_per_epoch": 2}
    found = [rates_at(step, rates | {"epochs": np.array([1.0, 3, 2])}) for step in range(6)]
    assert [float(each["a"]) for each in found] == [1, 2, 2, 1.5, 1, 0.5]
    assert [float(each["b"]) for each in found] == [0, 0, 0, 0, 0.5, 0.25]
    assert rates_at(99, rates | {"epochs": np.zeros(3)}) == {"a": 2, "b": 0}


@pytest.mark.slow
def test_deduplication_keeps_the_first_copy_and_no_held_out_text(write, small):
    rows = [("good :)", "a"), ("GOOD  :)", "b"), ("good :(", "b"), (TEST[0][0], "a"), ("fine", "a")]
    own = {"data.train": str(write("train.tsv", table(rows))), "data.deduplicate": True, "data.shard_rows": 2}
    assert prepare(small(own)).splits["train"].labels.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"pretrain.data": "demo:dev"}, "every row of demo:dev is a held-out text"),
        ({"pretrain.data": "absent.csv"}, "no such file"),
        ({"pretrain.data": "demo:train", "heads.stack": {}}, "only Flax heads can be pretrained"),
        ({"train.freeze": "word"}, "names 'word', but the groups are"),
        ({"train.rates.words": -1}, "train.rates.words is -1.0"),
        ({"distil.texts": "demo:train"}, "needs both"),
    ],
)
def test_bad_settings_are_named(own, message):
    with pytest.raises(UserError, match=message):
        prepare(configs.load("demo", own))
