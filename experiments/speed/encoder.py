"""MiniLM from raw tweets to vectors, beside sentence-transformers on the same cores. Both compute in float32."""

import functools
import itertools
import statistics
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from experiments.common import print_table
from experiments.speed.arithmetic import arithmetic_limit
from experiments.speed.timing import in_turn, ratio
from lingtext import config as configs
from lingtext.core.parallel import cores
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.features.encoders import Pretrained
from lingtext.features.pipeline import Pipeline

_MODEL, _MAX_PIECES = "sentence-transformers/all-MiniLM-L6-v2", 128
_BATCH_SIZES = (16, 32, 128)  # the peer gets the best of these


def saved_pipeline(folder: Path) -> Pipeline:
    """Returns a pipeline of the encoder alone, loaded as for prediction, so that it caches no vector."""
    block = {"extractor": "encoder.v2", "model": _MODEL, "max_pieces": _MAX_PIECES}
    tree = {"data": {"train": "demo:train"}, "text": {"placeholders": False}, "features": {"encoder": block}}
    settings = configs.settings_of(tree)
    pipeline = Pipeline(settings.text, settings.features)
    pipeline.fit([pipeline.read([""])], Toolbox(settings).build_all(pipeline.needs))
    pipeline.save(folder / "pipeline")
    return Pipeline.load(folder / "pipeline")


def run(folder: Path, rounds: int, count: int = 500) -> None:
    # lingtext decodes HTML entities and the peer does not, which would give the two different pieces.
    texts = list(itertools.islice((text for text in Source("semeval:test").texts() if "&" not in text), count))
    torch.set_num_threads(cores())
    pipeline, peer = saved_pipeline(folder), SentenceTransformer(_MODEL, device="cpu")
    peer.max_seq_length = _MAX_PIECES

    def ours(texts: list[str]) -> np.ndarray:
        return pipeline.transform(pipeline.read(texts))["encoder"]

    theirs = functools.partial(peer.encode, show_progress_bar=False)
    few = texts[: count // 10]
    difference = np.abs(ours(few) - theirs(few)).max()
    rivals = {str(size): lambda _, size=size: theirs(texts, batch_size=size) for size in _BATCH_SIZES}
    batch = in_turn(rivals | {"ours": lambda _: ours(texts)}, rounds)
    best = min(rivals, key=lambda size: statistics.median(batch[size]))
    singly = in_turn(
        {"peer": lambda _: [theirs([text]) for text in few], "ours": lambda _: [ours([text]) for text in few]}, rounds
    )
    cases = [
        (f"{len(texts):,} tweets at once (the peer in batches of {best})", len(texts), batch[best], batch["ours"]),
        ("one tweet at a time", len(few), singly["peer"], singly["ours"]),
    ]
    rows = [
        [name, *(number / statistics.median(each) for each in seconds), ratio(*seconds)]
        for name, number, *seconds in cases
    ]
    print_table(["MiniLM, texts a second", "sentence-transformers", "lingtext", "ratio"], rows)
    print(f"\nThe unit vectors differ by at most {difference:.0e}.")

    encoder = pipeline.extractors["encoder"]
    assert isinstance(encoder, Pretrained)
    shape, lengths = encoder.state["architecture"], (encoder.pieces(pipeline.read(texts)) >= 0).sum(axis=1)
    per_piece = 4 * shape["size"] + 2 * shape["inner"] + 2 * lengths  # times the size: the linear layers and attention
    operations = 2 * shape["layers"] * shape["size"] * float(lengths @ per_piece)
    reached, limit = operations / statistics.median(batch["ours"]) / 1e9, arithmetic_limit(rounds) / 1e9
    print(f"A tweet has {lengths.mean():.0f} pieces. lingtext reaches {reached:.0f} of at most {limit:.0f} GFLOP/s.")
