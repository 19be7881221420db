"""Runs the JavaScript runtime in Node."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import lingtext

PACKAGE = Path(__file__).parents[1] / "packaging/js"


def run(*command, **options):
    if not shutil.which(command[0]):
        pytest.fail(
            "These tests need Node 20 or later, with npm. Get it from https://nodejs.org or as a system package."
        )
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def ask(folder, **request):
    """Returns the predictions for `inputs`, the words of each of `words`, or a dict with the `error`."""
    return json.loads(run("node", PACKAGE / "test/run.mjs", input=json.dumps({"folder": str(folder), **request})))


def assert_same(theirs, ours):
    assert isinstance(theirs, list), theirs
    for their, our in zip(theirs, ours, strict=True):
        assert their.keys() == our.keys()
        for key, value in our.items():
            is_numbers = key in ("probabilities", "value") and value is not None
            assert their[key] == (pytest.approx(value, abs=1e-4) if is_numbers else value)


def check_predictions(folder, inputs, top_k=None, threshold=None):
    options = {key: value for key, value in {"topK": top_k, "threshold": threshold}.items() if value is not None}
    ours = lingtext.load(folder).predictions(inputs, top_k=top_k, threshold=threshold)
    assert_same(ask(folder, inputs=inputs, options=options), ours)
