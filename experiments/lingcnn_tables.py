"""The tables of the lingCNN paper, ours beside theirs, with a paired bootstrap test of each claim.

    python -m experiments.lingcnn_tables --table=ablation|size [--seeds=5] [--workdir=runs/lingcnn]

Each setting is a sweep over seeds, which resumes, and which the two tables share. Needs the `bench` extra.
"""

import functools
from pathlib import Path
from typing import Any, Final

import numpy as np
from absl import app, flags

from experiments.common import mean_and_spread, print_table
from experiments.plots import figure
from lingtext import config as configs
from lingtext.report.comparing import Scored, bootstrap, compare, difference
from lingtext.sweeps.ranking import score_on_test
from lingtext.sweeps.sweep import sweep
from lingtext.sweeps.trials import Trial

TABLE = flags.DEFINE_enum("table", "ablation", ["ablation", "size"], "The paper's Table 2, or its Table 3.")
SEEDS = flags.DEFINE_integer("seeds", 5, "For each setting.", lower_bound=2)
WORKDIR = flags.DEFINE_string("workdir", "runs/lingcnn", "For the sweeps, the tables and the plot.")

_METRIC: Final = "f1_pos_neg"
_PLAIN, _FULL = "emb", "emb+word+sent"
_SWITCHES = {"emb": "embeddings", "word": "word_features", "sent": "sentence_features"}
_TESTS = {"test": "2015", "sentiment140": "Sentiment140"}
# From Ebert, Vu and Schütze (2015): on each test set, and on the 2015 test by training rows, where 0 is all.
_ABLATION = {
    "word": (57.83, 72.58),
    "word+sent": (59.24, 74.36),
    _PLAIN: (62.72, 77.59),
    "emb+sent": (62.61, 79.14),
    "emb+word": (63.43, 80.21),
    _FULL: (64.46, 80.75),
}
_SIZES = {_PLAIN: {1000: 49.89, 3000: 58.10, 0: 62.72}, _FULL: {1000: 60.89, 3000: 62.51, 0: 64.46}}


def place(name: str) -> Path:
    return Path(WORKDIR.value, name).absolute()


@functools.cache
def runs(inputs: str, rows: int) -> list[Path]:
    """A finished run for each seed. Every setting is reported, so none is chosen by its test score."""
    settings: dict[str, Any] = {f"model.{key}": name in inputs.split("+") for name, key in _SWITCHES.items()}
    settings |= {"data.train_rows": rows, "sweep.seeds": SEEDS.value, "train.feed": "direct"}
    folder = place(f"{inputs}-{rows or 'all'}")
    sweep(configs.load("semeval_paper", settings | {"log.report": False, "log.tensorboard": False}), folder)
    targets = [folder / f"seed-{seed}" for seed in range(SEEDS.value)]
    for seed, target in enumerate(targets):
        score_on_test(Trial(folder, 0, seed), target)
    return targets


def scored(inputs: str, rows: int = 0, split: str = "test") -> list[Scored]:
    return [Scored.of(run, split) for run in runs(inputs, rows)]


def percents(seeds: list[Scored]) -> list[float]:
    return [100 * (each.scores(slice(None))[_METRIC] or 0) for each in seeds]


def claim(title: str, found: Any, published: float) -> list[Any]:
    gain, low, high = (100 * value for value in (found.second - found.first, found.low, found.high))
    return [title, gain, f"{low:.2f} to {high:.2f}", f"{found.p:.4f}", published]


def ablation() -> tuple[list[str], list[list[Any]], list[list[Any]]]:
    rows: list[list[Any]] = [[inputs] for inputs in _ABLATION]
    claims = []
    for column, (split, title) in enumerate(_TESTS.items()):
        for row, (inputs, published) in zip(rows, _ABLATION.items(), strict=True):
            row += [mean_and_spread(percents(scored(inputs, 0, split))), published[column]]
        for before, after in (("word", "word+sent"), (_PLAIN, "emb+sent"), (_PLAIN, "emb+word"), (_PLAIN, _FULL)):
            found = compare(scored(before, 0, split), scored(after, 0, split))[_METRIC]
            gain = _ABLATION[after][column] - _ABLATION[before][column]
            claims.append(claim(f"{title}: {after} over {before}", found, gain))
    return ["inputs", *(name for title in _TESTS.values() for name in (title, "paper"))], rows, claims


def size() -> tuple[list[str], list[list[Any]], list[list[Any]]]:
    sizes = list(_SIZES[_PLAIN])
    titles = [f"{rows:,}" if rows else "all" for rows in sizes]
    ours = {inputs: [percents(scored(inputs, rows)) for rows in sizes] for inputs in _SIZES}
    table = [
        [
            inputs,
            *(
                cell
                for rows, seeds in zip(sizes, ours[inputs], strict=True)
                for cell in (mean_and_spread(seeds), its[rows])
            ),
        ]
        for inputs, its in _SIZES.items()
    ]

    # [1 + resamples, sizes]: the gain from the linguistic features, with the same rows drawn for every size
    tables, units = bootstrap([scored(inputs, rows) for inputs in _SIZES for rows in sizes])
    scores = tables[_METRIC]
    plain, full = np.hsplit(scores, 2)
    gains, published = full - plain, [_SIZES[_FULL][rows] - _SIZES[_PLAIN][rows] for rows in sizes]
    claims = [
        claim(f"features, on {title} tweets", difference(plain[:, i], full[:, i], units), published[i])
        for i, title in enumerate(titles)
    ]
    for i, title in enumerate(titles[:-1]):
        found = difference(gains[:, -1], gains[:, i], units)
        claims.append(claim(f"that gain on {title}, over that on all", found, published[i] - published[-1]))

    with figure(place("size.png"), "training tweets", "mean F1 of positive and negative, 2015") as axes:
        for number, (inputs, seeds) in enumerate(ours.items()):
            style = {"color": f"C{number}", "marker": "o"}
            axes.errorbar(titles, np.mean(seeds, axis=1), np.std(seeds, axis=1, ddof=1), label=inputs, **style)
            axes.plot(titles, list(_SIZES[inputs].values()), ":", label=f"{inputs}, paper", fillstyle="none", **style)
    return ["inputs", *(name for title in titles for name in (title, "paper"))], table, claims


def main(_: list[str]) -> None:
    header, rows, claims = {"ablation": ablation, "size": size}[TABLE.value]()
    print_table(header, rows, place(TABLE.value))
    print_table(["claim", "gain", "95% interval", "p", "paper"], claims, place(f"{TABLE.value}_claims"))


if __name__ == "__main__":
    app.run(main)
