import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

import lingtext
from lingtext import UserError
from lingtext import config as configs
from lingtext.sweeps.ray_workers import RayWorkers
from lingtext.sweeps.space import Space
from lingtext.workflow.run import train_and_evaluate

# The stack needs no JAX, so its workers start quickly.
QUICK = ["sweep", "--config=default", *(f"--{split}=demo:{split}" for split in ("train", "dev", "test"))]
GRID = [*QUICK, "--over=data.train_rows=20,100,400"]


def read(path):
    return json.loads(Path(path).read_text())


def space(over, **budget):
    given = {f"sweep.over.{key}": values for key, values in over.items()}
    return Space(
        configs.settings_of(configs.load("demo"), given | {f"sweep.{key}": value for key, value in budget.items()})
    )


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_grid_has_every_combination_in_the_keys_own_types():
    grid = space({"model.widths": "(2,3),(4,)", "train.l2": "0,1e-4", "text.lowercase": "false"}, seeds=2)
    assert [tuple(grid.setting(i, []).values()) for i in range(grid.size)] == [
        (widths, False, l2) for widths in ([2, 3], [4]) for l2 in (0.0, 1e-4)
    ]
    assert grid.seeds == [0, 1] and space({"seed": "7,9"}).seeds == [7, 9]


@pytest.mark.parametrize(
    ("over", "budget", "message"),
    [
        ({}, {}, "nothing to sweep"),
        ({"train.learning_rat": "1,2"}, {}, "Did you mean train.learning_rate"),
        ({"train.batch_size": "8,big"}, {}, "whole number"),
        ({"train.l2": "0.1,1e-1"}, {}, "different values"),
        ({"train.l2": "log(1e-6,1)"}, {}, "needs a budget"),
        ({"train.l2": "log(0,1)"}, {"trials": 2}, "above 0 for log"),
        ({"train.batch_size": "log(1,8)"}, {"trials": 2}, "int is for"),
        ({"model.widths": "(2,3"}, {}, "cannot read"),
        ({"task": "regression,multilabel"}, {}, "same in every trial"),
        ({"train.l2": "log(1e-6,1)"}, {"trials": 10**6}, "the most is"),
    ],
)
def test_a_bad_space_is_refused(over, budget, message):
    with pytest.raises(UserError, match=message):
        space(over, **budget)


def test_a_search_learns_from_its_trials_and_repeats_none():
    search, tried = space({"model.dropout": "uniform(0,0.9)"}, trials=40), []
    for number in range(search.size):
        setting = search.setting(number, tried)
        tried.append((setting, -abs(setting["model.dropout"] - 0.7)))
    assert sum(merit > -0.1 for _, merit in tried[20:]) > 9  # chance would give 4
    few, tried = space({"model.filters": "int(1,3)"}, trials=9), []
    while setting := few.setting(len(tried), tried):
        tried.append((setting, 0.0))
    assert sorted(setting["model.filters"] for setting, _ in tried) == [1, 2, 3]


@pytest.mark.slow
def test_a_grid_is_ranked_on_dev_and_only_its_best_is_scored_on_test(cli, small, small_flags, tmp_path):
    flags = [*small_flags, "--over=train.learning_rate=1e-5,0.05,1e30", "--seeds=2", "--workers=1"]
    status, out, _ = cli("sweep", *flags, f"--workdir={tmp_path}/s")
    ranking = read(tmp_path / "s/ranking.json")
    best, slow, failed = ranking["settings"]
    assert status == 0 and [row["number"] for row in ranking["settings"]] == [1, 0, 2]
    assert best["mean"] == pytest.approx(sum(best["scores"].values()) / 2) and best["mean"] > slow["mean"]
    assert best["deviation"] == pytest.approx(abs(best["scores"]["0"] - best["scores"]["1"]) / 2**0.5)
    assert len(failed["failures"]) == 2 and "002/seed-1 failed: Training diverged" in out

    trials = [read(path) for path in sorted(tmp_path.glob("s/trials/*/seed-*/results.json"))]
    assert [list(each["splits"]) for each in trials] == [["dev"]] * 4
    assert ["compile" in each["seconds"] for each in trials] == [True, False, False, False]
    seed = int(max(best["scores"], key=best["scores"].get))
    alone = train_and_evaluate(small({"train.learning_rate": 0.05, "seed": seed}), tmp_path / "alone")
    assert ranking["results"]["splits"] == alone["splits"]
    assert lingtext.load(tmp_path / "s/best").predict(["I love it"]) == ["positive"]
    assert len(ElementTree.parse(tmp_path / "s/ranking.svg").findall("{*}circle")) == 4
    assert "holds a sweep" in cli("eval", f"--workdir={tmp_path}/s")[2]
    assert "another sweep" in cli("sweep", *flags, "--config.train.l2=0.1", f"--workdir={tmp_path}/s")[2]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    subprocess.run([sys.executable, "-m", "lingtext.main", *GRID, f"--workdir={folder}"], check=True)
    assert "test" in read(folder / "ranking.json")["results"]["splits"]
    return read(folder / "ranking.json")["settings"]


@pytest.mark.slow
def test_the_last_shard_to_end_ranks_them_all(cli, unbroken, tmp_path):
    assert "Shard 2/2 has ended" in cli(*GRID, f"--workdir={tmp_path}", "--shard=2/2")[1]
    assert [path.name for path in (tmp_path / "trials").iterdir()] == ["001"]
    assert "The best is" in cli(*GRID, f"--workdir={tmp_path}", "--shard=1/2")[1]
    assert read(tmp_path / "ranking.json")["settings"] == unbroken
    assert "from 1 to N" in cli(*GRID, f"--workdir={tmp_path}", "--shard=0/2")[2]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_a_killed_sweep_resumes(cli, unbroken, tmp_path, number, status):
    flags, first = [*GRID, f"--workdir={tmp_path}", "--workers=1"], tmp_path / "trials/000/seed-0/results.json"
    with subprocess.Popen([sys.executable, "-m", "lingtext.main", *flags], stdout=subprocess.PIPE) as process:
        wait_for(first.exists)
        process.send_signal(number)
        process.communicate(timeout=60)  # the pipe closes only once the worker has gone too
    written = first.stat().st_mtime_ns
    assert process.returncode == status and not (tmp_path / "ranking.json").exists()
    assert cli(*flags)[0] == 0 and first.stat().st_mtime_ns == written
    assert read(tmp_path / "ranking.json")["settings"] == unbroken


@pytest.mark.slow
def test_a_worker_that_dies_fails_its_trial_alone(cli, write, tmp_path):
    code = """import dataclasses, os
from lingtext.heads import HEADS
from lingtext.heads.stack import Stack
@HEADS.register("fragile.v1")
@dataclasses.dataclass
class Fragile(Stack):
    def fit(self, *arguments):
        return os._exit(9) if self.folds == 2 else super().fit(*arguments)
"""
    flags = f"--plugins={write('fragile.py', code)}", "--config.heads={'a': {'head': 'fragile'}}", "--workers=1"
    command = [sys.executable, "-m", "lingtext.main", *QUICK, *flags, "--over=heads.a.folds=2,3"]
    out = subprocess.run([*command, f"--workdir={tmp_path}/s"], capture_output=True, text=True).stdout
    assert "000/seed-0 failed: Its worker died with status 9" in out and "The best is 001/seed-0" in out


@pytest.mark.slow
def test_a_search_ends_with_its_budget_and_goes_on_with_a_larger_one(cli, tmp_path):
    flags = [*QUICK, "--over=data.train_rows=int(30,400)", f"--workdir={tmp_path}", "--workers=1"]
    assert cli(*flags, "--minutes=0.002")[0] == 0
    assert len(read(tmp_path / "ranking.json")["settings"]) == 1
    assert cli(*flags, "--trials=3")[0] == 0
    assert len(read(tmp_path / "ranking.json")["settings"]) == 3


@pytest.mark.slow
def test_a_ray_cluster_gives_the_same_ranking(unbroken, tmp_path, request):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Without this file, Ray's head asks the clouds' metadata addresses where it runs, even with reports off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{port}",
        "http_proxy": f"http://127.0.0.1:{port}",  # so that no other look-up could leave the machine
        "no_proxy": "127.0.0.1,localhost",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps it on loopback
    }
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"]
    start += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats", "--num-cpus=2"]
    sockets = Path(tempfile.mkdtemp())  # their paths must be shorter than pytest's
    request.addfinalizer(lambda: shutil.rmtree(sockets, ignore_errors=True))
    start += ["--object-store-memory=100000000", f"--temp-dir={sockets}"]
    with subprocess.Popen(start, env=environment) as head:
        try:
            wait_for(lambda: list(sockets.glob("session_latest/sockets/raylet")))
            command = [sys.executable, "-m", "lingtext.main", *GRID, f"--ray=127.0.0.1:{port}"]
            subprocess.run([*command, f"--workdir={tmp_path}/s"], env=environment, check=True, timeout=240)
        finally:
            head.terminate()
    assert read(tmp_path / "s/ranking.json")["settings"] == unbroken
    assert list(sockets.glob("session_latest/logs/worker-*.out"))


@pytest.mark.parametrize("address", ["local", "auto"])
def test_ray_is_never_asked_to_start_a_cluster(address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UserError, match="a cluster that is running"):
        RayWorkers(address, 0, False)
