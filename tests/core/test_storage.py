import contextlib
import errno
import gc
import gzip
import io
import os
import resource
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from lingtext import UserError
from lingtext.commands.terminal import show
from lingtext.core.model_files import WEIGHTS, write_tree
from lingtext.core.storage import format_suffix, open_bytes, replacing, save_state, write_json
from lingtext.files.rows import Spool
from lingtext.files.sizes import estimated_rows
from lingtext.files.writers import write_table

LINES = b"".join(b"line %d\n" % (number * 7919 % 1_000_003) for number in range(400_000))


def test_zstd_is_read_across_frames_and_can_be_rewound(write):
    packed = pa.compress(LINES, "zstd", asbytes=True)
    with open_bytes(write("a.txt.zst", packed * 2)) as file:
        assert file.read(3_000_000) == LINES[:3_000_000]
        file.seek(0)
        assert file.read() == LINES * 2
    with pytest.raises(UserError, match="cut.zst is a damaged zstd"), open_bytes(write("cut.zst", packed[:-9])) as file:
        file.read()
    assert list(map(format_suffix, ["a.b.CSV", "a.jsonl.ZST", "a.gz"])) == [".csv", ".jsonl", ""]


def test_a_name_of_the_greatest_length_is_written(tmp_path):
    write_json(path := tmp_path / ("é" * 125 + ".json"), 1)
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_names_the_file_and_the_cause(tmp_path):
    with pytest.raises(FileNotFoundError) as failure, replacing(tmp_path / "absent/a.csv") as draft:
        draft.touch()
    assert failure.value.filename == f"{tmp_path}/absent/a.csv"

    writes = {
        "a.json": lambda: write_json(tmp_path / "a.json", "x" * 3_000_000),
        "0.npy": lambda: save_state(tmp_path, {"values": np.zeros(300_000)}),
        "0.arrow": lambda: save_state(tmp_path, {"values": pa.array(np.zeros(300_000))}),
        WEIGHTS: lambda: write_tree(tmp_path, {"values": np.zeros(300_000)}),
    }
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for name, failing in writes.items():
        with pytest.raises(OSError, match="too large") as failure:
            try:
                resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
                failing()
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert failure.value.filename == f"{tmp_path}/{name}" and failure.value.errno in (errno.EFBIG, errno.ENOSPC)


def test_rows_are_estimated_from_the_start_of_a_few_files(write):
    for name, content in {"txt": LINES, "txt.gz": gzip.compress(LINES, 1), "csv": b'"two\nlines"\n' * 400_000}.items():
        paths = [write(f"{number}.{name}", content) for number in range(4)]
        assert estimated_rows(paths) == pytest.approx(1_600_000, rel=0.1)
    assert estimated_rows([write("damaged.gz", "text\n")]) is estimated_rows([]) is None


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no device that is always full")
@pytest.mark.filterwarnings("error")
def test_a_full_disk_is_reported_once_for_a_workbook_a_spool_and_standard_output(tmp_path, monkeypatch):
    table = pa.table({"text": ["tea"]})
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space.*a.xlsx'"):
        patch.setattr(Path, "write_bytes", lambda _, content, write=Path.write_bytes: write(Path("/dev/full"), content))
        write_table(tmp_path / "a.xlsx", "predict", iter([table]))
    with monkeypatch.context() as patch, pytest.raises(OSError, match=f"No space.*{tmp_path.name}"):
        patch.setattr("tempfile.TemporaryFile", lambda dir: open("/dev/full", "wb"))  # noqa: SIM115
        patch.setattr("lingtext.files.rows._MOST_HELD", 0)
        Spool(tmp_path, [table])
    with (
        io.TextIOWrapper(io.FileIO("/dev/full", "w")) as full,
        contextlib.redirect_stdout(full),
        pytest.raises(OSError, match="No space.*standard output"),
    ):
        show("tea")
    gc.collect()  # a file that was left open would fail again now


def test_a_spool_gives_its_tables_in_order_from_memory_and_from_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("lingtext.files.rows._MOST_HELD", 100)
    tables = [pa.table({"text": ["tea" * size]}) for size in (1, 2, 50, 1)]
    spool = Spool(tmp_path, tables)
    assert list(spool) == list(spool) == tables and (spool.rows, len(spool._held)) == (4, 2)
    assert list(spool.drained()) == tables and not spool._held
