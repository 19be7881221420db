import collections

import pytest

from lingtext import UserError
from lingtext import config as configs
from lingtext.data.splits import read_splits
from lingtext.files.rows import rows_of
from lingtext.workflow.run import prepare, train_and_evaluate

ROWS = [f"text {i},{'ab'[i % 2]},user{i // 10},2024-01-{1 + i // 4:02}" for i in range(100)]


@pytest.fixture
def config(write):
    def make(rows=ROWS, header="text,label,user,day", **keys):
        data = {"train": str(write("rows.csv", "\n".join([header, *rows])))}
        return configs.resolve(
            {"data": data | keys.pop("data", {}), "features": {"ngrams": {}}, "heads": {"stack": {}}}, keys
        )

    return make


def numbers(config):
    return {name: [int(row[0].split()[1]) for row in rows_of(each)] for name, each in read_splits(config).items()}


def test_a_group_stays_on_one_side(config):
    found = numbers(config(data={"group": "user", "test_share": 0.2}))
    groups = [{i // 10 for i in rows} for rows in found.values()]
    assert [len(rows) for rows in found.values()] == [70, 10, 20]
    assert sum(map(len, groups)) == len(set().union(*groups))


def test_the_latest_dates_are_held_out(config):
    found = numbers(config(ROWS[::-1], data={"date": "day", "test_share": 0.2, "dev_share": 0.1}))
    assert (sorted(found["test"]), sorted(found["dev"])) == (list(range(80, 100)), list(range(72, 80)))


def test_an_ambiguous_date_must_have_its_form_named(config):
    rows = [f"text {i},{'ab'[i % 2]},u,{1 + i // 2:02}/{12 - i // 2:02}/2024" for i in range(20)]
    with pytest.raises(UserError, match="'01/12/2024'.*date_format"):
        numbers(config(rows, data={"date": "day"}))
    assert numbers(config(rows, data={"date": "day", "date_format": "%d/%m/%Y"}))["dev"] == [0, 1]


def test_a_split_column(config):
    rows = [f"text {i},{'ab'[i % 2]},{name}" for i, name in enumerate(["train", "Train ", "valid", "TEST"])]
    settings = {"header": "text,label,part", "data": {"split": "part"}}
    assert numbers(config(rows, **settings)) == {"train": [0, 1], "dev": [2], "test": [3]}
    with pytest.raises(UserError, match="holds 'holdout', but must be train, dev or test"):
        numbers(config([*rows, "text 9,a,holdout"], **settings))


def test_cross_validation_tests_each_row_once_on_features_fitted_without_it(config, tmp_path):
    folds = [config(ROWS * 2, data={"folds": 3, "fold": fold}) for fold in (1, 2, 3)]
    assert collections.Counter(i for each in folds for i in numbers(each)["test"]) == dict.fromkeys(range(100), 2)
    assert str(numbers(folds[0])["test"][0]) not in prepare(folds[0]).pipeline().extractors["ngrams"].columns

    rows = [f"{('tea', 'pie')[i % 2]} {i},{'ab'[i % 2]}" for i in range(30)]
    results = train_and_evaluate(config(rows, "text,label", data={"folds": 3}), tmp_path / "run")
    assert results["cross_validation"]["accuracy"] == {"mean": 1, "deviation": 0, "folds": [1, 1, 1]}


def test_labels_that_differ_in_case_or_spacing_are_merged_with_a_notice(config, caplog):
    rows = ["a,Big deal", "b,Big deal", "c, big  DEAL", "d,1", "e,1", "f,1.0"]
    store = prepare(config(rows, "text,label", data={"dev_share": 0}))
    assert store.survey["classes"] == {"1": 3, "Big deal": 3}
    assert "'big  DEAL' as 'Big deal'" in caplog.text
    assert len(prepare(config(rows, "text,label", data={"dev_share": 0, "merge_labels": False})).labels) == 4


def test_the_check_counts_duplicates_conflicts_and_overlap(config, write):
    test = str(write("test.csv", "text,label\nsame,a\nnew,z\n"))
    rows = ["same,a", "Same,a", "torn,a", "torn,b", ",b"]
    found = prepare(config(rows, "text,label", data={"test": test, "dev_share": 0})).survey
    assert [found[key] for key in ("duplicates", "conflicts", "empty_texts", "also_in_train")] == [2, 1, 1, {"test": 1}]


@pytest.mark.parametrize("limit", [50, 5000])
def test_an_id_given_as_the_label_is_refused(config, tmp_path, limit):
    with pytest.raises(UserError, match="Is --label an id"):
        train_and_evaluate(
            config([f"a,{i}" for i in range(99)], "text,label", **{"limits.classes": limit}), tmp_path / "run"
        )
