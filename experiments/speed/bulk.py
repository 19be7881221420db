"""Bulk scoring with a `fast` model, beside fastText in a process pool, on documents of 2 KB.

Each document joins AG News test stories of one class. Both rivals are whole processes that use every core, and both
write each input row back with a label and a probability.
"""

import collections
import gzip
import json
import random
import shutil
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from pyarrow.json import read_json

from experiments.common import print_table
from experiments.speed import fasttext_pool, peer_programs
from experiments.speed.timing import python, ratio
from lingtext.core.parallel import cores
from lingtext.data.sources import Source

_FORMATS = ("jsonl", "parquet", "jsonl.gz")
_DOCUMENT_BYTES, _FILES = 2048, 8


def run(folder: Path, rounds: int, documents: int = 240_000) -> None:
    _train(folder)
    _write_documents(folder, documents)
    rows = []
    for form in _FORMATS:
        source, output = folder / form, folder / "output"
        commands = {
            "fast": ["lingtext.main", "predict", f"--workdir={folder}/run", f"--input={source}", f"--output={output}"],
            "fastText": [fasttext_pool.__name__, f"{folder}/peer.bin", str(source), str(output), str(cores())],
        }
        seconds, gigabytes, accuracy = collections.defaultdict[str, list[float]](list), {}, {}
        for number in range(rounds + (form == _FORMATS[0])):  # the very first round compiles, and is not counted
            for name, command in commands.items():
                shutil.rmtree(output, ignore_errors=True)
                taken, gigabytes[name], _ = python("-m", *command)
                seconds[name] = [*seconds[name], taken][-rounds:]
                if not number:
                    accuracy[name] = _accuracy(output, form, documents)
        speeds = [f"{documents / median(seconds[name]):,.0f}" for name in commands]
        rows.append([form, *speeds, ratio(seconds["fastText"], seconds["fast"]), gigabytes["fast"], *accuracy.values()])
    header = ["documents a second", "`fast`", "fastText", "ratio", "`fast`'s peak GB", "its accuracy", "fastText's"]
    print_table(header, rows)


def _train(folder: Path) -> None:
    python("-m", "lingtext.main", "--config=fast", "--train=ag_news:train", f"--workdir={folder}/run")
    lines = (f"__label__{label} {fasttext_pool.as_line(text)}" for text, label in Source("ag_news:train").rows())
    (folder / "train.txt").write_text("".join(lines), "utf-8")
    peer_programs.train_fasttext(f"{folder}/train.txt", thread=cores()).save_model(f"{folder}/peer.bin")


def _write_documents(folder: Path, count: int) -> None:
    stories, draws = collections.defaultdict(list), random.Random(0)
    for text, label in Source("ag_news:test").rows():
        stories[label].append(text)
    for form in _FORMATS:
        (folder / form).mkdir()
    for file in range(_FILES):
        records = []
        for number in range(file, count, _FILES):
            label = draws.choice(sorted(stories))
            text = "\n".join(draws.choices(stories[label], k=16))[:_DOCUMENT_BYTES]
            records.append({"id": number, "url": f"https://example.org/{number}", "text": text, "topic": label})
        lines = "".join(json.dumps(record) + "\n" for record in records).encode()
        (folder / f"jsonl/{file}.jsonl").write_bytes(lines)
        (folder / f"jsonl.gz/{file}.jsonl.gz").write_bytes(gzip.compress(lines, 1))
        parquet.write_table(pa.Table.from_pylist(records), folder / f"parquet/{file}.parquet")


def _accuracy(output: Path, form: str, documents: int) -> float:
    """Returns the percentage of the documents that have their right label in the output."""
    read = parquet.read_table if form == "parquet" else read_json
    tables = (read(path) for path in output.glob(f"*.{form}"))
    return 100 * sum(pc.sum(pc.equal(table["topic"], table["predicted_label"])).as_py() for table in tables) / documents
