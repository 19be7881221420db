"""Unicode normalisation and case folding, which give one spelling to texts that look the same to a reader.

`normalise` and `fold_case` are the two rules. A `Rewriter` applies one to many texts, at almost no cost where it
changes nothing.
"""

import functools
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from lingtext.kernels.normalising import cut_stretches
from lingtext.text.characters import last_matches
from lingtext.text.hashing import utf8_of

# Matches invisible characters. Those in the first group are kept: the joiner between the parts of an emoji, and
# the tags that name a region's flag.
_PICTURE = r"[[\p{Extended_Pictographic}\p{Emoji_Modifier}]&&\p{NFKC_QC=Y}]"
_INVISIBLE = regex.compile(
    rf"(\u200D(?<={_PICTURE}\uFE0F?.)(?={_PICTURE})|\U0001F3F4[\U000E0020-\U000E007F]+)|\p{{DI}}", regex.VERSION1
)
# NFKC sorts a run of marks in quadratic time. Unicode's stream-safe format allows 30, which is more than any word has.
_MARK = r"[\P{ccc=0}\u0F73\u0F75\u0F81\uFF9E\uFF9F]"
_TOO_MANY_MARKS = regex.compile(f"({_MARK}{{30}}){_MARK}+")
# Greek capitals have no accents. Lower-casing Turkish İ, or Lithuanian Ì and Į̃, leaves a dot as a mark of its own.
_LOST_IN_CAPITALS = regex.compile(r"([α-ω])\P{ccc=0}+|([ij]\u0328?)\u0307+")


def normalise(text: str) -> str:
    """Deletes Unicode's default ignorable characters, except those that hold an emoji together, and applies NFKC."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", _TOO_MANY_MARKS.sub(r"\1", _INVISIBLE.sub(r"\1", text)))
    # NFKC writes these two as a space and a mark, which would break up don´t and ¯\_(ツ)_/¯.
    return text.replace(" \u0301", "´").replace(" \u0304", "¯")


def fold_case(text: str) -> str:
    """Normalises a text, and returns the lower-case form that it shares with its capitals in any language.

    That is Unicode's case folding, which gives `ss` for `ß`. Also `ı` and `İ` become `i`, and Greek loses its accents.
    """
    if text.isascii():
        return text.lower()
    # Case folding gives Cherokee in capitals, which `lower` undoes.
    letters = unicodedata.normalize("NFD", normalise(text)).casefold().lower().replace("ı", "i")
    return unicodedata.normalize("NFC", _LOST_IN_CAPITALS.sub(r"\1\2", letters))


class Rewriter:
    """Applies a rule only around the characters that it may change, and only once to each distinct stretch of text."""

    def __init__(self, rule: Callable[[str], str], unstable: str) -> None:
        """`unstable` is a pattern for each character beyond ASCII that the rule may change or join to its neighbour."""
        self._rule, self._pattern = rule, unstable
        self._remembered = functools.lru_cache(10_000)(rule)

    def __call__(self, strings: pa.Array) -> pa.Array:
        """Rewrites an array of the type string or large_string."""
        if len(strings) == 1 and str(*strings.to_pylist()).isascii():  # spares one text the kernel's fixed costs
            return strings
        data, bounds = utf8_of(strings)
        cuts, firsts = cut_stretches(data, bounds, self.unstable)
        if len(cuts) == 2:
            return strings
        parts = pa.LargeStringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), strings.buffers()[2])
        stretches = parts.take(np.arange(1, len(parts), 2)).dictionary_encode()
        before = stretches.dictionary.to_pylist()
        if (after := list(map(self._rewritten, before))) == before:
            return strings
        after = pa.array(after, pa.large_string()).take(stretches.indices)
        parts = pc.replace_with_mask(parts, pa.array(np.arange(len(parts)) % 2 == 1), after)
        # Each text starts inside an unchanged part, so its offset shifts by as much as that part's does.
        starts = bounds + (utf8_of(parts)[1] - cuts)[firsts]
        rewritten = pa.LargeStringArray.from_buffers(len(strings), pa.py_buffer(starts), parts.buffers()[2])
        return (pc.if_else(strings.is_valid(), rewritten, None) if strings.null_count else rewritten).cast(strings.type)

    def utf8(self, text: str) -> bytes:
        """Rewrites and encodes one text, without Arrow's fixed costs."""
        data = text.encode()
        if text.isascii():
            return data
        cuts = cut_stretches(np.frombuffer(data, np.uint8), np.array((0, len(data))), self.unstable)[0].tolist()
        if len(cuts) == 2:
            return data
        parts = [data[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]
        parts[1::2] = [self._rewritten(stretch.decode()).encode() for stretch in parts[1::2]]
        return b"".join(parts)

    def _rewritten(self, stretch: str) -> str:
        return self._remembered(stretch) if len(stretch) < 20 else self._rule(stretch)

    @functools.cached_property
    def unstable(self) -> np.ndarray:
        """Whether the rule may change each code point, bool [CODES]."""
        return last_matches([self._pattern]) > 0


_UNSTABLE = r"\P{NFKC_QC=Y}\P{ccc=0}\p{DI}\U0001F3F4"
normalised = Rewriter(normalise, f"[{_UNSTABLE}]")
# Does the part of `fold_case` that lower-casing each character would miss, so its result must still be lower-cased.
# The ranges hold Greek letters with accents, and old variants of Cyrillic ones.
nearly_caseless = Rewriter(fold_case, rf"[{_UNSTABLE}ßẞıİςΆ-ΐΪ-ΰϊ-ώ\u1C80-\u1C88\u1F00-\u1FFF]")


def caseless(strings: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Returns a key for each string, which is equal for strings that differ only in Unicode form, width or case."""
    if isinstance(strings, pa.ChunkedArray):
        return pa.chunked_array(map(caseless, strings.chunks), strings.type)
    return pc.utf8_lower(nearly_caseless(strings))
