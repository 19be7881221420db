"""The suite's jobs: the flags that describe each one's data to lingtext, and the same rows for its peer."""

import csv
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from experiments import many_classes
from experiments.common import CORPORA, write_csv
from experiments.suite import linear_peers as peers
from experiments.suite.linear_peers import Data, Rows, Scores
from lingtext.data.resources import data_dirs
from lingtext.data.sources import Source

_SPLITS = ("train", "dev", "test")


class Run(NamedTuple):
    flags: Sequence[str]
    peer: Callable[[Path], Scores]  # it is given lingtext's work folder, so that it can use the same folds
    data: Callable[[], Data] | None = None  # reads the rows, if they come as splits


class Job(NamedTuple):
    title: str
    metrics: Sequence[str]
    runs: Callable[[Path], Iterator[Run]]  # it is given a folder for any files that it must write


def data_path(name: str) -> Path:
    if not (found := [folder / name for folder in data_dirs() if (folder / name).exists()]):
        raise SystemExit(f"The data folder lacks {name}. docs/jobs.md says what the suite needs.")
    return found[0]


def _read(name: str, label: str = "label", text: Sequence[str] = ("text",), columns: Sequence[str] = ()) -> Rows:
    """Returns a source's rows. Where the text has several columns, it is a tuple of them."""
    if len(text) == 1:
        return list(Source(name, text, label, columns).examples())
    rows = Source(name, text, label, [*text, *columns]).examples()
    return [(row[2 : 2 + len(text)], row[1], *row[2 + len(text) :]) for row in rows]


def _on_files(names: dict[str, str], peer: Callable[[Data], Scores], flags: Sequence[str] = (), **reading: Any) -> Run:
    def data() -> Data:
        return Data(*(_read(names[split], **reading) if split in names else [] for split in _SPLITS))

    return Run([*(f"--{split}={name}" for split, name in names.items()), *flags], lambda _: peer(data()), data)


def _split_job(
    name: str, peer: Callable[[Data], Scores], *flags: str, **reading: Any
) -> Callable[[Path], Iterator[Run]]:
    def runs(_: Path) -> Iterator[Run]:
        yield _on_files(
            {split: f"{data_path('jobs')}/{name}/{split}.csv.gz" for split in _SPLITS}, peer, flags, **reading
        )

    return runs


def _folded_job(name: str, peer: Callable[[Data], Scores], group: str, *flags: str) -> Callable[[Path], Iterator[Run]]:
    def runs(_: Path) -> Iterator[Run]:
        source = f"{data_path('jobs')}/{name}"

        def run_peer(workdir: Path) -> Scores:
            (path,) = workdir.glob("heads/*/out_of_fold.csv")
            rows = _read(source, columns=[group] if group else [])
            fold_of = {int(row): fold for row, fold in Source(str(path), ["row"], "fold").rows()}
            return peers.cross_validated(peer, rows, [fold_of.get(row + 1, "") for row in range(len(rows))])

        yield Run([f"--train={source}", *[f"--group={group}"] * bool(group), *flags], run_peer)

    return runs


def _written(folder: Path, **splits: Rows) -> dict[str, str]:
    for split, rows in splits.items():
        write_csv(folder / f"{split}.csv", rows)
    return {split: str(folder / f"{split}.csv") for split in splits}


def _issues(folder: Path) -> Iterator[Run]:
    """Yields a run for each project, as the competition asks."""
    columns = ("title", "body")
    tables = {
        name: _read(f"{data_path('jobs')}/issues/{name}.csv.gz", "label", columns, ["repo"])
        for name in ("train", "test")
    }
    for number, project in enumerate(sorted({row[2] for row in tables["train"]})):
        names = {split: str(folder / f"{split}{number}.csv") for split in tables}
        for split, name in names.items():
            with open(name, "w", encoding="utf-8", newline="") as file:
                rows = [(*text, label) for text, label, own in tables[split] if own == project]
                csv.writer(file).writerows([(*columns, "label"), *rows])
        yield _on_files(names, peers.by_column, ["--text=title,body"], text=columns)


def _corpus(name: str, _: Path) -> Iterator[Run]:
    yield _on_files({split: f"{name}:{split}" for split in ("train", "test")}, peers.plain)


def _sst5(folder: Path) -> Iterator[Run]:
    lines = {split: Source(f"lines:{data_path('other')}/sst5/stsa.fine.{split}").texts() for split in _SPLITS}
    rows = {split: [line.split(" ", 1)[::-1] for line in lines[split]] for split in _SPLITS}  # from `label sentence`
    yield _on_files(_written(folder, **rows), peers.plain)


def _german(_: Path) -> Iterator[Run]:
    stems = {split: f"{data_path('other')}/xlmt_german/{split.replace('dev', 'val')}" for split in _SPLITS}
    yield _on_files({split: f"{stem}_text.txt,label={stem}_labels.txt" for split, stem in stems.items()}, peers.plain)


def _emobank(_: Path) -> Iterator[Run]:
    name = f"{data_path('other')}/emobank/emobank.csv"

    def run_peer(_: Path) -> Scores:
        rows = _read(name, "V", columns=["split"])
        return peers.regression(Data(*([row[:2] for row in rows if row[2] == split] for split in _SPLITS)))

    yield Run([f"--train={name}", "--label=V", "--task=regression", "--split_column=split"], run_peer)


def _many(make: Callable[[], tuple[Rows, Rows]], folder: Path) -> Iterator[Run]:
    train, test = make()
    yield _on_files(_written(folder, train=train, test=test), peers.many_classes)


_ACCURACY, _NONE = ["accuracy"], ["in_scope_accuracy", "none_recall"]
_PAIR = "--pair=first,second"
_READ_PAIR: dict[str, Any] = {"text": ("first", "second")}
JOBS = {
    "emotions": Job(
        "emotions", ["macro_f1", "micro_f1"], _split_job("emotions", peers.f1_of_labels, "--task=multilabel")
    ),
    "subjects": Job("subjects", ["p_at_1"], _split_job("subjects", peers.first_label, "--task=multilabel")),
    "pairs": Job("pairs", _ACCURACY, _split_job("pairs", peers.pairs, _PAIR, **_READ_PAIR)),
    "relatedness": Job(
        "pairs' relatedness",
        ["pearson"],
        _split_job(
            "pairs",
            functools.partial(peers.pairs, is_regression=True),
            *(_PAIR, "--label=relatedness", "--task=regression"),
            label="relatedness",
            **_READ_PAIR,
        ),
    ),
    "issues": Job("issues, by project", ["macro_f1"], _issues),
    "intents": Job(
        "intents", _NONE, _split_job("intents", functools.partial(peers.many_classes, none="oos"), "--none_label=oos")
    ),
    "languages": Job(
        "languages",
        _NONE,
        _split_job("languages", functools.partial(peers.many_classes, none="other"), "--none_label=other"),
    ),
    "thai": Job("thai", ["macro_f1"], _split_job("thai", peers.unspaced)),
    "novels": Job("novels", _ACCURACY, _folded_job("novels", peers.cosine_delta, "", "--chunk=1000", "--folds=3")),
    "readability": Job("readability", _ACCURACY, _folded_job("readability", peers.plain, "article", "--folds=5")),
    "translationese": Job("translationese", _ACCURACY, _folded_job("translationese", peers.plain, "part", "--folds=5")),
    **{name: Job(f"{title} sample", _ACCURACY, functools.partial(_corpus, name)) for name, title in CORPORA.items()},
    "sst5": Job("SST-5", _ACCURACY, _sst5),
    "emobank": Job("EmoBank's valence", ["pearson"], _emobank),
    "german": Job("German tweets", _ACCURACY, _german),
    "hashtags": Job("77 hashtags", _ACCURACY, functools.partial(_many, many_classes.hashtags)),
    "addressees": Job("2,000 addressees", _ACCURACY, functools.partial(_many, many_classes.addressees)),
}
