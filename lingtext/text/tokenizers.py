"""Tokenizers: texts in, a Corpus out."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from lingtext.core.errors import UserError
from lingtext.core.registry import Registry
from lingtext.core.settings import DEFAULTS, Options, TextSettings
from lingtext.core.storage import State
from lingtext.kernels.pieces import END_OF_PIECE, END_OF_WORD, sort_pieces, tokens_of_pieces
from lingtext.kernels.prose import find_pieces
from lingtext.kernels.tweets import find_tweet_pieces
from lingtext.text import prose, scanner, subwords
from lingtext.text.corpus import Corpus, with_utf8
from lingtext.text.hashing import as_array, as_strings, utf8_of
from lingtext.text.normalising import caseless, normalised
from lingtext.text.patterns import TOKEN, compiled, unescape
from lingtext.text.spelling import FACES, character_table, remembering

# Follows the versioned name of a tokenizer that normalises its texts, as in `prose.v1+nfkc`.
_NORMALISING = "+nfkc"
_TEXTS_AT_A_TIME = 1000
_PARTS_OF_EMOJI = "\u200d".encode(), "\U000e0020".encode()[:2]  # how the joiner and the tags start in UTF-8
_END_OF_WORD, _END_OF_PIECE = bytes([END_OF_WORD]), bytes([END_OF_PIECE])


class Tokenizer:
    """Normalises texts, splits them at white space into pieces, and then splits each distinct piece into tokens.

    A subclass defines `split`. One that learns from data also defines `fit`. Calling a tokenizer on a sequence of texts
    returns their `Corpus`. A call must change nothing, because threads share the tokenizer.

    Args:
        settings: Values from a config's `text` group. Missing keys take their defaults.

    Attributes:
        settings: The whole `text` group, as a dict.
        normalises: Whether texts are normalised. They are, unless the name ends in a version, as `prose.v1` does.
        ignores_case: Whether texts are normalised and `text.lowercase` is set.
        state: What `fit` has learnt, as arrays and JSON values. It is saved with a model, and assigned on loading.
    """

    def __init__(self, settings: Options | None = None) -> None:
        self.settings = {**DEFAULTS["text"], **(settings or {})}
        self.placeholders = self.settings["placeholders"]
        self.lowercase = self.settings["lowercase"]
        self.normalises = not regex.search(r"\.v\d+$", self.settings["tokenizer"])
        self.ignores_case = self.normalises and self.lowercase
        self.state: State = {}

    def fit(self, texts: Iterable[str]) -> None:
        """Learns from the training texts, and keeps the result in `state`. By default it does nothing.

        Args:
            texts: The training texts, as `prepared` gives them.
        """

    def prepared(self, texts: Sequence[str] | pa.Array) -> pa.Array:
        """Returns texts as they are cut into pieces, which is after any normalising.

        Args:
            texts: The texts as they were written.
        """
        strings = as_strings(texts)
        return normalised(strings) if self.normalises else strings

    def split(self, piece: str) -> list[str]:
        """Splits one piece into tokens.

        Args:
            piece: A string from `pieces`, which is never empty.

        Returns:
            The tokens, in order.
        """
        raise NotImplementedError

    def is_whole(self, pieces: pa.Array) -> np.ndarray:
        """Marks the pieces that are certainly one token, so that `split` is not called on them.

        Args:
            pieces: The distinct pieces, string [pieces].

        Returns:
            bool [pieces]. By default all are false.
        """
        return np.zeros(len(pieces), bool)

    def pieces(self, texts: pa.Array) -> pa.ListArray:
        """Cuts texts into pieces that can be tokenised independently. By default it cuts at white space.

        Args:
            texts: string [texts].

        Returns:
            An Arrow array with a list of pieces for each text.
        """
        return pc.utf8_split_whitespace(texts)

    def __call__(self, texts: Sequence[str] | pa.Array) -> Corpus:
        easy, hard, pieces, offsets = self._distinct_pieces(self.prepared(texts))
        spelling = b"".join([easy, *map(self._spelling, hard_pieces(hard))])
        data, bounds, ids, offsets = tokens_of_pieces(np.frombuffer(spelling, np.uint8), pieces, offsets)
        return with_utf8(self._corpus(as_array(data, bounds), ids, offsets), data, bounds)

    def _distinct_pieces(self, texts: pa.Array) -> tuple:
        """Returns what `lingtext.kernels.prose.find_pieces` does. The hard pieces are those that need `split`."""
        lists = self.pieces(texts)
        pieces, offsets = lists.flatten().dictionary_encode(), lists.offsets.to_numpy().astype(np.int64)
        numbers, is_whole = np.array(pieces.indices), np.array(self.is_whole(pieces.dictionary), bool)
        return *sort_pieces(utf8_of(pieces.dictionary), is_whole, numbers), numbers, offsets - offsets[0]

    def _spelling(self, piece: str) -> bytes:
        return spelt_piece(self.split(piece) if piece else ())

    def _corpus(self, types: pa.Array, ids: np.ndarray, offsets: np.ndarray) -> Corpus:
        return Corpus(types, ids, offsets, self.placeholders, self.lowercase, is_normalised=self.normalises)


def hard_pieces(hard: np.ndarray) -> list[str]:
    """Decodes pieces that each end in END_OF_PIECE."""
    return [piece.decode() for piece in hard.tobytes().split(_END_OF_PIECE)[:-1]]


def spelt_piece(tokens: Iterable[str]) -> bytes:
    """Returns one piece's tokens as `lingtext.kernels.pieces` takes them."""
    return _END_OF_WORD.join([*map(str.encode, tokens), _END_OF_PIECE])


TOKENIZERS: Registry[Tokenizer] = Registry("tokenizer")


def full_name(name: str) -> str:
    """Returns the name under which a tokenizer is saved: `prose.v1+nfkc` for `prose`, and `prose.v1` for itself."""
    versioned = TOKENIZERS.resolve(name.removesuffix(_NORMALISING))
    return name if name == versioned else versioned + _NORMALISING


def tokenizer_for(settings: TextSettings) -> Tokenizer:
    """Builds the tokenizer that a config's `text` group describes."""
    return TOKENIZERS[settings.tokenizer.removesuffix(_NORMALISING)](settings.to_dict())


def fit_tokenizer(tokenizer: Tokenizer, texts: Iterable[str]) -> None:
    """Fits a tokenizer on training texts as they were written. They are read only if it learns from them."""
    tokenizer.fit(_prepared(tokenizer, iter(texts)))


def _prepared(tokenizer: Tokenizer, texts: Iterator[str]) -> Iterator[str]:
    while some := list(itertools.islice(texts, _TEXTS_AT_A_TIME)):
        yield from tokenizer.prepared(some).to_pylist()


def as_written(normalises: bool) -> Tokenizer:
    """Returns a tokenizer for a column of tags or other tokens, which keeps their case and has no placeholders."""
    name = "whitespace.v1" + _NORMALISING * normalises
    return WhitespaceTokenizer({"tokenizer": name, "placeholders": False, "lowercase": False})


@TOKENIZERS.register("tweet.v1")
class TweetTokenizer(Tokenizer):
    """Keeps mentions, addresses, hashtags, contractions, emoticons and emoji whole."""

    def split(self, piece: str) -> list[str]:
        return list(_split_tweet(piece, self.ignores_case))

    def _distinct_pieces(self, texts: pa.Array) -> tuple:
        if type(self) is not TweetTokenizer:  # the kernel would pass over a subclass's methods
            return super()._distinct_pieces(texts)
        return find_tweet_pieces(*utf8_of(texts), character_table(), FACES)


@remembering
def _split_tweet(piece: str, ignores_case: bool) -> tuple[str, ...]:
    # Releasing the GIL for each match would cost threads more than the match takes.
    matches = compiled(TOKEN, ignores_case).finditer(unescape(piece, ignores_case), concurrent=False)
    return tuple([match[0] for match in matches])


@TOKENIZERS.register("prose.v1")
class ProseTokenizer(Tokenizer):
    """Splits off punctuation and clitics as treebanks do. Scripts without spaces give a token per grapheme."""

    def split(self, piece: str) -> list[str]:
        return list(split_prose_piece(piece, self.ignores_case))

    def _distinct_pieces(self, texts: pa.Array) -> tuple:
        if type(self) is not ProseTokenizer:  # the kernel would pass over a subclass's methods
            return super()._distinct_pieces(texts)
        return find_pieces(*utf8_of(texts), *prose.kernel_tables(self.ignores_case), True)


@remembering
def split_prose_piece(piece: str, ignores_case: bool) -> tuple[str, ...]:
    """Returns the tokens of a piece that the kernel has left to the patterns."""
    tokens = []
    for part in piece.split():  # the kernel does not cut at the spaces beyond ASCII
        tokens += [part] if prose.is_word(part) else prose.split_prose(unescape(part, ignores_case), ignores_case)
    return tuple(tokens)


@TOKENIZERS.register("simple.v1")
class SimpleTokenizer(Tokenizer):
    """The fastest tokenizer: a token is a run of letters and digits, or one other character. No placeholders."""

    def __call__(self, texts: Sequence[str] | pa.Array) -> Corpus:
        corpus = self._corpus(*scanner.scan(self.prepared(texts))).with_(placeholders=False)
        if not self.ignores_case:
            return corpus.with_(words=scanner.fold(corpus.types)) if self.lowercase else corpus
        # Folding a part of an emoji by itself would delete its joiner or tag, which folding the whole text keeps.
        spelling = corpus.types.buffers()[2].to_pybytes()
        if not any(start in spelling for start in _PARTS_OF_EMOJI):
            return corpus
        is_part = corpus.matches("[\u200d\U000e0020-\U000e007f]", ~np.array(pc.string_is_ascii(corpus.types)))
        return corpus.with_(words=pc.if_else(is_part, corpus.types, corpus.with_().words))

    def split(self, piece: str) -> list[str]:
        corpus = self([piece])
        return corpus.types.take(corpus.ids).to_pylist()


@TOKENIZERS.register("whitespace.v1")
class WhitespaceTokenizer(Tokenizer):
    """Splits only at white space, for texts that are already tokenised."""

    def is_whole(self, pieces: pa.Array) -> np.ndarray:
        return pc.binary_length(pieces).to_numpy() > 0

    def split(self, piece: str) -> list[str]:
        return [piece]


@TOKENIZERS.register("fasttext.v1")
class FastTextTokenizer(Tokenizer):
    """Splits at ASCII white space, as fastText does. It skips labels, and all from the word `</s>` on."""

    def split(self, piece: str) -> list[str]:
        return [] if piece.startswith("__label__") else [piece]

    def is_whole(self, pieces: pa.Array) -> np.ndarray:
        return pc.match_substring_regex(pieces, "^[^_]").to_numpy(zero_copy_only=False)

    def pieces(self, texts: pa.Array) -> pa.ListArray:
        spaced = pc.replace_substring_regex(texts, r"[\t-\r\x00]", " ")
        return pc.split_pattern(pc.replace_substring_regex(spaced, r"(?s)(^| )</s>( .*)?$", ""), " ")


@TOKENIZERS.register("sentencepiece.v1")
class SentencePieceTokenizer(Tokenizer):
    """Subwords, from the model in `sentencepiece_model` or else from one trained on the texts."""

    def __init__(self, settings: Options | None = None) -> None:
        super().__init__(settings)
        self.placeholders = False  # they would take `▁(` for a run of punctuation

    @property
    def state(self) -> State:
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        name = self.settings["sentencepiece_model"] or "The saved tokenizer"
        if state:
            self._processor = subwords.load_model(state["model"].tobytes(), name)
            self._by_word = subwords.works_by_word(self._processor)
        self._state = state

    def fit(self, texts: Iterable[str]) -> None:
        if path := self.settings["sentencepiece_model"]:
            try:
                model = Path(path).expanduser().read_bytes()
            except OSError as error:
                raise UserError(f"Cannot read the SentencePiece model {path}: {error.strerror}.") from None
        else:
            model = subwords.train_model(_prepared(self, iter(texts)), self.settings["sentencepiece_size"])
        self.state = {"model": np.frombuffer(model, np.uint8)}

    def prepared(self, texts: Sequence[str] | pa.Array) -> pa.Array:
        # A model cuts a word in capitals into other pieces, so folding the pieces afterwards would be too late.
        return caseless(pa.array(texts, pa.string())) if self.ignores_case else super().prepared(texts)

    def pieces(self, texts: pa.Array) -> pa.ListArray:
        if not self.state:
            raise UserError("The SentencePiece tokenizer has no model until it is fitted on training texts.")
        if self._by_word:
            return pc.split_pattern(texts, " ")  # the model decides what other white space means
        return pa.ListArray.from_arrays(np.arange(len(texts) + 1, dtype=np.int32), texts)

    def split(self, piece: str) -> list[str]:
        return self._processor.encode_as_pieces(piece)
