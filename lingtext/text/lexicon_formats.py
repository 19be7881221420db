"""Readers for sentiment lexicons, in the layouts that their authors publish."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lingtext.core.errors import UserError
from lingtext.core.storage import numbered_lines
from lingtext.text.cells import LARGEST_NUMBER

# A term and its score. A term is a word, words joined by spaces, or a pair of those for a skip-n-gram.
Entry = tuple[str | tuple[str, str], float]

_POLARITY = {"positive": [1.0], "negative": [-1.0], "weakneg": [-1.0], "both": [1.0, -1.0], "neutral": []}


def read_mpqa(path: Path) -> Iterator[Entry]:
    """Reads lines of `key=value` fields, of which only `word1` and `priorpolarity` matter."""
    for number, line in numbered_lines(path):
        fields = dict(field.split("=", 1) for field in line.split() if "=" in field)
        if "word1" in fields and fields.get("priorpolarity") in _POLARITY:
            yield from ((fields["word1"], score) for score in _POLARITY[fields["priorpolarity"]])
        elif line.strip():
            raise UserError(f"{path}, line {number}: expected the fields word1 and priorpolarity.")


def read_opinion(path: Path) -> Iterator[Entry]:
    """Reads one word a line, after a header of `;` lines. The file's name gives the polarity."""
    polarity = path.name.partition("-")[0]
    if polarity not in ("positive", "negative"):
        raise UserError(f"{path}: the opinion lexicon's files are positive-words.txt and negative-words.txt.")
    for _, line in numbered_lines(path, "latin-1"):
        if line.strip() and not line.startswith(";"):
            yield line.strip(), _POLARITY[polarity][0]


def read_nrc_emotion(path: Path) -> Iterator[Entry]:
    """Reads `word TAB emotion TAB 0|1` lines, skipping the preface that one edition has."""
    in_preface = True
    for number, line in numbered_lines(path):
        fields = line.strip().split("\t")
        if len(fields) == 3 and fields[2] in ("0", "1"):
            in_preface = False
            if fields[2] == "1" and fields[1] in ("positive", "negative"):
                yield fields[0], _POLARITY[fields[1]][0]
        elif line.strip() and not in_preface:
            raise UserError(f"{path}, line {number}: expected a word, an emotion and 0 or 1, with tabs between.")


def read_nrc_scores(path: Path) -> Iterator[Entry]:
    """Reads `term TAB score TAB counts` lines. In a file named `pairs...`, a term is `left---right`."""
    for term, score in _scored(path, _tabbed(path)):
        if not path.name.startswith("pairs"):
            # Entries for negated contexts come from a later method that lingCNN does not use.
            if "_NEG" not in term:
                yield term, score
        elif pair := _PAIR.fullmatch(term):
            yield (pair[1], pair[2]), score


# A side can itself begin or end in dashes, as in `sale ----now`: neither side ends in a space.
_PAIR = re.compile(r"(.*?[^ ])---([^ ].*)")


def read_sentistrength(path: Path) -> Iterator[Entry]:
    """Reads `emoticon TAB -1|0|1` lines in Windows-1252."""
    for term, score in _scored(path, _tabbed(path, "cp1252")):
        yield ("</3" if term == "</3-1" else term), score  # the published table has this typo


def read_scores(path: Path) -> Iterator[Entry]:
    """Reads a table of terms and scores, ignoring any further columns: VADER, AFINN and users' own lists.

    The first line shows whether tabs, semicolons or commas separate the cells. A cell may be in double quotes.
    """

    def rows() -> Iterator[tuple[int, list[str]]]:
        delimiter = ""
        for number, line in numbered_lines(path):
            if line.strip() and not line.startswith("sep="):
                delimiter = delimiter or next((mark for mark in "\t;," if re.search(f'{mark} *"?[-+.\\w]', line)), "\t")
                try:
                    yield number, next(csv.reader([line], delimiter=delimiter, strict=True, skipinitialspace=True))
                except csv.Error:  # a quote that does not close its cell is part of the term
                    yield number, line.split(delimiter)

    return _scored(path, rows())


def _tabbed(path: Path, encoding: str = "utf-8-sig") -> Iterator[tuple[int, list[str]]]:
    return ((number, line.split("\t")) for number, line in numbered_lines(path, encoding))


def _scored(path: Path, rows: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[str, float]]:
    """Yields the term and the score in each numbered row of cells, skipping blank rows and a header."""
    may_be_header = True
    for number, cells in rows:
        if not any(map(str.strip, cells)):
            continue
        term, score, *_ = [*cells, ""]
        try:
            value = float(score)
        except ValueError:
            value = math.nan
        if abs(value) < LARGEST_NUMBER and term.strip():
            yield term.strip(), value
        elif not (may_be_header and score.strip().lower() in ("score", "value", "weight", "polarity", "sentiment")):
            raise UserError(f"{path}, line {number}: expected a term and then a number, not {cells[:2]!r:.80}.")
        may_be_header = False


# For each layout: its reader, and whether the lexicon gives polarities and not scores.
FORMATS: dict[str, tuple[Callable[[Path], Iterator[Entry]], bool]] = {
    "mpqa": (read_mpqa, True),
    "opinion": (read_opinion, True),
    "nrc_emotion": (read_nrc_emotion, True),
    "nrc_scores": (read_nrc_scores, False),
    "sentistrength": (read_sentistrength, False),
    "scores": (read_scores, False),
}
