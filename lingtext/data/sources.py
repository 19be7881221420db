"""One interface to every source of rows: files, folders, parallel files, published corpora and TFDS data sets."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lingtext import files
from lingtext.core.errors import UserError, notice
from lingtext.core.limits import check_length, longest_line
from lingtext.core.settings import DEFAULTS, Settings
from lingtext.core.storage import digest, file_digest, format_suffix
from lingtext.core.stores import AnyPath, exists, is_folder, path_of
from lingtext.data import tfds_sets
from lingtext.data.corpora import CORPORA, PublishedCorpus, zhang
from lingtext.data.resources import Resource
from lingtext.data.reviews import accepted
from lingtext.files import RowStream, folders, json_keys, lines, parallel_files, path_names
from lingtext.files.columns import as_table
from lingtext.files.decoding import is_pipe
from lingtext.files.label_columns import as_label_cells
from lingtext.files.locations import DELIMITED, TABLES, files_under, relative_names
from lingtext.files.partitions import with_partitions
from lingtext.files.path_names import FILE, FILE_NAME, PATH_COLUMNS
from lingtext.files.rows import Row, rows_of
from lingtext.files.sizes import estimated_rows
from lingtext.files.table import Block, MissingColumn, Parse, StringTable, as_cell, has_columns, joined
from lingtext.text.cells import folded
from lingtext.text.parts import TextColumn

_DEMO = {f"demo:{split}": Path(__file__).parent / "demo" / f"{split}.tsv" for split in ("train", "dev", "test")}


class Part(NamedTuple):
    """One file of a source. A source that is not made of tables, such as a corpus, is one part without a path."""

    path: AnyPath | None = None
    relative: str = ""  # the path from the folder that the source names, or that its files share
    cells: tuple[tuple[str, str], ...] = ()  # the columns that its path gives, each with its value in every row


@dataclasses.dataclass(frozen=True)
class Source:
    """A named source of rows, which is read afresh by each method that returns rows.

    Its Arrow tables have the columns "text", "label", and then one for each of `columns`.

    Attributes:
        name: What `files.expand` takes, `-` for standard input, parallel files, `tfds:NAME:SPLIT`, a corpus and its
            splits, as in `semeval:2013train+2013dev`, or a JSON file and its keys, in the same way. `lines:` or
            `documents:` before a folder says how its files are read.
        text: The text columns, which are joined with spaces.
        label: The label column, a 0/1 column for each label with commas between, or "" if the rows have no labels.
        columns: Extra columns to read.
        dialect: What the user has said about the files' format.
        longest: The most characters that a cell may have.
        may_have_one_label: Whether a column `label` may stand in for several label columns, as when train has a model's
            probabilities and a held-out file has people's labels.
    """

    name: str
    text: Sequence[str] = ("text",)
    label: str = "label"
    columns: Sequence[str] = ()
    dialect: files.Dialect = files.Dialect()
    longest: int = DEFAULTS["limits"]["text_characters"]
    may_have_one_label: bool = False

    @classmethod
    def under(cls, settings: Settings, name: str, columns: Sequence[str] = (), labelled: bool = True) -> Source:
        """Returns the source `name`, with the columns, the dialect and the length limit that the settings give."""
        data = settings.data
        delimiter = "\t" if data.delimiter in ("tab", "\\t") else data.delimiter
        longest = settings.limits.text_characters
        dialect = files.Dialect(data.encoding, delimiter, data.quotes, data.sheet, data.columns, longest_line(longest))
        return cls(name, data.text, data.label if labelled else "", columns, dialect, longest)

    def __post_init__(self) -> None:
        corpus, colon, splits = self.name.partition(":")
        if colon and corpus in (*CORPORA, "demo"):
            known = CORPORA[corpus].SPLITS if corpus in CORPORA else [name.partition(":")[2] for name in _DEMO]
            for split in splits.split("+") if corpus in CORPORA else [splits]:
                if split not in known:
                    raise UserError(f"The corpus {corpus} has no split {split!r}. It has {', '.join(known)}.")

    @property
    def corpus(self) -> PublishedCorpus | None:
        """The published corpus that the name refers to, if any."""
        corpus, colon, _ = self.name.partition(":")
        return CORPORA.get(corpus) if colon else None

    @property
    def is_sample(self) -> bool:
        """Whether these rows are only a sample of a published corpus."""
        corpus = self.corpus
        return corpus is not None and any(map(corpus.is_sample, self._splits))

    @property
    def is_documents(self) -> bool:
        """Whether the source is a folder in which each file is one text. Its rows then have a column "file"."""
        return self._layout == "documents"

    @property
    def is_whole_files(self) -> bool:
        """Whether each file is read in its own format and in full, so that an output can be a file like it."""
        return self._layout != "lines" and not self._keys

    def for_model_of(self, labels: Sequence[str]) -> Source:
        """Returns the source to predict on. A folder with a file of lines for each of these labels is read as lines."""
        paths = self.files() if self.is_documents and is_folder(self.name) else {}
        paths = {name: path for name, path in paths.items() if not path_names.is_note(name)}
        if not 1 < len(paths) <= len(labels) or any("/" in name for name in paths):
            return self
        is_named = has_columns(labels, path_names.cells_of(FILE_NAME, list(paths)))
        if not (is_named and all(lines.is_long(str(path), self.dialect) for path in paths.values())):
            return self
        notice(f"{self.name} has a file for each class, so each line is a text. If not, give documents:{self.name}.")
        return dataclasses.replace(self, name=f"lines:{self.name}")

    @functools.cached_property
    def _layout(self) -> str:
        """Returns how a folder without tables is read: as "documents", as "lines", or as "classes", a file for each.

        Any other source has none of these, unless its name starts with `lines:`.
        """
        pattern = self._pattern
        if pattern and self.name == f"documents:{pattern}" and not is_folder(pattern):
            raise UserError(f"{pattern} is not a folder. Put documents: before a folder in which each file is a text.")
        if pattern and self.name in (f"lines:{pattern}", f"documents:{pattern}"):
            return self.name.partition(":")[0]
        if pattern != self.name or not is_folder(self.name) or files.expand(self.name) != [path_of(self.name)]:
            return ""
        # Documents get their labels from subfolders, so without those there is a file for each class.
        names = files_under(path_of(self.name)) if self.label else {}
        return "classes" if len(names) > 1 and not any("/" in name for name in names) else "documents"

    @property
    def _splits(self) -> list[str]:
        return self.name.partition(":")[2].split("+")

    @property
    def _pattern(self) -> str | None:
        """The path or glob pattern to read, or None for a corpus, a TFDS data set or parallel files."""
        if self.corpus or self.name.startswith("tfds:") or parallel_files.is_parallel(self.name):
            return None
        if self.name.startswith(("lines:", "documents:")) and not exists(self.name):
            return self.name.partition(":")[2]
        return str(_DEMO.get(self.name, json_keys.path_and_keys(self.name)[0]))

    @property
    def _added_label(self) -> str:
        """The name of the column for labels that come from paths. Those in PATH_COLUMNS are left for the groups."""
        return "label" if folded(self.label) in PATH_COLUMNS else self.label

    @property
    def _keys(self) -> str:
        return json_keys.path_and_keys(self.name)[1]

    def files(self) -> dict[str, AnyPath]:
        """Returns the files behind the source, by column if parallel, by name if documents, or by position."""
        if parallel_files.is_parallel(self.name):
            return parallel_files.paths(self.name)
        if not (pattern := self._pattern) or self.name == "-":
            return {}
        if self.is_documents:
            return files_under(path_of(pattern))
        if self._layout and is_folder(pattern):
            paths = list(folders.texts_among(pattern, files_under(path_of(pattern))).values())
            if not paths:
                raise UserError(f"{pattern} has no files of text.")
        else:
            paths = files.expand(pattern)
        return {str(number): path for number, path in enumerate(paths)}

    def estimated_rows(self) -> int | None:
        """Returns about how many rows there are, for a progress bar, or None if that cannot be told quickly."""
        if isinstance(corpus := self.corpus, zhang.ZhangCorpus) and not self.is_sample:
            return sum(corpus.rows[corpus.SPLITS.index(split)] for split in self._splits)
        paths = list(self.files().values())
        if self.is_documents or self._keys:
            return None if self._keys else len(paths)
        return estimated_rows(paths[:1] if parallel_files.is_parallel(self.name) else paths)

    def resources(self) -> list[Resource]:
        """Returns the published files that these rows are read from. Nothing is downloaded."""
        corpus = self.corpus
        return [file for split in self._splits for file in corpus.resources(split)] if corpus else []

    def check_exists(self) -> None:
        for path in self.files().values():
            if not exists(path):
                raise UserError(f"{path}: no such file.")

    def digest(self) -> str:
        """Returns a fingerprint that changes when the rows do. A corpus's comes from the catalogue, without reading."""
        if self.corpus:
            return digest([self.name, [file.sha256 for file in self.resources()]])
        if is_pipe(self.name):
            raise UserError(
                "Training reads its data more than once, so it needs a file and not standard input or a pipe."
            )
        content = {name: [file_digest(path), path.suffixes[-2:]] for name, path in self.files().items()}
        dialect = self.dialect
        layout = [dialect.encoding, dialect.delimiter, dialect.quotes, dialect.sheet, *dialect.columns]
        reading = ["number:" in self.name, list(self.text), self.label, layout]
        if self._keys or self._layout == "lines":
            reading.append(self._keys or self._layout)
        if len(content) > 1 or folded(self.label) in PATH_COLUMNS:
            reading += [part.cells for part in self.parts() if part.cells]
        return digest([content or tfds_sets.digest(self.name), reading])

    def parts(self) -> list[Part]:
        """Returns the parts, each of which `open` can read without the others."""
        if not self._pattern or self.is_documents:
            return [Part()]
        paths = list(self.files().values()) or [path_of("-")]
        parts = list(map(Part, paths, relative_names(self._pattern, paths)))
        if any(is_pipe(str(path)) for path in paths):
            return parts
        cells = self._cells_from_paths(parts)
        return [part._replace(cells=tuple((key, cells[key][i]) for key in cells)) for i, part in enumerate(parts)]

    def _cells_from_paths(self, parts: Sequence[Part]) -> dict[str, list[str]]:
        """Returns each part's value in the columns that its file lacks and its path gives, such as the label."""
        paths, cells = (
            [as_cell(part.relative, f"A file's name in {self.name}") for part in parts],
            dict[str, list[str]](),
        )
        if self.label and "," not in self.label and (len(parts) > 1 or folded(self.label) in PATH_COLUMNS):
            cells |= self._labels_from_paths(parts, paths)
        # With `file` among its columns, an output says where each row is from.
        for column in [*self.columns, *[FILE] * bool(cells or self._layout == "lines")]:
            values = path_names.cells_of(column, paths) if folded(column) in PATH_COLUMNS else []
            if len(set(values)) > 1 and not has_columns(self._file(parts[0], self.text).header, [column]):
                cells.setdefault(column, values)
        return cells

    def _labels_from_paths(self, parts: Sequence[Part], paths: Sequence[str]) -> dict[str, list[str]]:
        """Returns the label column with each part's label, or nothing if the files should have labels of their own."""
        if any(map(self._has_label, parts)):
            return {}
        headers = (self._file(part, self.text).header for part in parts)
        others = [name for name in dict.fromkeys(itertools.chain(*headers)) if not has_columns(self.text, [name])]
        if folded(self.label) in PATH_COLUMNS:
            if len(parts) == 1 and has_columns(others, ["label"]):  # as when the model's labels came from names
                raise UserError(f"{self.name} has a column of labels, and is only one file. Give --label=label.")
        elif others and self.label != "label":  # it is more likely a slip in the name of a column
            return {}
        name = self.name if len(self.name) < 200 else f"{self.name[:100]}..."  # it may list thousands of files
        if folded(self.label) not in PATH_COLUMNS and self._layout != "lines":
            lines.check_texts([str(part.path) for part in parts], name, self.dialect)
        labels = path_names.labels_of(name, paths, self.label, others)
        is_plain = self._layout != "lines" and not any(format_suffix(path) in TABLES for path in paths)
        if is_plain and folded(self.label) not in (FILE, FILE_NAME) and len(set(labels)) < len(labels):
            raise UserError(
                f"{name} has several files for a class. If each file is a text, name the folder that holds the "
                "classes. If each line is one, put lines: before it."
            )
        return {self._added_label: labels}

    def _has_label(self, part: Part) -> bool:
        """Returns whether a file has labels of its own. One that lacks the text counts too, and is refused later."""
        if self._layout == "lines":
            return lines.has_labels(str(part.path), self.dialect)
        with contextlib.suppress(UserError):
            return bool(self._file(part, [*self.text, self.label]))
        try:
            return has_columns(self._file(part, self.text).header, [self.label])
        except MissingColumn:
            return True

    def open(self, part: Part) -> RowStream:
        """Opens a part. The `wanted` columns of its blocks are the text, the label, and one for each of `columns`.

        A text is null if all its columns are missing. Any other missing value is "".
        """
        texts, labels = ["text"] if self.corpus else self.text, [self.label] if self.label else []
        if is_named := self._added_label in dict(part.cells):
            labels = [self._added_label]
        try:
            stream = self._stream(part, texts, labels)
        except MissingColumn:
            if "," not in self.label or part.path is None:
                raise
            labels = [name.strip() for name in self.label.split(",")]  # the commas are not part of one column's name
            try:
                stream = self._stream(part, texts, labels)
            except MissingColumn as error:
                if not self.may_have_one_label:
                    raise
                try:
                    stream = self._stream(part, texts, labels := ["label"])
                except MissingColumn:
                    raise error from None

        def parse_example(parse: Parse) -> Block:
            block = parse()
            text, rest = functools.reduce(joined, block.wanted[: len(texts)]), block.wanted[len(texts) :]
            if len(labels) > 1:
                label = as_label_cells(labels, rest[: len(labels)], block.place)
            else:
                label = pc.utf8_trim_whitespace(_filled(rest[0])) if labels else pa.repeat("", len(text))
            if is_named:  # a blank line is no example of its file's class
                label = pc.if_else(pc.equal(pc.utf8_trim_whitespace(_filled(text)), ""), "", label)
            label = accepted(stream.name, stream.header, block.rows, self.label, label) if labels else label
            cells = list(rest[len(labels) :])
            for position, column in own.items():
                cells.insert(position, block.wanted[column.place] if is_apart else pa.repeat("", len(text)))
            return block._replace(wanted=[text, label, *map(_filled, cells)])

        # A model's text columns are found by their place. Where this source does not have them apart, they are blank.
        own = {position: column for position, column in enumerate(self.columns) if isinstance(column, TextColumn)}
        is_apart = all(column.among == len(texts) for column in own.values()) and self._is_table(part, stream)
        if not is_apart and any(column.is_paired for column in own.values()):
            raise UserError(
                f"The model compares two texts, so {stream.name} must be a table with a column for each. If they have "
                "other names than in training, give them as --text=COL,COL."
            )
        return stream._replace(blocks=(functools.partial(parse_example, parse) for parse in stream.blocks))

    def _is_table(self, part: Part, stream: RowStream) -> bool:
        """Returns whether a part has columns, unlike a folder of documents or a file with one text on each line."""
        if part.path is None:
            return not self._pattern
        is_typed = format_suffix(str(part.path)) in set(TABLES) - set(DELIMITED)
        return bool(stream.delimiter) or (is_typed and self._layout != "lines")

    def _stream(self, part: Part, texts: Sequence[str], labels: Sequence[str]) -> RowStream:
        others = [column for column in self.columns if not isinstance(column, TextColumn)]
        wanted = [*texts, *(["label"] if labels and self.corpus else labels), *others]
        if part.path:
            return self._file(part, wanted)
        if self._pattern:
            return folders.read(self._pattern, texts, self.label, others, self.dialect)
        header = wanted
        rows: Iterable[Sequence[str]]
        if corpus := self.corpus:
            header, rows = ["text", "label"], (pair for split in self._splits for pair in corpus.read(split))
        elif self.name.startswith("tfds:"):
            rows = tfds_sets.read(self.name, wanted)
        else:
            rows = parallel_files.read_rows(self.name, wanted, self.dialect)
        return StringTable(self.name, header, wanted, "row").stream_of(enumerate(rows, 1))

    def _file(self, part: Part, columns: Sequence[str]) -> RowStream:
        name = str(part.path)
        reader: Callable[..., RowStream] = files.read_table
        if self._keys:
            reader = functools.partial(json_keys.read, keys=self._keys)
        elif self._layout == "lines":
            reader = lines.read_text
        read = functools.partial(reader, name, text_columns=len(self.text), dialect=self.dialect)
        return with_partitions(read, name, part.relative, columns, dict(part.cells))

    def _sound_blocks(self) -> Iterator[tuple[Block, pa.Table]]:
        """Yields each block with the source's table of it. A bad row or too long a cell raises a UserError."""
        names = ["text", "label", *map(str, range(len(self.columns)))]
        for part in self.parts():
            for parse in self.open(part).blocks:
                if (block := parse()).faults:
                    raise UserError(next(iter(block.faults.values())))
                for column in (column for column in block.wanted if column.nbytes > self.longest):
                    if (pc.max(pc.binary_length(column)).as_py() or 0) > self.longest:  # bytes are quicker to count
                        lengths = pc.utf8_length(column).fill_null(0).to_numpy()
                        check_length(f"{block.place(int(lengths.argmax()))}: a text", lengths.max(), self.longest)
                yield block, pa.table(block.wanted, names)

    def blocks(self) -> Iterator[tuple[Sequence[str], Sequence[pa.Array], pa.Table]]:
        """Yields, for each block of rows, the names of its columns, each of them as strings, and the source's table.

        A missing value is null in the arrays. In the table it is "", except that a missing text is null.
        """
        for block, table in self._sound_blocks():
            cells = as_table(block.rows, as_text=True, name=self.name)
            yield cells.column_names, [column.combine_chunks() for column in cells.columns], table

    def place_of(self, label: str) -> str:
        """Returns where a label cell first occurs, as in "reviews.csv, line 7". It reads the source again."""
        for block, table in self._sound_blocks():
            if (row := pc.index(table["label"], label).as_py()) >= 0:
                return block.place(row)
        return self.name

    def tables(self) -> Iterator[pa.Table]:
        """Yields every row, labelled or not, in Arrow tables. A missing text is ""."""
        return (table.set_column(0, "text", _filled(table["text"])) for _, table in self._sound_blocks() if len(table))

    def labelled(self) -> Iterator[pa.Table]:
        """Yields the rows that have a label, in Arrow tables. Raises a UserError if there are none."""
        labelled = blank = 0
        for table in self.tables():
            has_label = pc.not_equal(table["label"], "")
            kept = table if pc.all(has_label).as_py() else table.filter(has_label)
            labelled, blank = labelled + len(kept), blank + len(table) - len(kept)
            yield kept
        if not labelled:
            raise UserError(f"{self.name} has no labelled rows.")
        if blank:
            notice(f"{self.name}: set aside {blank} rows with a blank label.")

    def rows(self) -> Iterator[Row]:
        """Yields every row as a tuple of strings."""
        return rows_of(self.tables())

    def examples(self) -> Iterator[Row]:
        """Yields each labelled row as a tuple of strings."""
        return rows_of(self.labelled())

    def texts(self) -> Iterator[str]:
        """Yields the text of every row."""
        return (row[0] for row in dataclasses.replace(self, label="", columns=()).rows())


def _filled(column: pa.Array) -> pa.Array:
    """Returns a column with "" for its missing values."""
    return column.fill_null("") if column.null_count else column
