"""The cache's size, its clearing, and machines on which it cannot be written."""

import os
import random
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import lingtext
from lingtext.core.cache import cache_dir, cached_folder, cached_state, growing_folder
from lingtext.core.storage import digest


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("LINGTEXT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("LINGTEXT_MAX_CACHE_GB", "3.5e-6")
    return tmp_path


def use(name, size=1000):
    return cached_folder("stores", digest(name), lambda folder: (folder / "rows").write_bytes(bytes(size)))


def kept(root, names):
    return [name for name in names if (root / "stores" / digest(name)).exists()]


def test_the_most_recently_used_entries_are_kept(root):
    draw, order = random.Random(0), []
    for moment in range(60):
        name = draw.choice("abcdef")
        os.utime(use(name) / "checksum", (moment, moment))  # the file system's clock may not have ticked
        order = [name, *(other for other in order if other != name)][:3]
        assert kept(root, "abcdef") == sorted(order)
    assert len(list((root / "stores").glob("*.lock"))) == 3


def test_a_use_is_recorded(root):
    os.utime(marker := use("a") / "checksum", (1, 1))
    use("a")
    assert marker.stat().st_mtime > 1


def test_an_entry_past_the_limit_lasts_while_it_is_used_and_evicts_nothing(root):
    use("small")
    huge = use("huge", 9000)
    use("other")
    assert kept(root, ["small", "huge", "other"]) == ["small", "huge", "other"]
    del huge
    use("last")
    assert kept(root, ["small", "huge", "other", "last"]) == ["small", "other", "last"]


def test_clearing_spares_what_is_in_use(root):
    state = cached_state("vectors", digest(1), lambda: {"table": {"rows": np.ones(9)}})
    parts = growing_folder("encodings", digest(2))
    (parts / "part").write_text("rows")

    def build(folder):
        (folder / "rows").write_text("rows")
        assert set(lingtext.cache(clear=True).sizes) == {"vectors", "encodings", "stores"}

    assert (cached_folder("stores", digest(3), build) / "rows").exists()
    del state, parts
    assert lingtext.cache(clear=True).sizes == {}


@pytest.mark.slow
def test_clearing_spares_what_another_process_uses(root):
    use("a")
    code = f"from lingtext.core.cache import *; a = cached_folder('stores', {digest('a')!r}, None); input('ready\\n')"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert lingtext.cache(clear=True).sizes == {"stores": 1000}
        process.kill()
    assert lingtext.cache(clear=True).freed == 1000


def test_clearing_removes_only_the_caches_own_files(root, write, cli):
    names = ["notes.txt", "stores/mine.csv", "stores/run/checksum", f"stores/{digest(0)}/mine", "compiled/a-cache"]
    names += ["data/train.csv", f"downloads/{digest(0)}-corpus.zip", f"kernels/{digest(0)}", f"src/{digest(0)}.part/a"]
    mine = {write(name, "mine") for name in names}
    use("a")
    write(f"compiled/jit_step-{'0' * 64}-cache", "step")

    def killed(folder):
        (folder / "half").write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder("stores", digest("b"), killed, resumes=True)
    assert lingtext.cache() == (root, {"compiled": 4, "stores": 1004}, 3500, 8, 0)
    status, out, _ = cli("cache")
    assert status == 0 and str(root) in out and "stores" in out
    assert "stores" not in cli("cache", "--clear")[1]
    assert {path for path in root.rglob("*") if path.is_file()} == mine


def test_a_wrong_limit_is_named(root, monkeypatch, cli):
    monkeypatch.setenv("LINGTEXT_MAX_CACHE_GB", "10GB")
    assert "LINGTEXT_MAX_CACHE_GB is '10GB'" in cli("cache")[2]


def test_without_a_writable_home_the_cache_is_a_private_temporary_folder(tmp_path, write, monkeypatch):
    monkeypatch.delenv("LINGTEXT_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(write("home", "not a folder")))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spare = cache_dir()
    assert spare.parent == tmp_path and use("a").is_relative_to(spare)
    spare.chmod(0o777)
    with pytest.raises(lingtext.UserError, match="Set LINGTEXT_CACHE_DIR"):
        use("a")
