"""Checks a source's labels as they are read, so that a misread list or a slip of the keyboard never becomes a class."""

import collections
import re
from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError, notice
from lingtext.core.settings import Settings, Task
from lingtext.data.sources import Source
from lingtext.evaluation.label_cells import looks_structured
from lingtext.evaluation.labels import BadLabel, Labels, loosely

# A word, a number, or a half-open interval as pandas' `cut` writes it.
_PLAIN = re.compile(r"\w+|[-+]?[\d.,]*\d|\([-\w.]+, [-\w.]+\]|\[[-\d.]+, [-\w.]+\)")
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")


def checked(source: Source, settings: Settings, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yields the source's labelled tables, and refuses a label that is probably a mistake, naming its line.

    A label that is only doubtful gets a notice. So does a probable mistake if data.merge_labels is off.
    """
    if settings.task == Task.REGRESSION or source.corpus:
        yield from tables
        return
    labels, first_cells = Labels(settings, source.name), dict[str, str]()
    doubts: dict[str, str] = {}
    most_in_a_row = 0
    for table in tables:
        cells, known = pc.unique(table["label"]).to_pylist(), len(first_cells)
        try:
            for cell, names in zip(cells, labels.parse(cells), strict=True):
                most_in_a_row = max(most_in_a_row, len(names), 2 * cell.startswith("{"))  # a map names several
                for name in names:
                    first_cells.setdefault(name, cell)
        except BadLabel as error:
            raise UserError(f"{source.place_of(error.cell)}: {error.problem}") from None
        labels.check_count(len(first_cells))  # fails early if there are too many, as in a column of ids
        for name, problem, is_probable in _suspects(first_cells, settings.task) if len(first_cells) > known else ():
            if is_probable and settings.data.merge_labels:
                raise UserError(
                    f"{source.place_of(first_cells[name])}: the label {name[:60]!r} {problem}. Correct it, or keep "
                    "every label as it is written with --config.data.merge_labels=false."
                )
            doubts[name] = problem
        yield table
    if settings.task == Task.MULTILABEL and most_in_a_row == 1 and len(first_cells) > 1:
        longest = max(first_cells, key=len)
        notice(
            f"{source.name}: no row has more than one label. If {longest[:60]!r} is several, name what separates them "
            "with --config.data.label_separator, or write a vector as [1, 0, 1]."
        )
    for name, problem in list(doubts.items())[:1]:
        others = f" Other labels that look odd: {len(doubts) - 1:,}." if len(doubts) > 1 else ""
        place = source.place_of(first_cells[name])
        notice(f"{place}: the label {name[:60]!r} {problem}. It is taken as a class of its own.{others}")


def _suspects(names: Collection[str], task: Task) -> Iterator[tuple[str, str, bool]]:
    """Yields each odd label, what is odd about it, and whether it is probably a mistake."""
    spellings = {loosely(name): name for name in names}
    starts = collections.Counter(re.split("[,;]", key)[0] for key in spellings if re.search(r"[,;]\w", key))
    for key, name in spellings.items():
        if _PLAIN.fullmatch(key) and "__label__" not in key:
            continue
        bare, core = key.strip(" ,;:!?'\"`“”‘’«»()[]{}").rstrip("."), re.sub(r"^\W+|\W+$", "", key)
        parts, start = re.split(r"\s*[,;|]\s*", key), re.split("[,;:./+&|]", key)[0].strip()
        if name in _SPREADSHEET_ERRORS:
            yield name, "is a spreadsheet's error", True
        elif looks_structured(name):
            yield name, "looks like a list or a record, but is neither a list of labels nor a map of scores", True
        elif bare != key and re.search(r"\w", bare) and (bare in spellings or key.endswith((",", ";"))):
            yield name, f"looks like {spellings.get(bare, bare)!r} with punctuation stuck to it", True
        elif task == Task.CLASSIFICATION and len(parts) > 1 and all(part in spellings for part in parts):
            yield name, "looks like several labels, which need --task=multilabel", True
        elif re.search(r"^[^,;]+[,;]\w", key) and (parts[0] in spellings or starts[parts[0]] > 1):
            yield name, f"looks like {parts[0]!r} with a text or another label stuck to it", True
        elif re.fullmatch(r"[01](\.0*)?([ /][01](\.0*)?)+", key):
            yield name, "may be a vector, which is written as [1, 0]", False
        elif "__label__" in key and not all("__label__" in other for other in spellings):
            yield name, "still has fastText's prefix, so a space may be missing before it", True
        elif re.fullmatch(r"""[bu]?(['"]).+\1""", key):
            yield name, "has its quotes as part of its name", False
        elif core != key and len(core) > 2 and core in spellings:  # C++ and A- are not slips for C and A
            yield name, f"differs from {spellings[core]!r} only in its punctuation", False
        elif start != key and start in spellings and len(start) > 2:
            yield name, f"looks like {spellings[start]!r} with something stuck to it", False
        elif task == Task.CLASSIFICATION and len(parts) > 1 and all(parts):
            yield name, "may be several labels, which need --task=multilabel", False
        elif task == Task.MULTILABEL and " " in key and all(word in spellings for word in key.split()):
            yield name, "may be several labels, which need --config.data.label_separator=' '", False
