"""Writes fixtures/format-N.zip, a tiny model of each kind, when there is a new format: python tests/saved_models.py

A zip that has been released is never written again. test_compatibility.py opens them all.
"""

import contextlib
import csv
import json
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

from random_encoder import write_encoder

import lingtext
from lingtext import config as configs
from lingtext.core.cache import file_checksum
from lingtext.core.errors import Stopped
from lingtext.core.version import FORMAT
from lingtext.data.sources import Source
from lingtext.features import (
    EXTRACTORS,
    encoders,  # noqa: F401  (they register extractors)
    learned,  # noqa: F401  (they register extractors)
)
from lingtext.heads import HEADS, heads_of, stack
from lingtext.sweeps.sweep import sweep
from lingtext.text import norms
from lingtext.training.in_flight import InFlightLimit
from lingtext.workflow.run import train_and_evaluate

TEXTS = ["what a lovely morning :)", "@ann the train is NOT on time!!! #fail", "naïve 東京 😡 http://a.org", ""]
COLUMNS = {"size": ["1", "", "3", "4"], "kind": ["a", "b", "?", "a"], "libsvm": ["1:2", "", "2:1", "1:1 3:1"]}
SMALL = {"model.filters": 3, "model.widths": "2,3", "vectors.size": 4, "train.max_epochs": 2, "train.batch_size": 40}
SMALL |= {"log.tensorboard": False, "log.report": False}
ROWS = {"data.train": "rows.csv", "data.dev": "", "data.test": ""}
NGRAMS = {"features.words.limit": 200, "features.characters.limit": 200}
HASHED = {"features.words.buckets": 1024, "train.min_steps": 4}
QUICK = {"epochs": 1, "folds": 0}
EVERY_EXTRACTOR = {
    "words": {},
    "word_sentiment": {"lexicons": "vader"},
    "sentence_counts": {"emoticons": ""},
    "sentence_sentiment": {"lexicons": "vader", "tagger": "tagged.tsv"},
    "ngrams": {"limit": 50, "of": "mixed:tagged.tsv"},
    "character_ngrams": {"buckets": 32, "signed": True, "values": "count"},
    "quantiles": {"of": "lemmas:en"},
    "surface": {},
    "lexical": {"of": "tags:tagged.tsv"},
    "language_model": {"order": 2},
    "mean_vector": {"size": 4, "epochs": 1},
    "fasttext": {"size": 4, "buckets": 100, **QUICK},
    "cnn": {"widths": 2, "filters": 3, **QUICK},
    "numbers": {"names": "size"},
    "categories": {"names": "kind"},
    "libsvm": {},
    "encoder": {"model": "bert", "max_pieces": 16},
    "tuned_encoder": {"model": "bert", "max_pieces": 16, "frozen_layers": 1},
    "static_vectors": {"model": "bert", "size": 4},
    **{name: {} for name in ("sentences", "punctuation", "diversity", "topic_words", "readability", "word_frequency")},
    "grammar": {"penn": "tagged.tsv", "universal": "tagged.tsv"},
    "function_words": {"tagger": ""},
    "masked_ngrams": {"function_tagger": ""},
    "portable": {"buckets": 64},
}
for name in ("word_sentiment", "sentence_sentiment", "encoder", "tuned_encoder", "static_vectors"):
    EVERY_EXTRACTOR[f"first_{name}"] = EVERY_EXTRACTOR[name] | {"extractor": f"{name}.v1"}
EVERY_EXTRACTOR["second_encoder"] = EVERY_EXTRACTOR["encoder"] | {"extractor": "encoder.v2"}
SOME = {"blocks": ["ngrams", "surface", "encoder"]}
EVERY_HEAD = {
    "softmax": {},
    "mlp": {"hidden": 4, **SOME},
    "svm": {"costs": [0.1, 1.0], **SOME},
    "stack": {"costs": 1.0},
    "logistic_regression": {"rank": 20, **SOME},
    "liblinear": {"costs": 1.0, **SOME},
    "scikit_mlp": {"hidden": 4, **SOME},
    "prototypes": {"blocks": ["encoder"]},
    "delta": {"blocks": ["surface"]},
    "ensemble": {"members": ["svm", "liblinear"]},
}
PAIRS = NGRAMS | {"data.pair": "text,kind"}
PAIRS |= {f"features.{name}": own for name, own in EVERY_EXTRACTOR.items() if "model" in own and "tuned" not in name}
# Each one's config, its changes, and how it is exported. One that is not stays a work folder.
MODELS = {
    "everything": ("demo", {"features": EVERY_EXTRACTOR, "heads": EVERY_HEAD}, None),
    "fast": ("fast", HASHED, {"quantize": True}),
    "hashed": ("fast", HASHED | {"features.words.hash_from": 0}, {}),
    "default": ("default", NGRAMS, {"prune": 0.5}),
    "abstaining": ("default", NGRAMS | {"train.precision": 0.6}, {}),
    "sparse": ("default", NGRAMS | {"data.label": "size"}, {}),
    "subwords": ("default", NGRAMS | {"text.tokenizer": "sentencepiece", "text.sentencepiece_size": 100}, {}),
    "multilabel": (
        "default",
        NGRAMS | {"text.tokenizer": "whitespace", "task": "multilabel", "data.label": "all"},
        {},
    ),
    "regression": ("fast", HASHED | {"task": "regression", "data.label": "size"}, {}),
    "pairs": ("default", PAIRS, {}),
    "columns": ("default", NGRAMS | {"data.text": "text,kind"}, {}),
    "pieces": (
        "default",
        NGRAMS | {"data.chunk": 10, "data.none_label": "none", "features.frequent_words": {"limit": 9}},
        {},
    ),
    "seeds": ("fast", HASHED | {"heads.ensemble": {"seeds": 2}}, {"head": "ensemble"}),
}


def write_inputs():
    """The demo's posts with some made-up columns, the same with made-up tags, and an encoder."""
    posts = list(Source("demo:train").examples())[::4]
    with open("rows.csv", "w", encoding="utf-8", newline="") as file:
        rows = [[t, y, len(t), "ab"[len(t) % 2], f"{1 + len(t) % 3}:1", f"{y},{len(t) % 2}"] for t, y in posts]
        csv.writer(file).writerows([["text", "label", *COLUMNS, "all"], *rows])
    tagged = ("".join(f"{word}\t{'NN' if len(word) > 3 else 'DT'}\n" for word in text.split()) for text, _ in posts[:9])
    Path("tagged.tsv").write_text("\n".join(tagged), "utf-8")
    Path("bert").mkdir()
    write_encoder(Path("bert"))


def outputs_of(folder, head=None):
    model = lingtext.load(folder, head=head)
    table = {"text": TEXTS, **COLUMNS}
    return model.predict_proba(table).tolist() if model.labels else model.predict(table)


def stopped_run(config, folder):
    """Stopped by SIGTERM within its second epoch."""

    def step(*_, calls=iter(range(1000))):  # noqa: B008
        if next(calls) == 16:
            signal.raise_signal(signal.SIGTERM)

    with mock.patch.object(InFlightLimit, "make_room", step), contextlib.suppress(Stopped):
        train_and_evaluate(config, folder)


def write_all(kept):
    write_inputs()
    expected = {"texts": TEXTS, "columns": COLUMNS, "outputs": {}}
    for name, (base, changes, export) in MODELS.items():
        config = configs.load(base, SMALL | ROWS | changes)
        with mock.patch.object(stack, "MOST_DENSE_WEIGHTS", 0) if name == "sparse" else contextlib.nullcontext():
            train_and_evaluate(config, folder := kept / name if export is None else name)
        if export is not None:
            lingtext.load(folder, head=export.pop("head", None)).save(kept / name, **export)
        for head in heads_of(config) if export is None else [""]:
            expected["outputs"][f"{name} {head}"] = outputs_of(kept / name, head or None)
    expected["thresholds"] = {name: lingtext.load(kept / name).threshold for name in ("default", "abstaining")}
    stopped_run(config := configs.load("demo", SMALL), kept / "stopped")
    train_and_evaluate(config, "unbroken")
    expected["resumed"] = outputs_of("unbroken")
    data = {"data.train": "demo:train", "sweep.seeds": 2, "sweep.workers": 1}
    expected["best"] = sweep(configs.load("default", SMALL | NGRAMS | data), kept / "sweep")["best"]
    (kept / "expected.json").write_text(json.dumps(expected), "utf-8")
    for log in list(kept.rglob("*.log")):
        log.unlink()
    for note in kept.rglob("commit_success.txt"):  # Orbax's, with the path that it wrote to
        note.write_text("")
    for path in kept.rglob("checksums.json"):
        path.write_text(json.dumps({name: file_checksum(path.parent / name) for name in json.loads(path.read_text())}))


if __name__ == "__main__":
    savable = {name for name, head in HEADS.classes.items() if getattr(head, "can_be_saved", True)}
    assert savable == set(map(HEADS.resolve, [*EVERY_HEAD, "regression"])), "every head needs a model here"
    configured = (configs.load(base, SMALL | ROWS | changes).features for base, changes, _ in MODELS.values())
    extractors = {options.extractor for features in configured for options in features.values()}
    # A model of `syntax` holds no weights of spaCy's, and so could not be opened without a pipeline.
    assert extractors | {"syntax.v1"} == set(EXTRACTORS.classes), "and so does every extractor"
    target = Path(__file__).resolve().with_name("fixtures") / f"format-{FORMAT}"
    assert not target.with_suffix(".zip").exists(), "this format has its models"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        # The whole lists of words would add megabytes.
        syllables, frequencies = (
            tuple(each[:300] for each in own) for own in (norms.syllables(), norms.frequencies("en"))
        )
        with mock.patch.multiple(norms, syllables=lambda: syllables, frequencies=lambda _: frequencies):
            write_all(Path("kept"))
        shutil.make_archive(target, "zip", "kept")
