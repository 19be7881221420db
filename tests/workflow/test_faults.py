"""Damaged files and full disks."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from learnt import saved_network

import lingtext
from lingtext.core.cache import cached_state
from lingtext.core.errors import UserError
from lingtext.features.pipeline import Pipeline
from lingtext.workflow.run import prepare, train_and_evaluate


def truncate(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.fixture
def unfinished(trained, tmp_path):
    """As if killed just after its last checkpoint, at step 48."""
    return shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("results.json", "heads"))


@pytest.mark.slow
@pytest.mark.parametrize(("damaged", "resumes"), [("48", 32), ("48/state", 32), ("48/history", 32), (".", 0)])
def test_a_truncated_checkpoint_falls_back_to_the_one_before(trained, unfinished, small, caplog, damaged, resumes):
    truncate(unfinished / "checkpoints/softmax" / damaged)
    train_and_evaluate(small(), unfinished)
    assert "48 cannot be read" in caplog.text
    assert ("Resuming after step 32" in caplog.text) == bool(resumes)
    assert (unfinished / "checkpoints/softmax/damaged/48").is_dir()
    np.testing.assert_equal(saved_network(unfinished), saved_network(trained))


def test_an_unfinished_run_predicts_from_the_checkpoint_before(unfinished):
    truncate(unfinished / "checkpoints/softmax/48")
    assert lingtext.load(unfinished).step == 32
    with pytest.raises(UserError, match="48 cannot be read"):
        lingtext.load(unfinished, step=48)


def test_damage_to_an_older_checkpoint_does_not_stop_training(trained, unfinished, small):
    history = json.loads((trained / "results.json").read_text())["history"]
    assert history[-1]["best"]
    truncate(unfinished / "checkpoints/softmax/32")
    assert len(train_and_evaluate(small({"train.max_epochs": 5}), unfinished)["history"]) == 5


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_store_is_built_again(small, caplog, damage):
    config = small({"data.train_rows": 77})
    store = prepare(config)
    expected, path = np.array(store.splits["train"].per_token["words"]), store.folder / "features/words.values.bin"
    content = path.read_bytes()
    path.unlink()
    if damage != "remove":
        path.write_bytes(content[:-4] + (b"\1\2\3\4" if damage == "flip" else b""))
    np.testing.assert_array_equal(prepare(config).splits["train"].per_token["words"], expected)
    assert "is damaged, so it is built again" in caplog.text


@pytest.mark.slow
def test_a_compiled_step_that_was_cut_short_is_compiled_again(tmp_path):
    code = """import jax
from lingtext.models.compilation_cache import compilation_cache
with compilation_cache():
    print(jax.jit(lambda x: x + 1)(1))
"""

    def run():
        environment = os.environ | {"LINGTEXT_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
        return done.stdout, done.stderr

    run()
    (entry,) = (tmp_path / "compiled").iterdir()
    entry.write_bytes(entry.read_bytes()[:50])
    assert run() == ("2\n", "")
    assert entry.stat().st_size > 50


def test_a_run_does_not_go_on_with_other_features_than_it_has_learnt_from(unfinished, small):
    pipeline = Pipeline.load(unfinished / "pipeline")
    pipeline.extractors["words"].state["columns"].reverse()
    pipeline.save(unfinished / "pipeline")
    with pytest.raises(UserError, match="came out otherwise"):
        train_and_evaluate(small(), unfinished)
    assert lingtext.load(unfinished).step == 48


@pytest.mark.slow
def test_two_runs_share_a_cache(tmp_path):
    command = [sys.executable, "-m", "lingtext", "--train=demo:train"]
    environment = os.environ | {"LINGTEXT_CACHE_DIR": str(tmp_path / "cache")}
    runs = [subprocess.Popen([*command, f"--workdir={tmp_path}/{name}"], env=environment) for name in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    assert len([path for path in (tmp_path / "cache/stores").iterdir() if path.is_dir()]) == 1
    np.testing.assert_equal(*(saved_network(tmp_path / name, "stack") for name in "ab"))


STUCK = """
import dataclasses, threading
from lingtext.features import EXTRACTORS, Extractor

@EXTRACTORS.register("stuck.v1")
@dataclasses.dataclass
class Stuck(Extractor):
    kind = "dense"

    def fit(self, shards, tools):
        print("fitting", flush=True)
        threading.Event().wait()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_does_not_wait_for_extraction(write, tmp_path, sent, status):
    flags = ["--train=demo:train", f"--plugins={write('stuck.py', STUCK)}", "--config.features.stuck={}"]
    code = "import signal as s, lingtext.main as m; s.signal(s.SIGINT, s.default_int_handler); m.main()"
    command, environment = [sys.executable, "-c", code, "prepare", *flags], os.environ | {"LINGTEXT_THREADS": "2"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as run:
        try:
            assert run.stdout.readline() == "fitting\n"
            run.send_signal(sent)
            assert run.wait(60) == status
        finally:
            run.kill()


def test_a_sound_entry_is_not_built_again():
    assert [cached_state("test", "once", lambda n=n: {"n": n})["n"] for n in (1, 2)] == [1, 1]


@pytest.mark.slow
def test_a_full_disk_fails_the_run_and_keeps_the_last_checkpoint(trained, unfinished, small_flags):
    """No file may grow past a size that only the weights reach."""
    size = max(path.stat().st_size for path in (unfinished / "checkpoints/softmax/48").rglob("*"))
    assert size > 2 * (unfinished / "run.json").stat().st_size
    flags = [*small_flags, "--config.train.max_epochs=5", "--config.log.tensorboard=false", f"--workdir={unfinished}"]
    code = f"import resource as r, lingtext.main as m; r.setrlimit(r.RLIMIT_FSIZE, [{size // 2}] * 2); m.main()"
    done = subprocess.run([sys.executable, "-c", code, *flags], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert "A checkpoint could not be saved" in done.stderr and "too large" in done.stderr
    assert lingtext.load(unfinished).step == lingtext.load(trained).step
