"""What the experiments share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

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


def run_command(*arguments: str, empty_cache: bool = False) -> tuple[dict[str, Any], float]:
    """Trains afresh in a process of its own. Returns the results, and the seconds from its start to its exit."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | ({"LINGTEXT_CACHE_DIR": f"{folder}/cache"} if empty_cache else {})
        command = [sys.executable, "-m", "lingtext.main", f"--workdir={folder}/run", *arguments]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)
        seconds = time.perf_counter() - start
        return json.loads(Path(folder, "run/results.json").read_text("utf-8")), seconds


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.2f}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)
