"""A child process: what it is given, and how it ends."""

import os
import signal
import subprocess
import sys
import time

import pytest
from filelock import FileLock

from lingtext.core.children import Child

PROGRAM = """
import sys, time
from filelock import FileLock
from lingtext.core.children import Child

def work(pipe):
    with FileLock("lock"):
        pipe.send("held")
        time.sleep(600)

try:
    child = Child(work, environment={}, imports_main=False)
    print(child.pipe.recv(), flush=True)
    time.sleep(600)
except KeyboardInterrupt:
    child.kill()
"""


def test_a_child_has_its_own_variables_and_can_be_killed_at_any_time():
    def work(pipe, name):
        pipe.send(os.environ[name])
        time.sleep(600)

    child = Child(work, "CARD", environment={"CARD": "3"}, imports_main=False)
    assert child.pipe.recv() == "3" and "CARD" not in os.environ
    child.kill()
    assert child.process.exitcode == -signal.SIGKILL


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)])
def test_a_child_ends_quietly_with_its_parent_and_leaves_no_lock(tmp_path, send, number):
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{PROGRAM}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=tmp_path, text=True, start_new_session=True, **pipes
    ) as run:
        assert run.stdout.readline() == "held\n"
        send(run.pid, number)
        assert run.communicate(timeout=60) == ("", "")
    with FileLock(tmp_path / "lock", timeout=10) as lock:
        assert lock.is_locked


@pytest.mark.parametrize("imports_main", [False, True])
def test_the_main_module_is_imported_only_when_asked_for(write, imports_main):
    program = f"""
from lingtext.core.children import Child
print("imported", flush=True)
if __name__ == "__main__":
    child = Child(id, environment={{}}, imports_main={imports_main})
    child.process.join()
"""
    printed = subprocess.check_output([sys.executable, write("program.py", program)], text=True)
    assert printed == "imported\n" * (1 + imports_main)
