"""Held out means held out: in every split and fold, for every config that needs no download, and for every task."""

import collections
import csv
import json
from pathlib import Path

import numpy as np
import pytest
from related_rows import (
    CONFIGS,
    TASKS,
    guessable_only_from_relatives,
    label_cell,
    overrides,
    skill,
    versions_of_articles,
    word,
    write_rows,
)

import lingtext
from lingtext import config as configs
from lingtext.commands.eval import rows_of_split
from lingtext.data.splits import read_splits
from lingtext.files.rows import rows_of
from lingtext.heads import Examples

everywhere = pytest.mark.parametrize("config, task", [(config, task) for config in CONFIGS for task in TASKS])


def trained(folder, config, task, rows, **keys):
    data = {"data.train": write_rows(folder / "rows.csv", rows), "data.group": "group"}
    return lingtext.train_and_evaluate(configs.load(config, overrides(config, task) | data | keys), folder / "run")


def drawn(path, task, **data):
    """Returns the cells of the column `n` in each split."""
    splits = read_splits(configs.settings_of({"task": task, "data": {"train": path, **data}}), ["n"])
    return {name: [row[2] for row in rows_of(tables)] for name, tables in splits.items()}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("seed", range(6))
def test_no_group_or_copy_is_on_two_sides_and_every_label_stays(task, seed, tmp_path):
    random = np.random.default_rng(seed)
    texts = [" ".join(word(random) for _ in range(3)) for _ in range(200)]
    origins = [*range(200), *random.choice(200, 12, replace=False)]
    spellings = (str.upper, "  {} ".format, "@ann {}!".format, "{} http://a.org/1".format)
    written = [*texts, *(spellings[i % 4](texts[origin]) for i, origin in enumerate(origins[200:]))]
    groups = random.integers(70, size=len(written))
    labels = [str(min(random.geometric(0.3), 12)) for _ in written]
    if task == "multilabel":
        labels = [f"t{label};t{random.geometric(0.15)}" for label in labels]
    path = write_rows(tmp_path / "rows.csv", zip(written, labels, groups, strict=True), ("text", "label", "g"))

    def splits(**data):
        tables = read_splits(configs.settings_of({"task": task, "data": {"train": path, **data}}))
        places = {text: i for i, text in enumerate(written)}
        return {name: [places[row[0]] for row in rows_of(own)] for name, own in tables.items()}

    for grouping in ({}, {"group": "g"}):
        folds = [splits(folds=4, fold=fold, split_seed=seed, **grouping) for fold in range(1, 5)]
        assert sorted(row for fold in folds for row in fold["test"]) == list(range(len(written)))
        whole = splits(test_share=0.2, split_seed=seed, **grouping)
        for found in (*folds, whole):
            assert sum(map(len, found.values())) == len(written)
            for keys in (origins, groups) if grouping else (origins,):
                sides = [{keys[row] for row in rows} for rows in found.values()]
                assert sum(map(len, sides)) == len(set().union(*sides))
        if task != "regression":
            assert {x for row in whole["train"] for x in labels[row].split(";")} == set(";".join(labels).split(";"))


def test_a_phrase_that_a_fifth_of_the_groups_share_leaves_the_folds_even_and_whole(tmp_path):
    rows = [("thanks" if i < 400 and not i % 10 else f"text {i}", "ab"[i // 10 % 2], i, i // 10) for i in range(2000)]
    path = write_rows(tmp_path / "rows.csv", rows, ("text", "label", "n", "g"))
    for fold in range(1, 6):
        data = {"train": path, "group": "g", "folds": 5, "fold": fold, "dev_share": 0}
        splits = read_splits(configs.settings_of({"data": data}))
        train, test = ([row[0] for row in rows_of(splits[name])] for name in ("train", "test"))
        assert len(test) == 400 and not set(train) & set(test)


def test_a_text_that_every_group_has_joins_none_of_them_and_is_never_scored(tmp_path):
    rows = [(f"text {i}" if i % 5 else "thanks", "ab"[i // 5 % 2], i, i // 5) for i in range(200)]
    path = write_rows(tmp_path / "rows.csv", rows, ("text", "label", "n", "g"))
    tables = read_splits(configs.settings_of({"data": {"train": path, "group": "g", "test_share": 0.2}}))
    texts = {name: [row[0] for row in rows_of(own)] for name, own in tables.items()}
    assert (len(texts["test"]), len(texts["dev"])) == (32, 16) and "thanks" not in texts["test"] + texts["dev"]


def test_labels_given_as_scores_are_split_as_plain_ones_are(tmp_path):
    random = np.random.default_rng(0)
    scores = random.dirichlet([1, 1, 1], 300).round(4)
    cells = {
        "plain": ["abc"[row.argmax()] for row in scores],
        "map": [json.dumps(dict(zip("abc", row.tolist(), strict=True))) for row in scores],
    }
    rows = [(word(random), i, cells["plain"][i], cells["map"][i], *scores[i]) for i in range(300)]
    path = write_rows(tmp_path / "rows.csv", rows, ("text", "n", "plain", "map", *"abc"))
    found = [drawn(path, "classification", label=label) for label in ("plain", "map", "a,b,c")]
    assert found[0] == found[1] == found[2] and 28 <= len(found[0]["dev"]) <= 32


def test_mixed_groups_give_dev_its_share_and_no_more(tmp_path):
    random = np.random.default_rng(0)
    rows = [(word(random), f"c{random.integers(30)}", i, i // 10) for i in range(600)]
    path = write_rows(tmp_path / "rows.csv", rows, ("text", "label", "n", "g"))
    assert len(drawn(path, "classification", group="g")["dev"]) == 60


def test_the_splits_of_a_released_work_folder_are_recovered(tmp_path):
    """The groups are those that format 2 held out of this file."""
    rows = [(f"{('tea', 'pie')[i % 2]} {i}", "ab"[i % 2], f"g{i % 14}") for i in range(42)]
    keys = {"data.test_share": 0.15, "heads.stack.refit": False}
    trained(tmp_path, "default", "classification", rows, **keys)
    run = json.loads((tmp_path / "run/run.json").read_text())
    (tmp_path / "run/run.json").write_text(json.dumps({key: run[key] for key in run if key != "crc32"} | {"format": 2}))
    (tmp_path / "run/parts.npy").unlink()
    model = lingtext.load(tmp_path / "run")
    found = {name: sorted({row[2] for row in rows_of_split(model, name)[1]}) for name in ("dev", "test")}
    assert found == {"dev": ["g10", "g5"], "test": ["g1", "g6"]}


@pytest.mark.slow
@everywhere
def test_relatives_with_the_same_label_do_not_raise_any_score(config, task, tmp_path, cli):
    rows = guessable_only_from_relatives(task, groups=80)
    results = trained(tmp_path, config, task, rows, **{"data.test_share": 0.5, "data.dev_share": 0.4})
    scores = [*results["splits"].values(), json.loads(cli("eval", f"--workdir={tmp_path}/run")[1])]
    assert [each["groups"] for each in scores] == [16, 40, 40]
    for each in scores:  # three standard errors
        assert skill(each) < 3 / np.sqrt(each["groups"])


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_without_its_groups_the_same_data_would_flatter(task, tmp_path):
    results = trained(tmp_path, "default", task, guessable_only_from_relatives(task), **{"data.group": ""})
    assert skill(results["splits"]["dev"]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("config, task", [(config, task) for config in ("default", "infodens") for task in TASKS])
def test_relatives_with_other_labels_do_not_lower_the_score(config, task, tmp_path):
    """A head or block with folds of its own would learn from a row's relatives to give it the wrong label."""
    results = trained(tmp_path, config, task, versions_of_articles(task), **{"data.test_share": 0.3})
    assert skill(results["splits"]["test"]) > 0.9


@pytest.mark.parametrize("block", [{"extractor": "language_model", "order": 2}, {"extractor": "quantiles"}])
def test_a_block_gives_training_rows_the_values_of_unseen_groups(block, tmp_path):
    rows = versions_of_articles("classification")
    data = {"train": write_rows(tmp_path / "rows.csv", rows), "group": "group", "dev_share": 0.3}
    store = lingtext.prepare(configs.resolve({"data": data, "features": {"block": block}, "heads": {"stack": {}}}))
    train, dev = (store.splits[name].per_text["block"].mean(axis=0) for name in ("train", "dev"))
    np.testing.assert_allclose(train, dev, rtol=0.25, atol=0.02)


@pytest.mark.parametrize("labels", [np.arange(60) // 3 % 2, np.eye(3, dtype=np.int8)[np.arange(60) % 3], np.ones(60)])
def test_the_folds_of_a_head_keep_units_whole(labels):
    folds = Examples({}, 2, labels, units=np.arange(60) // 3).folds(4, seed=1).reshape(20, 3)
    assert (folds == folds[:, :1]).all() and np.bincount(folds[:, 0]).tolist() == [5] * 4


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_cross_validation_scores_each_head_and_names_each_row(task, tmp_path, cli):
    rows = guessable_only_from_relatives(task, groups=30)
    rows.insert(3, ("a row without a label", "", "g0"))
    heads = {"heads": {"both": {"head": "stack"}, "words": {"head": "stack", "blocks": "words"}}}
    results = trained(tmp_path, "default", task, rows, **heads, **{"data.folds": 3})
    for name, head in results["heads"].items():
        assert len(head["cross_validation"][results["metric"]]["folds"]) == 3
        assert (head["splits"]["folds"]["examples"], head["splits"]["folds"]["groups"]) == (120, 30)
        assert skill(head["splits"]["folds"]) < 3 / np.sqrt(30)
        with open(tmp_path / f"run/heads/{name}/out_of_fold.csv", encoding="utf-8-sig") as file:
            written = list(csv.DictReader(file))
        assert [int(row["row"]) for row in written] == [1, 2, 3, *range(5, 122)]
        assert all(row["group"] == rows[int(row["row"]) - 1][2] for row in written)
        assert len({(row["group"], row["fold"]) for row in written}) == 30
    if task == "classification":
        assert all(row["label"] == rows[int(row["row"]) - 1][1] for row in written)
        right = np.mean([row["label"] == row["predicted_label"] for row in written])
        assert right == pytest.approx(head["splits"]["folds"]["accuracy"])
    status, output, _ = cli("compare", *[tmp_path / "run"] * 2, "--head=both,words", "--format=json")
    compared = json.loads(output)
    assert (status, compared["split"], compared["examples"]) == (0, "folds", 120)
    assert compared["metrics"][results["metric"]]["second"] == head["splits"]["folds"][results["metric"]]


@pytest.mark.slow
@pytest.mark.parametrize("config, keys", [("default", {}), ("fast", {}), ("default", {"heads": {"liblinear": {}}})])
def test_with_few_groups_the_saved_model_and_each_fold_learn_from_all_their_rows(config, keys, tmp_path):
    random = np.random.default_rng(0)
    books = {f"book{i}": [word(random) for _ in range(3)] for i in range(9)}
    rows = [(" ".join([*own, word(random)]), "abc"[i % 3], book) for i, (book, own) in enumerate(books.items())]
    rows = [(f"{text} {word(random)}", *rest) for text, *rest in rows * 12]
    results = trained(tmp_path, config, "classification", rows, **keys, **{"data.folds": 3})
    assert results["splits"]["dev"]["before_refit"] and results["splits"]["dev"]["groups"] == 3
    for folder, learnt in (("run", 108), *((f"run/folds/{fold}", 72) for fold in (1, 2, 3))):
        model = lingtext.load(tmp_path / folder)
        seen = [row for row, is_seen in zip(rows, model.has_seen([row[0] for row in rows]), strict=True) if is_seen]
        assert len(seen) == learnt and model.predict([row[0] for row in seen]) == [row[1] for row in seen]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_no_verb_presents_learnt_rows_as_held_out(task, tmp_path, cli, caplog):
    rows = [row[:2] for row in guessable_only_from_relatives(task, groups=300, size=1)]
    path, folder = write_rows(tmp_path / "rows.csv", rows, ("text", "label")), f"--workdir={tmp_path}/run"
    _, table, _ = cli("train", f"--train={path}", f"--task={task}", folder)
    assert "the saved model learnt from those rows too" in table

    scores = json.loads(cli("eval", folder)[1])
    assert scores["before_refit"] and scores["examples"] == 30 and skill(scores) < 3 / np.sqrt(30)
    assert scores == json.loads((tmp_path / "run/results.json").read_text())["splits"]["dev"]
    _, printed, _ = cli("export", folder, f"--output={tmp_path}/model", "--quantize")
    assert "rows that the model has learnt, the export" in printed and "before" not in printed

    assert json.loads(cli("eval", folder, f"--input={path}")[1])["copies"] == 300
    assert "these are not held-out scores" in caplog.text
    new = [(f"{word(np.random.default_rng(i))} {i}", label_cell(i % 2, task)) for i in range(40)]
    mixed = write_rows(tmp_path / "mixed.csv", rows[:60] + new, ("text", "label"))
    scores = json.loads(cli("eval", folder, f"--input={mixed}")[1])
    assert (scores["copies"], scores["without_copies"]["examples"]) == (60, 40)
    assert " on 40 rows: " in cli("export", folder, f"--output={tmp_path}/model", f"--input={mixed}")[1]


@pytest.mark.slow
def test_the_output_and_the_report_say_what_flatters_a_score(tmp_path, cli):
    rows = [row[:2] for row in guessable_only_from_relatives("classification", groups=100, size=1)]
    files = {"train": rows[:60], "dev": rows[60:61], "test": rows[40:]}
    flags = [f"--{name}={write_rows(tmp_path / f'{name}.csv', own, ('text', 'label'))}" for name, own in files.items()]
    _, table, _ = cli("train", *flags, f"--workdir={tmp_path}/run")
    for text in (table, Path(tmp_path, "run/report.html").read_text()):
        assert "only 1 row in dev: too few to judge by" in text
        assert f"the saved model learnt from {tmp_path}/dev.csv too" in text
        assert "21 of the 60 rows of test repeat one that the model was trained or selected on. Without them:" in text


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["{}!", "@ann {}", "{} http://a.org/1"])
def test_what_the_draw_takes_for_a_copy_is_one_everywhere(spelling, tmp_path, cli):
    rows = [row[:2] for row in guessable_only_from_relatives("classification", groups=100, size=1)]
    copies, header = [(spelling.format(text), label) for text, label in rows], ("text", "label")
    test = write_rows(tmp_path / "test.csv", copies[:30], header)
    keys = {"data.train": write_rows(tmp_path / "rows.csv", rows + copies[30:], header), "data.test": test}
    config = configs.load("default", keys | {"data.dev_share": 0})
    results = lingtext.train_and_evaluate(config, tmp_path / "run")
    assert results["splits"]["test"]["copies"] == results["check"]["also_in_train"]["test"] == 30
    assert len(set(lingtext.prepare(config).units.tolist())) == 100
    assert json.loads(cli("eval", f"--workdir={tmp_path}/run", f"--input={test}")[1])["copies"] == 30
    assert lingtext.load(tmp_path / "run").has_seen([copies[0][0], "a new text"]).tolist() == [True, False]


@pytest.mark.slow
def test_rows_in_groups_that_the_model_knows_are_scored_apart(tmp_path, cli, caplog):
    rows = sorted(guessable_only_from_relatives("classification"), key=lambda row: row[2])
    train, test = [row for i, row in enumerate(rows[:120]) if i % 4], rows[::4]
    files = {name: write_rows(tmp_path / f"{name}.csv", own) for name, own in (("train", train), ("test", test))}
    folder, sentence = f"--workdir={tmp_path}/run", "are in a group that the model was trained or selected on. In new"
    _, table, _ = cli("train", *(f"--{name}={path}" for name, path in files.items()), "--group=group", folder)
    assert f"30 of the 60 rows of test {sentence}" in table
    scores = json.loads(cli("eval", folder, f"--input={files['test']}")[1])
    assert (scores["in_known_groups"], scores["in_new_groups"]["examples"]) == (30, 30) and sentence in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("new_groups", [0, 30])
def test_folds_know_what_the_model_in_start_from_has_learnt(new_groups, tmp_path):
    rows = sorted(guessable_only_from_relatives("classification"), key=lambda row: row[2])
    (tmp_path / "old").mkdir()
    trained(tmp_path / "old", "fast", "classification", old := rows[4 * new_groups :: 2])
    later = [row for row in rows if row not in old]
    results = trained(tmp_path, "fast", "classification", later, start_from=f"{tmp_path}/old/run", **{"data.folds": 3})
    folds, known = results["splits"]["folds"], 0 if new_groups else 120
    assert (folds["examples"], folds.get("in_known_groups", 0), results["data"]["folds"]["seen"]) == (120, known, known)


def test_a_dev_set_that_is_drawn_beside_a_split_column_is_learnt_in_the_end(tmp_path):
    rows = [(f"{word(np.random.default_rng(i))} {i}", "ab"[i % 2], f"g{i % 6}") for i in range(60)]
    rows = [(*row, "test" if row[2] in ("g0", "g1") else "train") for row in rows]
    keys = {"data.train": write_rows(tmp_path / "rows.csv", rows, ("text", "label", "group", "part"))}
    keys |= {"data.group": "group", "data.split": "part", "heads.stack.refit": False}
    results = lingtext.train_and_evaluate(configs.load("default", keys), tmp_path / "run")
    assert results["data"]["train"]["rows"] == 40 and results["splits"]["dev"]["before_refit"]


def test_a_test_share_that_cannot_be_drawn_is_refused(tmp_path):
    rows = [(f"text {i}", "ab"[i % 2], "2024-01-01", i) for i in range(20)]
    path = write_rows(tmp_path / "rows.csv", rows, ("text", "label", "day", "n"))
    with pytest.raises(lingtext.UserError, match="too few dates to hold out a test set"):
        drawn(path, "classification", date="day", test_share=0.2)


def test_copies_are_judged_on_all_that_the_model_reads(tmp_path):
    header = ("text", "second", "label")
    train = write_rows(tmp_path / "train.csv", [("a cat", "an animal", "a"), ("a cat", "a tree", "b")], header)
    test = write_rows(tmp_path / "test.csv", [("a cat", "An animal", "a"), ("a cat", "a fish", "b")], header)
    features = {"first": {"extractor": "ngrams"}, "second": {"extractor": "ngrams", "text": "second"}}
    data = {"train": train, "test": test, "dev_share": 0}
    found = lingtext.prepare(configs.resolve({"data": data, "features": features, "heads": {"stack": {}}})).survey
    assert (found["duplicates"], found["conflicts"], found["also_in_train"]) == (0, 0, {"test": 1})
    sifted = read_splits(configs.settings_of({"data": data | {"deduplicate": True}}), ["second"])["train"]
    assert [row[2] for row in rows_of(sifted)] == ["a tree"]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS[:2])
def test_audit_and_a_threshold_judge_rows_without_their_relatives(task, tmp_path):
    path = write_rows(tmp_path / "rows.csv", rows := versions_of_articles(task, groups=30))
    config = configs.load("default", {"data.train": path, "data.group": "group", "task": task})
    assert not lingtext.audit(config) and len(lingtext.audit(config, every_row=True)) == len(rows)
    results = trained(tmp_path, "default", task, guessable_only_from_relatives(task), **{"train.precision": 0.9})
    assert results["threshold"]["chosen_on"] == "folds" and results["threshold"]["coverage"] < 0.3


@pytest.mark.slow
def test_an_estimator_takes_groups():
    texts, labels, groups = zip(*versions_of_articles("classification"), strict=True)
    fitted = lingtext.TextClassifier().fit(texts, labels, groups=groups)
    assert fitted.results_["splits"]["dev"]["groups"] == 6 and fitted.results_["splits"]["dev"]["accuracy"] == 1
    assert collections.Counter(fitted.predict(["plain", "ornate"])) == {"a": 1, "b": 1}


@pytest.mark.slow
def test_a_number_that_explains_most_does_not_drown_the_words(tmp_path):
    random = np.random.default_rng(0)
    kinds, areas = random.integers(3, size=500), random.uniform(30, 200, 500).round()
    prices = 2000 * areas + 15_000 * kinds + random.normal(0, 3000, 500)
    frame = {"text": [("a small flat", "a town house", "an old barn")[kind] for kind in kinds], "area": areas}
    errors = lingtext.TextRegressor(numbers=["area"]).fit(frame, prices).predict(frame) - prices
    assert abs(errors.mean()) < 100 and errors.std() < 3600
