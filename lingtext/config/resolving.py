"""Loads a config, fills in its defaults, applies overrides, and checks every key and type."""

import dataclasses
import fnmatch
import os
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import cast

from ml_collections import ConfigDict

from lingtext.config.derived_blocks import derive_blocks
from lingtext.config.shipped import shipped_paths
from lingtext.core.errors import UserError
from lingtext.core.model_files import MODEL, read_description
from lingtext.core.overrides import Value, Values, merge, override, typed
from lingtext.core.plugins import import_files
from lingtext.core.registry import Registry
from lingtext.core.settings import BLOCK_SETTINGS, DEFAULTS, Settings, Tree
from lingtext.core.storage import read_versioned
from lingtext.core.version import FORMAT
from lingtext.features import EXTRACTORS
from lingtext.heads import HEADS
from lingtext.text.tokenizers import full_name

_DERIVING = ("data.text", "data.pair", "start_from")


def defaults() -> ConfigDict:
    """Returns the default config, as a starting point for your own.

    Returns:
        A new ConfigDict that has every key. It is locked, so assigning to a misspelt key is an error.
    """
    return ConfigDict(DEFAULTS).lock()


def load(name: str, overrides: Values | None = None) -> ConfigDict:
    """Loads a config and fills in its defaults.

    Args:
        name: The name of a shipped config, such as "fast", the path of a Python file that defines `get_config()`,
            or that of a work folder's `run.json` or an export's `model.json`.
        overrides: New values by dotted key, such as `{"train.batch_size": 64}`. A string is parsed as it would be on
            the command line.

    Returns:
        A locked ConfigDict that has every key, including the options of its extractors and heads.

    Raises:
        UserError: The config is not found or fails to run, a key is unknown, or a value has the wrong type.
    """
    path = Path(name) if os.path.isfile(name) else shipped_paths().get(name)
    if not path:
        raise UserError(f"The config {name!r:.200} is neither a file nor one of {', '.join(shipped_paths())}.")
    try:
        if path.name == "run.json":
            config = Settings.from_saved(read_versioned(path, FORMAT)["config"]).to_dict()
        elif path.name == MODEL:
            config = Settings.from_saved(read_description(path.parent)["training"]["config"]).to_dict()
        else:
            config = runpy.run_path(str(path))["get_config"]()
    except UserError:
        raise
    except Exception as error:
        problem = "it defines no get_config()" if error.args == ("get_config",) else " ".join(str(error).split())
        raise UserError(f"{path} could not be loaded: {problem}") from None
    if not isinstance(config, ConfigDict | dict):
        raise UserError(f"{path}: get_config() must return the config.")
    values = ConfigDict(config).to_dict()
    # A plug-in's path is relative to the config's folder if it exists there, and otherwise to the current folder.
    files = cast(tuple[str, ...], typed("plugins", values.get("plugins", ()), ()))
    beside = {file: str(path.parent / file) for file in files}
    values["plugins"] = [near if os.path.exists(near) else file for file, near in beside.items()]
    return resolve(values, overrides)


def resolve(values: Values, overrides: Values | None = None, import_plugins: bool = True) -> ConfigDict:
    """Makes a complete, locked config from nested dicts and overrides, as `load` does from a file.

    With `import_plugins` false, the config's plug-in files are not run, so their classes must be registered already.
    """
    tree, overrides = merge(DEFAULTS, values, ""), dict(overrides or {})
    if "plugins" in overrides:
        override(tree, "plugins", overrides.pop("plugins"))
    if import_plugins:
        import_files(tree["plugins"])
        tree["plugins"] = tuple(str(Path(name).resolve()) for name in tree["plugins"])
    _complete(tree)
    # The text columns come first, so that the blocks which are derived from them can be changed like any other.
    for key in filter(overrides.__contains__, _DERIVING):
        override(tree, key, overrides[key])
    if "data.text" in overrides and tree["data"]["pair"] not in ((), tree["data"]["text"]):
        raise UserError("--pair names the two text columns, so it does not go with --text.")
    start = _saved_config(Path(tree["start_from"])) if tree["start_from"] and import_plugins else None

    def derive() -> None:
        if import_plugins:  # a saved config has its blocks already
            derive_blocks(tree, start and start["features"])
            _complete(tree)

    for key, value in overrides.items():
        if key.count(".") > 1 and key.startswith("features.") and key.split(".")[1] not in tree["features"]:
            derive()
        override(tree, key, value)
        _complete(tree)
    derive()
    tree["text"]["tokenizer"] = full_name(tree["text"]["tokenizer"])
    if tree["start_from"] and import_plugins:  # a saved config has its tokenizer already
        tree["text"]["tokenizer"] = tokenizer_as_in(Path(tree["start_from"]), tree["text"]["tokenizer"])
    return ConfigDict(tree).lock()


def tokenizer_as_in(folder: Path, name: str) -> str:
    """Returns the full name that a model or a sweep in `folder` has for the tokenizer `name`, or else `name`.

    A run that resumes in a folder, or starts from its model, must tokenise as that model does, even if the bare name
    now means a later version.
    """
    records = filter(os.path.isfile, (folder / "run.json", folder / "sweep.json"))
    names = [read_versioned(record, FORMAT)["config"]["text"]["tokenizer"] for record in records]
    names += [read_description(folder)["tokenizer"]["name"]] if os.path.isfile(folder / MODEL) else []
    return next((saved for saved in names if saved.rpartition(".v")[0] == name.rpartition(".v")[0]), name)


def _saved_config(folder: Path) -> Tree | None:
    """Returns the config of the work folder or the export in `folder`, or None if it is neither."""
    if os.path.isfile(folder / "run.json"):
        return read_versioned(folder / "run.json", FORMAT)["config"]
    return read_description(folder)["training"]["config"] if os.path.isfile(folder / MODEL) else None


def settings_of(
    config: ConfigDict | Settings | Values, overrides: Values | None = None, import_plugins: bool = True
) -> Settings:
    """Returns the typed, frozen form of a config, with every default filled in and the overrides applied."""
    values = config if isinstance(config, Mapping) else config.to_dict()
    return Settings.from_dict(resolve(values, overrides, import_plugins).to_dict())


def flatten(values: Values, prefix: str = "") -> Tree:
    """Returns nested groups as one dict with dotted keys, such as "train.batch_size"."""
    flat: Tree = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def matches(key: str, patterns: Iterable[str]) -> bool:
    """Returns whether a dotted key fits any of the patterns, such as "heads.*.hidden"."""
    return any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns)


def _complete(tree: Tree) -> None:
    """Fills in defaults and checks types, in place, in the groups whose keys the user chooses."""
    for group, key, registry in (("features", "extractor", EXTRACTORS), ("heads", "head", HEADS)):
        tree[group] = {name: _options(group, name, given, key, registry) for name, given in tree[group].items()}
    blocks = tree["model"]["blocks"]
    tree["model"]["blocks"] = {name: typed(f"model.blocks.{name}", blocks[name], BLOCK_SETTINGS) for name in blocks}
    rates = tree["train"]["rates"]
    tree["train"]["rates"] = {name: typed(f"train.rates.{name}", rates[name], 1.0) for name in rates}


def _options(group: str, name: str, given: Value, key: str, registry: Registry) -> Tree:
    """Returns one block's or head's options, with the defaults of its class filled in.

    The option `key` names the class, and defaults to `name`. In the result it holds the class's versioned name.
    """
    if not (name.isidentifier() and name.isascii()) or not isinstance(given, Mapping):
        raise UserError(f"{group}.{name} must have a name of letters, digits and _, and hold a dict of options.")
    registered = registry.resolve(str(given.get(key, name)))
    known: Tree = {field.name: field.default for field in dataclasses.fields(registry[registered])}
    if lacking := [option for option, default in known.items() if default in (dataclasses.MISSING, None)]:
        raise UserError(f"The option {lacking[0]} of {registered} needs a default, which also gives its type.")
    return merge({key: "", **known}, {**given, key: registered}, f"{group}.{name}.")
