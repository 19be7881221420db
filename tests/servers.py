"""Runs the HTTP server on loopback, and talks to it."""

import contextlib
import csv
import http.client
import json
import queue
import subprocess
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lingtext
from lingtext import config as configs


class Client:
    def __init__(self, url):
        assert url.startswith("http://127.0.0.1:"), url
        self.url = url

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=120))

    def ask(self, path, body=None, **headers):
        """Sends a GET, or a POST if there is a body. Returns the status and the body, which is parsed if it is JSON."""
        with self.connect() as connection:
            content = json.dumps(body) if isinstance(body, dict | list) else body
            connection.request("GET" if body is None else "POST", path, content, headers)
            return answer_on(connection)

    def predictions(self, path="/predict", **body):
        status, answer = self.ask(path, body)
        assert status == 200, answer
        return answer["predictions"]

    def metric(self, name, **labels):
        from prometheus_client.parser import text_string_to_metric_families

        samples = [
            each for family in text_string_to_metric_families(self.ask("/metrics")[1]) for each in family.samples
        ]
        (value,) = [each.value for each in samples if (each.name, each.labels) == (f"lingtext_{name}", labels)]
        return value


def answer_on(connection):
    response = connection.getresponse()
    content = response.read().decode()
    return response.status, json.loads(content) if response.headers["content-type"] == "application/json" else content


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def in_a_thread(model, **options):
    """Yields a client of a server in this process."""
    urls, stop = queue.Queue(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lingtext.serve, model, on_ready=urls.put, stop=stop, **{"port": 0} | options)
        try:
            wait_until(lambda: running.done() or not urls.empty())
            yield Client(running.result() if running.done() else urls.get())
        finally:
            stop.set()
        running.result()


@contextlib.contextmanager
def in_a_process(*command):
    """Yields a client of the `lingtext serve` that `command` starts, and its process."""
    with subprocess.Popen([*map(str, command), "--port=0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Client(process.stdout.readline().strip().removeprefix("Serving at ")), process
        finally:
            process.terminate()


def release_model(folder, name):
    """Opens one of the tiny models that the first release saved."""
    with zipfile.ZipFile(Path(__file__).with_name("fixtures") / "format-1.zip") as archive:
        archive.extractall(folder, [path for path in archive.namelist() if path.startswith(f"{name}/")])
    return lingtext.load(folder / name)


def model_with_columns(folder, labels=("good", "bad")):
    """Trains a model that reads two columns of text and a number."""
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [[("Great", "Broken")[i % 2], f"item {i} is {labels[i % 2]}", i % 7, labels[i % 2]] for i in range(60)]
        csv.writer(file).writerows([["title", "body", "price", "label"], *rows])
    overrides = {"data.train": str(folder / "rows.csv"), "data.text": "title,body", "log.report": False}
    config = configs.load("default", overrides | {"features.numbers": {"names": "price"}})
    lingtext.train_and_evaluate(config, folder / "run")
    return lingtext.load(folder / "run")
