"""Any TFDS data set as a source of rows, named `tfds:NAME[/CONFIG][:VERSION]:SPLIT`."""

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

from lingtext.core import storage
from lingtext.core.errors import UserError
from lingtext.data.corpora import CORPORA, edition
from lingtext.data.tf_import import as_numpy, import_tensorflow

_SOURCE = re.compile(r"tfds:(\w+(?:/[^:]+)?(?::[\d*]+\.[\d*]+\.[\d*]+)?):([^:\[]+(?:\[.*)?)")


def digest(source: str) -> str:
    """A data set's name fixes its rows, except that ours follow the edition in the data folder."""
    name, split = _parse(source)
    ours = re.match(r"lingtext_(\w+)", name)
    corpus = CORPORA.get(ours[1]) if ours else None
    return storage.digest(["tfds", name, split, corpus and edition(corpus)])


def read(source: str, columns: Sequence[str]) -> Iterator[list[str]]:
    """The named features of each example, in the order stored. The data set is prepared first if need be."""
    name, split = _parse(source)
    tf, tfds = _import()
    with _explained(source):
        builder = tfds.builder(name)
        with contextlib.redirect_stdout(sys.stderr):  # stdout is for results
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        dataset = builder.as_dataset(split, shuffle_files=False, read_config=in_order)

    # Sequences and images have no one string to give.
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
    for batch in as_numpy(dataset.map(select).batch(1024)):
        cells = (_strings(values, features[path]) for values, path in zip(batch, paths, strict=True))
        yield from map(list, zip(*cells, strict=True))


def _parse(source: str) -> tuple[str, str]:
    match = _SOURCE.fullmatch(source)
    if not match:
        raise UserError(f"{source} should be tfds:NAME[/CONFIG][:VERSION]:SPLIT, as in tfds:imdb_reviews:train.")
    return match[1], match[2]


def _flatten(nested: Any, prefix: str = "") -> dict[str, Any]:
    """The leaves of nested features or of an example, named like `a/b`."""
    leaves: dict[str, Any] = {}
    for name, value in nested.items():
        leaves |= _flatten(value, f"{prefix}{name}/") if hasattr(type(value), "items") else {prefix + name: value}
    return leaves


def _strings(values: Any, feature: Any) -> list[str]:
    if values.dtype == object:
        return [value.decode(errors="replace") for value in values]
    if hasattr(feature, "num_classes"):
        return ["" if value == -1 else feature.int2str(value) for value in values.tolist()]
    return [str(value) for value in values]  # the shortest digits that read back, for float32 too


@contextlib.contextmanager
def _explained(source: str) -> Iterator[None]:
    """Each builder fails in its own way, and TFDS's messages run to a list of every data set."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise UserError(f"Could not load {source}: {reason}") from error


def _import() -> tuple[ModuleType, ModuleType]:
    tf = import_tensorflow("A tfds: source needs TensorFlow. Install it.")
    import tensorflow_datasets as tfds

    import lingtext.data.builders  # noqa: F401 (registers ours, and turns off the cloud look-ups)

    return tf, tfds
