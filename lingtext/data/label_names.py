"""Reads the names of numbered labels. A run keeps them in `data.label_names`, as items such as `1=World`."""

import dataclasses
import json
import re
from collections.abc import Iterable, Sequence

from lingtext.core.errors import UserError, notice
from lingtext.core.settings import Settings, Task
from lingtext.core.stores import exists
from lingtext.data.sources import Source
from lingtext.evaluation.labels import BadLabel, Labels, number_of
from lingtext.files.decoding import text_lines
from lingtext.files.table import Dialect

_NUMBER, _NAME = r'"?(?P<number>-?\d+)(?:\.0+)?"?', r"(?P<name>\S[^\t]*?)"
# The forms of a line that has a number. In the last, the number may instead be part of the name, as in "2 stars".
_FORMS = (
    rf"{_NUMBER}(?: *[\t=,;|]\s*|: *|[.)] +){_NAME}(?:\s*\t.*)?",
    rf"{_NAME} *[\t=,;|:]\s*{_NUMBER}",
    rf"{_NUMBER} +{_NAME}",
)
_HEADER = re.compile(r"\b(labels?|class(es)?|categor(y|ies)|names?)(\b|_)|^#|:$", re.I)


def with_numbers(settings: Settings, sources: Iterable[Source]) -> tuple[str, ...]:
    """Returns data.label_names with each name's number. `sources` show where a bare list of names starts counting."""
    items = settings.data.label_names
    if settings.task == Task.REGRESSION:
        raise UserError("--label_names is for classes, and in regression a label stays a number.")
    if all(re.fullmatch(r"-?\d+=.+", item, re.S) for item in items):
        where, names = "--label_names", _by_number("--label_names", [item.split("=", 1) for item in items])
    else:  # a flag's value is split at its commas
        where = spaced if exists(spaced := ", ".join(items)) else ",".join(items)
        if not (lines := _lines_of(where)):
            raise UserError(f"{where} has no names.")
        if not (names := _numbered(where, lines)):
            names = dict(enumerate(map(_unquoted, lines), _first_number(where, lines, settings, sources)))
    for number, name in names.items():
        if number_of(name) not in (None, number):  # a file could then mean either
            raise UserError(f"{where} names the label {number} {name!r}, which is another number. Use words.")
    return tuple(f"{number}={name}" for number, name in sorted(names.items()))


def _lines_of(path: str) -> list[str]:
    """Returns a file's lines that are not blank. A list or a map in JSON gives a line for each of its items."""
    lines = [line for line in map(str.strip, text_lines(path, Dialect())) if line]
    if not "".join(lines[:1]).startswith(("[", "{")):
        return lines
    try:
        value = json.loads("\n".join(lines))
    except ValueError:
        return lines
    value = value.get("id2label", value) if isinstance(value, dict) else value  # as in a Hugging Face config
    if not all(isinstance(each, str | int) for each in (value.values() if isinstance(value, dict) else value)):
        raise UserError(f'{path} must hold a list of names, or a map such as {{"0": "spam", "1": "ham"}}.')
    return [f"{key}\t{each}" for key, each in value.items()] if isinstance(value, dict) else list(map(str, value))


def _numbered(where: str, lines: Sequence[str]) -> dict[int, str]:
    """Returns the names by the numbers on their lines, or nothing if the lines are bare names."""
    for form in _FORMS:
        found = [re.fullmatch(form, line) for line in lines]
        pairs = [(each["number"], _unquoted(each["name"])) for each in found if each]
        if not all(found[1:]) or not pairs or (form == _FORMS[-1] and len({name for _, name in pairs}) < len(pairs)):
            continue
        if found[0] or _HEADER.search(lines[0]) or (form == _FORMS[0] and len(pairs) > 1):
            return _by_number(where, pairs)
    if odd := next((line for line in lines if "\t" in line or re.match(r"-?\d+ *=", line)), None):
        raise UserError(f"{where} has a number on some lines only, such as {odd[:60]!r}. Number all of them, or none.")
    return {}


def _unquoted(name: str) -> str:
    """Returns a name without the quotes and the empty cells that a spreadsheet adds."""
    return re.sub(r'^"(.+)"$', r"\1", name.rstrip(",;") or name)


def _by_number(where: str, pairs: Sequence[Sequence[str]]) -> dict[int, str]:
    if len(names := {int(number): name for number, name in pairs}) < len(pairs):
        raise UserError(f"{where} gives the same number to several names.")
    return names


def _first_number(where: str, names: Sequence[str], settings: Settings, sources: Iterable[Source]) -> int:
    """Returns 0 or 1, whichever alone gives a name to every number that is used as a label."""
    bare, used = dataclasses.replace(settings, data=dataclasses.replace(settings.data, label_names=())), set[int]()
    for source in sources:
        labels = Labels(bare, source.name)
        for table in source.labelled():
            try:
                cells = labels.parse(table["label"].unique().to_pylist())
            except BadLabel as error:
                raise UserError(f"{source.place_of(error.cell)}: {error.problem}") from None
            used |= {number for cell in cells for label in cell if (number := number_of(label)) is not None}
    if not used:
        raise UserError(f"{where} names numbered labels, but no label in the data is a number.")
    firsts = [first for first in (0, 1) if first <= min(used) and max(used) < first + len(names)]
    span = f"{where} has {len(names):,} names, and the labels run from {min(used)} to {max(used)}"
    if not firsts:
        raise UserError(f"{span}. Give a name for every number, or each name after its number and a tab.")
    if _HEADER.search(names[0]) and max(used) - min(used) + 1 < len(names):
        raise UserError(f"{span}. If {names[0][:60]!r} is a header, delete it. If not, number the names.")
    if len(firsts) > 1:
        raise UserError(f"{span}, so they may count from 0 or from 1. Put each name after its number and a tab.")
    notice(f"{where}: the label {firsts[0]} is {names[0]!r}, and {firsts[0] + len(names) - 1} is {names[-1]!r}.")
    return firsts[0]
