"""Builds the tools that extractors need, each once, from published resources, users' files or the training rows."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lingtext.core.cache import cache_dir, cached_state, is_sound
from lingtext.core.errors import UserError
from lingtext.core.parallel import in_parallel
from lingtext.core.plugins import code_digest
from lingtext.core.progress import progress, rows_progress
from lingtext.core.settings import Settings, VectorsSettings
from lingtext.core.storage import State, digest, file_digest
from lingtext.data.pretrained import encoder_files, model2vec_files, read_encoder, read_model2vec, read_usage
from lingtext.data.resources import Resource
from lingtext.data.sources import Source
from lingtext.data.splits import DRAWING, sources
from lingtext.data.tool_files import File, digests_of, lexicon_files, path_of, tagger_files
from lingtext.extraction.outside import outside_sources
from lingtext.extraction.shards import Shards
from lingtext.extraction.static_vectors import make_static_vectors, pieces_of_model2vec
from lingtext.features.encoders import PretrainedEncoder
from lingtext.features.surprisal import Surprisal
from lingtext.files.rows import resized
from lingtext.models.transformer import Usage
from lingtext.text import streams
from lingtext.text.arpa import read_arpa
from lingtext.text.conll import read_tagged
from lingtext.text.corpus import Corpus, Reiterable
from lingtext.text.hashing import among
from lingtext.text.kneser_ney import estimate
from lingtext.text.lexicon import Lexicon
from lingtext.text.lexicon_formats import FORMATS
from lingtext.text.needs import Need, NeedKind, Tools, parse_needs
from lingtext.text.negation import Negation
from lingtext.text.perceptron import Perceptron
from lingtext.text.piece_vectors import ComposedVectors, PieceVectors
from lingtext.text.scorer import Scorer
from lingtext.text.sentences import splitter_for
from lingtext.text.tagger import TAGGERS, Tagger
from lingtext.text.tokenizers import Tokenizer, as_written, tokenizer_for
from lingtext.text.vectors import Vectors, read_vectors, train_skipgram

# Part of every tool's digest. Raise it when a tool would be built differently from the same files.
_VERSION = 1
# Part of the key of cached word vectors. Raise it, and the store's version, when lingtext's skip-gram gives other
# vectors. It is left out of their digest, so that raising it does not stop an old work folder from resuming.
_SKIPGRAM_VERSION = 2
# The kinds of tool that are cached, and the cache's folder for each.
_CACHE_FOLDERS = {
    NeedKind.LEXICON: "lexicons",
    NeedKind.TAGS: "taggers",
    NeedKind.VECTORS: "vectors",
    NeedKind.STATIC_VECTORS: "vectors",
}


@dataclasses.dataclass(frozen=True)
class _VectorOptions(VectorsSettings):
    """The config's `vectors` group, overridden by the options of a `vectors` need."""

    text: str = ""  # the data's column to learn from, in place of the text
    as_given: bool = False  # keeps outside texts that are also in dev or test

    @property
    def static_need(self) -> Need | None:
        """The need for the static vectors of an encoder, if `source` is `encoder:MODEL`."""
        model = self.source.removeprefix("encoder:")
        return None if model == self.source else Need.of(NeedKind.STATIC_VECTORS, model)


class Toolbox:
    """Builds the tool for any need under one config. Set `train` and `held_out` before building one that learns."""

    def __init__(self, settings: Settings, tokenizer: Tokenizer | None = None, scratch: Path = Path()) -> None:
        self.settings, self.scratch = settings, scratch
        self.tokenizer = tokenizer or tokenizer_for(settings.text)
        self.train: Iterable[Corpus] = ()
        self.held_out: Sequence[Iterable[Corpus]] = ()

    def digest(self, need: Need) -> str:
        """Returns a digest of all that a tool is built from, without downloading or building the tool."""
        inputs: object = None
        match need.kind:
            case NeedKind.LEXICON:
                layout, files = lexicon_files(need.name)
                inputs = [layout, digests_of(files), self.settings.text.skip_window]
            case NeedKind.TAGS:
                column, files = tagger_files(need.name)
                inputs = [column, digests_of(files)] if files else code_digest([TAGGERS[need.name]])
            case NeedKind.SENTENCES:
                inputs = code_digest([type(splitter_for(need.name))])
            case NeedKind.VECTORS:
                inputs = self._vector_inputs(self._vector_options(need))
            case NeedKind.LANGUAGE_MODEL | NeedKind.TEXTS:
                arpa = [file_digest(Path(path))] if (path := need.options.get("arpa")) else []
                inputs = [*(source.digest() for source in self._sources(need.options["texts"])), *arpa]
            case NeedKind.ENCODER:
                inputs = list(map(file_digest, encoder_files(need.name)))
            case NeedKind.STATIC_VECTORS:
                inputs = list(map(file_digest, model2vec_files(need.name) or encoder_files(need.name)))
            case NeedKind.USAGE:
                inputs = read_usage(need.name)
        return digest([_VERSION, need.kind, inputs])

    def build(self, need: Need) -> Any:
        """Builds the tool for a need, or loads it from the cache. It is None if the need has no tool."""
        match need.kind:
            case NeedKind.LEXICON:
                return Lexicon(self._cached(need, lambda: self._lexicon(need.name)), need.averages)
            case NeedKind.NEGATION:
                return Negation()
            case NeedKind.SENTENCES:
                return splitter_for(need.name)
            case NeedKind.TAGS:
                return self._tagger(need)
            case NeedKind.VECTORS if (options := self._vector_options(need)).source != "random":
                if static := options.static_need:
                    vectors = pieces_of_model2vec(static.name) if model2vec_files(static.name) else self.build(static)
                    return ComposedVectors(vectors.reduced(options.size))
                return Vectors(**self._cached(need, lambda: self._vectors(options)))
            case NeedKind.STATIC_VECTORS if model2vec_files(need.name):
                return PretrainedEncoder(**read_model2vec(need.name), digest=self.digest(need))
            case NeedKind.STATIC_VECTORS:
                return PieceVectors(**self._cached(need, lambda: make_static_vectors(need.name).state()))
            case NeedKind.LANGUAGE_MODEL:
                return self._scorer(need)
            case NeedKind.ENCODER:
                return PretrainedEncoder(**read_encoder(need.name), digest=self.digest(need))
            case NeedKind.USAGE:
                return Usage(**read_usage(need.name))
            case NeedKind.TEXTS:
                return Shards(self.scratch / digest(need), self._outside(need.options["texts"], need.options["of"]))
        return None

    def build_all(self, needs: Sequence[Need]) -> Tools:
        return dict(zip(needs, in_parallel(self.build, needs), strict=True))

    def files_to_fetch(self, need: Need) -> list[Resource]:
        """Returns the published files that `build` will read, which are none if the cache holds the tool."""
        files: Sequence[File] = ()
        match need.kind:
            case NeedKind.LEXICON:
                _, files = lexicon_files(need.name)
            case NeedKind.TAGS:
                _, files = tagger_files(need.name)
            case NeedKind.VECTORS if (options := self._vector_options(need)).source == "skipgram":
                files = [file for source in self._sources(options.texts) for file in source.resources()]
            case NeedKind.LANGUAGE_MODEL | NeedKind.TEXTS if not need.options.get("arpa"):
                files = [file for source in self._sources(need.options["texts"]) for file in source.resources()]
        published = [file for file in files if isinstance(file, Resource)]
        return [] if published and self.is_cached(need) else published

    def is_cached(self, need: Need) -> bool:
        """Returns whether the cache holds the tool, so that `build` will not read its source files."""
        folder = _CACHE_FOLDERS.get(need.kind)
        return folder is not None and is_sound(cache_dir() / folder / self._cache_key(need))

    def _cached(self, need: Need, compute: Callable[[], State]) -> State:
        return cached_state(_CACHE_FOLDERS[need.kind], self._cache_key(need), compute)

    def _cache_key(self, need: Need) -> str:
        if need.kind == NeedKind.VECTORS and self._vector_options(need).source == "skipgram":
            return f"{self.digest(need)}-{_SKIPGRAM_VERSION}"
        is_normalised = need.kind in (NeedKind.LEXICON, NeedKind.TAGS) and self.tokenizer.normalises
        return self.digest(need) + "-nfkc" * is_normalised

    def _lexicon(self, name: str) -> State:
        layout, files = lexicon_files(name)
        read, binary = FORMATS[layout]
        lines = itertools.chain.from_iterable(read(path_of(file)) for file in files)
        entries = list(progress(f"Reading the lexicon {name}", lines, unit="term"))
        if not entries:
            raise UserError(f"The lexicon {name} has no terms.")
        return Lexicon.build(entries, binary, self.settings.text.skip_window, self.tokenizer.normalises).state()

    def _tagger(self, need: Need) -> Tagger:
        column, files = tagger_files(need.name)

        def train() -> State:
            sentences = [sentence for file in files for sentence in read_tagged(path_of(file), column)]
            if not sentences:
                raise UserError(f"{need.name} holds no tagged text.")
            return Perceptron.train(sentences, normalises=self.tokenizer.normalises).state()

        return Perceptron(**self._cached(need, train)) if files else TAGGERS[need.name]()

    def _scorer(self, need: Need) -> Scorer:
        options = Surprisal(**need.options)  # the need's options are that extractor's fields
        of, order, min_count = options.of, options.order, options.min_count
        if options.arpa:
            model = read_arpa(Path(options.arpa))
            if self.tokenizer.normalises:  # the file's words must be normalised and lower-cased as the stream's are
                lowercase = of == "words" and self.tokenizer.lowercase
                template = Corpus.from_tokens([]).with_(is_normalised=True, lowercase=lowercase)
                model = model.respelt(template.words_for(model.vocabulary.words))
            return Scorer(of, model.state())
        if not options.texts:
            train = Reiterable(lambda corpus: corpus.view(options.text), self.train)
            return Scorer.fit(train, of, order, min_count, options.folds)
        leave_out = [] if options.as_given else [self.train, *self.held_out]
        outside = self._outside(options.texts, options.texts_of or of, leave_out, options.text)
        return Scorer(of, estimate(Shards(self.scratch / digest(need), outside), order, min_count).state())

    def _vector_options(self, need: Need) -> _VectorOptions:
        return _VectorOptions(**self.settings.vectors.to_dict() | need.options)

    def _vector_inputs(self, options: _VectorOptions) -> bool | str | list[object]:
        """Returns all that the vectors depend on, as a JSON value. Saved runs hold its digest, so its form is fixed."""
        if options.static_need:
            return [self.digest(options.static_need), options.size]
        if options.source != "skipgram":
            return options.source == "random" or file_digest(Path(options.source))
        data, text = self.settings.data, self.settings.text
        splits = {name: source.digest() for name, source in sources(self.settings).items()}
        train = [splits.pop("train"), *(getattr(data, key) for key in DRAWING), self.settings.task]
        if not options.texts and (taught := outside_sources(self.settings).get("distil")):  # these rows join train
            train += [self.settings.distil.rows, *(source.digest() for source in taught)]
        inputs: list[object] = [
            [options.size, options.window, options.min_count, options.epochs],
            [source.digest() for source in self._sources(options.texts)],
            sorted(splits.values()),
            [text.tokenizer, text.placeholders, text.lowercase],
            ["lingtext", _VERSION],
        ]
        # Vectors from outside text stay valid when train changes, unless train shapes the tokenizer or a held-out set.
        tokenizer_learns = type(self.tokenizer).fit is not Tokenizer.fit
        splits_train = not data.dev or data.split or data.fold or data.test_share
        if tokenizer_learns or splits_train or not options.texts or options.as_given or options.text:
            model = text.sentencepiece_model and file_digest(Path(text.sentencepiece_model))
            inputs.append([train, text.sentencepiece_size, model, options.as_given, options.text])
        if code := code_digest([type(self.tokenizer)]):
            inputs.append(code)
        return inputs

    def _vectors(self, options: _VectorOptions) -> State:
        if options.source != "skipgram":
            return read_vectors(Path(options.source)).state()
        shards: Iterable[Corpus] = (corpus.view(options.text) for corpus in self.train)
        if options.texts:
            shards = self._outside(options.texts, "words", [] if options.as_given else self.held_out, options.text)
        return train_skipgram(shards, options).state()

    def _sources(self, names: Sequence[str]) -> list[Source]:
        return [Source.under(self.settings, name, labelled=False) for name in names]

    def _outside(
        self, names: Sequence[str], of: str, leave_out: Sequence[Iterable[Corpus]] = (), column: str = ""
    ) -> Iterator[Corpus]:
        """Reads the stream `of` from the named sources, without any text that is in `column` of `leave_out`."""
        hashes = [corpus.view(column).text_hashes for shards in leave_out for corpus in shards]
        banned = np.unique(np.concatenate([np.zeros(1, np.uint64), *hashes]))
        needs = parse_needs(of, streams_only=True)
        taggers: Tools = {need: self._tagger(need) for need in needs if need.kind == NeedKind.TAGS}

        def read(table: pa.Table) -> Corpus:
            texts = table["text"].combine_chunks()
            if needs and needs[0].kind == NeedKind.COLUMN:  # these texts are what such a column would hold
                return as_written(self.tokenizer.normalises)(texts)
            corpus = self.tokenizer(texts)
            if hashes:
                corpus = corpus.select(~among(corpus.text_hashes, banned))
            return streams.add_streams(corpus, needs, taggers).stream(of)

        tables = (table for source in self._sources(names) for table in source.tables())
        return in_parallel(read, rows_progress("Reading outside text", resized(tables, self.settings.data.shard_rows)))
