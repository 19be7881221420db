"""Work in a forked child. Each case is a program of its own, since this process has JAX and so may not fork."""

import os
import signal
import subprocess
import sys

import pytest
from filelock import FileLock

from lingtext.core.children import can_fork
from lingtext.core.storage import read_json

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="lingtext forks only on Linux.")

PROGRAM = """
import os, sys, threading, time
from pathlib import Path
from filelock import FileLock
from lingtext.core.children import *
from lingtext.core.errors import UserError

def work():
    {work}

try:
    run_in_child(work, [{steps}])
except BaseException as error:
    print(type(error).__name__, error)
"""


def started(folder, work, steps=""):
    command = [sys.executable, "-c", PROGRAM.format(work=work, steps=steps)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes)


def test_the_parent_takes_its_steps_while_the_child_works(tmp_path):
    work = "[time.sleep(0.01) for _ in iter(Path('parent').exists, True)]; Path('child').write_text(str(os.getppid()))"
    with started(tmp_path, work, "Path('parent').touch") as program:
        assert program.communicate(timeout=60) == ("", "")
    assert (tmp_path / "child").read_text() == str(program.pid)


@pytest.mark.parametrize(
    ("work", "raised", "printed"),
    [
        ("raise type('Odd', (UserError,), {})('No such column.')", "UserError No such column.", ""),
        ("open('absent')", "FileNotFoundError [Errno 2] No such file or directory: 'absent'", ""),
        ("raise MemoryError", "MemoryError", ""),
        ("threading.Timer(600, print).start(); raise UserError('Soon.')", "UserError Soon.", ""),
        ("os.kill(os.getpid(), 9)", "Killed A helper process was killed, perhaps for lack of memory.", ""),
        ("os.kill(os.getpid(), 15)", "Killed A helper process was killed, by signal 15.", ""),
        ("1 / 0", "UserError A helper process failed with the error above", "ZeroDivisionError: division by zero"),
    ],
)
def test_a_childs_failure_is_raised_in_the_parent(tmp_path, work, raised, printed):
    with started(tmp_path, work) as program:
        out, err = program.communicate(timeout=60)
    assert out.startswith(raised) and err.strip().rpartition("\n")[2] == printed


def printed_by(code):
    imports = (
        "from lingtext.core.cache import *; from lingtext.core.children import *; from lingtext.core.errors import *"
    )
    return subprocess.run([sys.executable, "-c", f"{imports}\n{code}"], capture_output=True, text=True).stderr


@pytest.mark.parametrize(("end", "is_kept"), [("os.kill(os.getpid(), 9)", True), ("1 / 0", False)])
def test_what_a_killed_child_had_finished_is_kept_for_the_next_command(tmp_path, monkeypatch, end, is_kept):
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path))
    build = f"lambda draft: run_in_child(lambda: [(draft / 'shard').touch(), {end}], [])"
    assert "A helper process" in printed_by(f"cached_folder('stores', 'key', {build}, resumes=True)")
    assert (tmp_path / "stores/key.part/shard").exists() == is_kept


def test_a_notice_that_the_child_gave_is_not_repeated():
    code = "run_in_child(lambda: notice('Once.'), []); notice('Once.'); notice('Another.')"
    assert printed_by(code) == "Once.\nAnother.\n"


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGKILL), (os.kill, signal.SIGINT), (os.killpg, signal.SIGINT)]
)
def test_the_child_ends_with_its_parent_and_leaves_no_lock(tmp_path, send, number):
    work = "lock = FileLock('lock'); lock.acquire(); Path('held').touch(); time.sleep(600)"
    wait = "lambda: [time.sleep(0.01) for _ in iter(Path('held').exists, True)] + [print(flush=True)]"
    with started(tmp_path, work, wait) as program:
        program.stdout.readline()
        send(program.pid, number)
        assert program.communicate(timeout=60)[1] == ""
    with FileLock(tmp_path / "lock", timeout=10) as lock:
        assert lock.is_locked


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("allow_forking()", True),
        ("pass", False),
        ("allow_forking(); sys.modules['jax'] = sys", False),
        ("allow_forking(); threading.Thread(target=time.sleep, args=[600], daemon=True).start()", False),
    ],
)
def test_only_the_command_line_forks_and_only_before_it_has_threads_or_jax(before, expected):
    code = f"import sys, threading, time; from lingtext.core.children import *; {before}; print(can_fork())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{expected}\n"
    assert not can_fork()


@pytest.mark.slow
def test_features_from_a_child_process_give_the_same_run(tmp_path, monkeypatch):
    """The command line extracts in a child while it imports JAX, unless it has only one core."""
    found = {}
    for threads in ("1", "2"):
        monkeypatch.setenv("LINGTEXT_THREADS", threads)
        monkeypatch.setenv("LINGTEXT_CACHE_DIR", f"{tmp_path}/cache{threads}")
        code = "import os; os.register_at_fork(before=lambda: print('Forked.')); from lingtext.main import main; main()"
        flags = ["--config=fast", "--train=demo:train", "--config.train.max_epochs=1", "--config.train.devices=1"]
        command = [sys.executable, "-c", code, *flags, f"--workdir={tmp_path}/{threads}"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert ("Forked." in done.stdout) == (threads == "2") and done.stderr.count("Rows: ") == 1
        found[threads] = read_json(tmp_path / threads / "results.json")["splits"]
    assert found["1"] == found["2"]
