"""The second process that compiles for a first command."""

import inspect
import json
import pkgutil

import numba
import numpy as np
import pytest

from lingtext.core.parallel import at_most
from lingtext.kernels import ahead, compiling, rows
from lingtext.kernels.convolution import Pooled

LISTS = json.loads(ahead.LISTS.read_text())


def test_the_lists_name_todays_kernels():
    for name, *arguments in (call for verb in LISTS.values() for calls in verb.values() for call in calls):
        kernel = pkgutil.resolve_name(name)
        inspect.signature(getattr(kernel, "py_func", kernel)).bind(*map(ahead._parsed, arguments))


def test_types_survive_json():
    grid = np.zeros((2, 2), np.float32)
    values = [1, True, np.float32(1), (), (1, 2), (1, grid.T), np.frombuffer(b"a", np.uint8), Pooled(grid, grid[:, 0])]
    types = list(map(numba.typeof, values))
    assert list(map(ahead._parsed, json.loads(json.dumps(ahead.call_of(len, types)))[1:])) == types


@pytest.mark.slow
def test_the_second_process_starts_once_a_list_is_known_and_fills_the_cache(tmp_path, monkeypatch):
    shared, own = ["builtins:len"], ["builtins:abs"]
    counting = ["lingtext.kernels.rows:count_columns", "int32 1 C", "int64"]
    (tmp_path / "lists").write_text(json.dumps({"train": {"a": [shared, counting, own], "b": [shared]}}))
    monkeypatch.setattr(ahead, "LISTS", tmp_path / "lists")
    monkeypatch.setattr(ahead, "_children", [])
    monkeypatch.setenv("LINGTEXT_THREADS", "2")
    monkeypatch.setenv("LINGTEXT_KERNEL_CACHE_DIR", str(tmp_path))
    ahead.start("train", len), ahead.start("serve", abs)
    with at_most(1):
        ahead.start("train", abs)
    assert not ahead._children
    ahead.start("train", abs)
    ahead._children[0].process.join()
    monkeypatch.setattr(compiling, "watchers", [lambda *_: pytest.fail("the kernel was compiled again")])
    assert compiling.compiled()(rows.count_columns.py_func)(np.array([1, 1], np.int32), 2).tolist() == [0, 2]
