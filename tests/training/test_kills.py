"""SIGKILL at seeded moments, after which the same command must end as an unbroken run does.

There is one moment for each stage. KILLS=30 asks for more.
"""

import functools
import hashlib
import http.server
import json
import os
import random
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

from lingtext.core.model_files import read_tree
from lingtext.core.storage import read_json
from lingtext.data.tool_files import lexicon_files

STAGES = ("download", "extraction", "training", "saving", "sweep")
FLAGS = {
    "features": {"words": {}, "word_sentiment": {"lexicons": ["served"]}},
    "data.shard_rows": 100,
    "train.save_minutes": 1e-9,  # after every call
    "train.steps_per_call": 4,
    "train.max_epochs": 2,
    "log.tensorboard": False,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory, small_flags):
    """Trains or sweeps in a folder with a cache of its own, and downloads its lexicon from loopback."""
    site, content = tmp_path_factory.mktemp("site"), lexicon_files("vader")[1][0].read_bytes()
    with zipfile.ZipFile(site / "all.zip", "w") as archive:
        archive.writestr("words.txt", content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    lexicon = [hashlib.sha256(content).hexdigest(), "", [f"http://127.0.0.1:{server.server_port}/all.zip"]]

    def run(folder, is_sweep, stage="", after=0, delay=0):
        moment = {"stage": stage, "after": after, "delay": delay, "tallies": str(folder), "lexicon": lexicon}
        own = {"MOMENT": json.dumps(moment), "LINGTEXT_CACHE_DIR": f"{folder}/cache"}
        own |= {"JAX_COMPILATION_CACHE_DIR": f"{site}/compiled", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        flags = [*small_flags, *(f"--config.{key}={value}" for key, value in FLAGS.items()), f"--workdir={folder}/run"]
        command = [sys.executable, (Path(__file__).parents[1] / "mortal.py"), *flags]
        command += ["sweep", "--seeds=2", "--workers=1"] * is_sweep
        return subprocess.run(command, env=os.environ | own, capture_output=True, text=True, start_new_session=True)

    yield run
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module")
def unbroken(run, tmp_path_factory):
    @functools.cache
    def folder_of(is_sweep):
        done = run(folder := tmp_path_factory.mktemp("unbroken"), is_sweep)
        assert done.returncode == 0, done.stderr
        return folder

    return folder_of


def outcome(folder, is_sweep):
    model = folder / ("run/best" if is_sweep else "run")
    ranking = is_sweep and read_json(folder / "run/ranking.json")["settings"]
    results, has_report = read_json(model / "results.json"), (model / "report.html").exists()
    history = [record | {"seconds": 0} for record in results["history"]]
    return [ranking, results["splits"], history, has_report, read_tree(model / "heads/softmax/model")["networks"]]


@pytest.mark.slow
@pytest.mark.parametrize("number", range(int(os.environ.get("KILLS", len(STAGES)))))
def test_the_same_command_ends_as_an_unbroken_run(run, unbroken, tmp_path, number):
    stage, chance = STAGES[number % len(STAGES)], random.Random(number)
    is_sweep = stage == "sweep"
    events = (unbroken(is_sweep) / stage).stat().st_size
    # A delay lets the kill land inside a library's own writing, where Python sees no events.
    killed = run(tmp_path, is_sweep, stage, chance.randrange(events), chance.choice([0, chance.uniform(0, 0.02)]))
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    resumed = run(tmp_path, is_sweep)
    assert resumed.returncode == 0 and "Traceback" not in resumed.stderr, resumed.stderr
    np.testing.assert_equal(outcome(tmp_path, is_sweep), outcome(unbroken(is_sweep), is_sweep))
