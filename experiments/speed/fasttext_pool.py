"""Scores a folder of JSON Lines or Parquet files with fastText in a process pool, as corpus filters do.

python -m experiments.speed.fasttext_pool MODEL INPUT OUTPUT PROCESSES

It is written for speed: the model is loaded once before the fork, texts go to it in batches, a line of JSON is
extended in place of being written again, and gzip goes through ISA-L.
"""

import functools
import itertools
import json
import multiprocessing
import sys
from pathlib import Path
from typing import Any

from isal import igzip

_BATCH = 1000
_GZIP_LEVEL = 2  # as in lingtext


def as_line(text: str) -> str:
    """Does the least that fastText needs. It is not charged for the normalising that its authors advise."""
    return text.replace("\n", " ") + "\n"


@functools.cache
def _model(path: str) -> Any:
    import fasttext

    return fasttext.load_model(path).f  # the compiled class, since its wrapper fails under NumPy 2


def _predictions(model: str, texts: list[str]) -> tuple[list[str], list[float]]:
    labels, probabilities = _model(model).multilinePredict(list(map(as_line, texts)), 1, 0.0, "strict")
    return [row[0].removeprefix("__label__") for row in labels], [float(row[0]) for row in probabilities]


def _score_lines(model: str, source: Path, target: Path) -> None:
    opened: Any = functools.partial(igzip.open, compresslevel=_GZIP_LEVEL) if source.suffix == ".gz" else open
    with opened(source, "rb") as lines, opened(target, "wb") as output:
        while batch := list(itertools.islice(lines, _BATCH)):
            labels, probabilities = _predictions(model, [json.loads(line)["text"] for line in batch])
            rows = zip((line[:-2] for line in batch), map(str.encode, labels), probabilities, strict=True)
            output.write(b"".join(b'%s, "predicted_label": "%s", "probability": %f}\n' % row for row in rows))


def _score_parquet(model: str, source: Path, target: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    file = parquet.ParquetFile(source)
    schema = pa.schema([*file.schema_arrow, ("predicted_label", pa.string()), ("probability", pa.float64())])
    with parquet.ParquetWriter(target, schema) as writer:
        for batch in file.iter_batches(10 * _BATCH, use_threads=False):
            writer.write(pa.record_batch([*batch.columns, *_predictions(model, batch["text"].to_pylist())], schema))


if __name__ == "__main__":
    model, inputs, output, processes = sys.argv[1], sorted(Path(sys.argv[2]).iterdir()), Path(sys.argv[3]), sys.argv[4]
    output.mkdir()
    _model(model)
    with multiprocessing.get_context("fork").Pool(int(processes)) as pool:
        score = _score_parquet if inputs[0].suffix == ".parquet" else _score_lines
        pool.starmap(score, [(model, path, output / path.name) for path in inputs], chunksize=1)
