"""A program that reads data through lingtext finds the process-wide settings as it left them."""

import csv
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest

from lingtext.data import tf_import
from lingtext.data.corpora import CORPORA
from lingtext.data.sources import Source

LONG = "word " * 40_000 + "end"


@pytest.mark.slow
def test_importing_leaves_the_csv_limit_and_the_environment_alone():
    code = """
import csv, os, pyarrow.compute, scipy.sparse, numba
before = csv.field_size_limit(), dict(os.environ)
import lingtext.config, lingtext.data.pretrained, lingtext.data.sources
assert (csv.field_size_limit(), dict(os.environ)) == before
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_long_cells_are_read_in_threads_while_the_programs_csv_limit_holds(write, tmp_path, monkeypatch):
    path = write("long.csv", "text, label\n" + f"{LONG}, x\n" * 3)  # the spaces keep it from Arrow's parser
    monkeypatch.setenv("LINGTEXT_DATA_DIR", str(tmp_path / "data"))
    for split in ("train", "test"):
        write(f"data/zhang/yelp_review_full_csv/{split}.csv", f"5,{LONG}\n" * 3)

    def read(rows):
        return [(text == LONG, csv.field_size_limit()) for text, _ in rows]

    original = csv.field_size_limit(10)
    try:
        with ThreadPoolExecutor(3) as pool:
            readers = [Source(str(path)).rows(), Source(str(path)).rows(), CORPORA["yelp_review_full"].read("test")]
            assert list(pool.map(read, readers)) == [[(True, 10)] * 3] * 3
        with pytest.raises(csv.Error, match="field limit"):
            next(csv.reader([LONG]))
    finally:
        csv.field_size_limit(original)


@pytest.mark.filterwarnings("error")
def test_a_workbook_is_read_quietly_and_leaves_no_warning_filter(tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "label"), *[("tea", "x")] * 70, (1e15, "x")]:
        book.active.append(row)
    book.active["A72"].number_format = "yyyy-mm-dd"  # openpyxl warns that this is no date
    book.save(tmp_path / "book.xlsx")
    before = list(warnings.filters)
    assert [warnings.filters == before for _ in Source(str(tmp_path / "book.xlsx")).rows()] == [True] * 71


@pytest.mark.parametrize(("given", "level"), [("1", "3"), ("0", "0")], ids=["JAX's default", "the user's"])
def test_tensorflow_loads_quietly_and_its_settings_are_left_alone(given, level, write, tmp_path, monkeypatch):
    # This stand-in has no `config`, so an attempt to hide devices would fail.
    write("tensorflow.py", "import os\nENVIRONMENT = dict(os.environ)\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorflow", None)  # so that the real entry, or its absence, is restored
    del sys.modules["tensorflow"]
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", given)
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    before = dict(os.environ)
    loaded_with = tf_import.import_tensorflow("").ENVIRONMENT
    assert (loaded_with["TF_CPP_MIN_LOG_LEVEL"], loaded_with["TF_ENABLE_ONEDNN_OPTS"]) == (level, "0")
    assert dict(os.environ) == before


@pytest.mark.slow
def test_the_hubs_usage_reports_are_off_and_the_environment_is_left_alone(tmp_path):
    pytest.importorskip("huggingface_hub")
    code = """
import contextlib, os
from lingtext.data.pretrained import encoder_files
with contextlib.suppress(ValueError):
    encoder_files("some/encoder")
from huggingface_hub import constants
print(constants.HF_HUB_DISABLE_TELEMETRY, "HF_HUB_DISABLE_TELEMETRY" in os.environ)
"""
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name and "TRACK" not in name}
    environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=environment) == "True False\n"
