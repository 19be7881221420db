"""`lingtext serve` as a real program: its signals and its workers."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from servers import answer_on, in_a_process, release_model, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]

BODY = b'{"texts": ["what a lovely day"]}'


def serving(folder, workers):
    return in_a_process(sys.executable, "-m", "lingtext", "serve", f"--workdir={folder}", f"--workers={workers}")


def workers_of(process):
    statuses = {int(path.parent.name): read(path) for path in Path("/proc").glob("[0-9]*/status")}
    return {pid for pid, status in statuses.items() if f"PPid:\t{process.pid}\n" in status}


def read(path):
    """Returns a file of /proc, which is empty if its process has ended."""
    try:
        return path.read_text()
    except OSError:
        return ""


def is_listening(client):
    try:
        return client.ask("/health")[0] == 200
    except ConnectionError:
        return False


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_the_requests_in_progress_finish(linear, workers):
    with serving(linear, workers) as (client, process), client.connect() as connection:
        connection.putrequest("POST", "/predict")
        connection.putheader("content-length", len(BODY))
        connection.putheader("expect", "100-continue")
        connection.endheaders()
        assert b"100 Continue" in connection.sock.recv(100)  # so the server has begun on the request
        process.terminate()
        wait_until(lambda: not is_listening(client))
        connection.send(BODY)
        status, answer = answer_on(connection)
        assert (status, answer["predictions"][0]["label"], process.wait(60)) == (200, "positive", 0)


def test_workers_share_memory_and_metrics_and_are_replaced(linear):
    with serving(linear, 2) as (client, process):
        assert {client.ask("/predict", BODY)[0] for _ in range(10)} == {200}
        first = workers_of(process)
        assert len(first) == 2
        for pid in first:
            sizes = re.findall(r"^(\w+): +(\d+) kB", read(Path(f"/proc/{pid}/smaps")), re.M)
            private, resident = (
                sum(int(size) for name, size in sizes if name == key) for key in ("Private_Dirty", "Rss")
            )
            assert 0 < private < resident / 3
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: len(workers_of(process) - first) == 2)
        assert client.ask("/predict", BODY)[0] == 200
        assert client.metric("requests_total", path="/predict", status="200") == 11

        process.kill()
        wait_until(lambda: not is_listening(client))


@pytest.mark.parametrize("workers", [1, 2])
def test_the_loaded_model_answers_whatever_happens_to_its_files(linear, trained, tmp_path, workers):
    folder, body = shutil.copytree(linear, tmp_path / "served"), {"texts": ["what a lovely day", "東京 " * 40_000]}

    def answers():
        return client.predictions(**body), client.ask("/explain", BODY), client.ask("/model")

    with serving(folder, workers) as (client, process):
        before, first = answers(), workers_of(process)
        for path in filter(Path.is_file, folder.rglob("*")):
            path.write_bytes(b"")
        shutil.copytree(trained, folder, dirs_exist_ok=True)
        assert answers() == before
        for pid in first:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: len(workers_of(process) - first) == len(first))
        assert answers() == before


def test_workers_run_a_model_with_an_encoder(tmp_path):
    model = release_model(tmp_path, "everything")
    row = {"text": "what a lovely morning", "size": 1, "kind": "a", "libsvm": "1:2"}
    with serving(tmp_path / "everything", 2) as (client, _):
        (line,) = client.predictions(rows=[row])
    (expected,) = model.predictions([row["text"]], {name: [cell] for name, cell in row.items()})
    assert line["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)
