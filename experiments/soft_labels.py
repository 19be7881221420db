"""`default` on a model's probabilities, beside `default` on their top labels alone.

    python -m experiments.soft_labels

Needs the `encoder` extra. The probabilities come from `accurate`, which has learnt from other rows of the same corpus.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import app

import lingtext
from experiments.common import print_table, run_command
from experiments.samples import TITLES, sample, written

_SOURCES = {"yahoo_answers": ("train", "test"), "semeval": ("2013train+2013dev", "2015test")}
_TEACHER_ROWS, _STUDENT_ROWS = 2000, 3000


def rows(folder: Path) -> Iterator[list[Any]]:
    for corpus, (train, test) in _SOURCES.items():
        drawn = sample(f"{corpus}:{train}", _TEACHER_ROWS + _STUDENT_ROWS)
        first = written(folder / "teacher.jsonl", drawn[:_TEACHER_ROWS])
        run_command("--config=accurate", f"--train={first}", workdir=folder / corpus)
        texts = [text for text, _ in drawn[_TEACHER_ROWS:]]
        scores = [line["probabilities"] for line in lingtext.load(folder / corpus).predictions(texts)]
        accuracies = []
        for cells in ([max(row, key=row.__getitem__) for row in scores], map(json.dumps, scores)):
            name = written(folder / "student.jsonl", zip(texts, cells, strict=True))
            results, _ = run_command(f"--train={name}", f"--test={corpus}:{test}")
            accuracies.append(100 * results["splits"]["test"]["accuracy"])
        yield [TITLES[corpus], *accuracies]


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(["accuracy on test", "top labels", "probabilities"], rows(Path(folder)))


if __name__ == "__main__":
    app.run(main)
