"""Reads a file of class names and descriptions, and turns each class into texts that a model can learn from."""

import csv
from collections.abc import Collection, Mapping

import regex

from lingtext.core.errors import UserError, notice
from lingtext.core.names import some_of
from lingtext.core.settings import Settings
from lingtext.core.stores import path_of
from lingtext.data.sources import Source
from lingtext.evaluation.labels import Labels, loosely
from lingtext.files.decoding import is_pipe, text_lines

_LAYOUT = "Put one class on each line: its name, and then a tab and a description if wished."
_OTHER_FORMATS = {".json", ".jsonl", ".xlsx", ".xls", ".parquet", ".yaml", ".yml"}
_HEADER = regex.compile(r"(label|class|classe|intent|categor(y|ie)|topic)s?([ _]?names?)?\t.*|\w+\tdescriptions?")
# Where the words of `book_flight`, `CardArrival` and `ATMSupport` meet, but not the middle of `iPhone`.
_JOINTS = regex.compile(r"_+|(?<=\pL\pL)[-.](?=\pL)|(?<=\p{Ll}{2})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
# An encoder places a sentence nearer to real texts than it places a bare topic, and the mean of the two does best.
_TEMPLATES = ("{}", "This is about {}.")


def read_classes(settings: Settings) -> dict[str, str]:
    """Returns the description of each class in data.classes, by name. It is empty if the file gives none."""
    name = settings.data.classes
    suffixes = {suffix.lower() for suffix in path_of(name).suffixes[-2:]}
    if is_pipe(name) or not Source(name).files() or Source(name).is_documents or suffixes & _OTHER_FORMATS:
        raise UserError(f"--classes must be a plain text file, unlike {name}. {_LAYOUT}")
    lines = list(text_lines(name, Source.under(settings, name).dialect))
    lines = ["\n" if line.startswith("# ") else line.replace("\ufeff", "") for line in lines]
    content = "".join(lines)
    mark = regex.search(r'"[^"]*"(*SKIP)(*FAIL)|[,;]', content)  # the first that is outside quotes
    delimiter = mark[0] if mark and ".csv" in suffixes and "\t" not in content else "\t"
    cells = {number: [cell.strip() for cell in row] for number, row in _split(lines, delimiter) if "".join(row).strip()}
    rows = {number: (label, " ".join(" ".join(rest).split())) for number, (label, *rest) in cells.items()}
    if rows and {*settings.data.text, settings.data.label} <= set(cells[min(cells)]):
        raise UserError(f"{name} is a table of labelled texts, which goes with --train and not --classes. {_LAYOUT}")
    if rows and _HEADER.fullmatch("\t".join(rows[min(rows)]).lower()):
        notice(f"{name}: the first line, {rows.pop(min(rows))[0]!r}, is taken for a header and not for a class.")
    if len(rows) < 2:
        raise UserError(f"{name} must name at least two classes. {_LAYOUT}")
    if len(rows) > settings.limits.classes:
        raise UserError(f"{name} has more than {settings.limits.classes:,} classes. If so, raise limits.classes.")
    if delimiter not in content:
        _check_no_other_delimiter(name, [label for label, _ in rows.values()])
    line_of: dict[str, int] = {}
    for number, (label, description) in rows.items():
        if not label:
            raise UserError(f"{name}, line {number} has a description and no name. {_LAYOUT}")
        if (earlier := line_of.setdefault(loosely(label) if settings.data.merge_labels else label, number)) != number:
            raise UserError(f"{name}, line {number}: the class {label[:60]!r} is already on line {earlier}.")
        if not regex.search(r"[\pL\p{So}]", label + description):
            raise UserError(f"{name}, line {number}: {label[:60]!r} says nothing. Add a tab and a description.")
    return dict(rows.values())


def rows_of_classes(classes: Mapping[str, str]) -> list[tuple[str, str]]:
    """Returns the text and the label of a few training rows for each class."""
    rows = []
    for label, description in classes.items():
        words = as_words(label) if regex.search(r"\pL", label) or not description else ""
        subject = ": ".join(filter(None, [words, description.rstrip(".")]))
        rows += [(template.format(subject), label) for template in _TEMPLATES]
    return rows


def as_words(label: str) -> str:
    """Returns a name such as `book_flight` or `CardArrival` as words with spaces between them."""
    words = _JOINTS.sub(" ", label).split()
    return " ".join(words).lower() if label.isupper() and "_" in label else " ".join(words)


def check_labels(settings: Settings, classes: Collection[str], cells: Collection[str]) -> None:
    """Refuses training labels that seem meant for classes in the file but are spelt otherwise, and names new ones."""
    data = settings.data
    key = loosely if data.merge_labels else str
    labels = {label for labels in Labels(settings, data.train).parse(sorted(cells)) for label in labels}
    known, by_words = set(map(key, classes)), {loosely(as_words(name)): name for name in classes}
    new = sorted(label for label in labels if key(label) not in known)
    for label in new:
        if name := by_words.get(loosely(as_words(label))):
            raise UserError(f"{data.train} has the label {label!r}, and {data.classes} has {name!r}. Spell them alike.")
    if new and len(new) == len(labels):
        raise UserError(f"None of the labels in {data.train} is a class in {data.classes}: {some_of(new)}.")
    if new:
        notice(f"{data.train} has labels that {data.classes} lacks, and they become classes too: {some_of(new)}.")


def _split(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """Returns each row's line number and cells, without any quotes that a spreadsheet has put around them."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    try:
        return [(reader.line_num, row) for row in reader]
    except csv.Error:  # the quotes are part of the text
        return [(number, line.split(delimiter)) for number, line in enumerate(lines, 1)]


def _check_no_other_delimiter(name: str, labels: list[str]) -> None:
    """Refuses a file in which some mark other than a tab seems to stand between each name and its description."""
    for mark in (",", ";", "|", ": ", " - ", " – ", " = ", "  "):
        if len({label.partition(mark)[0] for label in labels if mark in label}) == len(labels):
            raise UserError(
                f"Every line of {name} has {mark!r}, and none has a tab. Put a tab before each description or, if "
                "these are whole names, at the end of one line."
            )
