"""Tokenizers: texts in, a Corpus out."""

import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from lingtext.core.errors import UserError
from lingtext.core.registry import Registry
from lingtext.core.settings import DEFAULTS, TextSettings
from lingtext.core.storage import State
from lingtext.text import prose, scanner, subwords
from lingtext.text.corpus import Corpus
from lingtext.text.patterns import TOKEN, is_plain


class Tokenizer:
    """Splits on white space, then cuts each *distinct* piece once. Subclasses define `split`.

    One that learns also defines `fit`, and keeps what it learnt in `state`, which is saved with a model
    and assigned back on loading. Calls change nothing, so threads can share a tokenizer.
    """

    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        """From a config's `text` group."""
        self.settings: dict[str, Any] = {**DEFAULTS["text"], **(settings or {})}
        self.placeholders = self.settings["placeholders"]
        self.lowercase = self.settings["lowercase"]
        self.state: State = {}

    def fit(self, texts: Iterable[str]) -> None:
        """Learns from the training texts. Most tokenizers leave them unread."""

    def split(self, piece: str) -> list[str]:
        """The tokens of a piece, which is never empty."""
        raise NotImplementedError

    def is_whole(self, pieces: pa.Array) -> np.ndarray:
        """Which pieces are surely one token, so that `split` can be spared them."""
        return np.zeros(len(pieces), bool)

    def pieces(self, texts: pa.Array) -> pa.ListArray:
        """Each text as the stretches that can be cut independently."""
        return pc.utf8_split_whitespace(texts)

    def __call__(self, texts: Sequence[str] | pa.Array) -> Corpus:
        spaced = self.pieces(pa.array(texts, pa.string()))
        pieces = spaced.flatten().dictionary_encode()
        piece_ids = pieces.indices.to_numpy()

        is_whole = self.is_whole(pieces.dictionary)
        whole = pieces.dictionary.filter(is_whole)
        cut = [self.split(piece) if piece else [] for piece in pieces.dictionary.filter(~is_whole).to_pylist()]
        singles = pa.ListArray.from_arrays(np.arange(len(whole) + 1, dtype=np.int32), whole)
        table = Corpus.from_tokens(pa.concat_arrays([singles, pa.array(cut, singles.type)]))

        # `table` has one "text" per distinct piece, whole ones first. Copy out each piece's tokens.
        entry = np.where(is_whole, np.cumsum(is_whole), len(whole) + np.cumsum(~is_whole)) - 1
        entries = entry[piece_ids]
        ids = pa.LargeListArray.from_arrays(table.offsets, table.ids).take(entries)
        offsets = ids.offsets.to_numpy()[spaced.offsets.to_numpy()]
        return Corpus(table.types, ids.flatten().to_numpy(), offsets, self.placeholders, self.lowercase)


TOKENIZERS: Registry[Tokenizer] = Registry("tokenizer")


def tokenizer_for(settings: TextSettings) -> Tokenizer:
    """The tokenizer that a config's `text` group describes."""
    return TOKENIZERS[settings.tokenizer](settings.to_dict())


# The semicolon is required: `html.unescape` alone would read `&copy=2` in an address as a sign.
_ENTITY = regex.compile(r"&(?:amp;){0,3}(amp|lt|gt|quot|apos|nbsp|#\d{1,6}|#x[0-9a-fA-F]{1,5});")


def unescape(piece: str) -> str:
    """Twitter's interface and many web pages escape `<3` as `&lt;3`, at times twice over."""
    return _ENTITY.sub(lambda match: html.unescape(f"&{match[1]};"), piece) if "&" in piece else piece


@TOKENIZERS.register("tweet.v1")
class TweetTokenizer(Tokenizer):
    """Keeps mentions, addresses, hashtags, contractions, emoticons and emoji whole."""

    def is_whole(self, pieces: pa.Array) -> np.ndarray:
        return is_plain(pieces)

    def split(self, piece: str) -> list[str]:
        return [match[0] for match in TOKEN.finditer(unescape(piece))]


@TOKENIZERS.register("prose.v1")
class ProseTokenizer(Tokenizer):
    """Splits off punctuation and clitics as treebanks do. Scripts without spaces give a token per grapheme."""

    def is_whole(self, pieces: pa.Array) -> np.ndarray:
        return prose.is_word(pieces)

    def split(self, piece: str) -> list[str]:
        return prose.split_prose(unescape(piece))


@TOKENIZERS.register("simple.v1")
class SimpleTokenizer(Tokenizer):
    """The fastest: runs of letters and digits, and each other character alone. It has no placeholders."""

    def __call__(self, texts: Sequence[str] | pa.Array) -> Corpus:
        corpus = Corpus(*scanner.scan(pa.array(texts, pa.string())), placeholders=False, lowercase=self.lowercase)
        return corpus.with_(words=scanner.fold(corpus.types)) if self.lowercase else corpus

    def split(self, piece: str) -> list[str]:
        corpus = self([piece])
        return corpus.types.take(corpus.ids).to_pylist()


@TOKENIZERS.register("whitespace.v1")
class WhitespaceTokenizer(Tokenizer):
    """For texts that are already tokenised."""

    def is_whole(self, pieces: pa.Array) -> np.ndarray:
        return pc.binary_length(pieces).to_numpy() > 0

    def split(self, piece: str) -> list[str]:
        return [piece]


@TOKENIZERS.register("sentencepiece.v1")
class SentencePieceTokenizer(Tokenizer):
    """Subwords, from the model in `sentencepiece_model` or else from one trained on the texts."""

    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        super().__init__(settings)
        self.placeholders = False  # they would take `▁(` for a run of punctuation

    @property
    def state(self) -> State:
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        name = self.settings["sentencepiece_model"] or "The saved tokenizer"
        self._processor: Any = subwords.load_model(state["model"].tobytes(), name) if state else None
        self._by_word = bool(state) and subwords.works_by_word(self._processor)
        self._state = state

    def fit(self, texts: Iterable[str]) -> None:
        if path := self.settings["sentencepiece_model"]:
            try:
                model = Path(path).expanduser().read_bytes()
            except OSError as error:
                raise UserError(f"Cannot read the SentencePiece model {path}: {error.strerror}.") from None
        else:
            model = subwords.train_model(texts, self.settings["sentencepiece_size"])
        self.state = {"model": np.frombuffer(model, np.uint8)}

    def pieces(self, texts: pa.Array) -> pa.ListArray:
        if not self.state:
            raise UserError("The SentencePiece tokenizer has no model until it is fitted on training texts.")
        if self._by_word:
            return pc.split_pattern(texts, " ")  # what other white space means is for the model to say
        return pa.ListArray.from_arrays(np.arange(len(texts) + 1, dtype=np.int32), texts)

    def split(self, piece: str) -> list[str]:
        return self._processor.encode_as_pieces(piece)
