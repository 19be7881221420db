"""Texts as a pretrained encoder's own subword ids."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lingtext.core import forks
from lingtext.core.errors import UserError, import_extra
from lingtext.text.tokenizers import unescape

if TYPE_CHECKING:
    import tokenizers

_ADDRESS, _USER = re.compile(r"\bhttps?://\S+"), re.compile(r"(?<!\w)@\w+")
# No real text averages this many characters a piece, so a long text can be cut to length before it is tokenised.
_CHARACTERS_PER_PIECE = 25


def parse_tokenizer(text: str, model: str) -> "tokenizers.Tokenizer":
    """Builds an encoder's tokenizer from the text of its tokenizer.json."""
    library = import_extra("tokenizers")
    try:
        return library.Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"the tokenizer.json of {model} cannot be read: {error}") from None


def normalised_probe(tokenizer: "tokenizers.Tokenizer") -> str:
    """Returns what a tokenizer makes of `É`, which shows whether it lower-cases and whether it strips accents."""
    return tokenizer.normalizer.normalize_str("É").strip("▁ ") if tokenizer.normalizer else "É"


class Pieces:
    """Encodes texts with a Hugging Face tokenizer, which it sets to truncate at `max_pieces`."""

    def __init__(
        self, tokenizer: "tokenizers.Tokenizer", max_pieces: int, prefix: str, placeholders: bool, lower: bool = False
    ) -> None:
        self._tokenizer, self._max_pieces, self._prefix = tokenizer, max_pieces, prefix
        self._placeholders, self._lower = placeholders, lower
        self.is_uncased = lower or normalised_probe(tokenizer).islower()
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_pieces)
        tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is only text

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Returns int32 [texts, max_pieces], with the start and end markers, padded with -1."""
        return self._encode([self._cleaned(text) for text in texts])

    def without_each(self, text: str, words: Sequence[str]) -> np.ndarray:
        """Returns int32 [words, max_pieces]: the text encoded with each word left out in turn, where it is found."""
        text, end, shorter = self._cleaned(text), 0, {}
        for number, word in enumerate(words):
            if (start := text.find(word := word.lstrip("▁"), end)) >= 0:
                end = start + len(word)
                is_alone = text[start - 1 : start] == " " and text[end : end + 1] in (" ", "")
                shorter[number] = text[: start - is_alone] + text[end:]
        ids = self._encode([text]).repeat(len(words), axis=0)
        ids[list(shorter)] = self._encode(list(shorter.values()))
        return ids

    def _cleaned(self, text: str) -> str:
        return " ".join(unescape(text[: self._max_pieces * _CHARACTERS_PER_PIECE]).split())

    def _encode(self, texts: list[str]) -> np.ndarray:
        if self._placeholders:  # an address would take a third of a tweet's pieces
            texts = [_USER.sub("@user", _ADDRESS.sub("http", text)) for text in texts]
        ids = np.full((len(texts), self._max_pieces), -1, np.int32)
        texts = [(self._prefix + text).lower() if self._lower else self._prefix + text for text in texts]
        tokenizer, is_forked = self._tokenizer, "tokenizers" in forks.without_threads
        encodings = map(tokenizer.encode, texts) if is_forked else tokenizer.encode_batch_fast(texts)
        for row, encoding in zip(ids, encodings, strict=True):
            row[: len(encoding)] = encoding.ids
        return ids
