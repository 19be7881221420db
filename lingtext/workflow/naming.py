"""`data.classes`: turns any config into one that learns from the names of classes, and from whatever rows there are."""

import itertools
import logging
from pathlib import Path

from lingtext.config import settings_of
from lingtext.core.errors import UserError, notice
from lingtext.core.names import some_of
from lingtext.core.settings import DEFAULTS, Options, Settings, Task, Tree
from lingtext.data.class_names import read_classes, rows_of_classes
from lingtext.data.layout import spelt_out
from lingtext.data.sources import Source
from lingtext.features import EXTRACTORS
from lingtext.features.encoders import FrozenEncoder
from lingtext.features.english import is_other_language
from lingtext.features.static_vectors import StaticVectors
from lingtext.files.decoding import is_pipe
from lingtext.heads import heads_of
from lingtext.heads.prototypes import Prototypes
from lingtext.inference.loading import run_of
from lingtext.text.tokenizers import tokenizer_for

log = logging.getLogger(__name__)

_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# With fewer labelled rows, a dev set drawn from them would take a third of a class's rows, and still say little.
_FEWEST_ROWS_TO_DRAW_DEV = 1000
_MOST_ACCENTED = 0.02  # the share of letters beyond ASCII that English names may have


def with_classes(settings: Settings) -> Settings:
    """Returns settings in which the head `prototypes` reads one block of pretrained vectors, if they name classes.

    Without data.train, the file of classes stands in for it. Settings that have been through here do not change again.
    """
    is_set_up = any(isinstance(head, Prototypes) and head.name_rows for head in heads_of(settings).values())
    if not (settings.data.classes or (is_set_up and settings.start_from)):
        return settings
    data = (settings := spelt_out(settings)).data  # now, before the file of classes could be taken for a table
    has_rows = data.train not in ("", data.classes)
    _check(settings, has_rows)
    tree, texts = settings.to_dict(), _some_texts(settings, data.train) if has_rows else []
    if not has_rows or (len(texts) < _FEWEST_ROWS_TO_DRAW_DEV and data.dev_share == DEFAULTS["data"]["dev_share"]):
        tree["data"] |= {"train": data.train or data.classes, "dev_share": 0.0}
    if settings.start_from:  # that model has learnt the names already
        _check_start(settings, has_rows, is_set_up)
        return settings_of(tree, {"data.classes": ""})
    names = [text for text, _ in rows_of_classes(read_classes(settings))]
    if not is_set_up:
        return settings_of(tree | _one_block_and_head(settings, names, texts))
    for options in (options for options in tree["heads"].values() if "name_rows" in options):
        options["name_rows"] = len(names)  # the file may have changed since a saved config was set up
    return settings_of(tree)


def _check(settings: Settings, has_rows: bool) -> None:
    data = settings.data
    if settings.task != Task.CLASSIFICATION:
        raise UserError(f"--classes gives each text one class, so it does not go with --task={settings.task}.")
    if data.pair or {"numbers", "categories"} & set(settings.features):
        raise UserError(
            "--classes compares one text with each name, so it cannot use --pair, --numbers or --categories."
        )
    if not has_rows and (data.folds or data.test_share or data.split):
        raise UserError("Without --train there are no rows to hold out. Name labelled rows with --dev or --test.")
    if not has_rows and settings.train.precision and not data.dev:
        raise UserError("--precision needs labelled rows to choose its threshold on. Name them with --dev.")


def _check_start(settings: Settings, has_rows: bool, is_set_up: bool) -> None:
    if not is_set_up:
        raise UserError(f"--classes makes a new model, so it cannot go on from {settings.start_from}.")
    if not has_rows:
        raise UserError("--start_from needs new labelled rows. Name them with --train.")
    classes = read_classes(settings) if settings.data.classes else {}
    if new := sorted(set(classes) - set(run_of(Path(settings.start_from))["labels"])):
        raise UserError(f"{settings.start_from} lacks the classes {some_of(new)}. Leave out --start_from.")


def _one_block_and_head(settings: Settings, names: list[str], texts: list[str]) -> Tree:
    """Returns the groups of the config that change. The block is its encoder, its static vectors or a new encoder."""
    own = [
        (name, options)
        for kind in (FrozenEncoder, StaticVectors)
        for name, options in settings.to_dict()["features"].items()
        if issubclass(EXTRACTORS[options["extractor"]], kind) and not options["text"]
    ]
    name, block = own[0] if own else ("encoder", _encoder_for(settings, names, texts))
    if unused := [head for head in settings.heads if head not in ("stack", "prototypes")]:
        notice(f"With --classes the head is prototypes, in place of {some_of(unused)}.")
    log.info("Texts are compared with the classes by %s. Each class's name is two rows of train.", block["model"])
    head = {"name_rows": len(names), "blocks": (name,), "refit": not settings.data.dev}
    # Scaling the columns would change the similarities.
    return {"features": {name: block}, "heads": {"prototypes": head}, "model": {"sentence_scaling": "none"}}


def _encoder_for(settings: Settings, names: list[str], texts: list[str]) -> Options:
    """Returns the default encoder if the names and any texts are English, and otherwise a multilingual one."""
    data = settings.data
    texts = texts or _some_texts(settings, data.dev or data.test or data.predict)
    letters = [character for name in names[::2] for character in name if character.isalpha()]
    is_accented = sum(not letter.isascii() for letter in letters) > _MOST_ACCENTED * len(letters)
    is_foreign = bool(texts) and is_other_language(tokenizer_for(settings.text)(texts))
    return {"model": _MULTILINGUAL if is_accented or is_foreign else FrozenEncoder.model}


def _some_texts(settings: Settings, name: str) -> list[str]:
    """Returns the first texts of a source: its labelled ones, unless it is data.predict."""
    if not name or is_pipe(name):
        return []
    source = Source.under(settings, name, labelled=name != settings.data.predict)
    source.check_exists()
    rows = (row for row in source.rows() if row[1] or not source.label)
    return [text for text, _ in itertools.islice(rows, _FEWEST_ROWS_TO_DRAW_DEV)]
