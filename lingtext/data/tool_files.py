"""Finds the files from which each lexicon and tagger is built."""

import importlib.util
import os
from pathlib import Path

from lingtext.core.errors import UserError
from lingtext.core.storage import file_digest
from lingtext.data.resources import Resource, catalogue, fetch
from lingtext.text.lexicon_formats import FORMATS
from lingtext.text.needs import Need, NeedKind
from lingtext.text.tagger import TAGGERS

# Each published lexicon's format, and the catalogue folders that hold its files.
LEXICONS = {
    "mpqa": ("mpqa", ["mpqa"]),
    "opinion": ("opinion", ["opinion-lexicon"]),
    "nrc_emotion": ("nrc_emotion", ["nrc-emotion"]),
    "sentiment140": ("nrc_scores", ["sentiment140", "sentiment140-afflex-neglex"]),
    "hashtag": ("nrc_scores", ["nrc-hashtag"]),
    "sentistrength": ("sentistrength", ["sentistrength"]),
    "afinn": ("scores", ["afinn"]),
}

# Each published tagger's tag column and files. daily547 and the treebank's test set are left for testing.
_TAGGED = {
    "ark": ("xpos", [f"pos/ark-twpos/oct27.{part}" for part in ("train", "dev", "test")]),
    "penn": ("xpos", [f"pos/ud-english-ewt/en_ewt-ud-{part}.conllu" for part in ("train", "dev")]),
    "universal": ("upos", [f"pos/ud-english-ewt/en_ewt-ud-{part}.conllu" for part in ("train", "dev")]),
}

File = Resource | Path


def lexicon_files(name: str) -> tuple[str, list[File]]:
    """Returns a lexicon's format and files. `name` is a published name, a `term TAB score` file, or `FORMAT:PATH`."""
    if name in LEXICONS:
        layout, folders = LEXICONS[name]
        prefixes = tuple(f"lexicons/{folder}/" for folder in folders)
        return layout, [resource for path, resource in catalogue().items() if path.startswith(prefixes)]
    if name == "vader":
        package = importlib.util.find_spec("vaderSentiment")
        assert package and package.origin
        return "scores", [Path(package.origin).with_name("vader_lexicon.txt")]
    layout, _, location = name.partition(":")
    layout, path = (layout, Path(location)) if layout in FORMATS and location else ("scores", Path(name))
    if not os.path.exists(path):  # Path.exists would raise if the name is too long
        raise UserError(f"The lexicon {name!r} is neither a file nor one of {', '.join([*LEXICONS, 'vader'])}.")
    if path.is_dir():
        return layout, [
            file for file in sorted(path.iterdir()) if "-words.txt" in file.name or "-pmilexicon" in file.name
        ]
    return layout, [path]


def tagger_files(name: str) -> tuple[str, list[File]]:
    """Returns a tagger's tag column and training files. `name` is a published name, `[upos:]FILE` or a plug-in."""
    if name in _TAGGED:
        return _TAGGED[name][0], [catalogue()[path] for path in _TAGGED[name][1]]
    if os.path.isfile(path := Path(name.removeprefix("upos:"))):
        return "upos" if name.startswith("upos:") else "xpos", [path]
    if name not in TAGGERS:
        known = ", ".join([*_TAGGED, *TAGGERS.classes])
        raise UserError(f"The tagger {name!r} is neither a file of tagged text nor one of {known}.")
    return "", []


def terms_of(need: Need) -> str:
    """Returns the credit and licence terms of a tool that a saved model embeds, or "" if it has none."""
    if need.kind in (NeedKind.ENCODER, NeedKind.STATIC_VECTORS):
        return "See its model card."
    if need.kind == NeedKind.LEXICON and need.name == "vader":
        return "VADER, by Hutto and Gilbert (2014). MIT."
    if need.kind not in (NeedKind.LEXICON, NeedKind.TAGS):
        return ""
    published, find_files = (LEXICONS, lexicon_files) if need.kind == NeedKind.LEXICON else (_TAGGED, tagger_files)
    if need.name not in published:
        return "Your own, under its own terms."
    return " ".join(dict.fromkeys(file.terms for file in find_files(need.name)[1] if isinstance(file, Resource)))


def path_of(file: File) -> Path:
    """Returns the file's local path, downloading it first if it is a published file that is not here yet."""
    return file if isinstance(file, Path) else fetch(file)


def digests_of(files: list[File]) -> list[tuple[str, str]]:
    """Returns each file's name and SHA-256. Names are included because some formats are parsed by file name."""
    return [(file.name, file_digest(file)) if isinstance(file, Path) else (file.path, file.sha256) for file in files]
