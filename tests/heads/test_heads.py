import json

import numpy as np
import pytest
from learnt import flax_weights
from scipy import sparse
from sklearn.feature_selection import mutual_info_classif
from sklearn.svm import LinearSVC

import lingtext
from lingtext import UserError
from lingtext import config as configs
from lingtext.core.settings import Task
from lingtext.data.sources import Source
from lingtext.heads import HEADS, Examples
from lingtext.heads.ranking import mutual_information
from lingtext.heads.stack import Stack
from lingtext.workflow.run import prepare, train_and_evaluate

DEMO = {"train": "demo:train", "dev": "demo:dev", "test": "demo:test"}
FEATURES = {"ngrams": {"min_count": 2}, "sentence_sentiment": {"lexicons": "vader", "tagger": ""}}
TRAIN = {"optimizer": "adam", "learning_rate": 0.02, "max_epochs": 4, "batch_size": 40, "devices": 1}
SMALLER = {"rbf_svm": {"costs": (1.0, 10.0), "gammas": (0.1,)}, "scikit_mlp": {"hidden": (8, 6)}}


def heads_for(task):
    ours = {name[:-3]: cls for name, cls in HEADS.classes.items() if cls.__module__.startswith("lingtext.")}
    return {name: SMALLER.get(name, {}) for name, cls in ours.items() if task in cls.tasks}


def config_of(heads, data=DEMO, **more):
    return configs.resolve({"data": data, "features": FEATURES, "heads": heads, "train": TRAIN} | more)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    return folder, train_and_evaluate(config_of(heads_for("classification")), folder)


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    """Values far from 0, which a word and a numeric column decide."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("prices")
    sizes, words = random.integers(10, size=400), random.choice(["gold", "tin"], 400)
    rows = [
        f"{w} pot {i},{s},{1000 + 5 * s + 40 * (w == 'gold')}"
        for i, (w, s) in enumerate(zip(words, sizes, strict=True))
    ]
    (folder / "rows.csv").write_text("\n".join(["text,size,label", *rows]))
    features = {"ngrams": {"min_count": 2}, "numbers": {"names": "size"}}
    heads = heads_for("regression") | {"deep": {"head": "regression", "hidden": 8}}
    del heads["scikit_mlp"]  # it does not standardise its targets
    config = config_of(heads, {"train": str(folder / "rows.csv")}, task="regression", features=features)
    config.train.max_epochs, config.train.learning_rate = 25, 0.05
    return folder, train_and_evaluate(config, folder / "run")


@pytest.mark.slow
@pytest.mark.parametrize("name", heads_for("classification"))
def test_every_head_learns_and_repeats_its_outputs_when_loaded(compared, name):
    folder, results = compared
    assert results["heads"][name]["splits"]["test"]["accuracy"] > 0.6
    if not getattr(HEADS[name], "can_be_saved", True):
        with pytest.raises(UserError, match="for comparison only"):
            lingtext.load(folder, head=name)
        return
    outputs = lingtext.load(folder, head=name).outputs(Source("demo:test").rows())
    np.testing.assert_allclose(outputs, np.load(folder / "heads" / name / "predictions/test.npy"), atol=1e-4)


@pytest.mark.slow
def test_the_run_stands_for_its_best_saved_head_on_dev(compared):
    folder, results = compared
    saved = [its for name, its in results["heads"].items() if getattr(HEADS[name], "can_be_saved", True)]
    assert results["splits"]["dev"]["macro_f1"] == max(its["splits"]["dev"]["macro_f1"] for its in saved)
    assert lingtext.load(folder).evaluate(Source("demo:test").examples()) == results["splits"]["test"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["regression", "deep", "stack", "liblinear", "decision_tree", "random_forest", "ada_boost"]
)
def test_regression(prices, name):
    assert prices[1]["heads"][name]["splits"]["dev"]["pearson"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["regression", "stack"])
def test_regression_gives_values_in_the_labels_own_units(prices, name, cli, write):
    model = lingtext.load(prices[0] / "run", head=name)
    assert model.predict(["gold pot", "tin pot"], {"size": [2, 8]}) == pytest.approx([1050, 1040], abs=2)
    with pytest.raises(UserError, match="reads the columns size"):
        model.predict(["gold pot"])
    path = write("new.csv", "size,text\n2,gold pot\n")
    out = cli("predict", f"--workdir={prices[0]}/run", f"--input={path}", f"--head={name}")[1]
    assert json.loads(out) == {"value": pytest.approx(1050, abs=2)}


def test_a_regression_label_must_be_a_number(tmp_path):
    with pytest.raises(UserError, match="demo:train: the label '.*' is not a number"):
        prepare(config_of({}, task="regression"))


@pytest.mark.slow
def test_the_flax_svm_reaches_liblinears_solution(tmp_path):
    heads = {"svm": {"costs": 0.1, "optimizer": "adagrad", "learning_rate": 0.1, "max_epochs": 40}}
    config = config_of(heads, {"train": "demo:train", "test": "demo:test", "dev_share": 0}, features={"ngrams": {}})
    config.train.steps_per_call, config.train.l2, config.log.tensorboard = 12, 0.0, False
    train_and_evaluate(config, tmp_path)
    store = prepare(config)
    train, test = (store.splits[name].matrix(store.blocks[0]) for name in ("train", "test"))
    expected = LinearSVC(C=0.1).fit(train, store.splits["train"].labels).decision_function(test)
    assert np.abs(np.load(tmp_path / "heads/svm/predictions/test.npy") - expected).mean() < 0.1 * expected.std()


@pytest.mark.slow
def test_the_flax_svm_chooses_c_on_dev(tmp_path):
    results = train_and_evaluate(config_of({"svm": {"costs": (1e-7, 1.0, 1e-6)}}), tmp_path)
    assert results["chosen"] == {"C": 1.0}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["logistic_regression", "liblinear", "scikit_mlp"])
def test_saved_arrays_predict_as_the_estimator_does(name, classes):
    random = np.random.default_rng(0)
    examples = Examples({"x": random.normal(size=(60, 4))}, classes, np.arange(60) % classes, np.ones(60))
    head = HEADS[name]()
    head.fit(examples, None)
    np.testing.assert_array_equal(head.scores(examples).argmax(axis=1), head._model.predict(examples.matrix))


def test_a_stack_gives_noise_no_weight_and_undoes_a_blocks_units():
    random = np.random.default_rng(0)
    labels = np.arange(1500, dtype=np.int32) % 3
    signal = (np.eye(3)[labels] + random.normal(size=(1500, 3))).astype(np.float32)
    noise = sparse.random_array((1500, 3000), density=0.01, format="csr", dtype=np.float32, rng=random)

    def fitted(**blocks):
        head, examples = Stack(), Examples(blocks, 3, labels, np.ones(1500, np.float32))
        head.fit(examples, None)
        return head.chosen, head.scores(examples)

    alone = fitted(signal=signal)[1]
    np.testing.assert_allclose(fitted(signal=signal * 1000 + 50)[1], alone, atol=1e-3)
    chosen, both = fitted(signal=signal, noise=noise * 100)
    assert chosen["noise"]["weight"] + chosen["noise"]["bayes_weight"] < 0.1 * chosen["signal"]["weight"]
    assert (both.argmax(axis=1) == alone.argmax(axis=1)).mean() > 0.9


def test_refitting_learns_from_dev_but_reports_the_score_from_before(write, tmp_path):
    train = write("train.csv", "text,label\n" + "".join(f"tea {i},drink\npie {i},food\n" for i in range(20)))
    dev = write("dev.csv", "text,label\n" + "1 2 3 4 5 6,food\n7 8 9 10 11 12,drink\n" * 9 + "tea,other\n")
    scores = {}
    for refit in (False, True):
        config = config_of({"stack": {"refit": refit}}, {"train": str(train), "dev": str(dev)}, features={"ngrams": {}})
        scores[refit] = train_and_evaluate(config, tmp_path / str(refit))["splits"]["dev"]
    assert scores[True] == scores[False] | {"before_refit": True}
    assert lingtext.load(tmp_path / "True").evaluate(Source(str(dev)).examples())["accuracy"] == 18 / 19
    assert scores[True]["accuracy"] < 18 / 19


def test_sparse_mutual_information_is_scikit_learns_on_presence():
    random = np.random.default_rng(0)
    matrix, labels = sparse.random_array((200, 9), density=0.3, format="csr", rng=random), random.integers(3, size=200)
    expected = mutual_info_classif(matrix.toarray() != 0, labels, discrete_features=True)
    np.testing.assert_allclose(mutual_information(matrix, labels, Task.CLASSIFICATION), expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["liblinear", "softmax"])
def test_a_ranked_head_reads_only_its_best_columns(head, write, tmp_path):
    rows = write("rows.csv", "text,label\n" + "".join(f"tea x{i % 3},drink\npie x{i % 5},food\n" for i in range(30)))
    config = config_of({head: {"rank": 2}}, {"train": str(rows)}, features={"ngrams": {"orders": 1, "values": "count"}})
    ranking = train_and_evaluate(config, tmp_path / "run")["ranking"]
    assert [column for column, _ in ranking] == [0, 2]
    model = lingtext.load(tmp_path / "run")
    np.testing.assert_array_equal(model.predict_proba(["tea x4 x3"]), model.predict_proba(["tea"]))
    assert model.predict(["tea", "pie"]) == ["drink", "food"]


@pytest.mark.slow
def test_any_block_feeds_any_head(small, tmp_path):
    heads = {"cnn": {"head": "mlp", "hidden": 8}, "tokens": {"head": "stack", "blocks": ("words", "word_sentiment")}}
    results = train_and_evaluate(
        small({"heads": heads, "features.ngrams": {}, "model.blocks.ngrams.embedding": 4}), tmp_path
    )
    assert min(its["splits"]["test"]["accuracy"] for its in results["heads"].values()) > 0.6
    assert flax_weights(tmp_path, "cnn")["tables"]["ngrams"].shape[1] == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "rows", [["grade A,pass", "grade F,fail"], ["猫が好き,猫", "犬が好き,犬"], ["a,x", "b,y", "c,z"]], ids=str
)
def test_the_default_config_fits_the_smallest_data_in_any_script(rows, write, cli, tmp_path):
    path = write("rows.csv", "\n".join(["text,label", *rows]))
    assert cli(f"--train={path}", f"--dev={path}", f"--workdir={tmp_path}/run")[0] == 0
    texts, labels = zip(*(row.split(",") for row in rows), strict=True)
    assert lingtext.load(tmp_path / "run").predict(texts) == list(labels)


@pytest.mark.slow
def test_sentencepiece_is_trained_and_saved_with_the_model(tmp_path):
    text = {"tokenizer": "sentencepiece", "sentencepiece_size": 400}
    configs = [config_of({"stack": {}}, text=text, features={"ngrams": {}}, seed=seed) for seed in range(4)]
    scores = [train_and_evaluate(config, tmp_path / str(config.seed))["splits"]["test"] for config in configs]
    assert lingtext.load(tmp_path / "0").evaluate(Source("demo:test").examples()) == scores[0]
    assert np.mean([each["accuracy"] for each in scores]) > 0.6  # on 90 rows, one seed's score varies by 0.03


def test_scikit_learns_mlp_fits_values(write, tmp_path):
    path = write("rows.csv", "text,label\n" + "".join(f"gold n{i},1\ntin n{i},-1\n" for i in range(100)))
    train_and_evaluate(config_of({"scikit_mlp": {}}, {"train": str(path)}, task="regression"), tmp_path / "run")
    gold, tin = lingtext.load(tmp_path / "run").predict(["gold", "tin"])
    assert gold > 0.5 and tin < -0.5


@pytest.mark.parametrize(
    ("classes", "labels", "task"),
    [(2, np.arange(2), Task.CLASSIFICATION), (2, np.eye(2), Task.MULTILABEL), (0, np.ones(2), Task.REGRESSION)],
)
def test_a_plug_in_may_build_examples_without_naming_the_task(classes, labels, task):
    assert Examples({"x": np.eye(2)}, classes, labels, np.ones(2)).task == task
