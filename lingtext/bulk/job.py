"""Scores one input file into one output file, which appears whole or not at all.

The output's receipt says what it was made from. A file is done if it is unchanged and its receipt matches, so a job can
be killed and run again, and a task can be retried, without repeating a row.
"""

import codecs
import dataclasses
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from lingtext.bulk.scorer import RowScorer, ScoredRows, Tally
from lingtext.core.errors import UserError
from lingtext.core.storage import State, format_suffix, open_bytes
from lingtext.core.stores import AnyPath
from lingtext.data.sources import Part, Source
from lingtext.files import parquet
from lingtext.files.columns import as_table, extended, extended_objects
from lingtext.files.locations import JSON
from lingtext.files.outputs import is_as_written, receipt_of, remove_output, writing_output
from lingtext.files.table import Parse, RowStream
from lingtext.files.writers import CsvStyle, Piece, joined_lines, packer_for, write_pieces

VERB = "predict"


class Task(NamedTuple):
    part: Part
    target: AnyPath


@dataclasses.dataclass(frozen=True)
class Job:
    """What all the files of a job share. It is pickled for Ray's workers."""

    source: Source
    scorer: RowScorer
    escape_formulas: bool
    identity: str  # a digest of the model and of every option that changes the output
    # The file into which the targets will be joined, if any. Otherwise each target has the format of its input.
    joined: AnyPath | None
    ray: str | None = None  # the address of a Ray cluster to run on
    gpus: float = 0  # for each of Ray's workers

    def finished(self, task: Task) -> Tally | None:
        """Returns the tally of a task whose output is up to date, or else None."""
        receipt = receipt_of(task.target)
        if receipt.get("job") != self.identity or receipt["version"] != _version(task.part.path):
            return None
        tally = Tally(**receipt["tally"])
        # A row that was refused for its length may be scored under another limit.
        is_stale = tally.bad_rows and receipt["limit"] != self.scorer.longest
        return tally if not is_stale and is_as_written(task.target, receipt) else None

    def run(
        self,
        task: Task,
        map_over: Callable[..., Iterable[Any]] = map,
        on_rows: Callable[[int], None] = lambda rows: None,
    ) -> Tally:
        """Scores a file. A fault of the input goes into the tally, and a failed write raises an OSError.

        `map_over` works like `map`, and may use threads. `on_rows` is told the size of each block that is done.
        """
        tally, path = Tally(), task.part.path
        name = str(path or self.source.name)

        def rendered(numbered: tuple[int, Parse]) -> tuple[pa.Table | Piece, Tally]:
            scored = self.scorer(numbered[1])
            return self._piece(task, stream, scored, is_first=not numbered[0]), scored.tally

        def pieces() -> Iterator[Any]:
            nonlocal tally
            try:
                for piece, counts in map_over(rendered, enumerate(stream.blocks)):
                    tally += counts
                    on_rows(counts.rows)
                    yield piece
            except OSError as error:  # a failed read is a fault of this input, unlike a failed write
                raise UserError(f"{error.strerror or error}.") from None

        try:
            try:
                receipt: State = {"job": self.identity, "source": origin_of(task), "version": _version(path)}
                stream = self.scorer.open(self.source, task.part)
            except OSError as error:
                raise UserError(f"{error.strerror or error}.") from None
            if stream.is_document and format_suffix(task.target) == ".json":
                raise UserError(f"{name} is not JSON Lines, with one row on each line. Name a file as --output.")
            with writing_output(task.target, VERB, receipt) as draft:
                if format_suffix(task.target) == ".parquet":
                    parquet.write(draft, pieces(), stream.compression)
                else:
                    write_pieces(draft, task.target, pieces())
                is_escaped = self.escape_formulas or stream.is_escaped
                receipt |= {"limit": self.scorer.longest, "tally": vars(tally), "is_escaped": is_escaped}
        except (UserError, pa.ArrowException) as error:
            if is_as_written(task.target, receipt_of(task.target)):
                remove_output(task.target)  # it came from an earlier version of the input
            return Tally(bad_files=[str(error) if name in str(error) else f"{name}: {error}"])
        return tally

    def _piece(self, task: Task, stream: RowStream, scored: ScoredRows, is_first: bool) -> pa.Table | Piece:
        """Returns a block's rows and their predictions, as the task's output holds them."""
        suffix, pack = format_suffix(self.joined or task.target), packer_for(self.joined or task.target)
        if self.joined and suffix in JSON:
            return pack(self.scorer.lines(scored).encode())
        added = self.scorer.table(scored.values)
        if suffix in JSON:
            return pack(joined_lines(extended_objects(scored.rows, added), "", "\n"))
        table = extended(as_table(scored.rows, suffix != ".parquet", stream.name), added)
        if self.joined:  # an Arrow stream for each block, since each may have its own schema
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
                writer.write_table(table)
            return sink.getvalue()
        if suffix == ".parquet":
            return table
        style = CsvStyle(
            stream.delimiter or ("," if suffix == ".csv" else "\t"),
            self.escape_formulas or stream.is_escaped,
            self.scorer.model.settings.data.label_separator,
            self.source.dialect.quotes,
        )
        if not is_first:
            return pack(style.lines(table))
        assert task.part.path
        with open_bytes(task.part.path) as file:  # the output has a byte order mark only if the input has one
            mark = codecs.BOM_UTF8 if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8 else b""
        return pack(b"".join([mark, style.header(table), style.lines(table)]))


def origin_of(task: Task) -> str:
    """Returns the name by which a receipt knows a task's input file, from any current folder."""
    return str(task.part.path.resolve()) if task.part.path else ""


def _version(path: AnyPath | None) -> list[int]:
    """Returns what shows that a file has changed, without reading all of it."""
    if not (path and path.is_file()):
        return []
    # Files that came out of one archive often have the same time, and may have the same size.
    with path.open("rb") as file:
        return [(status := path.stat()).st_size, status.st_mtime_ns, zlib.crc32(file.read(1 << 16))]
