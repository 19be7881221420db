"""What the experiments share."""

import csv
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from absl.logging import get_absl_handler

from lingtext import config as configs
from lingtext.evaluation.results import RunResults
from lingtext.report.tables import SUFFIXES, render
from lingtext.workflow.run import train_and_evaluate

# Orbax logs every step of a save, and others every request. A level would not last, since `app.run` sets it anew.
get_absl_handler().addFilter(lambda record: record.levelno >= logging.WARNING or record.name.startswith("lingtext"))

# The Zhang corpora, in the order of the papers' tables.
CORPORA = {
    "ag_news": "AG",
    "dbpedia": "DBpedia",
    "yelp_review_polarity": "Yelp-2",
    "yelp_review_full": "Yelp-5",
    "yahoo_answers": "Yahoo",
    "amazon_review_full": "Amazon-5",
    "amazon_review_polarity": "Amazon-2",
}


def run_command(
    *arguments: str, empty_cache: bool = False, workdir: Path | None = None
) -> tuple[dict[str, Any], float]:
    """Trains afresh in a process of its own. Returns the results, and the seconds from its start to its exit."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | ({"LINGTEXT_CACHE_DIR": f"{folder}/cache"} if empty_cache else {})
        workdir = workdir or Path(folder, "run")
        command = [sys.executable, "-m", "lingtext.main", f"--workdir={workdir}", *arguments]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)
        seconds = time.perf_counter() - start
        return json.loads((workdir / "results.json").read_text("utf-8")), seconds


def kept_run(name: str, overrides: dict[str, Any]) -> tuple[str, RunResults]:
    """The default work folder of a config, and its results. It is trained only if it has not been."""
    config = configs.load(name, overrides)
    folder = configs.default_workdir(name, config)
    return folder, train_and_evaluate(config, folder)


def write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Writes texts and labels under the header that `--train` expects."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], stem: Path | None = None) -> None:
    """As Markdown, a row at a time. With a `stem`, it is also saved there in every format."""
    print(f"\n{render(header, [])}", end="")
    shown = []
    for row in rows:
        shown.append(row)
        print(render(header, [row]).splitlines()[-1], flush=True)
    for form, suffix in SUFFIXES.items() if stem else ():
        Path(f"{stem}{suffix}").write_text(render(header, shown, form), "utf-8")


def mean_and_spread(values: Sequence[float]) -> str:
    """With the standard deviation, where there are several."""
    return f"{statistics.mean(values):.2f}" + (f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else "")
