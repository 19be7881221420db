"""MiniLM from raw tweets to vectors, beside ONNX Runtime with int8 weights and sentence-transformers, on equal cores.

The peers get texts sorted by length, in batches of the size that suits them best. The cosine is to the vectors of
sentence-transformers, which computes in float32.
"""

import functools
import itertools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

from experiments.common import print_table
from experiments.speed.timing import in_turn, ratio
from lingtext import config as configs
from lingtext.core.parallel import cores
from lingtext.data.sources import Source
from lingtext.extraction.tools import Toolbox
from lingtext.features.pipeline import Pipeline

_MODEL, _MAX_PIECES = "sentence-transformers/all-MiniLM-L6-v2", 128
_ONNX_MODEL, _BATCH_SIZES = "Xenova/all-MiniLM-L6-v2", (8, 16, 32, 128)


def ours(folder: Path, dtype: str) -> Callable[[list[str]], np.ndarray]:
    """Returns the vectors of a pipeline of the encoder alone, loaded as for prediction, so that it caches no vector."""
    block = {"extractor": "encoder", "model": _MODEL, "max_pieces": _MAX_PIECES, "dtype": dtype}
    tree = {"data": {"train": "demo:train"}, "text": {"placeholders": False}, "features": {"encoder": block}}
    settings = configs.settings_of(tree)
    pipeline = Pipeline(settings.text, settings.features)
    pipeline.fit([pipeline.read([""])], Toolbox(settings).build_all(pipeline.needs))
    pipeline.save(folder / "pipeline")
    loaded = Pipeline.load(folder / "pipeline")
    return lambda texts: loaded.transform(loaded.read(texts))["encoder"]


def onnx_runtime(tokenizer: Any) -> Callable[..., np.ndarray]:
    """Returns the mean-pooled vectors of the published int8 export, which is given the `tokenizers` package's ids."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next rival
    session = onnxruntime.InferenceSession(hf_hub_download(_ONNX_MODEL, "onnx/model_quantized.onnx"), options)
    tokenizer = Tokenizer.from_str(tokenizer.to_str())
    tokenizer.no_padding()

    def encode(texts: list[str], batch_size: int = 1) -> np.ndarray:
        pieces, parts = [encoding.ids for encoding in tokenizer.encode_batch(texts)], []
        order = np.argsort(list(map(len, pieces)))
        for rows in np.split(order, range(batch_size, len(order), batch_size)):
            ids = np.array([pieces[row] + [0] * (len(pieces[rows[-1]]) - len(pieces[row])) for row in rows])
            inputs = {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": 0 * ids}
            parts.append(np.einsum("tpd,tp->td", session.run(None, inputs)[0], (ids > 0).astype(np.float32)))
        sums = np.vstack(parts)[order.argsort()]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return encode


def run(folder: Path, rounds: int, count: int = 500) -> None:
    # lingtext decodes HTML entities and the peers do not, which would give them different pieces.
    texts = list(itertools.islice((text for text in Source("semeval:test").texts() if "&" not in text), count))
    torch.set_num_threads(cores())
    reference, few = SentenceTransformer(_MODEL, device="cpu"), texts[: count // 10]
    reference.max_seq_length = _MAX_PIECES
    systems: dict[str, Callable[..., np.ndarray]] = {
        "ONNX Runtime, int8": onnx_runtime(reference.tokenizer.backend_tokenizer),
        "sentence-transformers": functools.partial(reference.encode, show_progress_bar=False),
    }
    for name, encode in systems.items():
        by_size = in_turn({str(size): _rival(encode, [texts], batch_size=size) for size in _BATCH_SIZES}, 1)
        systems[name] = functools.partial(encode, batch_size=int(min(by_size, key=by_size.__getitem__)))
    systems |= {f"lingtext, {dtype}": ours(folder / dtype, dtype) for dtype in ("int8", "int16", "float32")}
    batch = in_turn({name: _rival(encode, [texts]) for name, encode in systems.items()}, rounds)
    singly = in_turn({name: _rival(encode, [[text] for text in few]) for name, encode in systems.items()}, rounds)
    exact, rows = systems["sentence-transformers"](texts), []
    for name, encode in systems.items():
        rows.append([name, f"{(encode(texts) * exact).sum(axis=1, dtype=float).mean():.6f}"])
        for number, seconds in ((len(texts), batch), (len(few), singly)):
            speed = number / statistics.median(seconds[name])
            rows[-1] += [f"{speed:.0f}", ratio(seconds["ONNX Runtime, int8"], seconds[name])]
    speeds = ["texts a second", "speed-up over ONNX Runtime"]
    print_table(["MiniLM", "mean cosine", *speeds, "one at a time", speeds[1]], rows)


def _rival(encode: Callable[..., np.ndarray], calls: list[list[str]], **options: int) -> Callable[[int], object]:
    return lambda _: [encode(texts, **options) for texts in calls]
