import errno
import gzip
import resource

import numpy as np
import pyarrow as pa
import pytest

from lingtext import UserError
from lingtext.core.storage import format_suffix, open_bytes, replacing, save_state, write_json
from lingtext.files.sizes import estimated_rows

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
