"""A pretrained encoder's files, from a folder or the Hugging Face hub. Only JSON and safetensors are read."""

import importlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from lingtext.core.errors import UserError, import_extra
from lingtext.core.storage import read_json

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_FAMILIES = ("bert", "roberta", "xlm-roberta", "camembert")
_LINEAR = {"mix": "attention.output.dense", "up": "intermediate.dense", "down": "output.dense"}
_NORMS = {"mix": "attention.output.LayerNorm", "down": "output.LayerNorm"}


def encoder_files(name: str) -> list[Path]:
    """`name` is a folder, or a model on the hub as OWNER/NAME or OWNER/NAME@REVISION."""
    if not Path(name).is_dir():
        return [_from_hub(name, file) for file in _FILES]
    if missing := [file for file in _FILES if not Path(name, file).is_file()]:
        raise UserError(f"The encoder's folder {name} lacks {' and '.join(missing)}.")
    return [Path(name, file) for file in _FILES]


def _from_hub(name: str, file: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when it is imported
    hub, (repository, _, revision) = import_extra("huggingface_hub"), name.partition("@")
    try:
        # What is in the hub's cache is used as it is, so that a model does not change under a run that resumes.
        known = hub.try_to_load_from_cache(repository, file, revision=revision or None)
        return Path(
            known if isinstance(known, str) else hub.hf_hub_download(repository, file, revision=revision or None)
        )
    except Exception as error:  # of the hub, and of its HTTP client
        reason = str(error).strip().partition("\n")[0][:200]
        raise UserError(f"The encoder {name} is not a folder, and the hub did not give its {file}: {reason}") from None


def read_encoder(name: str) -> dict[str, Any]:
    """Its "tokenizer" as JSON text, the fields of its "architecture", and its "weights" in that one's shapes."""
    settings_file, tokenizer_file, weights_file = encoder_files(name)
    settings = read_json(settings_file)
    kinds = [
        settings.get("model_type"),
        settings.get("hidden_act"),
        settings.get("position_embedding_type", "absolute"),
    ]
    if kinds[0] not in _FAMILIES or kinds[1:] != ["gelu", "absolute"]:
        raise UserError(
            f"The encoder {name} is a {kinds[0]} with {kinds[1]} and {kinds[2]} positions, but must be one of "
            f"{', '.join(_FAMILIES)} with gelu and absolute positions."
        )
    safetensors = import_extra("safetensors")
    importlib.import_module("ml_dtypes")  # teaches NumPy bfloat16
    try:
        with safetensors.safe_open(weights_file, "numpy") as file:
            # RoBERTa numbers its positions from after the padding id.
            first = 0 if kinds[0] == "bert" else settings.get("pad_token_id", 1) + 1
            weights = _weights(file, settings["num_hidden_layers"], first)
        pieces, positions = (len(weights["embeddings"][key]) for key in ("pieces", "positions"))
        layers, size, inner = weights["layers"]["up"].shape
        architecture = {"pieces": pieces, "positions": positions, "size": size, "inner": inner, "layers": layers}
        architecture |= {"heads": settings["num_attention_heads"], "epsilon": settings.get("layer_norm_eps", 1e-12)}
    except KeyError as error:
        raise UserError(f"The encoder {name} lacks {error}.") from None
    except safetensors.SafetensorError as error:
        raise UserError(f"{weights_file} is damaged: {error}.") from None
    return {"tokenizer": tokenizer_file.read_text("utf-8-sig"), "architecture": architecture, "weights": weights}


def _weights(file: Any, layers: int, first_position: int) -> dict[str, Any]:
    # A model with a task's head has a prefix on its names, and the oldest call their norms gamma and beta.
    names = {
        name.removeprefix("bert.").removeprefix("roberta.").replace(".gamma", ".weight").replace(".beta", ".bias"): name
        for name in file.keys()  # noqa: SIM118
    }

    def read(name: str) -> np.ndarray:
        return file.get_tensor(names[name]).astype(np.float32)

    def stacked(*parts: str) -> np.ndarray:
        """[layers, ...], with the parts' outputs side by side."""
        return np.stack([np.hstack([read(f"encoder.layer.{i}.{part}").T for part in parts]) for i in range(layers)])

    own = {}
    attention = [f"attention.self.{part}" for part in ("query", "key", "value")]
    for name, parts in ({"qkv": attention} | {name: [part] for name, part in _LINEAR.items()}).items():
        own[name] = stacked(*(f"{part}.weight" for part in parts))
        own[f"{name}_bias"] = stacked(*(f"{part}.bias" for part in parts))
    for name, part in _NORMS.items():
        own |= {f"{name}_scale": stacked(f"{part}.weight"), f"{name}_shift": stacked(f"{part}.bias")}
    # Every piece is in the first segment, whose vector so joins the positions.
    segment = read("embeddings.token_type_embeddings.weight")[0]
    embeddings = {
        "pieces": read("embeddings.word_embeddings.weight"),
        "positions": read("embeddings.position_embeddings.weight")[first_position:] + segment,
        "scale": read("embeddings.LayerNorm.weight"),
        "shift": read("embeddings.LayerNorm.bias"),
    }
    return {"embeddings": embeddings, "layers": {name: np.ascontiguousarray(array) for name, array in own.items()}}
