import csv
import io
import json

import numpy as np
import pytest
from scipy import stats

from lingtext import config as configs
from lingtext.report.comparing import Scored, compare
from lingtext.report.tables import render
from lingtext.workflow.run import train_and_evaluate


def scored(right):
    return Scored("classification", "", ["a", "b"], np.zeros(len(right), int), np.eye(2)[1 - right])


def test_the_bootstrap_agrees_with_a_paired_t_test():
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [700, 40, 58, 202], axis=1)
    found, expected = compare([scored(first)], [scored(second)])["accuracy"], stats.ttest_rel(second, first)
    assert (found.first, found.second) == (0.74, 0.758)
    assert found.p == pytest.approx(expected.pvalue, abs=0.02)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval(), abs=0.002)
    assert compare([scored(first)], [scored(first)])["accuracy"].p == 1


@pytest.mark.slow
def test_seeds_that_disagree_widen_the_interval():
    base, lucky, unlucky, steady = (scored(1 * (np.arange(1000) < right)) for right in (700, 900, 560, 730))
    assert compare([base], [steady, steady])["accuracy"].p < 0.01
    assert compare([base], [lucky, unlucky])["accuracy"].p > 0.3


def test_the_command_compares_runs_and_heads(cli, trained, linear):
    status, output, _ = cli("compare", trained, linear, "--format=json")
    found, runs = json.loads(output), [json.loads((run / "results.json").read_text()) for run in (trained, linear)]
    assert (status, found["split"], found["examples"]) == (0, "test", 90)
    assert [found["metrics"]["macro_f1"][side] for side in ("first", "second")] == [
        run["splits"]["test"]["macro_f1"] for run in runs
    ]
    _, output, _ = cli("compare", linear, linear, "--head=stack,mlp", "--split=dev", "--format=csv")
    row = next(row for row in csv.reader(io.StringIO(output)) if row[0] == "accuracy")
    assert row[2] == f"{100 * runs[1]['heads']['mlp']['splits']['dev']['accuracy']:.2f}"
    assert runs[0]["environment"]["packages"]["numpy"] == np.__version__ and runs[0]["environment"]["cores"] >= 1


def test_runs_on_other_rows_are_not_paired(cli, linear, tmp_path):
    train_and_evaluate(configs.load("default", {"data.train": "demo:train", "log.report": False}), tmp_path)
    for arguments, message in (
        ([linear, tmp_path], "scored on different ones"),
        ([linear, tmp_path, "--split=test"], "was not scored on 'test'"),
        ([linear, linear, "--head=svm"], "has no head 'svm'"),
        ([linear], "two work folders"),
    ):
        status, _, errors = cli("compare", *arguments)
        assert status == 1 and message in errors


def test_cells_stay_text_in_every_format():
    table = ["a|b", "50% & _more_"], [["=1+1", -0.5], ["\\x", None]]
    assert render(*table, "markdown") == "| a\\|b | 50% & _more_ |\n|---|---|\n| =1+1 | -0.50 |\n| \\\\x |  |\n"
    assert render(*table, "csv") == "a|b,50% & _more_\n'=1+1,-0.50\n\\x,\n"
    lines = render(*table, "latex").splitlines()
    assert lines[2:6] == [r"a$|$b & 50\% \& \_more\_ \\", r"\hline", r"=1+1 & -0.50 \\", r"\textbackslash{}x &  \\"]
