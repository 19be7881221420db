import json
import re

import numpy as np
import tokenizers
from safetensors.numpy import save_file

from lingtext.data.sources import Source


def write_encoder(folder):
    """A random BERT with two layers, as its makers would save it, whose vocabulary is the demo's words."""
    random, size = np.random.default_rng(0), 16
    words = sorted({word for text in Source("demo:train").texts() for word in re.findall(r"\w+", text.lower())})
    vocabulary = {word: i for i, word in enumerate(["[UNK]", "[CLS]", "[SEP]", *words])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.add_special_tokens(["[UNK]", "[CLS]", "[SEP]"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"model_type": "bert", "hidden_act": "gelu", "num_hidden_layers": 2, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(settings))

    tables = {"word": (len(vocabulary), 1), "position": (32, 0.1), "token_type": (2, 0.1)}
    weights = {f"embeddings.{k}_embeddings.weight": random.normal(0, s, (n, size)) for k, (n, s) in tables.items()}
    norms = ["embeddings"]
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        shapes = {
            f"attention.{part}": (size, size) for part in ("self.query", "self.key", "self.value", "output.dense")
        }
        for name, shape in (shapes | {"intermediate.dense": (32, size), "output.dense": (size, 32)}).items():
            weights |= {
                f"{layer}.{name}.weight": random.normal(0, 0.1, shape),
                f"{layer}.{name}.bias": np.zeros(shape[0]),
            }
        norms += [f"{layer}.attention.output", f"{layer}.output"]
    for name in norms:
        weights |= {f"{name}.LayerNorm.gamma": np.ones(size), f"{name}.LayerNorm.beta": np.zeros(size)}
    save_file(
        {f"bert.{name}": array.astype(np.float32) for name, array in weights.items()}, folder / "model.safetensors"
    )
    return folder
