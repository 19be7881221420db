"""Reads and writes Parquet. The rows keep their types, and only the columns that are asked for become strings."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError
from lingtext.core.limits import check_expansion
from lingtext.core.stores import path_of
from lingtext.files.packed import opened
from lingtext.files.table import BLOCK_ROWS, Block, Dialect, Parse, RowStream, as_cell_or_none, positions

_BLOCK_BYTES, _ROW_GROUP_BYTES = 1 << 21, 1 << 25
# A repeated text is stored once, so rows can be far larger than the file declares. Only a few are unpacked at a time.
_ROWS_AT_A_TIME = 512
# Spark reads only the columns that this entry of the metadata lists, and so would not see any that are added.
_SPARK_COLUMNS = b"org.apache.spark.sql.parquet.row.metadata"


def read(name: str, columns: Sequence[str], dialect: Dialect) -> RowStream:
    """Reads a file a few rows at a time, and raises once their text is too large for the size of the file."""
    from pyarrow import parquet

    # With a buffer, and without reading ahead, memory does not depend on the size of the row groups. Spark's INT96
    # times are read as microseconds, as Spark reads them, since nanoseconds reach only from 1677 to 2262.
    reader = functools.partial(
        parquet.ParquetFile, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )
    with opened(name, "Parquet") as file:
        content, packed = reader(file), path_of(name).stat().st_size
        groups = list(map(content.metadata.row_group, range(content.num_row_groups)))
        check_expansion(name, packed, sum(group.total_byte_size for group in groups))
        fields = map(_in_utc, content.schema_arrow, content.metadata.schema.to_arrow_schema())
        metadata = {key: value for key, value in (content.schema_arrow.metadata or {}).items() if key != _SPARK_COLUMNS}
        schema = pa.schema(fields, metadata or None)
    found = positions(name, schema.names, columns)

    def parse(batches: list[pa.RecordBatch], rows_before: int) -> Block:
        table = pa.Table.from_batches(batches, content.schema_arrow).combine_chunks()
        table = table.replace_schema_metadata(schema.metadata) if table.schema == schema else table.cast(schema)
        wanted = cells_of(table.select(found), name)
        return Block(table, wanted, lambda row: f"{name}, row {rows_before + row + 1}", {})

    def blocks() -> Iterator[Parse]:
        batches, rows_before, rows, size_before, size = [], 0, 0, 0, 0
        with opened(name, "Parquet") as file:
            for batch in reader(file).iter_batches(_ROWS_AT_A_TIME, use_threads=False):
                batches.append(batch)
                rows, size = rows + len(batch), size + batch.get_total_buffer_size()
                check_expansion(name, packed, size)
                if rows - rows_before >= BLOCK_ROWS or size - size_before >= _BLOCK_BYTES:
                    yield functools.partial(parse, batches, rows_before)
                    batches, rows_before, size_before = [], rows, size
        yield functools.partial(parse, batches, rows_before)

    codec = groups[0].column(0).compression.lower() if groups else ""
    codec = codec if codec in ("zstd", "gzip", "brotli", "lz4") else "snappy"
    return RowStream(name, schema.names, blocks(), compression=codec)


def _in_utc(field: pa.Field, by_default: pa.Field) -> pa.Field:
    """Marks a field's INT96 times as UTC, or Spark would read them back as another type, in local time.

    They are the times whose unit differs from that in the field as pyarrow reads it `by_default`.
    """
    kind, usual = field.type, by_default.type
    if kind == pa.timestamp("us") and usual == pa.timestamp("ns"):
        return field.with_type(pa.timestamp("us", "UTC"))
    if pa.types.is_struct(kind) and pa.types.is_struct(usual):
        return field.with_type(pa.struct(map(_in_utc, kind, usual)))
    if pa.types.is_list(kind) and pa.types.is_list(usual):
        return field.with_type(pa.list_(_in_utc(kind.value_field, usual.value_field)))
    return field


def cells_of(table: pa.Table, name: str) -> list[pa.Array]:
    """Returns each column as strings. In a `ClassLabel` column of Hugging Face, -1 stands for no label."""
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    cells = [as_strings(column, name) for column in table.columns]
    for i, feature in enumerate(map(features.get, table.column_names)):
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            cells[i] = pc.if_else(pc.equal(cells[i], "-1"), None, cells[i])
    return cells


def as_strings(chunks: pa.ChunkedArray, name: str) -> pa.Array:
    """Returns a column of the file `name` as the strings that a CSV would hold, with its nulls."""
    column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    try:
        if pa.types.is_integer(column.type) or column.type in (pa.string(), pa.large_string(), pa.string_view()):
            column.validate(full=True)  # Arrow does not check a file's UTF-8 as it reads
            return column.cast(pa.string())
        if getattr(column.type, "unit", "") == "ns":  # pandas writes nanoseconds, which Python's times cannot hold
            is_date = pa.types.is_timestamp(column.type)
            kind = pa.duration if pa.types.is_duration(column.type) else pa.time64
            column = column.cast(pa.timestamp("us", column.type.tz) if is_date else kind("us"), safe=False)
        return pa.array([as_cell_or_none(value, name) for value in column.to_pylist()], pa.string())
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise UserError(f"{name} has a column of {column.type} that cannot be read as text: {error}.") from None


def write(path: Path, tables: Iterator[pa.Table], compression: str = "snappy") -> None:
    """Writes one or more tables that have one schema, in row groups of about 32 MB."""
    from pyarrow import parquet

    group = [next(tables)]
    with path.open("wb") as file, parquet.ParquetWriter(file, group[0].schema, compression=compression) as writer:
        size = group[0].nbytes
        for table in filter(len, tables):
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
            group.append(table)
            size += table.nbytes
        writer.write_table(pa.concat_tables(group))
