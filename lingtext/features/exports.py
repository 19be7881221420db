"""Feature matrices in the file formats that other tools read."""

import collections
import csv
import dataclasses
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from scipy.sparse import csr_array

from lingtext.core.blocks import Block
from lingtext.core.errors import UserError
from lingtext.core.registry import Registry
from lingtext.core.storage import write_json
from lingtext.features.extractor import Matrix
from lingtext.text.cells import not_a_formula

_CHUNK = 1 << 20  # about how many values are turned into text at a time
_SIGN = regex.compile(r"[^\p{L}\p{Nd}_]")  # R reads each as a full stop in a column's name


@dataclasses.dataclass(frozen=True)
class Table:
    """A feature matrix with its labels, as a `Format` receives it.

    Attributes:
        matrix: float32 [rows, columns]. Its indices may be unsorted, and its arrays may be read-only.
        columns: The name of each column.
        labels: [rows], positions in `classes`, or the target values in regression. In the multilabel task it is 0 or 1,
            [rows, classes].
        classes: The names of the classes, or None in regression.
        keys: The cells of the data's columns that identify the rows, such as `id` and the group, by name.
    """

    matrix: csr_array
    columns: Sequence[str]
    labels: np.ndarray
    classes: list[str] | None
    keys: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, matrix: Matrix, columns: Sequence[str], labels: np.ndarray, names: list[str], classes: list[str] | None
    ) -> "Table":
        """Builds a table from a dense or sparse matrix, and renumbers labels from positions in `names`."""
        if classes is not None:
            position = {name: i for i, name in enumerate(classes)}
            moves, given = np.array([position[name] for name in names], np.int32), labels
            if given.ndim == 1:
                labels = moves[given]
            else:
                labels = np.zeros((len(given), len(classes)), np.int8)
                labels[:, moves] = given
        return cls(csr_array(matrix), columns, labels, classes)


class Format:
    """A file format for exported features. A subclass sets `suffix` and defines `write`.

    Attributes:
        suffix: The ending of the file's name, with its dot.
        is_dense: Whether the format writes out zeros, so that a wide matrix makes a huge file.
        takes_multilabel: Whether `write` takes labels that are a matrix.
    """

    suffix: ClassVar[str]
    is_dense: ClassVar[bool] = False
    takes_multilabel: ClassVar[bool] = False

    def check(self, rows: int, blocks: Sequence[Block], limits: Mapping[str, int]) -> None:
        """Checks, before anything is written, that the export is of a reasonable size.

        Args:
            rows: The number of rows to export.
            blocks: The blocks to export, each with its `width`.
            limits: The config's `limits` group.

        Raises:
            UserError: If a dense format would have more cells than `limits["dense_export_cells"]`.
        """
        width = sum(block.width for block in blocks)
        if self.is_dense and rows * width > limits["dense_export_cells"]:
            raise UserError(
                f"{rows:,} rows of {width:,} columns are too many for a dense {self.suffix} file. "
                "Choose a sparse format, or raise limits.dense_export_cells."
            )

    def write(self, path: Path, table: Table) -> None:
        """Writes one table.

        Args:
            path: The file to create.
            table: The features and their labels.
        """
        raise NotImplementedError


FORMATS: Registry[Format] = Registry("export format")


@FORMATS.register("csv.v1")
class Csv(Format):
    """Dense, with a header, any ids and groups first, and the label last, or a 0/1 column for each of several.

    A class that a spreadsheet would run as a formula gets a `'` in front: one that starts with `=`, `+`, `-`, `@`,
    a tab or a return, and is not a plain number. So does such a class after any `'`s, so that no two become one.
    """

    suffix = ".csv"
    is_dense = takes_multilabel = True

    def write(self, path: Path, table: Table) -> None:
        width = len(table.columns)
        endings = [_csv_line([not_a_formula(name)]) for name in table.classes or ()]
        with path.open("w", encoding="utf-8", newline="") as file:
            file.write(
                _csv_line(distinct_in_r([*map(not_a_formula, table.keys), *table.columns, *_label_columns(table)]))
            )
            starts = (_csv_line([*map(not_a_formula, row), ""])[:-2] for row in zip(*table.keys.values(), strict=True))
            for rows, labels in in_chunks(table, width):
                # Only the non-zeros are formatted, each after the run of zeros that leads up to it.
                filled = np.diff(rows.indptr) > 0
                previous = np.roll(rows.indices, 1)
                previous[rows.indptr[:-1][filled]] = -1
                last = np.full(len(labels), -1)
                last[filled] = rows.indices[rows.indptr[1:][filled] - 1]
                zeros = pc.binary_repeat("0,", rows.indices - previous - 1)
                for cells, end, label in zip(_lines(rows, zeros), last.tolist(), labels.tolist(), strict=True):
                    ending = endings[label] if isinstance(label, int) and endings else _csv_line(np.ravel(label))
                    file.write(next(starts, "") + cells + "0," * (width - 1 - end) + ending)


@FORMATS.register("arff.v1")
class Arff(Format):
    """Weka's format, with sparse rows. Every row states its label, since an omitted one would mean the first class.

    In the multilabel task each label is a {0,1} attribute, and the relation's name tells MEKA that they come last.
    """

    suffix = ".arff"
    takes_multilabel = True

    def write(self, path: Path, table: Table) -> None:
        classes = [_arff_quoted(name) for name in table.classes or ()]
        kind = "numeric" if table.classes is None else "{" + ",".join(classes) + "}"
        width, relation, attributes = len(table.columns), "lingtext", [f"{_label_columns(table)[0]} {kind}"]
        if table.labels.ndim == 2:
            relation = f"'lingtext: -C -{len(classes)}'"
            attributes = [f"{_arff_quoted(name)} {{0,1}}" for name in _label_columns(table)]

        def ending(label: int | list[int]) -> str:
            if isinstance(label, list):
                return ",".join(f"{width + i} 1" for i, is_on in enumerate(label) if is_on) or f"{width} 0"
            return f"{width} {classes[label] if classes else label}"

        with path.open("w", encoding="utf-8", newline="") as file:
            file.write(f"@relation {relation}\n\n")
            file.writelines(f"@attribute {_arff_quoted(name)} numeric\n" for name in table.columns)
            file.writelines([*(f"@attribute {attribute}\n" for attribute in attributes), "\n@data\n"])
            for rows, labels in in_chunks(table):
                indices = pc.binary_join_element_wise(pc.cast(rows.indices, pa.string()), " ", "")
                for cells, label in zip(_lines(rows, indices), labels.tolist(), strict=True):
                    file.write(f"{{{cells}{ending(label)}}}\n")


@FORMATS.register("libsvm.v1")
class LibsvmFormat(Format):
    """LIBSVM's format, with indices from 1. The label is the class's position, from 0, or the target value.

    In the multilabel task it is the positions of the row's labels, with commas between.
    """

    suffix = ".libsvm"
    takes_multilabel = True

    def write(self, path: Path, table: Table) -> None:
        from sklearn.datasets import dump_svmlight_file

        with path.open("wb") as file:
            for rows, labels in in_chunks(table):
                # scikit-learn takes 32-bit indices only.
                rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
                dump_svmlight_file(rows, labels, text := io.BytesIO(), zero_based=False, multilabel=labels.ndim == 2)
                # Readers skip a blank line, so a row with no label and no feature gets an explicit zero.
                file.write(re.sub(rb"(?m)^ *\n", b" 1:0\n", text.getvalue()))


@FORMATS.register("npz.v1")
class Npz(Format):
    """For `scipy.sparse.load_npz`. `numpy.load` also gives `labels`, and `columns` and `classes` as JSON.

    Read those with `json.loads(file["columns"].item())`. An array of strings would pad each to the longest.
    """

    suffix = ".npz"
    takes_multilabel = True

    def write(self, path: Path, table: Table) -> None:
        with path.open("wb") as file:
            np.savez(
                file,
                format=b"csr",
                _is_array=True,
                shape=table.matrix.shape,
                data=table.matrix.data,
                indices=table.matrix.indices,
                indptr=table.matrix.indptr,
                labels=table.labels,
                columns=json.dumps(list(table.columns)).encode(),
                classes=json.dumps(table.classes).encode(),
            )


def describe(path: Path, columns: Iterable[tuple[str, str, str]], classes: list[str] | None) -> None:
    """Writes, as JSON, the classes and where each column comes from. Indices are from 0."""
    described = [
        {"index": index, "block": block, "extractor": extractor, "name": name}
        for index, (block, extractor, name) in enumerate(columns)
    ]
    write_json(path, {"classes": classes, "columns": described})


def write_keys(path: Path, table: Table) -> None:
    """Writes the rows' ids and groups as CSV, for a format that has no place for them."""
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [list(table.keys), *zip(*table.keys.values(), strict=True)]
        file.writelines(_csv_line(map(not_a_formula, row)) for row in rows)


def distinct_in_r(names: Sequence[str]) -> list[str]:
    """Spells out the signs in the names that R would read as one, such as `words:!` and `words:?`."""

    def as_read(name: str) -> str:
        return _SIGN.sub(".", name.strip())

    def sign_name(sign: regex.Match[str]) -> str:
        return "_" + re.sub(r"\W", "_", unicodedata.name(sign[0], f"u{ord(sign[0]):04x}").lower()) + "_"

    counts, found = collections.Counter(map(as_read, names)), dict[str, str]()
    for name in names:
        if counts[as_read(name)] > 1:
            block, colon, own = name.partition(":")
            name = block + colon + _SIGN.sub(sign_name, own)
        while as_read(name) in found:
            name += "_"
        found[as_read(name)] = name
    return list(found.values())


def in_chunks(table: Table, row_size: int = 0) -> Iterator[tuple[csr_array, np.ndarray]]:
    """Yields copies of a few rows at a time, with sorted indices, and their labels.

    `row_size` is the number of values that a row takes to write. By default it is the mean number of non-zeros.
    """
    count = len(table.labels)
    step = 1 + _CHUNK // (1 + (row_size or table.matrix.nnz // max(count, 1)))
    for start in range(0, count, step):
        rows = table.matrix[start : start + step].copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
        yield rows, np.array(table.labels[start : start + step])


def _lines(rows: csr_array, prefixes: pa.Array) -> list[str]:
    """Returns each row as text. Each non-zero is written as its prefix, its shortest exact value, and a comma."""
    cells = pc.binary_join_element_wise(prefixes, pc.cast(rows.data, pa.string()), ",", "")
    return pc.binary_join(pa.ListArray.from_arrays(rows.indptr.astype(np.int32), cells), "").to_pylist()


def _label_columns(table: Table) -> list[str]:
    """Returns `label`, or `label:CLASS` for each class in the multilabel task, with `_` added to avoid a clash."""
    stem, endings = "label", [f":{name}" for name in table.classes or ()] if table.labels.ndim == 2 else [""]
    while not {stem + ending for ending in endings}.isdisjoint(table.columns):
        stem += "_"
    return [stem + ending for ending in endings]


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()


def _arff_quoted(name: str) -> str:
    """Quotes a name with as few escapes as possible, since liac-arff does not undo them in attribute names.

    liac-arff also strips all quotes from a name's ends, which would merge `a:'` and `a:"`, so those are escaped in
    octal.
    """
    quote = '"' if "'" in name else "'"
    short = {"\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"}
    special = rf"""[\\\x00-\x1f{quote}]|\A['"]|['"]\Z"""
    return quote + re.sub(special, lambda found: short.get(found[0], f"\\{ord(found[0]):03o}"), name) + quote
