"""Scores one file of a bulk job into one output file, which appears whole or not at all.

Just before an output file appears, a receipt is written that says what it was made from. A file is done if it exists
and its receipt matches, so a job can be killed and run again, and a task can be retried, without repeating a row.
"""

import dataclasses
import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from lingtext.core.errors import UserError
from lingtext.core.storage import State, digest, format_suffix, open_bytes, read_json, replacing, write_json
from lingtext.files.writers import BYTE_ORDER_MARK, CsvStyle, packer_for, write_parquet, write_pieces
from lingtext.serving.bulk_output import extended_lines, extended_table
from lingtext.serving.bulk_reader import JSON_LINES, Parse, Reader, RowBlock
from lingtext.serving.bulk_scorer import RowScorer, Tally

PART_SUFFIX = ".arrows"  # a part of a single Parquet output: an Arrow stream for each block, each with its own schema
_MOST_DEATHS = 3  # Ray Data would retry for ever a file that kills each of its workers


class FileTask(NamedTuple):
    source: Path
    target: Path


@dataclasses.dataclass(frozen=True)
class BulkJob:
    """What all the files of a job share. It is pickled for Ray's workers."""

    reader: Reader
    scorer: RowScorer
    escape_formulas: bool
    receipts: Path  # a hidden folder inside that of the outputs
    identity: str  # a digest of the model and of every option that changes the output

    @property
    def drafts(self) -> Path:
        """The folder of the files that are being written, or whose process was killed."""
        return self.receipts / "drafts"

    def receipt(self, task: FileTask) -> State | None:
        """Returns the receipt of a task's output, or None if there is no output or no receipt."""
        path = self._receipt_path(task)
        return read_json(path) if task.target.exists() and path.exists() else None

    def finished(self, task: FileTask) -> Tally | None:
        """Returns the tally of a task whose output is up to date, or else None."""
        receipt = self.receipt(task)
        if receipt is None or (receipt["job"], receipt["version"]) != (self.identity, _version(task.source)):
            return None
        tally = Tally(**receipt["tally"])
        return None if tally.bad_rows and receipt["limit"] != self.scorer.longest else tally

    def run(
        self,
        task: FileTask,
        map_over: Callable[..., Iterable[Any]] = map,
        on_rows: Callable[[int], None] = lambda rows: None,
    ) -> Tally:
        """Scores a file. A fault of the input goes into the tally, and a failed write raises an OSError.

        `map_over` works like `map`, and may use threads. `on_rows` is told the size of each block that is done.
        """
        tally, pack = Tally(), packer_for(task.target)

        def rendered(numbered: tuple[int, Parse]) -> tuple[pa.Table | pa.Buffer | bytes, Tally]:
            block = numbered[1]()
            rows, values, counts = self.scorer(str(task.source), block)
            piece = self._piece(task, block._replace(rows=rows), self.scorer.readout.table(values), not numbered[0])
            return piece if isinstance(piece, pa.Table) else pack(piece), counts

        def pieces() -> Iterator[Any]:
            nonlocal tally
            for piece, counts in map_over(rendered, enumerate(self.reader.read(task.source))):
                tally += counts
                on_rows(counts.rows)
                yield piece

        name = self._receipt_path(task).name
        if len(list(self.drafts.glob(f"{name}.*"))) >= _MOST_DEATHS:
            return Tally(bad_files=[f"{task.source}: {_MOST_DEATHS} workers died on it, perhaps for want of memory."])
        task.target.parent.mkdir(parents=True, exist_ok=True)
        task.target.unlink(missing_ok=True)  # its input has changed since
        try:
            version = _version(task.source)
            with replacing(task.target, self.drafts / f"{name}.{uuid.uuid4().hex}.part") as draft:
                draft.touch()
                if task.target.suffix.lower() == ".parquet":
                    tables = pieces()
                    first = next(tables)  # the reader reports a damaged file
                    write_parquet(draft, itertools.chain([first], tables), _codec_of(task.source))
                else:
                    write_pieces(draft, task.target, pieces())
                receipt = {"job": self.identity, "source": ascii(os.path.abspath(task.source)), "version": version}
                write_json(self._receipt_path(task), receipt | {"limit": self.scorer.longest, "tally": vars(tally)})
        except UserError as error:
            return Tally(bad_files=[str(error) if str(task.source) in str(error) else f"{task.source}: {error}"])
        except pa.ArrowException as error:
            return Tally(bad_files=[f"{task.source}: {error}."])
        except OSError as error:
            if error.filename is not None and str(error.filename) != str(task.source):
                raise
            return Tally(bad_files=[f"{task.source}: {error.strerror or error}."])
        return tally

    def _piece(self, task: FileTask, block: RowBlock, added: pa.Table, is_first: bool) -> pa.Table | pa.Buffer | bytes:
        """Returns a block's rows and the `added` columns in the format of the task's output."""
        suffix = format_suffix(task.target)
        if suffix in JSON_LINES:
            return extended_lines(block.rows, added)
        table = extended_table(block.rows, added)
        if suffix == ".parquet":
            return table
        if suffix == PART_SUFFIX:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as stream:
                stream.write_table(table)
            return sink.getvalue()
        separator = self.scorer.model.settings.data.label_separator
        style = CsvStyle(block.delimiter, self.escape_formulas, separator, self.reader.dialect.quotes)
        if not is_first:
            return style.lines(table)
        with open_bytes(task.source) as file:  # Excel needs the mark, and other programs stumble over it
            mark = BYTE_ORDER_MARK if file.read(len(BYTE_ORDER_MARK)) == BYTE_ORDER_MARK else b""
        return b"".join([mark, style.header(table), style.lines(table)])

    def _receipt_path(self, task: FileTask) -> Path:
        return self.receipts / digest(task.target.relative_to(self.receipts.parent).as_posix())


def _version(source: Path) -> list[int]:
    """Returns what shows that a file has changed, without reading it."""
    status = source.stat()
    return [status.st_size, status.st_mtime_ns]


def _codec_of(source: Path) -> str:
    from pyarrow import parquet

    metadata = parquet.read_metadata(source)
    codec = metadata.row_group(0).column(0).compression.lower() if metadata.num_row_groups else ""
    return codec if codec in ("zstd", "gzip", "brotli", "lz4") else "snappy"
