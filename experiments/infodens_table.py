"""Table 1 of the INFODENS paper: each feature on AG News, and the combined rows on every corpus.

    python -m experiments.infodens_table [--part=features|combined] [--corpora=ag_news,dbpedia]

Runs are kept under --workdir, so that the command goes on where it stopped.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import app, flags

from experiments.common import CORPORA, print_table
from lingtext import config as configs
from lingtext.data.sources import Source
from lingtext.workflow.run import train_and_evaluate

PART = flags.DEFINE_multi_enum("part", ["features", "combined"], ["features", "combined"], "Which rows to run.")
CHOSEN = flags.DEFINE_list("corpora", list(CORPORA), "The corpora for the combined rows.")
WORKDIR = flags.DEFINE_string("workdir", "runs/infodens_table", "Where the runs are kept.")

# Each row's blocks, and the paper's accuracy on the full AG News.
FEATURES = {
    "N-grams (1-5)": (["listed_words"], 92.4),
    "POS n-grams (1-5)": (["listed_tags"], 68.0),
    "Surface and lexical": (["surface", "lexical"], 26.9),
    "Language model and surprisal": (["word_model"], 27.6),
    "POS language model and surprisal": (["tag_model"], 27.2),
    "N-gram frequency quantiles": (["quantiles"], 35.9),
    "Hashed n-grams (1-5)": (["word_ngrams"], 92.0),
    "Hashed POS n-grams (1-5)": (["tag_ngrams"], 66.2),
    "fastText": (["fasttext"], 91.8),
    "Average sentence embedding": (["mean_vector"], 90.0),
}
_CRAFTED = ["surface", "lexical", "word_model", "tag_model", "quantiles", "word_ngrams", "tag_ngrams"]
GROUPS = {
    "Hand-crafted": _CRAFTED,
    "Learned": ["fasttext", "mean_vector"],
    "All": [*_CRAFTED, "fasttext", "mean_vector"],
}
HEADS = {"svm": "SVM", "mlp": "MLP 100", "mlp2": "MLP 100,50", "stack": "stacked"}
# The paper's accuracies on the full corpora, in the order of CORPORA.
PUBLISHED = {
    ("Hand-crafted", "svm"): (90.9, 98.5, 94.6, 56.7, 68.4, 54.5, 93.5),
    ("Hand-crafted", "mlp"): (90.8, 98.5, 94.7, 59.3, 64.5, 58.4, 94.0),
    ("Hand-crafted", "mlp2"): (90.7, 98.5, 94.8, 59.9, 67.5, 58.6, 94.2),
    ("Learned", "svm"): (92.0, 98.0, 93.7, 46.7, 67.8, 48.1, 93.5),
    ("Learned", "mlp"): (92.0, 98.5, 95.5, 59.6, 63.3, 54.0, 94.4),
    ("Learned", "mlp2"): (92.0, 98.4, 95.5, 62.4, 66.5, 55.8, 94.4),
    ("All", "svm"): (92.3, 98.8, 95.3, 56.3, 68.3, 53.1, 94.4),
    ("All", "mlp"): (91.8, 98.7, 95.1, 60.2, 66.5, 58.6, 94.7),
    ("All", "mlp2"): (91.9, 98.7, 95.2, 59.7, 68.7, 58.7, 94.7),
    ("All", "stack"): None,
}


def accuracies(corpus: str, name: str, heads: list[dict[str, Any]], **blocks: Any) -> list[float]:
    """Each head's on test. One run trains them all, on one extraction."""
    named = {f"head{i:02}": head for i, head in enumerate(heads)}
    config = configs.load(corpus, {"heads": named} | {f"features.{key}": block for key, block in blocks.items()})
    results = train_and_evaluate(config, Path(WORKDIR.value, name))
    return [100 * (results["heads"][name]["splits"]["test"]["accuracy"] or 0) for name in named]


def feature_rows() -> Iterator[list[Any]]:
    config = configs.load("ag_news").to_dict()
    listed = {"buckets": 0, "signed": False, "values": "per_distinct"}
    blocks = {f"listed_{unit}s": config["features"][f"{unit}_ngrams"] | listed for unit in ("word", "tag")}
    heads = [config["heads"]["svm"] | {"blocks": names} for names, _ in FEATURES.values()]
    for (title, (_, published)), ours in zip(
        FEATURES.items(), accuracies("ag_news", "features", heads, **blocks), strict=True
    ):
        yield [title, f"{ours:.1f}", str(published)]


def combined_rows() -> Iterator[list[Any]]:
    found = {}
    for corpus in CHOSEN.value:
        own = configs.load(corpus).heads.to_dict()
        found[corpus] = accuracies(corpus, corpus, [own[head] | {"blocks": GROUPS[group]} for group, head in PUBLISHED])
    for row, ((group, head), published) in enumerate(PUBLISHED.items()):
        theirs = {corpus: f" ({published[i]})" if published else "" for i, corpus in enumerate(CORPORA)}
        yield [f"{group}, {HEADS[head]}", *(f"{found[corpus][row]:.1f}{theirs[corpus]}" for corpus in found)]


def title(corpus: str) -> str:
    return CORPORA[corpus] + " sample" * Source(f"{corpus}:train").is_sample


def main(_: list[str]) -> None:
    if "features" in PART.value:
        print_table(["feature, with the SVM", title("ag_news"), "published, full corpus"], list(feature_rows()))
    if "combined" in PART.value:
        print_table(["ours (published, full corpus)", *map(title, CHOSEN.value)], list(combined_rows()))


if __name__ == "__main__":
    app.run(main)
