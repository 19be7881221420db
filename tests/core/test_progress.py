import re
import subprocess
import sys

import pyarrow as pa

from lingtext.config import settings_of
from lingtext.core import progress
from lingtext.data.splits import read_splits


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


def test_the_bar_of_each_split_has_a_total(write, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    train = write("a.csv", "text,label\n" + "".join(f"tea {i},{i % 2}\n" for i in range(100)))
    texts, labels = write("texts", "tea\npie\n"), write("labels", "0\n1\n")
    documents = write("documents/a.txt", "one text\nof three\nlines\n").parent
    data = {"train": str(train), "test": f"{texts},label={labels}", "predict": str(documents)}
    for name, tables in read_splits(settings_of({"data": data})).items():
        list(progress.rows_progress(name, tables))
    totals = re.findall(r"(\w+): 100%, \S+ of (\S+)", capsys.readouterr().err)
    assert {name: float(total) for name, total in totals} == {"train": 90, "dev": 10, "test": 2, "predict": 1}


def test_a_terminal_shows_a_bar_of_few_steps_before_the_first_ends(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    passes = progress.Passes("Fitting", "abc", 3)
    for _ in range(2):
        items = iter(passes)
        assert "0/3" in capsys.readouterr().err and list(items) == ["a", "b", "c"]
