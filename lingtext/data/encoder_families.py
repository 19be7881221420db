"""Translates each family of encoders from the names of the transformers library into an `Architecture` and weights."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from lingtext.core.storage import State


class Names(NamedTuple):
    """What a family's weights file calls the parts of a layer."""

    layer: str
    qkv: tuple[str, ...]  # the projections of the queries, keys and values
    mix: str  # the projection after attention
    mix_norm: str
    up: str
    down: str
    down_norm: str


_BERT = Names(
    layer="encoder.layer",
    qkv=("attention.self.query", "attention.self.key", "attention.self.value"),
    mix="attention.output.dense",
    mix_norm="attention.output.LayerNorm",
    up="intermediate.dense",
    down="output.dense",
    down_norm="output.LayerNorm",
)
FAMILIES = dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert"), _BERT) | {
    "distilbert": Names(
        layer="transformer.layer",
        qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        mix="attention.out_lin",
        mix_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        down_norm="output_layer_norm",
    ),
    "mpnet": _BERT._replace(
        qkv=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        mix="attention.attn.o",
        mix_norm="attention.LayerNorm",
    ),
    "modernbert": Names("layers", ("attn.Wqkv",), "attn.Wo", "mlp_norm", "mlp.Wi", "mlp.Wo", "next_norm"),
}


def variant_of(config: State) -> State:
    """Returns those fields of an `Architecture` that the shapes of the weights do not show."""
    family = config["model_type"]
    if family == "distilbert":
        return {"heads": config["n_heads"], "epsilon": 1e-12}
    fields = {"heads": config["num_attention_heads"], "epsilon": config.get("layer_norm_eps", 1e-12)}
    if family == "mpnet":
        fields["distances"] = True
    if family == "modernbert":
        fields |= {"modern": True, "epsilon": config.get("norm_eps", 1e-5), "reach": config["local_attention"] // 2}
        fields["global_every"] = config["global_attn_every_n_layers"]
        for scope, kind in (("global", "full_attention"), ("local", "sliding_attention")):
            newer = (config.get("rope_parameters") or {}).get(kind) or {}
            fields[f"{scope}_base"] = newer.get("rope_theta") or config[f"{scope}_rope_theta"]
    return fields


def read_weights(config: State, keys: Iterable[str], get_tensor: Callable[[str], np.ndarray]) -> State:
    """Returns the "embeddings", and the "layers" with each kind of weight stacked over all layers.

    Raises:
        KeyError: If the config or the weights file lacks an entry.
    """
    family = config["model_type"]
    names, layers = FAMILIES[family], config["n_layers" if family == "distilbert" else "num_hidden_layers"]
    stored = {_usual_name(key, layers if family == "modernbert" else 0): key for key in keys}

    def read(name: str) -> np.ndarray:
        if family == "modernbert" and name.endswith(".bias") and name not in stored:
            return np.zeros(len(read(name.removesuffix("bias") + "weight")), np.float32)
        return get_tensor(stored[name]).astype(np.float32, copy=False)

    def stacked(kind: str, *parts: str) -> np.ndarray:
        """Returns [layers, ..., outputs], with the outputs of the parts concatenated."""
        each = [np.hstack([read(f"{names.layer}.{i}.{part}.{kind}").T for part in parts]) for i in range(layers)]
        return np.stack(each)

    stacks: dict[str, np.ndarray] = {}
    for name, parts in {"qkv": names.qkv, "mix": [names.mix], "up": [names.up], "down": [names.down]}.items():
        stacks |= {name: stacked("weight", *parts), f"{name}_bias": stacked("bias", *parts)}
    for name, part in {"mix": names.mix_norm, "down": names.down_norm}.items():
        stacks |= {f"{name}_scale": stacked("weight", part), f"{name}_shift": stacked("bias", part)}
    embeddings = {"pieces": read("embeddings.word_embeddings.weight")}
    if family == "modernbert":
        for suffix in ("", "_bias"):
            stacks[f"up{suffix}"], stacks[f"gate{suffix}"] = np.split(stacks[f"up{suffix}"], 2, axis=-1)
    else:
        # RoBERTa and its kin number their positions from after the padding id.
        first = 0 if family in ("bert", "distilbert") else config.get("pad_token_id", 1) + 1
        embeddings["positions"] = read("embeddings.position_embeddings.weight")[first:]
    if names is _BERT:  # every token is in the first segment, so that segment's embedding is added once, here
        embeddings["positions"] = embeddings["positions"] + read("embeddings.token_type_embeddings.weight")[0]
    if family == "mpnet":
        buckets = _distance_buckets(len(embeddings["positions"]))
        embeddings["distances"] = read("encoder.relative_attention_bias.weight")[buckets].T.copy()
    embeddings |= {"scale": read("embeddings.LayerNorm.weight"), "shift": read("embeddings.LayerNorm.bias")}
    return {"embeddings": embeddings, "layers": {name: np.ascontiguousarray(array) for name, array in stacks.items()}}


def _usual_name(key: str, modern_layers: int) -> str:
    """Returns the name under which `read_weights` looks for an array. `modern_layers` is 0 except in ModernBERT."""
    # A model saved with a task head prefixes its names, and old models call the layer norms' weights gamma and beta.
    name = re.sub(r"^(bert|roberta|distilbert|mpnet|model)\.", "", key)
    name = name.replace(".gamma", ".weight").replace(".beta", ".bias")
    if not modern_layers:
        return name
    # ModernBERT normalises before each layer and at the very end, which is the same as after each layer.
    name = name.replace("final_norm", f"layers.{modern_layers}.attn_norm")
    name = re.sub(r"(\d+)\.attn_norm", lambda match: f"{int(match[1]) - 1}.next_norm", name)
    return name.replace("tok_embeddings", "word_embeddings").replace("embeddings.norm", "embeddings.LayerNorm")


def _distance_buckets(positions: int) -> np.ndarray:
    """Returns MPNet's bucket for each distance from 1 - positions to positions - 1.

    Each direction has 16 buckets: one for each distance below 8, and then two for each doubling.
    """
    distances = np.arange(1 - positions, positions)
    far = 8 + np.floor(2 * np.log2(np.abs(distances).clip(8) / 8)).astype(int).clip(max=7)
    return 16 * (distances > 0) + np.where(np.abs(distances) < 8, np.abs(distances), far)
