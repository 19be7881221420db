"""Takes texts, and any other columns, out of whatever a program holds them in."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError
from lingtext.core.names import some_of
from lingtext.files.table import as_cell, as_cell_or_none
from lingtext.text.parts import split_columns

# A list, a series or an array of texts; or a table: a data frame, an Arrow table, records, or a dict of columns.
Texts: TypeAlias = Any
# Each column's cells, by name. Cells may be of any type.
Columns = Mapping[str, Sequence[Any]] | None


class Inputs(NamedTuple):
    texts: list[str | None]  # None for a missing text
    cells: list[list[str]]  # for each of the other columns that were asked for

    def rows(self) -> list[tuple[str, ...]]:
        """Returns each text as a row with an empty label, and with "" for a missing text."""
        return [(text or "", "", *rest) for text, *rest in zip(self.texts, *self.cells, strict=True)]


def inputs_of(given: Texts, text: Sequence[Any], others: Sequence[str], columns: Columns = None) -> Inputs:
    """Returns the texts and the cells of `others`, which come from `columns` or else from a table.

    A table's text is in the columns named `text`, which are joined with spaces, or else in its only column.
    Where `others` ends in the text's own columns, they are blank for texts that come joined, unless they are a pair.

    Raises:
        TypeError: `given` is a single text or record, or of a type that does not say which its texts are.
        UserError: A column is missing, or the columns differ in length.
    """
    table, (others, own) = as_table(given), split_columns(others)
    if isinstance(more := {} if columns is None else as_table(columns), list):
        raise TypeError("columns must give each column's cells by name, as a dict or a data frame does.")
    is_apart = not isinstance(table, list) and len(text) == len(own) and all(name in table for name in text)
    if own and not is_apart and all(name in more for name in own):
        others, own = [*others, *own], []
    elif own and not is_apart and own[0].is_paired and table:
        names = " and ".join(map(repr, text))
        raise UserError(f"This model compares two texts. Give a data frame or records with the columns {names}.")
    if isinstance(table, list):
        parts, table = [table], {}
    elif missing := [name for name in text if name not in table]:
        if len(table) != 1 or next(iter(table)) in others:
            raise UserError(f"There is no text column {missing[0]!r} among {some_of(list(map(repr, table)), 20)}.")
        parts = [as_list(next(iter(table.values())))]
    else:
        parts = [as_list(table[name]) for name in text]
    table = {**table, **more}
    if missing := [name for name in others if name not in table]:
        raise UserError(
            f"Besides the text, this model reads the columns {', '.join(others)}. There is no column {missing[0]!r}."
        )
    cells = [list(map(as_cell, as_list(table[name]))) for name in others]
    if len(sizes := set(map(len, [*parts, *cells]))) > 1:
        raise UserError(f"The texts and the other columns differ in length: {some_of(list(map(str, sorted(sizes))))}.")
    for part in parts:
        if nested := next((type(x) for x in part if isinstance(x, Mapping | list | tuple | set | np.ndarray)), None):
            raise TypeError(f"Expected a text, but found a {nested.__name__}. Give several columns as a data frame.")
    texts = [list(map(as_cell_or_none, part)) for part in parts]
    cells += [[cell or "" for cell in texts[column.place]] if is_apart else [""] * len(texts[0]) for column in own]
    return Inputs(texts[0] if len(texts) == 1 else list(map(_joined, *texts)), cells)


def as_table(given: Texts) -> Mapping[Any, Any] | list[Any]:
    """Returns the columns of a table by name, or else the items of a sequence as a list."""
    if isinstance(given, str | bytes):
        raise TypeError("Expected several texts. Put a single one in a list.")
    if hasattr(type(given), "nnz"):
        raise TypeError("Expected texts, but found a sparse matrix. lingtext extracts its own features.")
    if isinstance(given, Mapping):
        if any(isinstance(cells, str | bytes | Mapping) or not isinstance(cells, Iterable) for cells in given.values()):
            raise TypeError("A dict must hold a list for each column. Put a single record in a list.")
        return {name: as_list(cells) for name, cells in given.items()}
    if (names := getattr(given, "column_names", None)) is not None or hasattr(type(given), "columns"):
        frame: Any = given
        names = list(frame.columns if names is None else names)
        if len(set(names)) < len(names):
            raise UserError(f"The {type(given).__name__} has several columns of one name, so it is ambiguous.")
        return {name: frame[name] for name in names}
    if isinstance(given, np.ndarray) and given.dtype.names:
        return {name: given[name] for name in given.dtype.names}
    if isinstance(given, set | frozenset):
        raise TypeError("A set has no order, so its answers could not be matched to its texts. Give a list.")
    items = given if isinstance(given, list) else as_list(given)
    if not items or isinstance(items[0], str):
        return items
    records = [item._asdict() if hasattr(item, "_asdict") else item for item in items]
    if all(isinstance(record, Mapping) for record in records):
        keys = dict.fromkeys(key for record in records for key in record)
        return {key: [record.get(key) for record in records] for key in keys}
    if all(isinstance(item, list | tuple | np.ndarray) for item in items):
        if any(len(item) != 1 for item in items):
            raise UserError(
                f"A {type(given).__name__} of rows does not say which column is the text. Several columns must come as "
                "a data frame, so that they have names."
            )
        return [item[0] for item in items]
    return items


def as_list(cells: Any) -> list[Any]:
    """Returns the cells of one column, whatever holds them."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells.to_pylist()
    items = list(cells if isinstance(cells, Iterable) else np.asarray(cells))
    return [item.as_py() for item in items] if items and isinstance(items[0], pa.Scalar) else items


def _joined(*cells: str | None) -> str | None:
    return None if all(cell is None for cell in cells) else " ".join(filter(None, cells))
