"""`fast` with no tuning flags beside tuned fastText, on few-shot, many-class and multilabel sets.

    apt-cache dumpavail > packages.txt
    python -m experiments.small_data packages.txt

Most sets are the one-line descriptions in Debian's package index, labelled with the package's section, maintainer or
tags. fastText is tuned on a tenth of train and then fitted on all of it, while `fast` never learns from its tenth.
"""

import collections
import itertools
import random
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import app

import lingtext
from experiments.common import print_table, write_csv
from experiments.peers import fasttext_line
from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.files.rows import Row
from lingtext.workflow.run import train_and_evaluate

_TEST_ROWS = 3000
# fastText makes as many passes as show it this many rows, so that few rows get many passes.
_ROWS_SEEN = (25_000, 100_000, 400_000)


class Set(NamedTuple):
    train: Sequence[Row]
    test: Sequence[Row]
    is_multilabel: bool = False  # if so, commas separate a row's labels


def sets(index: Path) -> dict[str, Set]:
    # One package stands for each source, since the others have nearly the same description.
    entries = re.sub(r"\n +", " ", index.read_text("utf-8")).split("\n\n")
    packages = (dict(re.findall(r"^([\w-]+): (.*)", entry, re.MULTILINE)) for entry in entries if entry.strip())
    by_source = {fields.get("Source", fields["Package"]).split()[0]: fields for fields in packages}

    def labelled(field: str) -> list[Row]:
        rows = sorted(
            (each["Description"], each[field].replace(" ", "")) for each in by_source.values() if field in each
        )
        return random.Random(0).sample(rows, len(rows))

    def corpus(name: str) -> list[Row]:
        rows = list(Source(f"{name}:test").examples())
        return random.Random(0).sample(rows, len(rows))

    sections, tags = labelled("Section"), labelled("Tag")
    return {
        "Debian sections, 10 each": _few_shot(sections, 10),
        "DBpedia, 10 each": _few_shot(corpus("dbpedia"), 10),
        "Yahoo, 50 each": _few_shot(corpus("yahoo_answers"), 50),
        "Debian sections": Set(sections[_TEST_ROWS:][:10_000], sections[:_TEST_ROWS]),
        "Debian maintainers, 10 each": _few_shot(labelled("Maintainer"), 10),
        "Debian tags, few rows": _tagged(tags, 600, 15),
        "Debian tags": _tagged(tags, 8000, 100),
    }


def _few_shot(rows: Sequence[Row], shots: int) -> Set:
    """Trains on `shots` rows of each class that has twice as many, and tests on up to 100 others of each."""
    by_class = collections.defaultdict(list)
    for row in rows:
        by_class[row[1]].append(row)
    kept = [members for members in by_class.values() if len(members) >= 2 * shots]
    train = [row for members in kept for row in members[:shots]]
    return Set(random.Random(0).sample(train, len(train)), [row for each in kept for row in each[shots:][:100]])


def _tagged(rows: Sequence[Row], size: int, labels: int) -> Set:
    """Keeps the commonest `labels` tags, and the rows that have one of them."""
    common = dict(collections.Counter(tag for row in rows for tag in row[1].split(",")).most_common(labels))
    kept = [(row[0], tags) for row in rows if (tags := ",".join(filter(common.get, row[1].split(","))))]
    return Set(kept[_TEST_ROWS:][:size], kept[:_TEST_ROWS], is_multilabel=True)


def fasttext_score(data: Set, folder: Path) -> float:
    """Returns micro-F1 in percent, which for single labels is accuracy.

    Dev chooses the passes, the rate, whether bigrams help, and for several labels the threshold.
    """
    import fasttext

    def written(name: str, rows: Sequence[Row]) -> str:
        labels = ([label] if not data.is_multilabel else label.split(",") for _, label in rows)
        lines = (
            "".join(f"__label__{label} " for label in more) + fasttext_line(row[0], first)
            for row, (first, *more) in zip(rows, labels, strict=True)
        )
        (folder / name).write_text("".join(lines), "utf-8")
        return str(folder / name)

    def scores(train: str, test: str, seen: int, rate: float, order: int) -> np.ndarray:
        """Returns the score at each threshold."""
        options = {"epoch": -(-seen // len(data.train)), "lr": rate, "wordNgrams": order, "bucket": 200_000, "dim": 50}
        try:
            loss = "ova" if data.is_multilabel else "softmax"
            model = fasttext.train_supervised(train, loss=loss, thread=1, verbose=0, **options)
        except RuntimeError:  # fastText raises this when a high rate makes it diverge
            return np.zeros(1)
        cuts = [(-1, threshold) for threshold in (0.5, 0.3, 0.15)] if data.is_multilabel else [(1, 0.0)]
        precision, recall = np.nan_to_num([model.test(test, *cut)[1:] for cut in cuts]).T
        return 200 * precision * recall / (precision + recall).clip(1e-9)

    tenth = len(data.train) // 10
    fit, dev = written("fit", data.train[tenth:]), written("dev", data.train[:tenth])
    on_dev = {setting: scores(fit, dev, *setting) for setting in itertools.product(_ROWS_SEEN, (0.3, 1.0), (1, 2))}
    best = max(on_dev, key=lambda setting: on_dev[setting].max())
    return scores(written("train", data.train), written("test", data.test), *best)[on_dev[best].argmax()]


def our_figures(data: Set, folder: Path) -> list[float]:
    """Returns the number of classes, micro-F1 in percent, and the megabytes of the work folder and of its export."""
    for name in ("train", "test"):
        write_csv(folder / f"{name}.csv", getattr(data, name))
    overrides = {f"data.{name}": f"{folder}/{name}.csv" for name in ("train", "test")}
    overrides |= {"task": "multilabel", "data.label_separator": ","} if data.is_multilabel else {}
    results = train_and_evaluate(configs.load("fast", overrides), folder / "run")
    lingtext.load(folder / "run").save(folder / "model")
    sizes = [sum(path.stat().st_size for path in (folder / name).rglob("*")) / 1e6 for name in ("run", "model")]
    score = results["splits"]["test"]["micro_f1" if data.is_multilabel else "accuracy"] or 0
    return [len(results["check"]["classes"]), 100 * score, *sizes]


def compare(index: Path) -> Iterator[list[Any]]:
    for name, data in sets(index).items():
        with tempfile.TemporaryDirectory() as folder:
            classes, score, *sizes = our_figures(data, Path(folder))
            yield [name, len(data.train), classes, fasttext_score(data, Path(folder)), score, *sizes]


def main(arguments: list[str]) -> None:
    if len(arguments) != 2:
        raise SystemExit(__doc__)
    print_table(
        ["", "rows", "classes", "fastText", "`fast`", "work folder, MB", "export, MB"], compare(Path(arguments[1]))
    )


if __name__ == "__main__":
    app.run(main)
