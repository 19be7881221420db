"""Whether explanations point at the words that a prediction depends on, beside LIME and a random order.

    python -m experiments.faithfulness [--texts=200]

Each method ranks a text's distinct words for the predicted label. The first 1, 2, 3 and 5 are deleted wherever they
occur, and the falls in that label's probability are averaged. Words are what white space separates. LIME takes its
usual 5,000 samples, which the same model scores in one batch. The last table shows how the time grows with a text.
"""

import collections
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

import lingtext
from experiments.common import print_table
from experiments.samples import TITLES, sample, written
from lingtext import config as configs

TEXTS = flags.DEFINE_integer("texts", 200, "How many test texts of each set to explain.", lower_bound=2)
WORKDIR = flags.DEFINE_string("workdir", "runs/faithfulness", "Where the models are kept.")
_SETS, _CONFIGS = ("semeval", "ag_news", "amazon_review_polarity"), {"default": "`default`", "semeval": "lingCNN"}
_ROWS, _DELETED = 8000, (1, 2, 3, 5)
_WORD = re.compile(r"\S+")


def trained(config: str, corpus: str, folder: Path) -> lingtext.Classifier:
    data = {"data.train": written(folder / f"{corpus}.jsonl", sample(f"{corpus}:train", _ROWS))}
    rest = {"data.dev": "", "data.test": "", "data.more_tests": {}, "train.metric": "auto", "log.report": False}
    lingtext.train_and_evaluate(configs.load(config, data | rest), folder / f"{corpus}-{config}")
    return lingtext.load(folder / f"{corpus}-{config}")


def ours(explanation: lingtext.Explanation) -> list[str]:
    """Ranks the words by the contributions of the spans that they are in."""
    by_character, totals = np.zeros(len(explanation.text)), collections.defaultdict[str, float](float)
    for start, end, amount in explanation.spans:
        by_character[start:end] = amount / max(end - start, 1)
    for word in _WORD.finditer(explanation.text):
        totals[word[0]] += by_character[word.start() : word.end()].sum()
    return sorted(totals, key=lambda word: -totals[word])


def lime(model: lingtext.Classifier, text: str, label: int) -> list[str]:
    from lime.lime_text import LimeTextExplainer

    explainer = LimeTextExplainer(split_expression=r"\s+", feature_selection="none", random_state=0)
    weights = explainer.explain_instance(text, model.predict_proba, labels=[label]).as_list(label)
    return [word for word, _ in sorted(weights, key=lambda pair: -pair[1])]


def fall(model: lingtext.Classifier, text: str, label: int, ranking: Sequence[str]) -> float:
    def without(gone: Sequence[str]) -> str:
        return _WORD.sub(lambda word: "" if word[0] in gone else word[0], text)

    before, *after = model.predict_proba([text, *(without(ranking[:count]) for count in _DELETED)])[:, label]
    return 100 * float(before - np.mean(after))


def compared(model: lingtext.Classifier, texts: list[str]) -> list[str]:
    labels, random = [model.labels.index(label) for label in model.predict(texts)], np.random.default_rng(0)
    list(model.explain_rows((text, "") for text in texts[:2])), lime(model, texts[0], labels[0])  # warms both up
    explanations, batches = [], []
    for _ in range(5):  # a batch takes so little time that one pause would spoil a single measurement
        started = time.perf_counter()
        explanations = list(model.explain_rows((text, "") for text in texts))
        batches.append(time.perf_counter() - started)
    marks = [time.perf_counter()]
    list(map(model.explain, texts))
    marks.append(time.perf_counter())
    theirs = [lime(model, text, label) for text, label in zip(texts, labels, strict=True)]
    together, (alone, peer) = np.median(batches), np.diff([*marks, time.perf_counter()])
    rankings = list(map(ours, explanations))
    falls = np.array(
        [
            [fall(model, *each) for each in zip(texts, labels, own, strict=True)]
            for own in (rankings, theirs, [random.permutation(words).tolist() for words in rankings])
        ]
    )
    margin = 1.96 * np.std(falls[0] - falls[1], ddof=1) / np.sqrt(len(texts))
    lead = f"{np.mean(falls[0] - falls[1]):+.1f} ± {margin:.1f}"
    return [*(f"{mean:.1f}" for mean in falls.mean(axis=1)), lead, f"{peer / together:.0f}", f"{peer / alone:.0f}"]


def growth(model: lingtext.Classifier) -> Iterator[str]:
    text = " ".join(text for text, _ in sample("amazon_review_polarity:test", 1000))
    for length in (10_000, 100_000):
        seconds = []
        for _ in range(3):
            started = time.process_time()
            model.explain(text[:length])
            seconds.append(time.process_time() - started)
        yield f"{np.median(seconds):.3f}"


def main(_: list[str]) -> None:
    Path(WORKDIR.value).mkdir(parents=True, exist_ok=True)
    models = {(corpus, config): trained(config, corpus, Path(WORKDIR.value)) for config in _CONFIGS for corpus in _SETS}
    texts = {corpus: [text for text, _ in sample(f"{corpus}:test", TEXTS.value)] for corpus in _SETS}
    print_table(
        ["points lost", "", "lingtext", "LIME", "random", "lead over LIME", "times as fast", "one at a time"],
        ([_CONFIGS[name], TITLES[corpus], *compared(model, texts[corpus])] for (corpus, name), model in models.items()),
    )
    rows = ([title, *growth(models[_SETS[-1], config])] for config, title in _CONFIGS.items())
    print_table(["CPU seconds", "10,000 characters", "100,000"], rows)


if __name__ == "__main__":
    app.run(main)
