"""Finds tokens' kinds and folded forms. Kernels do it for nearly all, and the rules in Python for the rest."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.kernels import spelling as kernel
from lingtext.kernels.spelling import FOLD, KEEP_CASE, Strings
from lingtext.text import scanner
from lingtext.text.characters import last_matches
from lingtext.text.hashing import item_of
from lingtext.text.normalising import fold_case, nearly_caseless
from lingtext.text.patterns import DIGIT_FACES, LETTER_FACES, Kind, kind_of

# The characters of each class of `lingtext.kernels.spelling`, from the second on. A later one overrides an earlier.
_CLASSES = (
    r"[^\P{CWU}\p{CWL}]",
    r"\p{L}",
    r"(?:\p{Lt}|[^\P{L}\P{CWU}\p{CWL}])",
    r"\p{N}",
    r"[^\P{N}\P{CWU}\p{CWL}]",
    r"\p{Ll}",
    r"\p{Lu}",
)
FACES = kernel.packed_words(LETTER_FACES + DIGIT_FACES)
# The words that start a negation, besides those in n't, after Christopher Potts.
_NEGATED_VERBS = "have has had ca could should wo would do does did is are was were ai"
_CUES = kernel.packed_words(
    ["never", "no", "nothing", "nowhere", "noone", "nobody", "none", "not", "cannot"]
    + [f"{verb}nt" for verb in _NEGATED_VERBS.split()]
)
# Straightens apostrophes, and deletes the variation selectors that choose an emoji's style.
_WITHOUT_VARIANTS = str.maketrans({"’": "'", "\ufe0f": "", "\ufe0e": ""})
# A rule in Python remembers its result for this many tokens, if they have no more bytes than this.
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 20_000, 32


class ByCharacter(dict[int, str | None]):
    """A table for `str.translate` that follows Arrow's Unicode data and not Python's. It is filled in on demand."""

    def __init__(self, function: Callable[[pa.Array], pa.Array]) -> None:
        self._function = function

    def __missing__(self, code: int) -> str | None:
        page = range(code & ~255, (code | 255) + 1)
        self.update(dict(zip(page, self._function(pa.array(map(chr, page))).to_pylist(), strict=True)))
        return self[code]


_LOWER = ByCharacter(pc.utf8_lower)


def remembering(rule: Callable) -> Callable:
    """Decorates a pure function whose first argument is a token or a piece, so that it seldom runs twice for one."""
    cached = functools.lru_cache(_MOST_REMEMBERED)(rule)
    remembered.append(cached)
    return functools.wraps(rule)(
        lambda token, *rest: (rule if len(token.encode()) > _LONGEST_REMEMBERED else cached)(token, *rest)
    )


remembered: list = []  # every cache of `remembering`. A benchmark clears them


@functools.cache
def character_table() -> np.ndarray:
    """Returns the table that `lingtext.kernels.spelling` reads."""
    flags = last_matches(_CLASSES) | nearly_caseless.unstable * np.uint8(kernel.UNSTABLE)
    return scanner.character_table(True) >> 8 << 8 | flags


def kinds_of(tokens: Strings, ignores_case: bool) -> np.ndarray:
    """Returns int8 [tokens], the Kind of each token, whichever tokenizer produced it."""
    kinds, others = kernel.common_kinds(tokens, character_table(), FACES)
    for other in others.tolist():
        kinds[other] = _kind_of(item_of(tokens, other), ignores_case)
    return kinds


_kind_of = remembering(kind_of)


def marks_of(tokens: Strings, kinds: np.ndarray) -> np.ndarray:
    """Returns the bits of `lingtext.kernels.spelling.mark_types`."""
    return kernel.mark_types(tokens, kinds, character_table(), _CUES)


@remembering
def respelt(token: str, kind: int, placeholders: bool, case: int, normalises: bool) -> str:
    """Returns a token after any placeholders, and after the folding that `case` asks for."""
    if placeholders:
        if kind == Kind.PUNCTUATION and (len(token) > 1 or token == "…"):
            token = f"[{''.join(sorted(set(token.replace('…', '.'))))}]"
        token = "<user>" if kind == Kind.USER else "<web>" if kind == Kind.WEB else token
    if case == KEEP_CASE:
        return token
    if case == FOLD or kind != Kind.EMOTICON:
        token = (fold_case(token) if normalises else token).translate(_LOWER)
    return token.translate(_WITHOUT_VARIANTS)


def all_respelt(tokens: Strings, kinds: np.ndarray, placeholders: bool, case: int, normalises: bool) -> Strings:
    """Applies `respelt` to every token."""
    data, bounds, others = kernel.respell(tokens, kinds, character_table(), placeholders, case)
    if len(others):
        rest = [
            respelt(item_of(tokens, other), kind, placeholders, case, normalises).encode()
            for other, kind in zip(others.tolist(), kinds[others].tolist(), strict=True)
        ]
        whole, cuts = data.tobytes(), [0, *bounds[others].tolist(), len(data)]
        parts = (whole[start:stop] + own for start, stop, own in zip(cuts, cuts[1:], [*rest, b""], strict=False))
        added = np.zeros(len(bounds), np.int64)
        added[others + 1] = list(map(len, rest))
        data, bounds = np.frombuffer(b"".join(parts), np.uint8), bounds + added.cumsum()
    data.flags.writeable = False  # as from `utf8_of`
    return data, bounds
