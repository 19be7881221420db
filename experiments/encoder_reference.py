"""Writes what the reference libraries make of a few texts, for the tests to hold our encoders to.

python -m experiments.encoder_reference [--parts=published,tiny]     # needs sentence-transformers
"""

import shutil
import string
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from absl import app, flags
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

PARTS = flags.DEFINE_list("parts", ["published", "tiny"], "Which fixtures to write.")
FIXTURES = Path(__file__).parents[1] / "tests/fixtures"
MODELS = ("sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base")
TEXTS = ("Not bad at all!", "The café's crème brûlée was unforgettably good 😍, but we waited 45 minutes.", "")


def write_published() -> None:
    found = {"texts": np.array(TEXTS)}
    for name in MODELS:
        inputs = transformers.AutoTokenizer.from_pretrained(name)(list(TEXTS), padding=True, return_tensors="pt")
        with torch.no_grad():
            states = transformers.AutoModel.from_pretrained(name).eval()(**inputs).last_hidden_state.numpy()
        present = inputs["attention_mask"].numpy() > 0
        found[f"{name} ids"] = np.where(present, inputs["input_ids"], -1)
        found[f"{name} states"] = states[present][:, ::16]  # a sample of the dimensions keeps the file small
        found[f"{name} means"] = states.mean(axis=1, where=present[..., None])
    np.savez(FIXTURES / "encoder_reference.npz", allow_pickle=False, **found)


def write_tiny(folder: Path) -> None:
    """Saves a random model of each newer family, each with another pooling, and its vectors for some texts."""
    pieces = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    tokenizer = transformers.BertTokenizer({piece: i for i, piece in enumerate(pieces)}, do_lower_case=False)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    shared = {"vocab_size": len(pieces), "max_position_embeddings": 162, "pad_token_id": 1}
    sizes = shared | {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
    distilbert = transformers.DistilBertConfig(**shared, dim=8, hidden_dim=12, n_heads=2, n_layers=2)
    modernbert = transformers.ModernBertConfig(**sizes, num_hidden_layers=4, local_attention=10)
    variants = [
        (distilbert, modules.Pooling(8, "cls"), [modules.Normalize()], "query"),
        (transformers.MPNetConfig(**sizes, num_hidden_layers=2), modules.Pooling(8, "max"), [], None),
        (modernbert, modules.Pooling(8, "mean", include_prompt=False), [], "query"),
    ]
    texts = [*TEXTS, "a longer text has pieces that lie far apart " * 4]
    for config, pooling, rest, default in variants:
        torch.manual_seed(0)
        model, path = transformers.AutoModel.from_config(config), folder / config.model_type
        for name, weights in model.named_parameters():  # as initialised, biases are 0 and attention is flat
            torch.nn.init.normal_(weights, float("norm.weight" in name.lower()), 0.4)
        model.save_pretrained(path)
        tokenizer.save_pretrained(path)
        prompts = {"query": "ask ", "document": "find this "}
        parts = [modules.Transformer(str(path), max_seq_length=160), pooling, *rest]
        whole = SentenceTransformer(modules=parts, prompts=prompts, default_prompt_name=default, device="cpu")
        whole.save(str(path), create_model_card=False)
        vectors = {"default": whole.encode(texts), "document": whole.encode(texts, prompt_name="document")}
        np.savez(path / "expected.npz", allow_pickle=False, texts=np.array(texts), **vectors)
    shutil.make_archive(str(FIXTURES / "tiny_encoders"), "zip", folder)


def main(_: list[str]) -> None:
    if "published" in PARTS.value:
        write_published()
    if "tiny" in PARTS.value:
        with tempfile.TemporaryDirectory() as folder:
            write_tiny(Path(folder))


if __name__ == "__main__":
    app.run(main)
