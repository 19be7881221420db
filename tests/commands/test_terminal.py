import json
import sys

import numpy as np

from lingtext.commands.arguments import settings_from
from lingtext.commands.parsing import parse
from lingtext.commands.terminal import score_tables
from lingtext.core.settings import Task
from lingtext.evaluation.scored import ScoredSplit


def test_the_tables_show_each_class_and_the_commonest_confusions_first():
    gold, predicted = np.array([0, 0, 0, 0, 1, 1, 2]), np.array([0, 0, 0, 1, 2, 2, 2])
    scores = ScoredSplit(Task.CLASSIFICATION, "", ["a", "好评", "c\x1b[0m"], gold, np.eye(3)[predicted]).summary()
    overall, classes, confusions = score_tables(scores).split("\n\n")
    assert overall.splitlines()[1].split()[:2] == ["accuracy", "57.14"]
    assert classes.splitlines() == [
        "class     precision  recall     f1  examples",
        "a            100.00   75.00  85.71         4",
        "好评           0.00    0.00   0.00         2",
        r"c\x1b[0m      33.33  100.00  50.00         1",
    ]
    assert [line.split() for line in confusions.splitlines()[1:]] == [
        ["好评", r"c\x1b[0m", "2", "100%"],
        ["a", "好评", "1", "25%"],
    ]


def test_regression_has_only_the_overall_table():
    scores = ScoredSplit(Task.REGRESSION, "", [], np.arange(4.0), np.arange(4.0)[:, None] + 1).summary()
    assert [line.split()[:2] for line in score_tables(scores).splitlines()[2:]] == [["mae", "1"], ["mse", "1"]]


def test_eval_prints_a_table_on_a_terminal_and_json_otherwise(cli, linear, monkeypatch):
    command = "eval", f"--workdir={linear}"
    piped, table = cli(*command)[1], cli(*command, "--format=table")[1]
    assert table == score_tables(json.loads(piped)) + "\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert (cli(*command)[1], cli(*command, "--format=json")[1]) == (table, piped)


def test_seed_is_short_for_the_configs_key():
    assert settings_from(parse(["lingtext", "--config=demo", "--seed=7"])[1]).seed == 7


def test_a_perfect_score_on_two_rows_is_not_shown_as_certain():
    scores = ScoredSplit(Task.CLASSIFICATION, "", ["a", "b"], np.arange(2), np.eye(2)).summary()
    assert score_tables(scores).splitlines()[1].split() == ["accuracy", "100.00"]
