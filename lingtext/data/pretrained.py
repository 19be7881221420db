"""Reads a pretrained encoder from a folder or the Hugging Face hub. Only JSON and safetensors files are read."""

import importlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from lingtext.core.errors import UserError, import_extra
from lingtext.core.storage import State, read_json
from lingtext.data.overriding import overriding

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_FAMILIES = ("bert", "roberta", "xlm-roberta", "camembert")
# lingtext's names for the parts of a transformer layer, and their names in the weights file.
_LINEAR = {"mix": "attention.output.dense", "up": "intermediate.dense", "down": "output.dense"}
_NORMS = {"mix": "attention.output.LayerNorm", "down": "output.LayerNorm"}


def encoder_files(name: str) -> list[Path]:
    """Returns the paths of an encoder's config, tokenizer and weights, which are downloaded if need be.

    `name` is a folder, or a model on the hub as OWNER/NAME or OWNER/NAME@REVISION.
    """
    if not Path(name).is_dir():
        return [_from_hub(name, file) for file in _FILES]
    if missing := [file for file in _FILES if not Path(name, file).is_file()]:
        raise UserError(f"The encoder's folder {name} lacks {' and '.join(missing)}.")
    return [Path(name, file) for file in _FILES]


def _from_hub(name: str, file: str) -> Path:
    hub, (repository, _, revision) = import_extra("huggingface_hub"), name.partition("@")
    try:
        # What is in the hub's cache is used as it is, so that a model does not change under a run that resumes.
        if isinstance(cached := hub.try_to_load_from_cache(repository, file, revision=revision or None), str):
            return Path(cached)
        with overriding(import_extra("huggingface_hub.constants"), "HF_HUB_DISABLE_TELEMETRY", True):
            return Path(hub.hf_hub_download(repository, file, revision=revision or None))
    except Exception as error:  # the hub and its HTTP client raise many kinds
        reason = str(error).strip().partition("\n")[0][:200]
        raise UserError(f"The encoder {name} is not a folder, and the hub did not give its {file}: {reason}") from None


def read_encoder(name: str) -> State:
    """Reads an encoder of the BERT family.

    Returns:
        "tokenizer", the text of its tokenizer.json; "architecture", its sizes; and "weights", its float32 arrays.
    """
    config_file, tokenizer_file, weights_file = encoder_files(name)
    config = read_json(config_file)
    family, activation = config.get("model_type"), config.get("hidden_act")
    position_type = config.get("position_embedding_type", "absolute")
    if family not in _FAMILIES or (activation, position_type) != ("gelu", "absolute"):
        raise UserError(
            f"The encoder {name} is a {family} with {activation} and {position_type} positions, but must be one of "
            f"{', '.join(_FAMILIES)} with gelu and absolute positions."
        )
    safetensors = import_extra("safetensors")
    importlib.import_module("ml_dtypes")  # registers bfloat16 with NumPy
    try:
        with safetensors.safe_open(weights_file, "numpy") as file:
            # RoBERTa numbers its positions from after the padding id.
            first_position = 0 if family == "bert" else config.get("pad_token_id", 1) + 1
            weights = _weights(file.keys(), file.get_tensor, config["num_hidden_layers"], first_position)
        pieces, positions = (len(weights["embeddings"][key]) for key in ("pieces", "positions"))
        layers, size, inner = weights["layers"]["up"].shape
        architecture = {"pieces": pieces, "positions": positions, "size": size, "inner": inner, "layers": layers}
        architecture |= {"heads": config["num_attention_heads"], "epsilon": config.get("layer_norm_eps", 1e-12)}
    except KeyError as error:
        raise UserError(f"The encoder {name} lacks {error}.") from None
    except safetensors.SafetensorError as error:
        raise UserError(f"{weights_file} is damaged: {error}.") from None
    return {"tokenizer": tokenizer_file.read_text("utf-8-sig"), "architecture": architecture, "weights": weights}


def _weights(keys: Iterable[str], get_tensor: Callable[[str], np.ndarray], layers: int, first_position: int) -> State:
    """Returns the "embeddings", and the "layers" with each kind of weight stacked over all layers."""
    # A model saved with a task head prefixes its names, and old models call the layer norms' weights gamma and beta.
    names = {
        name.removeprefix("bert.").removeprefix("roberta.").replace(".gamma", ".weight").replace(".beta", ".bias"): name
        for name in keys
    }

    def read(name: str) -> np.ndarray:
        return get_tensor(names[name]).astype(np.float32)

    def stacked(*parts: str) -> np.ndarray:
        """Returns [layers, ..., outputs], with the outputs of the parts concatenated."""
        return np.stack([np.hstack([read(f"encoder.layer.{i}.{part}").T for part in parts]) for i in range(layers)])

    stacks = {}
    attention = [f"attention.self.{part}" for part in ("query", "key", "value")]
    for name, parts in ({"qkv": attention} | {name: [part] for name, part in _LINEAR.items()}).items():
        stacks[name] = stacked(*(f"{part}.weight" for part in parts))
        stacks[f"{name}_bias"] = stacked(*(f"{part}.bias" for part in parts))
    for name, part in _NORMS.items():
        stacks |= {f"{name}_scale": stacked(f"{part}.weight"), f"{name}_shift": stacked(f"{part}.bias")}
    # Every token is in the first segment, so that segment's embedding is added to the position embeddings once, here.
    segment = read("embeddings.token_type_embeddings.weight")[0]
    embeddings = {
        "pieces": read("embeddings.word_embeddings.weight"),
        "positions": read("embeddings.position_embeddings.weight")[first_position:] + segment,
        "scale": read("embeddings.LayerNorm.weight"),
        "shift": read("embeddings.LayerNorm.bias"),
    }
    return {"embeddings": embeddings, "layers": {name: np.ascontiguousarray(array) for name, array in stacks.items()}}
