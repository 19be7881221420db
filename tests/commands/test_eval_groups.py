"""`eval --group` and `evaluate(groups=...)`, against scoring each group's rows alone."""

import json

import numpy as np
import pandas as pd
import pytest

import lingtext
from lingtext import UserError
from lingtext import config as configs
from lingtext.data.sources import Source

TASKS = {"classification": "macro_f1", "multilabel": "micro_f1", "regression": "mae"}


def table(split, task):
    rows = pd.DataFrame(Source(f"demo:{split}").examples(), columns=["text", "label"])[:200]
    rows["site"] = [("north", "south", "North ", "east", "")[i % 5] for i in range(len(rows))]
    if task == "regression":
        rows["label"] = rows["text"].str.len().astype(str)
    elif task == "multilabel":
        rows["label"] += np.where(rows["text"].str.contains("!"), ",loud", "")
    rows.loc[3, "label"] = ""
    return rows


def train(folder, task="classification", **data):
    for split in ("train", "test"):
        table(split, task).to_csv(folder / f"{split}.csv", index=False)
    data = {f"data.{key}": value for key, value in ({"train": str(folder / "train.csv")} | data).items()}
    lingtext.train_and_evaluate(configs.load("default", data | {"task": task}), folder / "run")
    return folder / "run"


@pytest.mark.parametrize(("task", "metric"), TASKS.items())
def test_each_group_is_scored_as_it_would_be_alone(task, metric, cli, tmp_path):
    run, rows = train(tmp_path, task, test=str(tmp_path / "test.csv")), table("test", task)
    model = lingtext.load(run)
    alone = {
        site: model.evaluate(zip(own["text"], own["label"], strict=True))[metric]
        for site, own in rows.groupby(rows["site"].str.strip().str.lower())
        if site
    }
    from_python = model.evaluate(zip(rows["text"], rows["label"], strict=True), groups=rows["site"])
    flags = "eval", f"--workdir={run}", "--group=site"
    from_files = [json.loads(cli(*flags, *more)[1]) for more in ([], [f"--input={tmp_path / 'test.csv'}"])]
    for scores in (from_python, *from_files):
        assert {site: own[metric] for site, own in scores["by_group"].items()} == pytest.approx(alone)
        assert scores["group_mean"][metric] == pytest.approx(np.mean(list(alone.values())))
        assert scores["intervals"] == json.loads(cli(*flags[:2])[1])["intervals"]
    printed = cli(*flags, "--format=table")[1]
    assert "\nsouth " in printed and "\nmean over groups " in printed
    status, _, errors = cli(*flags[:2], "--group=place")
    assert status and "no column named 'place'" in errors
    with pytest.raises(UserError, match=f"{len(rows)} examples, but 2 groups"):
        model.evaluate(zip(rows["text"], rows["label"], strict=True), groups=["a", "b"])


@pytest.mark.parametrize("data", [{}, {"test_share": 0.3}, {"folds": 2}], ids=["dev", "test", "folds"])
def test_rows_that_were_drawn_from_train_keep_their_groups(data, cli, tmp_path):
    """With the label as the group, a group's accuracy is its class's recall."""
    scores = json.loads(cli("eval", f"--workdir={train(tmp_path, **data)}", "--group=label")[1])
    assert {name: (own["examples"], own["accuracy"]) for name, own in scores["by_group"].items()} == {
        name: (own["examples"], pytest.approx(own["recall"])) for name, own in scores["classes"].items()
    }
