"""Reads an encoder or a model2vec model from a folder or the Hugging Face hub, from JSON and safetensors files only."""

import contextlib
import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import safetensors

from lingtext.core.errors import UserError, import_extra
from lingtext.core.storage import State, read_json
from lingtext.core.variables import environment_defaults
from lingtext.data.encoder_families import FAMILIES, read_weights, variant_of
from lingtext.text.pieces import parse_tokenizer

_WEIGHTS = "model.safetensors"
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls", "max": "max", "max_tokens": "max"}


def encoder_files(name: str) -> list[Path]:
    """Returns the paths of an encoder's config, tokenizer and files of weights, which are downloaded if need be.

    `name` is a folder, or a model on the hub as OWNER/NAME or OWNER/NAME@REVISION. A model that lingtext cannot run is
    refused on its config alone.
    """
    _checked_config(name)
    return [_file(name, "config.json"), _file(name, "tokenizer.json"), *_weights_files(name)]


def read_encoder(name: str) -> State:
    """Reads an encoder of one of the `FAMILIES`.

    Returns:
        "tokenizer", the text of its tokenizer.json; "architecture", the fields of an `Architecture`; and "weights", its
        float32 arrays.
    """
    config, (_, tokenizer_file, *weights_files) = _checked_config(name), encoder_files(name)
    importlib.import_module("ml_dtypes")  # registers bfloat16 with NumPy
    try:
        with contextlib.ExitStack() as stack:
            holders: dict[str, Any] = {}  # the open file that has each array
            for weights_file in weights_files:
                file = stack.enter_context(safetensors.safe_open(weights_file, "numpy"))
                holders |= dict.fromkeys(file.keys(), file)
            weights = read_weights(config, holders, lambda key: holders[key].get_tensor(key))
        embeddings, (layers, size, inner) = weights["embeddings"], weights["layers"]["up"].shape
        positions = len(embeddings["positions"]) if "positions" in embeddings else config["max_position_embeddings"]
        architecture = {"pieces": len(embeddings["pieces"]), "positions": positions, "size": size, "inner": inner}
        architecture |= {"layers": layers} | variant_of(config)
    except KeyError as error:
        raise UserError(f"The encoder {name} lacks {error}.") from None
    except safetensors.SafetensorError as error:
        raise UserError(f"{weights_file} is damaged: {error}.") from None
    return {"tokenizer": tokenizer_file.read_text("utf-8-sig"), "architecture": architecture, "weights": weights}


def read_usage(name: str) -> State:
    """Reads how an encoder is meant to be used from its sentence-transformers files, as the fields of a `Usage`.

    A model without those files has no fields, and so gets the defaults.
    """
    _checked_config(name)
    if not (modules := _optional_json(name, "modules.json")):
        return {}
    try:
        folders = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
        if unknown := sorted(set(folders) - {"Transformer", "Pooling", "Normalize"}):
            raise UserError(
                f"The encoder {name} ends in a {unknown[0]} module, which lingtext cannot run. The extractor "
                "encoder.v1 takes the mean of its hidden states instead."
            )
        pooling = read_json(_file(name, f"{folders['Pooling']}/config.json"))
        # Older files have a flag for each mode.
        flagged = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if "pooling_mode_" in key and on]
        mode = pooling.get("pooling_mode", flagged) or "mean"
        mode = mode if isinstance(mode, str) else " and ".join(mode)
        if mode not in _POOLINGS:
            raise UserError(f"The encoder {name} pools by {mode}, but must pool by one of mean, cls and max.")
        settings = _optional_json(name, "config_sentence_transformers.json")
        prompts = dict(settings.get("prompts") or {})
        return {
            "pooling": _POOLINGS[mode],
            "pools_prompt": pooling.get("include_prompt", True),
            "unit_length": "Normalize" in folders,
            "lowercase": _optional_json(name, "sentence_bert_config.json").get("do_lower_case", False),
            "prompts": prompts,
            "default_prompt": prompts[default] if (default := settings.get("default_prompt_name")) else "",
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"The sentence-transformers files of {name} cannot be understood: {error!r}.") from None


def model2vec_files(name: str) -> list[Path]:
    """Returns the paths of a model2vec model's config, tokenizer and tensors, or none if `name` is another kind.

    The model may be as model2vec saves it, or as sentence-transformers does.
    """
    try:
        config = _file(name, "config.json")
    except _Unavailable as error:
        for folder in ("", "0_StaticEmbedding/") if error.is_absent else ():
            with contextlib.suppress(_Unavailable):
                files = "config_sentence_transformers.json", f"{folder}tokenizer.json", folder + _WEIGHTS
                return [_file(name, file) for file in files]
        raise
    if not isinstance(options := read_json(config), dict) or options.get("model_type", "model2vec") != "model2vec":
        return []
    return [config, _file(name, "tokenizer.json"), _file(name, _WEIGHTS)]


def read_model2vec(name: str) -> State:
    """Reads a model2vec model, in the form that `read_encoder` returns. `Model2Vec` describes the parts."""
    config_file, tokenizer_file, tensors_file = model2vec_files(name)
    config, tokenizer = read_json(config_file), tokenizer_file.read_text("utf-8-sig")
    importlib.import_module("ml_dtypes")  # registers bfloat16 with NumPy
    try:
        with safetensors.safe_open(tensors_file, "numpy") as file:
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  (it is not a dict)
    except safetensors.SafetensorError as error:
        raise UserError(f"{tensors_file} is damaged: {error}.") from None
    if (table := tensors.get("embeddings", tensors.get("embedding.weight"))) is None or table.ndim != 2:
        raise UserError(f"{name} is neither an encoder nor a dense model2vec model: it has no table of embeddings.")
    pieces = parse_tokenizer(tokenizer, name).get_vocab_size()
    mapping, weights = tensors.get("mapping", np.arange(len(table))), tensors.get("weights", np.ones(pieces))
    if not (mapping.shape == weights.shape == (pieces,) and 0 <= mapping.min() <= mapping.max() < len(table)):
        raise UserError(f"{tensors_file} does not have one vector for each of the {pieces:,} pieces of its tokenizer.")
    arrays = {"table": table if table.dtype in (np.int8, np.float16) else table.astype(np.float32)}
    arrays |= {"mapping": mapping.astype(np.int32), "weights": weights.astype(np.float32)}
    options = {"unit_length": bool(config.get("normalize")), "max_pieces": config.get("max_length", 512) or 0}
    return {"tokenizer": tokenizer, "architecture": options, "weights": arrays}


def require_within_reach(name: str) -> None:
    """Fails at once if a model must be downloaded and cannot be. The hub's client would retry for half a minute."""
    hub, (repository, _, revision) = _hub(), name.partition("@")
    if not (Path(name).is_dir() or hub.try_to_load_from_cache(repository, "config.json", revision=revision or None)):
        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, "config.json", revision=revision or None), timeout=3)
        except Exception:  # the hub and its HTTP client raise many kinds
            raise UserError(f"{name} is not on this machine, and the hub cannot be reached.") from None


def _hub() -> ModuleType:
    """Imports the hub's client with its usage reports off, unless the user or the calling program has chosen first."""
    with environment_defaults({"HF_HUB_DISABLE_TELEMETRY": "1"}):
        hub = import_extra("huggingface_hub")
        importlib.import_module("huggingface_hub.constants")  # this module reads the variable
    return hub


def _checked_config(name: str) -> State:
    config = read_json(_file(name, "config.json"))
    family = config.get("model_type") if isinstance(config, dict) else None
    if family == "model2vec":
        raise UserError(f"{name} is a model2vec model, which is for the extractor static_vectors and not an encoder.")
    if family not in tuple(FAMILIES):
        raise UserError(f"The encoder {name} is a {family} model, but must be one of {', '.join(FAMILIES)}.")
    supported: State = dict.fromkeys(("hidden_act", "activation", "hidden_activation"), "gelu")
    supported |= {"is_decoder": False, "rope_scaling": None, "rope_type": "default"}
    if family != "modernbert":  # its positions are rotary, whatever this key says
        supported["position_embedding_type"] = "absolute"
    for group in (config, *filter(None, (config.get("rope_parameters") or {}).values())):
        for key, value in supported.items():
            if group.get(key, value) != value:
                raise UserError(f"The encoder {name} has {key} {group[key]!r}, but lingtext runs only {value!r}.")
    if types := config.get("layer_types"):
        every = config["global_attn_every_n_layers"] = [*types[1:], "full_attention"].index("full_attention") + 1
        if types != ["sliding_attention" if i % every else "full_attention" for i in range(len(types))]:
            raise UserError(f"The encoder {name} must have full attention at regular intervals from its first layer.")
    return config


class _Unavailable(UserError):
    """A file of an encoder could not be had. `is_absent` says that it is known not to exist."""

    def __init__(self, message: str, is_absent: bool = True) -> None:
        super().__init__(message)
        self.is_absent = is_absent


def _weights_files(name: str) -> list[Path]:
    """Returns the one file of an encoder's weights, or else the shards that its index lists."""
    try:
        return [_file(name, _WEIGHTS)]
    except _Unavailable as error:
        try:
            index = _file(name, f"{_WEIGHTS}.index.json")
        except _Unavailable:
            raise error from None
    try:
        shards = {Path(shard).name for shard in read_json(index)["weight_map"].values()}
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{index} is damaged: it does not list the files of weights.") from None
    return [_file(name, shard) for shard in sorted(shards)]


def _optional_json(name: str, file: str) -> Any:
    """Returns the content of a file that many encoders lack, or an empty dict if it is known not to exist."""
    try:
        return read_json(_file(name, file))
    except _Unavailable as error:
        if error.is_absent:
            return {}
        raise UserError(
            f"The encoder {name} is cached without {file}, which would say how it is pooled and prompted, and the hub "
            "cannot be reached. Run once with a network, or give the model's whole folder."
        ) from None


def _file(name: str, file: str) -> Path:
    """Returns the path of one of an encoder's files, which is downloaded if need be."""
    if os.path.isdir(folder := os.path.expanduser(name)):
        if not Path(folder, file).is_file():
            raise _Unavailable(f"The encoder's folder {name} lacks {file}.")
        return Path(folder, file)
    hub, (repository, _, revision) = _hub(), name.partition("@")
    try:
        # What is in the hub's cache is used as it is, so that a model does not change under a run that resumes.
        if (found := hub.try_to_load_from_cache(repository, file, revision=revision or None)) is None:
            found = hub.hf_hub_download(repository, file, revision=revision or None)
    except Exception as error:  # the hub and its HTTP client raise many kinds
        reason = str(error).strip().partition("\n")[0][:200]
        statuses = [getattr(getattr(each, "response", None), "status_code", 0) for each in (error, error.__cause__)]
        message = f"The encoder {name} is not a folder, and the hub did not give its {file}: {reason}"
        raise _Unavailable(message, is_absent=404 in statuses) from None
    if not isinstance(found, str):  # the cache also remembers which files the hub lacks
        raise _Unavailable(f"The encoder {name} has no {file} on the hub.")
    return Path(found)
