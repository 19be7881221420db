"""Made-up data in which each row has relatives in its group, for every task."""

import csv

import numpy as np

TASKS = ("classification", "multilabel", "regression")
NO_HELD_OUT = {"data.dev": "", "data.test": "", "train.devices": 1, "log.tensorboard": False}
# The shipped configs that need no download, with smaller networks. `infodens` goes without its tagger.
CONFIGS = {
    "default": {},
    "fast": {"train.max_epochs": 4},
    "hashed_mlp": {"train.max_epochs": 4},
    "demo": {"model.filters": 8, "model.widths": "2,3", "vectors.size": 8, "train.max_epochs": 3},
    "infodens": {
        "features": {
            "surface": {},
            "word_model": {"extractor": "language_model", "order": 2},
            "quantiles": {},
            "word_ngrams": {"extractor": "ngrams", "values": "count", "signed": True, "buckets": 1000},
            "fasttext": {"size": 4, "buckets": 1000, "epochs": 2, "folds": 2},
        },
        "heads": {"stack": {}},
        "train.metric": "auto",
    },
}


def overrides(config, task):
    heads = {"heads": {"regression": {"hidden": 8}}} if (config, task) == ("hashed_mlp", "regression") else {}
    return NO_HELD_OUT | CONFIGS[config] | heads | {"task": task}


def word(random):
    return "".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), 7))


def label_cell(side, task):
    """Returns one of two opposite labels."""
    return {"classification": "ab"[side], "multilabel": ("a;c", "b;d")[side], "regression": str(side)}[task]


def guessable_only_from_relatives(task, groups=60, size=4, seed=0):
    """Rows of text, label and group. A group shares its words and a random label, and says nothing of any other."""
    random, rows = np.random.default_rng(seed), []
    for group, side in enumerate(random.permutation(groups) % 2):
        words = [word(random) for _ in range(4)]
        rows += [(" ".join([*words, word(random)]), label_cell(side, task), f"g{group}") for _ in range(size)]
    return [rows[i] for i in random.permutation(len(rows))]


def versions_of_articles(task, groups=60, seed=0):
    """Rows of text, label and group. A group has one text of each label, which differ only in a telling word."""
    random, rows = np.random.default_rng(seed), []
    for group in range(groups):
        words = [word(random) for _ in range(12)]
        rows += [
            (" ".join([*words, ("plain", "ornate")[side]]), label_cell(side, task), f"g{group}") for side in (0, 1)
        ]
    return rows


def write_rows(path, rows, header=("text", "label", "group")):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def skill(scores):
    """Returns a score that is 0 by chance and 1 at best, on the rows above."""
    if "pearson" in scores:
        return scores["pearson"] or 0
    return 2 * scores["macro_recall"] - 1 if "micro_f1" not in scores else max(2 * scores["accuracy"] - 1, 0)
