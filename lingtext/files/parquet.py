"""Reads every column of a Parquet file as strings."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.limits import check_expansion
from lingtext.files.packed import opened
from lingtext.files.rows import resized, rows_of
from lingtext.files.table import BLOCK_ROWS, Dialect, RowStream, as_cell_or_none, has_columns


def read(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads a file a few rows at a time, and raises once their text is too large for the size of the file."""
    from pyarrow import parquet

    with opened(name, "Parquet") as file:
        table, packed = parquet.ParquetFile(file), Path(name).stat().st_size
        declared = sum(table.metadata.row_group(i).total_byte_size for i in range(table.num_row_groups))
        check_expansion(name, packed, declared)
        header, class_labels = table.schema_arrow.names, _class_labels(table.schema_arrow)
    partitions = {
        column: value
        for column, value in _partitions(name).items()
        if has_columns(columns, [column]) and not has_columns(header, [column])
    }
    header += partitions

    def tables() -> Iterator[pa.Table]:
        unpacked = 0  # a repeated text is stored once, so the declared sizes do not bound what the rows hold
        with opened(name, "Parquet") as file:
            for batch in parquet.ParquetFile(file).iter_batches(256):
                cells = [as_strings(column, name) for column in batch.columns]
                for i in class_labels:
                    cells[i] = pc.if_else(pc.equal(cells[i], "-1"), None, cells[i])
                cells += [pa.repeat(pa.scalar(value, pa.string()), len(batch)) for value in partitions.values()]
                check_expansion(name, packed, unpacked := unpacked + sum(column.nbytes for column in cells))
                yield pa.table(cells, header)

    blocks = ([column.combine_chunks() for column in table.columns] for table in resized(tables(), BLOCK_ROWS))
    return RowStream(header, rows_of(tables()), blocks)


def _partitions(name: str) -> dict[str, str | None]:
    """Returns the columns that pandas or Spark moves into the names of folders, as in `label=spam/0.parquet`."""
    pairs = (folder.split("=", 1) for folder in Path(name).parent.parts if "=" in folder)
    return {column: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for column, value in pairs}


def _class_labels(schema: pa.Schema) -> list[int]:
    """Returns the positions of Hugging Face's `ClassLabel` columns, in which -1 stands for no label."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    described = [features.get(column) for column in schema.names]
    return [
        i for i, feature in enumerate(described) if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    ]


def as_strings(column: pa.Array, name: str) -> pa.Array:
    """Returns a column of the file `name` as the strings that a CSV would hold, with its nulls."""
    if pa.types.is_integer(column.type) or column.type in (pa.string(), pa.large_string()):
        column.validate(full=True)  # Arrow does not check a file's UTF-8 as it reads
        return column.cast(pa.string())
    if getattr(column.type, "unit", "") == "ns":  # pandas writes nanoseconds, which Python's times cannot hold
        is_date = pa.types.is_timestamp(column.type)
        kind = pa.duration if pa.types.is_duration(column.type) else pa.time64
        column = column.cast(pa.timestamp("us", column.type.tz) if is_date else kind("us"), safe=False)
    return pa.array([as_cell_or_none(value, name) for value in column.to_pylist()], pa.string())
