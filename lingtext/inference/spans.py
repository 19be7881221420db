"""Turns the contributions of tokens into those of the words and phrases that a reader sees in the text as typed."""

import bisect
import operator
from collections.abc import Mapping, Sequence

import numpy as np
import regex

from lingtext.core.wording import quoted
from lingtext.inference.explanation import Span
from lingtext.text.patterns import UNSPACED
from lingtext.text.places import places_of
from lingtext.text.spelling import remembering

UNSPACED_LETTER = regex.compile(UNSPACED)
# A character of a script without spaces, with its marks, or a stretch of others.
_LETTER = regex.compile(rf"{UNSPACED}\p{{M}}*|[^{UNSPACED[1:]}+")
# In Thai and Lao, a vowel that is written before or after its consonant cannot be read without it.
_IN_SYLLABLE = regex.compile(r"(?<=\p{Logical_Order_Exception}|[ัืັ]\p{M}?)|[ะาำๅๆฯະາຳໆ]")
_WEAK = 0.15  # of the strongest contribution. A phrase does not run on into characters that are weaker than this

# By token, the character n-grams inside it with their contributions.
Inside = Mapping[int, Sequence[tuple[str, float]]]


class TypedText:
    """A text as it was typed, with the place of each of its tokens."""

    def __init__(self, text: str, tokens: Sequence[str]) -> None:
        self.text, self._places = text, places_of(text, tokens).tolist()

    def between(self, first: int, stop: int) -> str:
        """Returns the text of the tokens from `first` up to `stop`."""
        places = self._places[max(first, 0) : stop]
        return self.text[places[0][0] : places[-1][1]] if places else ""

    def token_at(self, character: int) -> int:
        """Returns the first token that ends after a character, or else the last."""
        return min(bisect.bisect(self._places, character, key=operator.itemgetter(1)), len(self._places) - 1)

    def spans(
        self, amounts: Sequence[float], of_wording: Sequence[float], inside: Inside
    ) -> tuple[list[Span], list[tuple[str, float]]]:
        """Joins tokens into words, and characters without spaces into phrases that speak one way.

        Args:
            amounts: Each token's contribution.
            of_wording: The part of that which comes from its spelling, and from no named feature.
            inside: For the tokens that are whole runs of such characters, the n-grams that `of_wording` includes.

        Returns:
            The spans, and for each its name in a reason and its part of `of_wording`.
        """
        text, has_phrases = self.text, not self.text.isascii() and bool(UNSPACED_LETTER.search(self.text))
        units: list[list] = [[*place, *own] for place, *own in zip(self._places, amounts, of_wording, strict=True)]
        if has_phrases:
            units = [
                letter for token, unit in enumerate(units) for letter in self._letters(unit, inside.get(token, ()))
            ]
        sides = self._sides(units) if has_phrases else [None] * len(units)
        joined, last_side = list[list](), None
        for unit, side in zip(units, sides, strict=True):
            start, end = unit[:2]
            if joined and (start == end or (start == joined[-1][1] and self._goes_on(start, end, side, last_side))):
                joined[-1][1:] = end, joined[-1][2] + unit[2], joined[-1][3] + unit[3]
            else:
                joined.append(unit)
                last_side = side
        reasons = [(name_of(text[start:end]), amount) for start, end, _, amount in joined if amount]
        return [Span(start, end, amount) for start, end, amount, _ in joined], reasons

    def _goes_on(self, start: int, end: int, side: int | None, last_side: int | None) -> bool:
        """Returns whether a unit that touches the one before is part of its phrase, or its word, as a clitic is."""
        if side is not None and last_side is not None:
            return side == last_side or bool(_IN_SYLLABLE.match(self.text, start))
        if side != last_side or not self.text[start - 1].isalnum():
            return False
        return self.text[start].isalnum() or (self.text[start] in "'’" and self.text[start + 1 : end].isalpha())

    def _letters(self, unit: list, ngrams: Sequence[tuple[str, float]]) -> list[list]:
        """Cuts a run of characters without spaces into those. Each n-gram falls on the ones that it covers."""
        start, end, *amounts = unit
        if not UNSPACED_LETTER.search(typed := self.text[start:end]) or len(letters := _LETTER.findall(typed)) < 2:
            return [unit]
        folded = [letter.casefold() for letter in letters]
        spelling, owners = "".join(folded), np.repeat(np.arange(len(letters)), list(map(len, folded)))
        covering = np.zeros(len(letters))
        for name, amount in ngrams:
            name, found = name.strip(" <>"), list[int]()  # those mark the ends of a word
            while name and (at := spelling.find(name, found[-1] + 1 if found else 0)) >= 0:
                found.append(at)
            for at in found:
                first, stop = owners[at], owners[at + len(name) - 1] + 1
                covering[first:stop] += amount / len(found) / (stop - first)
        edges = (start + np.cumsum([0, *map(len, letters)])).tolist()
        shares = ((covering + (amount - covering.sum()) / len(letters)).tolist() for amount in amounts)
        return list(map(list, zip(edges, edges[1:], *shares, strict=False)))

    def _sides(self, units: list[list]) -> list[int | None]:
        """Returns 1, 0 or -1 for each character without spaces, by how it and its neighbours speak, and else None."""
        is_letter = np.array([bool(UNSPACED_LETTER.match(self.text, *unit[:2])) for unit in units], bool)
        smooth = np.convolve(np.array([0, *(unit[2] for unit in units)]) * [0, *is_letter], [1, 2, 1])[2:-1]
        sides = np.sign(smooth) * (np.abs(smooth) > _WEAK * np.abs(smooth).max(initial=0))
        return [int(side) if own else None for side, own in zip(sides, is_letter, strict=True)]


@remembering
def name_of(typed: str) -> str:
    """Returns how a reason names a word, a sign or a phrase of the text."""
    if not typed.strip():
        return "characters that cannot be seen"
    is_phrase = " " in typed or (len(typed) > 1 and not typed.isascii() and UNSPACED_LETTER.match(typed))
    return f"the {'phrase' if is_phrase else 'word' if any(map(str.isalnum, typed)) else 'sign'} {quoted(typed)}"
