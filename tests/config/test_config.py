import dataclasses
import re
from pathlib import Path

import pytest

import lingtext
from lingtext import UserError
from lingtext import config as configs
from lingtext.core.settings import BLOCK_SETTINGS, BlockSettings
from lingtext.extraction import store
from lingtext.features import EXTRACTORS
from lingtext.heads import HEADS
from lingtext.text.tokenizers import TOKENIZERS
from lingtext.workflow.run import train_and_evaluate

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.learning_rte": "1"}, "Did you mean train.learning_rate"),
        ({"trian.l2": "1"}, "Did you mean train"),
        ({"features.words.size": "1"}, "no config key features.words.size"),
        ({"features.nope": "{}"}, "Unknown extractor 'nope'. Known: .*words.v1"),
        ({"train.batch_size": "ten"}, "train.batch_size is 'ten', but must be a whole number"),
        ({"train.batch_size": "0"}, "train.batch_size is 0, but must be at least 1"),
        ({"model.embeddings": "maybe"}, "true or false"),
        ({"model.dropout": "1"}, "below 1"),
        ({"model.widths": "2,2"}, "distinct"),
        ({"train.feed": "fast"}, "one of direct, tfdata, resident"),
        ({"text.tokenizer": "x"}, "Unknown tokenizer"),
        ({"data.test": "semeval:2031"}, "no split '2031'. It has .*2015test"),
        ({"data.test": "missing.csv"}, "missing.csv: no such file"),
        ({"heads.mlp": {"hiden": 3}}, "Did you mean heads.mlp.hidden"),
        ({"heads.mlp": {"optimizer": "lion"}}, "heads.mlp.optimizer is 'lion', but must be one of"),
        ({"heads.svm": {"blocks": "nope"}}, "heads.svm: blocks names 'nope', but the blocks in features are"),
        ({"heads.regression": {}}, "heads.regression: it is for regression, but task is classification"),
        ({"heads.svm": {}, "data.dev": "", "data.dev_share": 0}, "no dev set"),
        ({"model.blocks.nope.scale": "2"}, "names 'nope'"),
        ({"model.blocks.sentence_counts.embedding": "2"}, "only sparse blocks"),
        ({"features.ngrams": {"orders": (1, 2), "min_count": (1, 2, 3)}}, r"features.ngrams .*one for each of"),
        ({"features.ngrams": {"of": "lemmas:xx"}}, "no lemmas for the language 'xx'"),
        ({"features.ngrams": {"of": "tags:nope"}}, "The tagger 'nope' is neither"),
        ({"features.ngrams": {"of": "verbs"}}, "'verbs', which is none of"),
        ({"features.language_model": {"statistics": "entropy"}}, "must be from log_probability"),
        ({"task": "regression", "train.metric": "accuracy"}, "one of auto, mse"),
        ({"features.word_sentiment.lexicons": "vadr"}, "'vadr' is neither a file nor one of"),
        ({f"model.{part}": "false" for part in ("embeddings", "word_features", "sentence_features")}, "no input"),
    ],
)
def test_mistakes_are_caught_before_any_data_loads(overrides, message, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "cached_folder", None)
    with pytest.raises(UserError, match=message):
        train_and_evaluate(configs.load("demo", overrides), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_block_without_columns_is_named(small, tmp_path):
    with pytest.raises(UserError, match=r"features\.sentence_sentiment has no columns"):
        train_and_evaluate(small({"features.sentence_sentiment.lexicons": ()}), tmp_path / "run")


def test_flags_take_the_type_of_their_key():
    flags = {"model.widths": "(3, 4)", "train.l2": "1", "data.label": "7", "features.words.min_count": "2"}
    config = configs.load("demo", flags | {"text.lowercase": "False", "data.text": "subject, body"})
    assert (config.model.widths, config.train.l2, config.data.label) == ((3, 4), 1.0, "7")
    assert (config.features.words.min_count, config.text.lowercase, config.data.text) == (2, False, ("subject", "body"))


def test_a_config_file_may_give_only_what_differs(write):
    config = configs.load(str(write("mine.py", "def get_config():\n    return {'train': {'batch_size': 7}}\n")))
    assert (config.train.batch_size, config.train.max_epochs) == (7, 30)


def test_a_misspelt_key_in_a_file_is_an_error(write):
    source = "from lingtext.config import defaults\ndef get_config():\n    defaults().train.batchsize = 7\n"
    with pytest.raises(UserError, match="batchsize"):
        configs.load(str(write("mine.py", source)))


def test_the_paper_config_has_the_papers_settings():
    config = configs.load("semeval_paper")
    model, train = config.model, config.train
    assert (config.vectors.size, model.widths, model.filters, model.dropout) == (60, (2, 3, 4, 5), 100, 0)
    assert (train.optimizer, train.learning_rate, train.l2, train.class_weights) == ("adagrad", 0.01, 5e-5, "none")
    assert (train.batch_size, train.max_epochs, train.patience, config.features.words.frequent) == (100, 30, 3, 50_000)


def test_every_key_is_documented():
    documented = set(re.findall(r"^\| `([\w.]+)` \|.*\| \S.* \|$", (ROOT / "docs/api.md").read_text("utf-8"), re.M))
    keys = {key for key in configs.flatten(configs.defaults().to_dict()) if not key.startswith("features.")}
    assert keys - documented == set()


def test_a_new_option_does_not_rename_the_default_work_folder(monkeypatch):
    def folder(**overrides):
        return configs.default_workdir("default", configs.load("default", {"model.blocks.ngrams": {}} | overrides))

    before = folder()
    assert len({before, folder(seed=1), folder(**{"heads.svm": {}}), folder(**{"heads.stack.rank": 5})}) == 4
    for registry, name in ((HEADS, "stack.v1"), (EXTRACTORS, "ngrams.v1")):
        later = dataclasses.make_dataclass("Later", [("new", int, 3)], bases=(registry[name],))
        monkeypatch.setitem(registry.classes, name, later)
    later = dataclasses.make_dataclass("Later", [("new", int, 3)], bases=(BlockSettings,), frozen=True)
    monkeypatch.setattr("lingtext.core.settings.BlockSettings", later)
    monkeypatch.setitem(BLOCK_SETTINGS, "new", 3)
    assert folder() == before


def test_a_bare_name_means_the_newest_version_and_a_saved_config_keeps_its_own(monkeypatch):
    saved = configs.resolve({}).to_dict()
    for version in (2, 10):
        monkeypatch.setitem(EXTRACTORS.classes, f"words.v{version}", EXTRACTORS["ngrams"])
        monkeypatch.setitem(TOKENIZERS.classes, f"tweet.v{version}", TOKENIZERS["prose"])
    new, old = configs.resolve({}), configs.resolve(saved)
    assert (new.features.words.extractor, new.text.tokenizer) == ("words.v10", "tweet.v10+nfkc")
    assert (old.features.words.extractor, old.text.tokenizer) == ("words.v1", "tweet.v1+nfkc")


def test_a_path_may_start_at_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    config = configs.resolve({}, {"features.word_sentiment": {"lexicons": "~/a.tsv"}, "data.delimiter": "~"})
    assert (config.features.word_sentiment.lexicons, config.data.delimiter) == (("/home/ann/a.tsv",), "~")


def test_the_shipped_configs_are_listed_without_running_them(monkeypatch):
    monkeypatch.setattr("runpy.run_path", None)
    listed = configs.shipped_configs()
    assert list(listed) == sorted(path.stem for path in (ROOT / "configs").glob("*.py"))
    for name, summary in listed.items():
        assert summary and "\n" not in summary and f'"""{summary}' in (ROOT / f"configs/{name}.py").read_text("utf-8")


def test_an_export_serves_as_a_config_without_its_data(linear, tmp_path):
    lingtext.load(linear).save(tmp_path / "model")
    exported, trained = configs.load(f"{tmp_path}/model/model.json"), configs.load(f"{linear}/run.json")
    assert exported.train == trained.train and exported.features.to_dict() == trained.features.to_dict()
    assert trained.data.train and not exported.data.train
