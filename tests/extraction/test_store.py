import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lingtext import UserError
from lingtext.core.cache import cached_folder
from lingtext.core.storage import load_state, save_state
from lingtext.data.splits import read_splits
from lingtext.extraction import shards
from lingtext.features.pipeline import Pipeline
from lingtext.files.rows import rows_of
from lingtext.heads.flax_heads import Softmax
from lingtext.training.objective import build_network
from lingtext.workflow.run import prepare


def test_settings_that_leave_the_features_alone_share_a_store(small):
    other = small({"seed": 9, "model.embeddings": False, "train.learning_rate": 1.0})
    assert prepare(other).folder == prepare(small()).folder
    assert prepare(small({"text.lowercase": False})).folder != prepare(small()).folder


def test_changed_data_or_lexicons_get_a_new_store(small, write):
    data, lexicon = write("rows.csv", "text,label\na,x\nb,y\n"), write("mine.tsv", "a\t1\n")
    config = small({"data.train": str(data), "features.word_sentiment.lexicons": [str(lexicon)]})
    assert prepare(config).splits["train"].per_token["word_sentiment"][:, 0].tolist() == [1, 0]
    lexicon.write_text("a\t2\n")
    assert prepare(config).splits["train"].per_token["word_sentiment"][:, 0].tolist() == [2, 0]
    data.write_text("text,label\nb,x\na,y\n")
    assert prepare(config).splits["train"].per_token["word_sentiment"][:, 0].tolist() == [0, 2]


@pytest.mark.slow
def test_the_shard_size_changes_nothing(small, tmp_path, monkeypatch):
    more = {f"features.{name}": {} for name in ("ngrams", "character_ngrams", "quantiles", "language_model")}
    more |= {"vectors.source": "skipgram", "features.mean_vector": {}}
    whole = prepare(small(more))
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path))
    sharded = prepare(small(more | {"data.shard_rows": 37}))
    assert sharded.folder != whole.folder
    np.testing.assert_equal(sharded.splits, whole.splits)
    np.testing.assert_equal(load_state(sharded.folder)["tables"], load_state(whole.folder)["tables"])


def test_statistics_and_vocabulary_come_from_train_alone(small, write):
    train, test = write("train.csv", "text,label\nAA,x\nb,y\n"), write("test.csv", "text,label\nCC DD EE,z\n")
    config = small({"data.train": str(train), "data.dev": str(test), "data.test": str(test)})
    store = prepare(config)
    assert (
        build_network(config, Softmax(), store, store.splits["train"], None, {}).scalers["sentence_counts"].scale[0]
        == 1
    )
    assert store.splits["test"].per_token["words"].tolist() == [0, 0, 0]
    assert (store.labels, store.labels_of("test")) == (["x", "y"], ["x", "y", "z"])


def test_a_drawn_dev_set_is_stratified_and_keeps_copies_together(small, write):
    rows = [f"text {i},{'ab'[i < 20]}" for i in range(100)] * 2 + ["lonely,c"]
    config = small({"data.train": str(write("rows.csv", "\n".join(["text,label", *rows]))), "data.dev": ""})
    train, dev = (list(rows_of(read_splits(config)[name])) for name in ("train", "dev"))
    assert sorted(label for _, label in dev) == ["a"] * 16 + ["b"] * 4
    assert len(train) == 181
    assert not set(train) & set(dev)


def test_one_label_is_refused(small, write):
    with pytest.raises(UserError, match="at least two"):
        prepare(small({"data.train": str(write("rows.csv", "text,label\na,x\nb,x\n"))}))


def test_a_failed_build_leaves_no_entry():
    def fail(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder("tests", "entry", fail)
    folder = cached_folder("tests", "entry", lambda folder: (folder / "whole").touch())
    assert {path.name for path in folder.iterdir()} == {"whole", "checksum"}


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["read", "transform"])
def test_an_interrupted_build_goes_on_at_its_shard(small, tmp_path, monkeypatch, stage):
    config, calls, method = small({"data.shard_rows": 60, "features.ngrams": {}}), [], getattr(Pipeline, stage)
    whole = prepare(config)

    def counted(*arguments):
        calls.append(stage)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return method(*arguments)

    monkeypatch.setattr(Pipeline, stage, counted)
    monkeypatch.setattr(shards, "_SECONDS_WORTH_SAVING", 0)
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("LINGTEXT_THREADS", "1")
    with pytest.raises(KeyboardInterrupt):
        prepare(config)
    np.testing.assert_equal(prepare(config).splits, whole.splits)
    assert len(calls) == 12 + 1  # each of the shards once, and the one that was cut short again


def test_threads_may_load_arrays_while_garbage_is_collected(tmp_path):
    def load(depth):
        return load(depth - 1) if depth else [load_state(tmp_path / "state")["ids"].sum() for _ in range(100)]

    def let_another_thread_run(*_):
        time.sleep(1e-6)

    save_state(tmp_path / "state", {"ids": np.arange(3)})
    usual = gc.get_threshold()
    gc.set_threshold(1, 10**6)
    gc.callbacks.append(let_another_thread_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(load, range(4))) == [[3] * 100] * 4
    finally:
        gc.callbacks.remove(let_another_thread_run)
        gc.set_threshold(*usual)
