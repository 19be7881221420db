"""Reads any TFDS data set as a source of rows, named `tfds:NAME[/CONFIG][:VERSION]:SPLIT`."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lingtext.core import storage
from lingtext.core.errors import UserError
from lingtext.data.corpora import CORPORA, edition
from lingtext.data.tf_import import as_numpy, import_tensorflow
from lingtext.text.cells import repaired

if TYPE_CHECKING:
    import tensorflow_datasets

_SOURCE = re.compile(r"tfds:(\w+(?:/[^:]+)?(?::[\d*]+\.[\d*]+\.[\d*]+)?):([^:\[]+(?:\[.*)?)")


def digest(source: str) -> str:
    """Returns a fingerprint of the source's name and, for lingtext's own data sets, of the edition on this machine."""
    name, split = _parse(source)
    ours = re.match(r"lingtext_(\w+)", name)
    corpus = CORPORA.get(ours[1]) if ours else None
    return storage.digest(["tfds", name, split, corpus and edition(corpus)])


def read(source: str, columns: Sequence[str]) -> Iterator[list[str]]:
    """Yields the named features of each example as strings, in stored order. Prepares the data set if need be."""
    name, split = _parse(source)
    tf = import_tensorflow("A tfds: source needs TensorFlow. Install it.")
    import tensorflow_datasets as tfds

    import lingtext.data.builders  # noqa: F401 (registers lingtext's data sets)

    with _explained(source), tf.device("CPU"):
        builder = tfds.builder(name)
        with contextlib.redirect_stdout(sys.stderr):  # TFDS prints its progress, and stdout is for results
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        dataset = builder.as_dataset(split, shuffle_files=False, read_config=in_order)

    # Only scalar features can be a cell, which rules out sequences and images.
    features = {
        path: feature
        for path, feature in _flatten(builder.info.features).items()
        if isinstance(feature, tfds.features.Tensor) and feature.shape == ()
    }
    supervised = dict(zip(("text", "label"), builder.info.supervised_keys or (), strict=False))
    paths = [column if column in features else str(supervised.get(column)) for column in columns]
    for column, path in zip(columns, paths, strict=True):
        if path not in features:
            raise UserError(f"{source} has no text, class or number {column!r}. It has {', '.join(sorted(features))}.")

    select = tf.autograph.experimental.do_not_convert(lambda example: tuple(_flatten(example)[path] for path in paths))
    with tf.device("CPU"):
        batches = as_numpy(dataset.map(select).batch(1024))
    for batch in batches:
        cells = (_strings(values, features[path]) for values, path in zip(batch, paths, strict=True))
        yield from map(list, zip(*cells, strict=True))


def _parse(source: str) -> tuple[str, str]:
    match = _SOURCE.fullmatch(source)
    if not match:
        raise UserError(f"{source} should be tfds:NAME[/CONFIG][:VERSION]:SPLIT, as in tfds:imdb_reviews:train.")
    return match[1], match[2]


def _flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the leaves of nested features or of a nested example, by paths such as `a/b`."""
    leaves: dict[str, Any] = {}
    for name, value in nested.items():
        leaves |= _flatten(value, f"{prefix}{name}/") if hasattr(type(value), "items") else {prefix + name: value}
    return leaves


def _strings(values: np.ndarray, feature: tensorflow_datasets.features.FeatureConnector) -> list[str]:
    """Converts a batch of one feature to strings. A class becomes its name, and the unknown class -1 becomes ""."""
    if values.dtype == object:
        return [repaired(value, "A TFDS data set") for value in values]
    if hasattr(feature, "num_classes"):
        return ["" if value == -1 else feature.int2str(value) for value in values.tolist()]
    return [str(value) for value in values]  # the shortest digits that read back, for float32 too


@contextlib.contextmanager
def _explained(source: str) -> Iterator[None]:
    """Reports any failure of TFDS as a one-line UserError. Its own messages can list every data set."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise UserError(f"Could not load {source}: {reason}") from error
