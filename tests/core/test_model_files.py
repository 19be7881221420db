"""A model's files give back what was put in them, and any change to them is noticed."""

import random
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import lingtext
from lingtext.core.model_files import MODEL, WEIGHTS, mapped, quantized, read_tree, write_tree


def test_a_tree_comes_back_as_it_was(tmp_path):
    arrays = {"table": np.eye(3, dtype=np.float32).T, "a.b": np.arange(2), "a": {"b": np.array(["x", "yz"])}}
    strings = {"names": pa.array(["", "é", "b"])[1:], "gaps": pa.array(["a", None]), "empty": pa.array([], pa.string())}
    write_tree(tmp_path, {"arrays": arrays, "strings": strings, "matrix": sparse.csr_array(np.eye(2)), "x": [1, None]})
    found = read_tree(tmp_path)
    np.testing.assert_equal(found["arrays"], arrays)
    assert found["strings"] == strings and found["x"] == [1, None]
    np.testing.assert_array_equal(found["matrix"].toarray(), np.eye(2))


def test_the_weights_are_as_readable_as_any_new_file(tmp_path):
    write_tree(tmp_path, {"table": np.ones(3)}, others={"empty.txt": b""})
    assert {path.name for path in tmp_path.iterdir()} == {MODEL, WEIGHTS, "empty.txt"}
    assert (tmp_path / WEIGHTS).stat().st_mode == (tmp_path / "empty.txt").stat().st_mode


def test_a_quantised_weight_is_within_half_a_step(tmp_path):
    table = np.random.default_rng(0).normal(size=(100, 20)).astype(np.float32)
    write_tree(tmp_path, mapped({"table": table}, quantized))
    assert (np.abs(read_tree(tmp_path)["table"] - table) <= np.abs(table).max(axis=1, keepdims=True) / 254 + 1e-7).all()
    assert (tmp_path / WEIGHTS).stat().st_size < table.nbytes / 2


@pytest.mark.parametrize("name", [MODEL, WEIGHTS, "TERMS.txt"])
def test_one_flipped_bit_anywhere_is_noticed(trained, tmp_path, name):
    lingtext.load(trained).save(tmp_path / "model")
    path, choose = tmp_path / "model" / name, random.Random(0)
    content = path.read_bytes()
    # Every bit of the start, which holds the checksum and the format, or the header's length. Then any others.
    for bit in [*range(8 * 40), 8 * len(content) - 1, *choose.sample(range(8 * len(content)), 60)]:
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        with pytest.raises(lingtext.UserError, match=f"{name} is damaged"):
            lingtext.load(tmp_path / "model")


@pytest.mark.parametrize("cut", [0, 0.5, None])
@pytest.mark.parametrize("name", [MODEL, WEIGHTS])
def test_a_file_that_is_cut_off_or_missing_is_named(trained, tmp_path, name, cut):
    lingtext.load(trained).save(tmp_path / "model")
    content = (path := tmp_path / "model" / name).read_bytes()
    path.unlink() if cut is None else path.write_bytes(content[: int(cut * len(content))])
    with pytest.raises(lingtext.UserError, match=name):
        lingtext.load(tmp_path / "model")


def test_an_old_model_cannot_bring_a_pickle(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    zipfile.ZipFile(Path(__file__).parents[1] / "fixtures/format-2.zip").extractall(tmp_path)
    np.save(tmp_path / "default/heads/stack/model/0.npy", np.array([Trap()]), allow_pickle=True)
    with pytest.raises(lingtext.UserError, match=r"0\.npy is damaged"):
        lingtext.load(tmp_path / "default")
    assert not (tmp_path / "ran").exists()
