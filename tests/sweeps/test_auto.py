import json
import subprocess
import sys
import time

import pytest

import lingtext
from lingtext import config as configs
from lingtext.core.errors import UserError
from lingtext.data.sources import Source
from lingtext.sweeps import auto_judging, auto_search
from lingtext.sweeps.auto import auto
from lingtext.sweeps.auto_candidates import Candidate, Glance, configs_for

DEFAULT = Candidate("default", "default")
MULTILINGUAL = ["default, multilingual vectors", "default, multilingual encoder"]
DEMO = {"data.train": "demo:train", "data.dev": "demo:dev", "log.report": False}

# An extractor that ends the process when the second candidate fits it.
MORTAL = """
import dataclasses, os, pathlib
import numpy as np
from lingtext.features import EXTRACTORS, Extractor

@EXTRACTORS.register("mortal.v1")
@dataclasses.dataclass
class Mortal(Extractor):
    kind = "dense"
    columns = ["zero"]

    def fit(self, shards, tools):
        if (mark := pathlib.Path(os.environ["FIRST_FIT"])).exists():
            os._exit(9)
        mark.touch()

    def transform(self, corpus):
        return np.zeros((len(corpus), 1))
"""


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def large_dev(write):
    """A dev set that is large enough to judge on, which spares the folds."""
    return write("dev.tsv", "text\tlabel\n" + "".join(f"{t}\t{y}\n" for t, y in Source("demo:dev").examples()) * 23)


@pytest.fixture
def search(monkeypatch, tmp_path):
    """Searches these candidates in this process. Returns the finished attempts by name."""

    def run(candidates, overrides=None, seconds=1e6, min_speed=0):
        monkeypatch.setattr(auto_search, "configs_for", lambda *_: candidates)
        monkeypatch.setattr(auto_search, "variations", lambda *_: ())
        found = []
        auto_search.Search(DEMO | (overrides or {}), tmp_path, time.time() + seconds, min_speed, found.append).run()
        return {attempt["name"]: attempt for attempt in found}

    return run


@pytest.mark.slow
def test_the_command_keeps_the_best_and_works_offline(cli, large_dev, tmp_path):
    folder = tmp_path / "run"
    command = ("--config=auto", "--train=demo:train", f"--dev={large_dev}", f"--workdir={folder}", "--time=1h")
    status, out, _ = cli(*command, "--precision=0.9")
    record = json.loads((folder / "auto.json").read_text())
    attempts = {attempt["name"]: attempt for attempt in record["attempts"]}
    assert status == 0 and all(name in out for name in attempts) and not (folder / "auto.part").exists()
    assert "score" in attempts["fast"]
    assert all("cannot be reached" in attempts[name]["reason"] for name in ("balanced", "accurate"))
    assert record["best"]["score"] >= max(attempts[name]["score"] for name in ("default", "fast"))
    assert json.loads((folder / "results.json").read_text())["splits"]["dev"]["macro_f1"] == record["best"]["score"]
    assert lingtext.load(folder).threshold > 0
    assert cli(*command, "--precision=0.9")[1] == out
    assert "another time" in cli(*command[:-1], "--time=2h")[2] and "another run" in cli(*command, "--seed=1")[2]


@pytest.mark.slow
def test_the_best_so_far_outlives_the_search(large_dev, write, monkeypatch, tmp_path):
    monkeypatch.setenv("FIRST_FIT", str(tmp_path / "mark"))
    monkeypatch.setattr(configs.resolving.EXTRACTORS, "classes", dict(configs.resolving.EXTRACTORS.classes))
    overrides = {"plugins": [write("mortal.py", MORTAL)], "data.dev": large_dev, "features.mortal": {}}
    found = auto(DEMO | overrides, tmp_path / "run", "1h")
    assert [attempt["outcome"] for attempt in found["attempts"]] == ["best", "failed", "failed", "failed"]
    assert "died" in found["attempts"][-1]["reason"]
    assert lingtext.load(tmp_path / "run").predict(["what a lovely day"]) == ["positive"]


@pytest.mark.slow
def test_the_command_prints_only_its_own_lines_and_advises_only_what_it_takes(write, tmp_path):
    rows = "".join(f"{text}\t{label}\t{i % 40}\n" for i, (text, label) in enumerate(Source("demo:train").examples()))
    # Libraries do this when they log, and the handler would print every record that reaches the root logger.
    noisy = write("noisy.py", "import logging\nlogging.basicConfig()\nlogging.getLogger('lingtext.x').warning('Odd.')")
    train = write("rows.tsv", "text\tlabel\tauthor\n" + rows)
    flags = [f"--train={train}", "--group=author", f"--plugins={noisy}", "--time=1h", "--config.log.report=false"]
    command = [sys.executable, "-m", "lingtext", "--config=auto", *flags, f"--workdir={tmp_path}/run"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "WARNING:" not in done.stderr
    assert "--test gives fair ones" in done.stdout and "--folds" not in done.stdout


def test_the_search_is_stopped_when_the_time_is_up(tmp_path):
    with pytest.raises(UserError, match="No config ended in 1s"):
        auto(DEMO, tmp_path, "1s")
    assert [path.name for path in tmp_path.iterdir()] in ([], [".lock"])


@pytest.mark.slow
def test_folds_are_added_until_two_runs_can_be_told_apart(search, tmp_path):
    poor = Candidate("poor", "default", {"features.words.limit": 3, "heads.stack.blocks": ("words",)})
    found = search([poor, DEFAULT, Candidate("twin", "default")], {"data.dev": ""})
    assert [attempt["outcome"] for attempt in found.values()] == ["best", "best", "no better"]
    assert "dev" in found["poor"]["judged_on"] and found["default"]["judged_on"].endswith(("1 fold", "2 folds"))
    assert found["default"]["score"] > found["default"]["score_to_beat"]
    assert found["twin"]["judged_on"].endswith("5 folds") and found["twin"]["score"] == found["twin"]["score_to_beat"]
    assert not (tmp_path / "0").exists() and (tmp_path / "1/results.json").exists()


@pytest.mark.slow
def test_without_dev_folds_judge_even_when_time_is_short(search):
    found = search([DEFAULT], {"data.train_rows": 100, "data.dev": "", "data.dev_share": 0}, seconds=0)
    assert found["default"]["judged_on"].endswith("rows in 1 fold")


@pytest.mark.slow
def test_static_vectors_are_made_only_if_there_is_time(search, tiny_encoder, monkeypatch):
    monkeypatch.setattr(auto_judging, "_ENOUGH_ROWS", 0)
    monkeypatch.setattr(auto_search, "_MINILM_WORK", 1e-9)
    monkeypatch.setattr(auto_search.Toolbox, "is_cached", lambda *_: False)
    static = DEFAULT.varied("static", {"features.static_vectors": {"model": str(tiny_encoder)}})
    assert "to make, the first time" in search([DEFAULT, static])[static.name]["reason"]
    monkeypatch.setattr(auto_search.Toolbox, "is_cached", lambda *_: True)
    assert "score" in search([DEFAULT, static])[static.name]


@pytest.mark.slow
def test_what_cannot_be_fast_enough_or_end_in_time_is_skipped(search):
    larger = DEFAULT.varied("trigrams", {"features.words.orders": (1, 2, 3)})
    found = search([DEFAULT, larger], min_speed=1e9)
    assert found["default"]["outcome"] == "too slow" and "too slow" in found[larger.name]["reason"]
    found = search([DEFAULT, larger], seconds=0)
    assert found["default"]["judged_on"] == "90 dev rows" and "it needs about" in found[larger.name]["reason"]


@pytest.mark.slow
def test_an_encoder_is_timed_before_it_is_trained(search, tiny_encoder, monkeypatch):
    measure = auto_search._texts_a_second
    monkeypatch.setattr(
        auto_search, "_texts_a_second", lambda f, rows: min(measure(f, rows), 1 if "probe" in str(f) else 9)
    )
    encoder = DEFAULT.varied("encoder", {"features.encoder": {"model": str(tiny_encoder), "max_pieces": 16}})
    monkeypatch.setattr(auto_judging, "_ENOUGH_ROWS", 0)
    assert search([DEFAULT, encoder], min_speed=5)[encoder.name]["reason"] == "its encoder reads only 1 texts a second"


@pytest.mark.slow
def test_in_regression_the_lowest_error_wins(search, write, monkeypatch):
    monkeypatch.setattr(auto_judging, "_ENOUGH_ROWS", 0)
    lines = (f"{text}\t{int(label == 'positive')}\n" for text, label in Source("demo:train").examples())
    data = {
        "data.train": str(write("rows.tsv", "text\tlabel\n" + "".join(lines))),
        "data.dev": "",
        "task": "regression",
    }
    found = search(
        [DEFAULT, DEFAULT.varied("poor", {"features.words.limit": 3, "heads.stack.blocks": ("words",)})], data
    )
    assert (
        found["default, poor"]["outcome"] == "no better" and found["default, poor"]["score"] > found["default"]["score"]
    )


@pytest.mark.parametrize(
    "text, tried",
    [
        ("the cat is on the mat", ["balanced", "accurate"]),
        ("der Zug war pünktlich und sehr sauber", ["balanced", *MULTILINGUAL, "accurate"]),
        ("de trein is te laat", ["balanced", *MULTILINGUAL, "accurate"]),  # `is` is a Dutch word too
        ("поезд пришёл вовремя", MULTILINGUAL),
    ],
)
def test_the_language_decides_the_encoders(write, text, tried):
    settings = configs.settings_of({"data": {"train": str(write("rows.csv", "text,label\n" + f"{text},a\n" * 40))}})
    assert [each.name for each in configs_for(Glance.at(settings), 0)] == ["default", *tried, "fast"]


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--config=auto", "--time=soon"], "as in 90s"),
        (["--config=auto", "--min_speed=-1"], "min_speed"),
        (["--config=auto", "--folds=3"], "its own folds"),
        (["--config=auto", "--label=stars"], "no column named 'stars'"),
        (["--time=5m"], "go with --config=auto"),
    ],
)
def test_refusals(cli, tmp_path, flags, message):
    status, _, errors = cli("--train=demo:train", f"--workdir={tmp_path}", *flags)
    assert status == 1 and message in errors
