"""Every setting with its default, and the loading of configs. docs/configuration.md describes each key."""

import ast
import dataclasses
import difflib
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lingtext.errors import UserError

# These may change when a run resumes: they do not alter the weights that a given step reaches.
RESUMABLE = ("train.max_epochs", "train.devices", "train.feed", "log", "data.shard_rows", "vectors.threads")

# Groups whose keys the user names.
_OPEN = ("features", "data.more_tests")

_DEFAULTS: dict[str, Any] = {
    "seed": 0,
    "task": "classification",
    "data": {
        "train": "",
        "dev": "",
        "test": "",
        "more_tests": {},
        "text": ("text",),
        "label": "label",
        "train_rows": 0,
        "dev_share": 0.1,
        "split_seed": 0,
        "shard_rows": 50_000,
    },
    "text": {"tokenizer": "tweet", "placeholders": True, "lowercase": True, "skip_window": 10},
    "vectors": {"source": "random", "texts": (), "size": 60, "window": 5, "min_count": 5, "epochs": 5, "threads": 1},
    "features": {"words": {}},
    "model": {
        "embeddings": True,
        "word_features": True,
        "sentence_features": True,
        "widths": (2, 3, 4, 5),
        "filters": 100,
        "dropout": 0.0,
        "word_scaling": "none",
        "sentence_scaling": "maxabs",
    },
    "train": {
        "optimizer": "adagrad",
        "learning_rate": 0.01,
        "l2": 5e-5,
        "batch_size": 100,
        "max_epochs": 30,
        "patience": 3,
        "metric": "macro_f1",
        "class_weights": "none",
        "feed": "direct",
        "steps_per_call": 1,
        "devices": 0,
    },
    "log": {"tensorboard": True},
}


def defaults() -> ConfigDict:
    """A config to start from. It is locked, so a misspelt key is an error."""
    return ConfigDict(_DEFAULTS).lock()


def load(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A config from its file or its name, with dotted keys changed. `lingtext.checks.check` then judges it."""
    path = _find(name)
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except UserError:
        raise
    except Exception as error:
        problem = "it defines no get_config()" if error.args == ("get_config",) else " ".join(str(error).split())
        raise UserError(f"{path} could not be loaded: {problem}") from None
    if not isinstance(config, ConfigDict | dict):
        raise UserError(f"{path}: get_config() must return the config.")
    return resolve(ConfigDict(config).to_dict(), overrides)


def resolve(values: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Fills in every default, those of the extractors too. An override may be a string, as from a flag."""
    from lingtext.text.tokenizers import TOKENIZERS

    tree = _merge(_DEFAULTS, values, "")
    for key, value in (overrides or {}).items():
        tree["features"] = _complete_blocks(tree["features"])
        _override(tree, key, value)
    tree["features"] = _complete_blocks(tree["features"])
    tree["text"]["tokenizer"] = TOKENIZERS.resolve(tree["text"]["tokenizer"])
    return ConfigDict(tree).lock()


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested groups as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def identity(config: ConfigDict) -> dict[str, Any]:
    """The settings that make a run what it is, by dotted key."""
    flat = flatten(config.to_dict())
    return {key: value for key, value in flat.items() if key not in RESUMABLE and key.split(".")[0] not in RESUMABLE}


def _find(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    # The configs lie inside the package in a wheel, and beside it in a checkout.
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    named = {path.stem: path for path in sorted(folder.glob("*.py"))}
    if name not in named:
        raise UserError(f"The config {name!r} is neither a file nor one of {', '.join(named)}.")
    return named[name]


def _complete_blocks(blocks: Mapping[str, Any]) -> dict[str, Any]:
    """Gives each block its extractor's full name and default options. A block's name is its default extractor."""
    from lingtext.features import EXTRACTORS

    complete = {}
    for name, options in blocks.items():
        if not name.isidentifier() or not isinstance(options, Mapping):
            raise UserError(f"features.{name} must have a name of letters, digits and _, and hold a dict of options.")
        extractor = EXTRACTORS.resolve(options.get("extractor", name))
        known = {field.name: field.default for field in dataclasses.fields(EXTRACTORS[extractor])}
        complete[name] = _merge({"extractor": "", **known}, {**options, "extractor": extractor}, f"features.{name}.")
    return complete


def _merge(base: Mapping[str, Any], values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    for key in values:
        if key not in base:
            raise _unknown(prefix, key, base)
    return {key: _typed(prefix + key, values.get(key, default), default) for key, default in base.items()}


def _typed(key: str, value: Any, default: Any) -> Any:
    """`value` in the type of `default`."""
    if isinstance(default, Mapping) and isinstance(value, Mapping):
        return dict(value) if key in _OPEN else _merge(default, value, f"{key}.")
    if isinstance(default, tuple) and isinstance(value, tuple | list):
        return tuple(_typed(key, item, default[0] if default else "") for item in value)
    if isinstance(default, float) and type(value) is int:
        return float(value)
    if type(value) is not type(default):
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "a string", tuple: "a list"}
        raise UserError(f"{key} is {value!r}, but must be {wanted.get(type(default), 'a group of settings')}.")
    return value


def _override(tree: dict[str, Any], key: str, value: Any) -> None:
    group, prefix = tree, ""
    *parents, last = key.split(".")
    for part in parents:
        if not isinstance(group.get(part), dict):
            raise _unknown(prefix, part, group)
        group, prefix = group[part], f"{prefix}{part}."
    if prefix == "features.":
        group[last] = _parse(value, {})
    elif last in group or prefix == "data.more_tests.":
        default = group.get(last, "")
        group[last] = _typed(key, _parse(value, default), default)
    else:
        raise _unknown(prefix, last, group)


def _parse(value: Any, default: Any) -> Any:
    """A flag's text as a value like `default`. A list is `a,b`, or written as in Python."""
    if not isinstance(value, str) or isinstance(default, str):
        return value
    if isinstance(default, bool):
        return {"true": True, "false": False}.get(value.lower(), value)
    if isinstance(default, tuple) and not value.startswith(("(", "[")):
        return [_parse(item.strip(), default[0] if default else "") for item in value.split(",") if item.strip()]
    try:
        return ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return value


def _unknown(prefix: str, key: str, known: Mapping[str, Any]) -> UserError:
    close = [name for name in difflib.get_close_matches(key, list(known), 2) if name != key]
    advice = f"Did you mean {prefix}{close[0]}?" if close else f"Known here: {', '.join(known)}."
    return UserError(f"There is no config key {prefix}{key}. {advice}")
