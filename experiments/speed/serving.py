"""`lingtext serve` with a `fast` model, beside fastText behind FastAPI. It needs wrk, to generate the load.

Each server is one uvicorn process with the same event loop and HTTP parser. It is kept to one core, so on two cores wrk
has the other. Both models learn from the same Sentiment140 tweets. fastText is sent texts that are already normalised.
"""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from experiments.common import print_table
from experiments.peers import fasttext_line
from experiments.speed.fasttext_files import write_tweets
from experiments.speed.peer_programs import train_fasttext
from experiments.speed.timing import one_core, ratio, train_afresh
from lingtext.core.parallel import cores

_SECONDS = 3
_LOADS = [(32, 1), (1, 1), (32, 32)]  # connections, and texts in a request
# wrk sends each line of a file in turn as a body, and ends by printing the fields of a Load and its failures.
_SCRIPT = """
local requests, sent = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  sent = sent % #requests + 1
  return requests[sent]
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


class Load(NamedTuple):
    requests_a_second: float
    p50: float  # milliseconds
    p99: float


def run(folder: Path, rounds: int) -> None:
    if not shutil.which("wrk"):
        raise SystemExit("This benchmark needs wrk, as in: apt-get install wrk")
    raw = write_tweets(folder)
    train_afresh(folder, "--config=fast", f"--train={folder}/train.csv", f"--test={folder}/test.csv")
    train_fasttext(f"{folder}/train.txt", thread=cores()).save_model(f"{folder}/model.bin")
    (folder / "load.lua").write_text(_SCRIPT)
    normalised = [fasttext_line(text, "").partition(" ")[2].strip() for text in raw]

    ours = ["lingtext", "serve", f"--workdir={folder}/run"]
    theirs = ["uvicorn", "experiments.speed.fasttext_server:app", "--no-access-log", "--log-level=warning"]
    theirs += ["--no-proxy-headers", "--no-server-header"]
    rows = []
    with _serving(ours) as our_port, _serving(theirs, MODEL=f"{folder}/model.bin") as their_port:
        rivals = {"`lingtext serve`": (our_port, raw), "fastText and FastAPI": (their_port, normalised)}
        for connections, size in _LOADS:
            loads: dict[str, list[Load]] = {name: [] for name in rivals}
            for _ in range(rounds):
                for name, (port, texts) in rivals.items():
                    loads[name].append(_load(folder, port, texts, connections, size))
            speeds = {name: [load.requests_a_second for load in found] for name, found in loads.items()}
            for name, found in loads.items():
                speed, p50, p99 = map(median, zip(*found, strict=True))
                against = ratio(speeds[name], speeds["fastText and FastAPI"])
                rows.append([name, connections, size, f"{speed:,.0f}", p50, p99, against])
    print_table(["", "connections", "texts a request", "requests a second", "p50 ms", "p99 ms", "ratio"], rows)


@contextlib.contextmanager
def _serving(arguments: Sequence[str], **environment: str) -> Iterator[int]:
    """Starts a server on a free port of loopback, and yields the port once it has answered a request."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", *arguments, f"--port={port}"]
    with one_core():
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)
    with process:
        try:
            while not _answers(port):
                if process.poll() is not None:
                    raise SystemExit(f"{arguments[0]} did not start.")
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def _answers(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("POST", "/predict", '{"texts": ["hello"]}', {"content-type": "application/json"})
        except ConnectionRefusedError:
            return False
        return "probabilities" in json.load(connection.getresponse())["predictions"][0]


def _load(folder: Path, port: int, texts: Sequence[str], connections: int, size: int) -> Load:
    bodies = (json.dumps({"texts": texts[at : at + size]}) for at in range(0, len(texts) - size + 1, size))
    (folder / "bodies").write_text("\n".join(bodies))
    options = ["--threads=1", f"--connections={connections}", f"--duration={_SECONDS}", f"--script={folder}/load.lua"]
    command = ["wrk", *options, "--timeout=30", f"http://127.0.0.1:{port}/predict", "--", f"{folder}/bodies"]
    *fields, failures = map(float, subprocess.check_output(command, text=True).splitlines()[-1].split())
    if failures:
        raise SystemExit(f"{failures:.0f} requests failed.")
    return Load(*fields)
