"""Builds the tools that extractors need, from published resources or users' files, and caches them."""

import importlib.util
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lingtext.data.cache import cached_state
from lingtext.data.resources import Resource, catalogue, fetch
from lingtext.data.sources import Source, in_shards
from lingtext.data.splits import held_out_sources
from lingtext.errors import UserError
from lingtext.progress import progress
from lingtext.storage import State, digest, file_digest
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import hash_runs
from lingtext.text.lexicon import Lexicon
from lingtext.text.lexicon_formats import FORMATS
from lingtext.text.tagger import Tagger, read_conll
from lingtext.text.tokenizers import tokenizer_for
from lingtext.text.vectors import Vectors, read_vectors, train_skipgram

# Part of every key here. Raise it when a tool would be built differently from the same files.
_VERSION = 1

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

File = Resource | Path


class Toolbox:
    """Serves the needs `lexicon:NAME`, `tags:NAME` and `vectors` under one config."""

    def __init__(self, config: ConfigDict) -> None:
        self.config = config

    def digest(self, need: str) -> str:
        """Changes when the tool would. Cheap: nothing is downloaded or built."""
        kind, _, name = need.partition(":")
        inputs: Any = None
        if kind == "lexicon":
            layout, files = _lexicon_files(name)
            inputs = [layout, _digests(files), self.config.text.skip_window]
        elif kind == "tags":
            inputs = _digests(_tagger_files(name))
        elif kind == "vectors":
            inputs = self._vector_inputs()
        return digest([_VERSION, kind, inputs])

    def build(self, need: str) -> Any:
        kind, _, name = need.partition(":")
        if kind == "lexicon":
            return Lexicon(cached_state("lexicons", self.digest(need), lambda: self._lexicon(name)))
        if kind == "tags":
            return Tagger(**cached_state("taggers", self.digest(need), lambda: _train_tagger(name)))
        if kind == "vectors" and self.config.vectors.source != "random":
            return Vectors(**cached_state("vectors", self.digest(need), self._vectors))
        return None

    def _lexicon(self, name: str) -> State:
        layout, files = _lexicon_files(name)
        read, binary = FORMATS[layout]
        lines = itertools.chain.from_iterable(read(_path(file)) for file in files)
        entries = list(progress(f"Reading the lexicon {name}", lines, unit="term"))
        if not entries:
            raise UserError(f"The lexicon {name} has no terms.")
        return Lexicon.build(entries, binary, self.config.text.skip_window).state()

    def _vector_inputs(self) -> Any:
        options, text = self.config.vectors, self.config.text
        if options.source != "skipgram":
            return options.source == "random" or file_digest(Path(options.source))
        return [
            [options[key] for key in ("size", "window", "min_count", "epochs")],
            [Source(name, self.config.data.text).digest() for name in options.texts],
            sorted(source.digest() for source in held_out_sources(self.config.data).values()),
            [text.tokenizer, text.placeholders, text.lowercase],
        ]

    def _vectors(self) -> State:
        options = self.config.vectors
        if options.source != "skipgram":
            return read_vectors(Path(options.source)).state()
        settings = {key: options[key] for key in ("size", "window", "min_count", "epochs", "threads")}
        return train_skipgram(self.unlabelled(), **settings).state()

    def unlabelled(self) -> Iterator[Corpus]:
        """The text that vectors are trained on, less every text whose words are those of a dev or test text."""
        data, tokenizer = self.config.data, tokenizer_for(self.config.text)
        held_out = tokenizer([text for source in held_out_sources(data).values() for text in source.texts()])
        banned = hash_runs(held_out.hashes[held_out.ids], held_out.offsets)
        texts = (text for name in self.config.vectors.texts for text in Source(name, data.text).texts())
        for shard in in_shards(progress("Tokenising unlabelled text", texts, unit="text"), data.shard_rows):
            corpus = tokenizer(shard)
            yield corpus.select(~np.isin(hash_runs(corpus.hashes[corpus.ids], corpus.offsets), banned))


def _lexicon_files(name: str) -> tuple[str, list[File]]:
    """The format and files for a published name, a `term TAB score` file, or `FORMAT:PATH`."""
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
    if not path.exists():
        raise UserError(f"The lexicon {name!r} is neither a file nor one of {', '.join([*LEXICONS, 'vader'])}.")
    if path.is_dir():
        return layout, [
            file for file in sorted(path.iterdir()) if "-words.txt" in file.name or "-pmilexicon" in file.name
        ]
    return layout, [path]


def _tagger_files(name: str) -> list[File]:
    if name == "ark":  # daily547 is left for testing
        return [catalogue()[f"pos/ark-twpos/oct27.{part}"] for part in ("train", "dev", "test")]
    if not Path(name).is_file():
        raise UserError(f"The tagger {name!r} is neither 'ark' nor a file of tagged text.")
    return [Path(name)]


def _train_tagger(name: str) -> State:
    sentences = [sentence for file in _tagger_files(name) for sentence in read_conll(_path(file))]
    if not sentences:
        raise UserError(f"{name} holds no tagged text.")
    return Tagger.train(sentences).state()


def _path(file: File) -> Path:
    return file if isinstance(file, Path) else fetch(file)


def _digests(files: list[File]) -> list[tuple[str, str]]:
    # Names count too: they tell some readers what a file holds.
    return [(file.name, file_digest(file)) if isinstance(file, Path) else (file.path, file.sha256) for file in files]
