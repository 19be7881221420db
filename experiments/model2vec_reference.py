"""Distils tiny model2vec models, and writes them with model2vec's own vectors for the tests to hold lingtext to.

python -m experiments.model2vec_reference     # needs model2vec[distill,quantization]
"""

import json
import shutil
import string
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from model2vec import StaticModel
from model2vec.distill import distill_from_model
from safetensors.numpy import save_file

FIXTURE = Path(__file__).parents[1] / "tests/fixtures/tiny_model2vec"
TEXTS = (
    *("Not bad at all!", "The café's crème brûlée 😍 &amp; more", "", "😍", "off to New York @ann https://t.co/a1"),
    *("[UNK] and [PAD] [SEP] are  text", "😍 a " * 6 + "b c d e f g h i", "a b c " * 300, "  Straße\n", "ｎｏｔ ﬁne…"),
)


def distilled() -> StaticModel:
    """Distils a random BERT whose pieces are mostly letters, with one more piece that is two words."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "not", "bad", "the", "!", *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    tokenizer = transformers.BertTokenizer({piece: i for i, piece in enumerate(pieces)})
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2, "num_hidden_layers": 1}
    encoder = transformers.BertModel(transformers.BertConfig(vocab_size=len(pieces), **sizes))
    return distill_from_model(encoder, tokenizer, ["new york"], "cpu", pca_dims=6)


def write_models(folder: Path) -> None:
    model = distilled()
    model.save_pretrained(folder / "distilled")
    variants: dict[str, dict[str, object]] = {
        "float16": {"quantize_to": "float16"},
        "int8": {"quantize_to": "int8", "normalize": False},
        "clustered": {"vocabulary_quantization": 16, "normalize": False},
        "short": {"max_length": 10},
        "unlimited": {"max_length": None},
    }
    for name, options in variants.items():
        StaticModel.from_pretrained(folder / "distilled", **options).save_pretrained(folder / name)

    pieces = [(piece, -1.0) for piece in ["<pad>", "<unk>", "▁", "▁Not", "▁bad", *string.ascii_letters]]
    unigram = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 1))
    unigram.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    table = np.random.default_rng(0).normal(size=(len(pieces), 6)).astype(np.float32)
    StaticModel(table, unigram).save_pretrained(folder / "unigram")

    for name, module in {"sentence_transformers": ".", "nested": "0_StaticEmbedding"}.items():
        (folder / name / module).mkdir(parents=True)
        save_file({"embedding.weight": model.embedding}, folder / name / module / "model.safetensors")
        model.tokenizer.save(str(folder / name / module / "tokenizer.json"))
        (folder / name / "config_sentence_transformers.json").write_text(json.dumps({"prompts": {}}))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_models(folder := Path(scratch))
        vectors = {path.name: StaticModel.from_pretrained(path).encode(TEXTS) for path in folder.iterdir()}
        np.savez(folder / "expected.npz", allow_pickle=False, texts=np.array(TEXTS), **vectors)
        for card in folder.glob("*/README.md"):
            card.unlink()
        shutil.make_archive(str(FIXTURE), "zip", folder)


if __name__ == "__main__":
    main()
