"""Builds the tools that extractors need, each once, from published resources, users' files or the training rows."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lingtext.core.cache import cached_state
from lingtext.core.errors import UserError
from lingtext.core.parallel import in_parallel
from lingtext.core.plugins import code_digest
from lingtext.core.progress import progress, rows_progress
from lingtext.core.settings import Settings
from lingtext.core.storage import State, digest, file_digest
from lingtext.data.pretrained import encoder_files, read_encoder
from lingtext.data.sources import Source
from lingtext.data.splits import DRAWING, sources
from lingtext.data.tool_files import digests_of, lexicon_files, path_of, tagger_files
from lingtext.extraction.outside import outside_sources
from lingtext.extraction.shards import Shards
from lingtext.features.surprisal import Scorer
from lingtext.files.rows import resized
from lingtext.text import streams
from lingtext.text.arpa import read_arpa
from lingtext.text.conll import read_tagged
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.hashing import among
from lingtext.text.kneser_ney import estimate
from lingtext.text.lexicon import MEAN_PREFIX, Lexicon
from lingtext.text.lexicon_formats import FORMATS
from lingtext.text.negation import Negation
from lingtext.text.perceptron import Perceptron
from lingtext.text.tagger import TAGGERS, Tagger
from lingtext.text.tokenizers import Tokenizer, WhitespaceTokenizer, tokenizer_for
from lingtext.text.vectors import Vectors, read_vectors, train_skipgram

# Part of every key here. Raise it when a tool would be built differently from the same files.
_VERSION = 1
_KINDS = ("lexicon", "negation", "vectors", "language_model", "texts", "encoder", "raw_text", *streams.KINDS)


class Toolbox:
    """Serves every need under one config. Tools that learn from text need `train` and `held_out` set first."""

    def __init__(self, settings: Settings, tokenizer: Tokenizer | None = None, scratch: Path = Path()) -> None:
        self.settings, self.scratch = settings, scratch
        self.tokenizer = tokenizer or tokenizer_for(settings.text)
        self.train: Iterable[Corpus] = ()
        self.held_out: Sequence[Iterable[Corpus]] = ()

    def digest(self, need: str) -> str:
        """Changes when a file behind the tool does. Cheap: nothing is downloaded or built."""
        kind, _, name = need.partition(":")
        inputs: Any = None
        if kind == "lexicon":
            layout, files = lexicon_files(name)
            inputs = [layout, digests_of(files), self.settings.text.skip_window]
        elif kind == "tags":
            column, files = tagger_files(name)
            inputs = [column, digests_of(files)] if files else code_digest([TAGGERS[name]])
        elif kind == "vectors":
            inputs = self._vector_inputs(self._vector_options(name))
        elif kind in ("language_model", "texts"):
            options = json.loads(name)
            inputs = [source.digest() for source in self._sources(options)]
            inputs += [file_digest(Path(options["arpa"]))] if options.get("arpa") else []
        elif kind == "encoder":
            inputs = list(map(file_digest, encoder_files(name)))
        elif kind not in _KINDS:
            raise UserError(f"An extractor needs {need!r}, which is none of {', '.join(_KINDS)}.")
        return digest([_VERSION, kind, inputs])

    def build(self, need: str) -> Any:
        kind, _, name = need.partition(":")
        if kind == "lexicon":
            state = cached_state("lexicons", self.digest(need), lambda: self._lexicon(name.removeprefix(MEAN_PREFIX)))
            return Lexicon(state, name.startswith(MEAN_PREFIX))
        if kind == "tags":
            return self._tagger(name)
        if kind == "vectors" and (options := self._vector_options(name))["source"] != "random":
            return Vectors(**cached_state("vectors", self.digest(need), lambda: self._vectors(options)))
        if kind == "language_model":
            return self._scorer(need, json.loads(name))
        if kind == "encoder":
            return read_encoder(name) | {"digest": self.digest(need)}
        if kind == "texts":
            return Shards(self.scratch / digest(need), self._outside(json.loads(name), leave_out=[]))
        return Negation() if kind == "negation" else None

    def _lexicon(self, name: str) -> State:
        layout, files = lexicon_files(name)
        read, binary = FORMATS[layout]
        lines = itertools.chain.from_iterable(read(path_of(file)) for file in files)
        entries = list(progress(f"Reading the lexicon {name}", lines, unit="term"))
        if not entries:
            raise UserError(f"The lexicon {name} has no terms.")
        return Lexicon.build(entries, binary, self.settings.text.skip_window).state()

    def _tagger(self, name: str) -> Tagger:
        column, files = tagger_files(name)

        def train() -> State:
            sentences = [sentence for file in files for sentence in read_tagged(path_of(file), column)]
            if not sentences:
                raise UserError(f"{name} holds no tagged text.")
            return Perceptron.train(sentences).state()

        return Perceptron(**cached_state("taggers", self.digest(f"tags:{name}"), train)) if files else TAGGERS[name]()

    def _scorer(self, need: str, options: dict[str, Any]) -> Scorer:
        of, order, min_count = options["of"], options["order"], options["min_count"]
        if options["arpa"]:
            return Scorer(of, read_arpa(Path(options["arpa"])).state())
        if not options["texts"]:
            train = Reiterable(lambda corpus: corpus.view(options["text"]), self.train)
            return Scorer.fit(train, of, order, min_count, options["folds"])
        outside = self._outside(options | {"of": options["texts_of"] or of}, [self.train, *self.held_out])
        return Scorer(of, estimate(Shards(self.scratch / digest(need), outside), order, min_count).state())

    def _vector_options(self, name: str) -> dict[str, Any]:
        """The config's `vectors` group, less what the need itself sets."""
        return self.settings.vectors.to_dict() | {"text": "", "as_given": False} | json.loads(name or "{}")

    def _vector_inputs(self, options: dict[str, Any]) -> Any:
        if options["source"] != "skipgram":
            return options["source"] == "random" or file_digest(Path(options["source"]))
        data, text = self.settings.data, self.settings.text
        splits = {name: source.digest() for name, source in sources(self.settings).items()}
        train = [splits.pop("train"), *(getattr(data, key) for key in DRAWING), self.settings.task]
        if not options["texts"] and (taught := outside_sources(self.settings).get("distil")):  # these rows join train
            train += [self.settings.distil.rows, *(source.digest() for source in taught)]
        inputs = [
            [options[key] for key in ("size", "window", "min_count", "epochs")],
            [source.digest() for source in self._sources(options)],
            sorted(splits.values()),
            [text.tokenizer, text.placeholders, text.lowercase],
        ]
        if options["trainer"] != "gensim":  # saved runs know gensim's vectors by a digest without this key
            inputs.append(options["trainer"])
        # Vectors from outside text outlast a change of train, unless that shapes the dev set or the tokenizer.
        learns = type(self.tokenizer).fit is not Tokenizer.fit
        if (
            learns
            or not options["texts"]
            or not data.dev
            or data.split
            or data.fold
            or data.test_share
            or options["as_given"]
            or options["text"]
        ):
            model = text.sentencepiece_model and file_digest(Path(text.sentencepiece_model))
            inputs.append([train, text.sentencepiece_size, model, options["as_given"], options["text"]])
        return inputs + [code] if (code := code_digest([type(self.tokenizer)])) else inputs

    def _vectors(self, options: dict[str, Any]) -> State:
        if options["source"] != "skipgram":
            return read_vectors(Path(options["source"])).state()
        shards: Iterable[Corpus] = (corpus.view(options["text"]) for corpus in self.train)
        if options["texts"]:
            shards = self._outside(options | {"of": "words"}, self.held_out)
        chosen = {key: options[key] for key in ("trainer", "size", "window", "min_count", "epochs", "threads")}
        return train_skipgram(shards, **chosen).state()

    def _sources(self, options: dict[str, Any]) -> list[Source]:
        return [Source.under(self.settings, name, labelled=False) for name in options["texts"]]

    def _outside(self, options: dict[str, Any], leave_out: Sequence[Iterable[Corpus]]) -> Iterator[Corpus]:
        """A stream of the option `texts`, less every text whose words are those of one in `leave_out`."""
        leave_out = [] if options.get("as_given") else leave_out
        hashes = [corpus.view(options["text"]).text_hashes for shards in leave_out for corpus in shards]
        banned = np.unique(np.concatenate([np.zeros(1, np.uint64), *hashes]))
        of = options["of"]
        needs = streams.needs_of(of)
        taggers = {need: self.build(need) for need in needs if need.startswith("tags:")}
        as_written = WhitespaceTokenizer({"placeholders": False, "lowercase": False})

        def read(table: pa.Table) -> Corpus:
            texts = table["text"].combine_chunks()
            if of.startswith("column:"):  # these texts are what such a column would hold
                return as_written(texts)
            corpus = self.tokenizer(texts)
            if hashes:
                corpus = corpus.select(~among(corpus.text_hashes, banned))
            return streams.add_streams(corpus, needs, taggers).stream(of)

        tables = (table for source in self._sources(options) for table in source.tables())
        return in_parallel(read, rows_progress("Reading outside text", resized(tables, self.settings.data.shard_rows)))
