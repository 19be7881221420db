import re
import subprocess
import sys

import pyarrow as pa

from lingtext.core import progress


def test_a_progress_bar_leaves_the_lock_of_other_programs_bars_alone():
    code = (
        "from tqdm import tqdm; lock = tqdm.get_lock();"
        "from lingtext.core.progress import progress;"
        "assert list(progress('Counting', range(3))) == [0, 1, 2];"
        "assert tqdm.get_lock() is lock"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_redirected_progress_is_plain_lines_with_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    tables = [pa.table({"text": ["a"] * 100})] * 3
    assert list(progress.rows_progress("Reading", tables, total=200)) == tables
    lines = capsys.readouterr().err.split("\n")
    assert [re.sub(r"\d\d:\d\d", "T", line) for line in lines[1:]] == [
        "Reading: 50%, 100 of 200 in T, T left",
        "Reading: 100%, 200 of 200 in T, T left",
        "Reading: 100%, 300 of 300 in T, T left",
        "",
    ]
