"""Tokenizers: texts in, a Corpus out."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from lingtext.registry import Registry
from lingtext.text.corpus import Corpus
from lingtext.text.patterns import TOKEN, is_plain


class Tokenizer:
    """Splits on white space, then cuts each *distinct* piece once. Subclasses define `split`."""

    def __init__(self, placeholders: bool = True, lowercase: bool = True) -> None:
        self.placeholders = placeholders
        self.lowercase = lowercase

    def split(self, piece: str) -> list[str]:
        """The tokens of a string without white space."""
        raise NotImplementedError

    def is_whole(self, pieces: pa.Array) -> np.ndarray:
        """Which pieces are surely one token, so that `split` can be spared them."""
        return np.zeros(len(pieces), bool)

    def __call__(self, texts: Sequence[str] | pa.Array) -> Corpus:
        spaced = pc.utf8_split_whitespace(pa.array(texts, pa.string()))
        pieces = spaced.flatten().dictionary_encode()
        piece_ids = pieces.indices.to_numpy()

        is_whole = self.is_whole(pieces.dictionary)
        whole = pieces.dictionary.filter(is_whole)
        cut = [self.split(piece) for piece in pieces.dictionary.filter(~is_whole).to_pylist()]
        singles = pa.ListArray.from_arrays(np.arange(len(whole) + 1, dtype=np.int32), whole)
        table = Corpus.from_tokens(pa.concat_arrays([singles, pa.array(cut, singles.type)]))

        # `table` has one "text" per distinct piece, whole ones first. Copy out each piece's tokens.
        entry = np.where(is_whole, np.cumsum(is_whole), len(whole) + np.cumsum(~is_whole)) - 1
        entries = entry[piece_ids]
        ids = pa.LargeListArray.from_arrays(table.offsets, table.ids).take(entries)
        offsets = ids.offsets.to_numpy()[spaced.offsets.to_numpy()]
        return Corpus(table.types, ids.flatten().to_numpy(), offsets, self.placeholders, self.lowercase)


TOKENIZERS: Registry[Tokenizer] = Registry("tokenizer")


def tokenizer_for(settings: Mapping[str, Any]) -> Tokenizer:
    """The tokenizer that a config's `text` group describes."""
    return TOKENIZERS[settings["tokenizer"]](settings["placeholders"], settings["lowercase"])


# The semicolon is required: `html.unescape` alone would read `&copy=2` in an address as a sign.
_ENTITY = regex.compile(r"&(?:amp;){0,3}(amp|lt|gt|quot|apos|nbsp|#\d{1,6}|#x[0-9a-fA-F]{1,5});")


@TOKENIZERS.register("tweet.v1")
class TweetTokenizer(Tokenizer):
    """Keeps mentions, addresses, hashtags, contractions, emoticons and emoji whole."""

    def is_whole(self, pieces: pa.Array) -> np.ndarray:
        return is_plain(pieces)

    def split(self, piece: str) -> list[str]:
        if "&" in piece:  # Twitter's interface escapes `<3` as `&lt;3`, at times twice over
            piece = _ENTITY.sub(lambda match: html.unescape(f"&{match[1]};"), piece)
        return [match[0] for match in TOKEN.finditer(piece)]
