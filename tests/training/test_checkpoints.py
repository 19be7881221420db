"""A flipped bit in a checkpoint is never taken for a weight."""

import os
import random
import shutil

import jax
import numpy as np
import pytest

import lingtext
from lingtext.workdir.checkpoints import Checkpoints, latest_readable, weights_at


def state_at(step):
    return {"weights": {"table": np.full(2000, step, np.float32)}, "moments": np.full(2000, -step, np.float32)}


def history_to(step):
    return [{"step": number, "best": True} for number in range(1, step + 1)]


def flip(path, bit):
    content = bytearray(path.read_bytes())
    content[bit // 8] ^= 1 << bit % 8
    path.write_bytes(content)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    with Checkpoints(folder, 0) as checkpoints:
        for step in (1, 2):
            checkpoints.save(jax.device_put(state_at(step)), history_to(step))
    return folder


@pytest.mark.slow
def test_a_flipped_bit_in_any_file_is_found_or_harmless(saved):
    draw = random.Random(0)
    for path in sorted(path for path in (saved / "2").rglob("*") if path.is_file()):
        flip(path, bit := draw.randrange(8 * path.stat().st_size))
        found = latest_readable(saved, state_at(0))
        np.testing.assert_equal((found.state, found.history), (state_at(found.step), history_to(found.step)))
        if path.parent != saved / "2":
            assert found.step == 1
            with pytest.raises(lingtext.UserError, match=f"{path.name} is damaged"):
                weights_at(saved, 2, state_at(0)["weights"])
        flip(path, bit)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["_CHECKPOINT_METADATA", "metrics/metrics", "checksums.json"])
def test_training_goes_on_beside_an_older_checkpoint_with_damaged_records(saved, tmp_path, name):
    draw = random.Random(0)
    for number in range(int(os.environ.get("FUZZ_ROUNDS", 3))):
        folder = shutil.copytree(saved, tmp_path / str(number))
        path = folder / "1" / name
        flip(path, draw.randrange(8 * path.stat().st_size))
        with Checkpoints(folder, 2) as checkpoints:
            checkpoints.save(jax.device_put(state_at(3)), history_to(3))
        assert latest_readable(folder, state_at(0)).step == 3


def test_a_damaged_step_of_a_run_is_not_opened(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    path = max((folder / "checkpoints/softmax/32/weights").rglob("d/*"), key=os.path.getsize)
    flip(path, 4 * path.stat().st_size)
    with pytest.raises(lingtext.UserError, match="is damaged"):
        lingtext.load(folder, step=32)
