"""Writes what the reference implementation makes of a few texts, for the tests to hold our encoder to.

python -m experiments.encoder_reference     # needs transformers and PyTorch
"""

from pathlib import Path

import numpy as np
import torch
import transformers

MODELS = ("sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base")
TEXTS = ("Not bad at all!", "The café's crème brûlée was unforgettably good 😍, but we waited 45 minutes.", "")


def main() -> None:
    found = {"texts": np.array(TEXTS)}
    for name in MODELS:
        inputs = transformers.AutoTokenizer.from_pretrained(name)(list(TEXTS), padding=True, return_tensors="pt")
        with torch.no_grad():
            states = transformers.AutoModel.from_pretrained(name).eval()(**inputs).last_hidden_state.numpy()
        present = inputs["attention_mask"].numpy() > 0
        found[f"{name} ids"] = np.where(present, inputs["input_ids"], -1)
        found[f"{name} states"] = states[present][:, ::16]  # a sample of the dimensions keeps the file small
        found[f"{name} means"] = states.mean(axis=1, where=present[..., None])
    np.savez(Path(__file__).parents[1] / "tests/fixtures/encoder_reference.npz", allow_pickle=False, **found)


if __name__ == "__main__":
    main()
