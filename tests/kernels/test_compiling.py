"""The compiled code that runs is that of the installed source, for the chosen target."""

import ast
import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lingtext import kernels
from lingtext.kernels.compiling import compiled, sources_of

PACKAGE = Path(kernels.__file__).parents[1]
CONSTANT = "FACTOR = {}\n"
MIDDLE = """
from lingtext.kernels.compiling import compiled
from lingtext.kernels.constant import FACTOR

@compiled()
def scaled(x):
    return FACTOR * x
"""
OUTER = """
from lingtext.kernels.compiling import compiled
from lingtext.kernels.jobs import floats
from lingtext.kernels.middle import (
    scaled,
)

@compiled()
def outer(x):
    return scaled(x) + 1

def job(job, task):
    floats(job, 1)[0, 0] = scaled(floats(job, 0)[0, 0])
    return True
"""
APART = "from lingtext.kernels.compiling import compiled\n@compiled()\ndef apart(x):\n    return -x\n"
CALL = "from lingtext.kernels.outer import *; from lingtext.kernels.apart import *; print(outer(10), apart(1));"
STEP = """
import jax, numpy as np
from lingtext.models.foreign import call_kernel
from lingtext.models.compilation_cache import compilation_cache
with compilation_cache():
    print(jax.jit(lambda x: call_kernel(job, [x], [x])[0])(np.ones(1, np.float32)))
print(len(apart.stats.cache_misses))
"""


@pytest.fixture
def installed(tmp_path):
    """A copy of the package with a few more kernels, and a function that runs code in it."""
    folder = shutil.copytree(PACKAGE, tmp_path / "lingtext", ignore=shutil.ignore_patterns("__pycache__")) / "kernels"
    for name, source in {"constant": CONSTANT.format(2), "middle": MIDDLE, "outer": OUTER, "apart": APART}.items():
        (folder / f"{name}.py").write_text(source)

    def run(code, **changes):
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "LINGTEXT_CACHE_DIR": f"{tmp_path}/cache", **changes}
        done = subprocess.run(
            [sys.executable, "-B", "-c", code], capture_output=True, text=True, env=environment, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        return done

    return folder, run


@pytest.mark.slow
def test_an_edit_reaches_every_kernel_and_cached_step_that_depends_on_it_and_no_other(installed, tmp_path):
    folder, run = installed
    assert run(CALL + STEP).stdout.split()[:3] == ["21", "-1", "[2.]"]
    (folder / "constant.py").write_text(CONSTANT.format(3))
    assert run(CALL + STEP).stdout.split() == ["31", "-1", "[3.]", "0"]
    assert len(list((tmp_path / "cache/compiled").iterdir())) == 1  # so the second run's step came from the cache
    assert not list(folder.rglob("__pycache__"))


@pytest.mark.slow
def test_the_key_has_the_target_and_damaged_code_is_not_run(installed, tmp_path):
    _, run = installed
    code = "from lingtext.kernels import apart, tiles; print(apart.apart(1), tiles.TILE_ROWS)"
    generic = {"LINGTEXT_KERNEL_CACHE_DIR": "", "NUMBA_CPU_NAME": "generic"}
    assert run(code, **generic).stdout == "-1 6\n"
    (file,) = tmp_path.glob("cache/kernels/*/code.pickle")
    file.write_bytes(file.read_bytes().replace(b"ELF", b"ELG"))
    again = run(code, **generic)
    assert again.stdout == "-1 6\n" and "is damaged" in again.stderr
    # This kernel has no vectors, so it runs on any processor.
    assert run(code, **generic, NUMBA_CPU_FEATURES="+avx512f").stdout == "-1 8\n"
    assert len(list(tmp_path.glob("cache/kernels/*/code.pickle"))) == 2


def test_a_kernel_runs_where_nothing_can_be_written(monkeypatch, write, caplog):
    monkeypatch.setenv("LINGTEXT_KERNEL_CACHE_DIR", "")
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", f"{write('file', '')}/cache")
    assert compiled()(lambda x: x + 1)(1) == 2
    assert "Set LINGTEXT_CACHE_DIR" in caplog.text


def test_a_closure_is_refused(tmp_path):
    with pytest.raises(TypeError, match="closure"):
        compiled()(lambda: tmp_path)


def test_a_modules_sources_include_all_that_it_imports():
    for module in pkgutil.iter_modules(kernels.__path__, "lingtext.kernels."):
        if module.name.endswith("compiling"):
            continue
        tree = ast.parse(Path(importlib.import_module(module.name).__file__).read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("lingtext")):
                assert sources_of(node.module).items() <= sources_of(module.name).items()
    assert "lingtext.kernels.lanes" in sources_of("lingtext.kernels.hashed_linear")  # by way of `counting`
    assert "lingtext.kernels.transformer" not in sources_of("lingtext.kernels.hashed_linear")
