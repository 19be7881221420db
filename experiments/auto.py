"""`--config=auto` beside the named configs and fastText's autotune, all with the same budget, on samples.

    python -m experiments.auto [--samples=ag_news:1000,semeval:1000] [--seconds=35]

Needs the `bench` and `encoder` extras, and a quiet machine. Every command starts with no cached features or encodings.
Downloads, compiled code and the vectors of `balanced`, which an installation makes once, are not timed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import fasttext
from absl import app, flags
from sklearn.model_selection import train_test_split

import lingtext
from experiments.common import print_table
from experiments.peers import fasttext_line
from experiments.samples import TITLES, sample, written
from lingtext.core.parallel import cores
from lingtext.core.storage import read_json
from lingtext.files.rows import Row

_SAMPLES = "ag_news:1000,yahoo_answers:3000,semeval:2000,amazon_review_polarity:1000"
SAMPLES = flags.DEFINE_list("samples", _SAMPLES, "Each corpus, and its number of rows.")
SECONDS = flags.DEFINE_integer("seconds", 35, "The budget.")
NAMED = flags.DEFINE_list("configs", "fast,default,balanced,accurate", "The named configs to compare with.")
_TEST_ROWS = 2000


def train(folder: Path, name: str, path: str, *arguments: str, limit: float | None = None) -> float | None:
    """Trains in `folder / name`. Returns the command's seconds, or None if it was stopped at the `limit`."""
    cache = folder.parent / "cache"
    for kind in ("stores", "encodings"):
        shutil.rmtree(cache / kind, ignore_errors=True)
    command = [sys.executable, "-m", "lingtext", f"--config={name}", f"--train={path}", f"--workdir={folder / name}"]
    environment, started = os.environ | {"LINGTEXT_CACHE_DIR": str(cache)}, time.perf_counter()
    try:
        command += ["--config.train.metric=accuracy", *arguments]
        subprocess.run(command, check=True, stdout=sys.stderr, env=environment, timeout=limit)
    except subprocess.TimeoutExpired:
        return None
    return time.perf_counter() - started


def autotune(rows: list[Row], test: list[Row], folder: Path) -> tuple[float, float]:
    """Returns fastText's test accuracy and seconds. It tunes on a tenth of the rows, for the whole budget."""
    fit, dev = train_test_split(rows, test_size=0.1, random_state=0, stratify=[label for _, label in rows])
    for name, part in (("fit", fit), ("dev", dev), ("test", test)):
        (folder / name).write_text("".join(fasttext_line(*row) for row in part), "utf-8")
    started, options = time.perf_counter(), {"autotuneDuration": SECONDS.value, "thread": cores(), "verbose": 0}
    model = fasttext.train_supervised(str(folder / "fit"), autotuneValidationFile=str(folder / "dev"), **options)
    seconds = time.perf_counter() - started
    return 100 * model.test(str(folder / "test"))[1], seconds


def compare(corpus: str, size: int, folder: Path) -> list[Any]:
    rows, test = sample(f"{corpus}:train", size), sample(f"{corpus}:test", _TEST_ROWS)
    folder.mkdir()
    path = written(folder / "rows.jsonl", rows)

    def cell(name: str, seconds: float | None) -> str:
        if seconds is None:
            return "over the budget"
        return f"{100 * (lingtext.load(folder / name).evaluate(test)['accuracy'] or 0):.1f} in {seconds:.0f} s"

    named = [cell(name, train(folder, name, path, limit=SECONDS.value)) for name in NAMED.value]
    ours = cell("auto", train(folder, "auto", path, f"--time={SECONDS.value}s"))
    chosen = read_json(folder / "auto/auto.json")["best"]["name"]
    return [
        f"{TITLES[corpus]}, {size:,} rows",
        *named,
        "{:.1f} in {:.0f} s".format(*autotune(rows, test, folder)),
        ours,
        chosen,
    ]


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name in NAMED.value:
            train(Path(scratch, "warm-up"), name, "demo:dev")
        samples = (each.split(":") for each in SAMPLES.value)
        rows = [compare(corpus, int(size), Path(scratch, f"{corpus}-{size}")) for corpus, size in samples]
    print_table(["sample", *NAMED.value, "fastText autotune", "auto", "auto chose"], rows)


if __name__ == "__main__":
    app.run(main)
