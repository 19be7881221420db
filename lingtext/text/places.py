"""Finds each token's place in the text as it was typed.

Tokenizers keep no offsets, which prediction would pay for. A token is looked up afterwards instead, in a *bare* form of
the text that normalising, case folding and decoding entities cannot change. So this also works for a plug-in.
"""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np
import regex

from lingtext.text.patterns import ENTITY, compiled, unescape

# A token is sought this many characters past the one before. That allows for what a tokenizer drops.
_REACH = 200
_IGNORED = regex.compile(r"[\s\p{DI}\p{Cc}\p{Cf}\P{ccc=0}▁]")  # SentencePiece writes a space as the last of these
_MARKS = regex.compile(r"[\P{ccc=0}\uFF9E\uFF9F\uFE00-\uFE0F\U000E0020-\U000E01EF]*")


def places_of(text: str, tokens: Sequence[str]) -> np.ndarray:
    """Returns where each token starts and ends in `text`, int64 [tokens, 2], in order and without overlap.

    A token that is not found, or whose one character the token before has taken, as with `½`, gets an empty place.
    """
    places = _places(text, tokens, False)
    if "&" in text and unescape(text, True) != text:  # some tokenizers decode entities, and others do not
        places = max(places, _places(text, tokens, True), key=lambda own: (np.diff(own) > 0).sum() + np.diff(own).sum())
    return places


def _places(text: str, tokens: Sequence[str], decodes: bool) -> np.ndarray:
    bare, starts, ends = _bare_text(text, decodes)
    places, at, end, reach, is_ascii = list[int](), 0, 0, 0, text.isascii()
    are_plain = (joined := "".join(tokens)).isascii() and joined.isprintable()
    for key in map(str.lower if are_plain else _key_of, tokens):
        start = end
        # A respelt token may match much later, and all the tokens between would be lost.
        reach += _REACH if key and reach < 50 * _REACH else 0
        if key and (found := bare.find(key, at, at + reach + len(key))) >= 0:
            at, reach = found + len(key), 0
            start, end = (starts[found], ends[at - 1]) if starts[found] >= end else (end, max(ends[at - 1], end))
            end = end if is_ascii else _MARKS.match(text, end, end + 100).end()
        places += start, end
    return np.array(places, np.int64).reshape(-1, 2)


def _bare_text(text: str, decodes: bool) -> tuple[str, Sequence[int], Sequence[int]]:
    """Returns the bare form of a text, and for each of its characters the start and the end of what it came from."""
    if text.isascii() and text.isprintable() and not decodes:
        return text.lower(), range(len(text)), range(1, len(text) + 1)
    parts, ends = list(map(_bare_character, text)), np.arange(1, len(text) + 1)
    for entity in compiled(ENTITY, True).finditer(text) if decodes else ():
        start, end = entity.span()
        parts[start:end], ends[start] = [_bare(unescape(entity[0], True)), *[""] * (end - start - 1)], end
    starts = np.repeat(np.arange(len(text)), np.fromiter(map(len, parts), np.int64))
    return "".join(parts), starts.tolist(), ends[starts].tolist()


def _key_of(token: str) -> str:
    return token.lower() if token.isascii() and token.isprintable() else _bare(token)


def _bare(token: str) -> str:
    return "".join(map(_bare_character, token))


@functools.lru_cache(20_000)
def _bare_character(character: str) -> str:
    letters = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return _IGNORED.sub("", letters).lower().replace("ı", "i")
