"""What the verbs share in turning flags into settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from lingtext import config as configs
from lingtext.classifier import Classifier
from lingtext.core.errors import UserError
from lingtext.core.plugins import import_for_model
from lingtext.core.settings import Settings
from lingtext.data.sources import Source
from lingtext.heads import heads_of

T = TypeVar("T")

# The key that each flag is short for, where that is not its own name under `data`.
_KEYS = {"task": "task", "plugins": "plugins", "start_from": "start_from", "split_column": "data.split"}
_KEYS |= {
    "coordinator": "hosts.coordinator",
    "hosts": "hosts.count",
    "host_index": "hosts.index",
    "profile": "log.profile",
}
_KEYS |= {name: f"sweep.{name}" for name in ("seeds", "trials", "minutes", "workers", "ray")}
DESCRIBING_INPUT = ("text", "label", "encoding", "delimiter", "quotes", "sheet")
_NO_HELD_OUT: dict[str, Any] = {"data.dev": "", "data.test": "", "data.more_tests": {}, "data.predict": ""}


def required(value: T | None, flag: str) -> T:
    if not value:
        raise UserError(f"This command needs --{flag}. See lingtext --help.")
    return value


def listed(flag: str | None) -> list[str]:
    return [item.strip() for item in flag.split(",")] if flag else []


def keys_of(flags: dict[str, Any]) -> dict[str, Any]:
    """The config keys that these flags set."""
    given = {name: value for name, value in flags.items() if value is not None}
    blocks = {
        f"features.{name}": {"names": listed(given.pop(name))} for name in ("numbers", "categories") if name in given
    }
    return blocks | {_KEYS.get(name, f"data.{name}"): value for name, value in given.items()}


def config_from(config: str | None, overrides: dict[str, Any], **flags: str | None) -> Settings:
    given = keys_of(flags) | overrides
    if flags["train"]:  # the config's test sets belong to its own training data
        given = _NO_HELD_OUT | given
    if config or not given.get("start_from"):
        name = config or ("default" if flags["train"] else required(config, "train or --config"))
        return configs.settings_of(configs.load(name, given))
    old = Classifier(given["start_from"], plugins=listed(flags["plugins"]))
    names = (old.head, *getattr(heads_of(old.settings)[old.head], "members", ()))
    heads = {name: options for name, options in old.settings.heads.items() if name in names}
    # The old file's layout need not be the new one's, so only the columns that the model reads are remembered.
    data = {key: getattr(old.settings.data, key) for key in ("text", "label", "merge_labels", "label_separator")}
    if not (plugins := listed(flags["plugins"])):  # the config would import them unchecked
        plugins = import_for_model(old.workdir.path, {name: old.run.inputs[name] for name in old.settings.plugins})
    own = {"heads": heads, "data": data, "plugins": plugins, "pretrain": {}, "distil": {}, "hosts": {}, "sweep": {}}
    return configs.settings_of(old.settings.to_dict() | own, given)


def model_from(flags: dict[str, Any]) -> Classifier:
    """From the flags of a verb that opens a model."""
    model = Classifier(required(flags["workdir"], "workdir"), flags["step"], flags["head"], listed(flags["plugins"]))
    model.config.limits = configs.resolve({"limits": model.config.limits.to_dict()}, flags["overrides"]).limits
    return model


def input_for(model: Classifier, flags: dict[str, Any], labelled: bool) -> Source:
    """The columns are remembered from training. How the training file was saved says nothing about this one."""
    remembered = {"data": {key: getattr(model.settings.data, key) for key in ("text", "label")}}
    given = keys_of({name: flags.get(name) for name in DESCRIBING_INPUT})
    settings = configs.settings_of(remembered | {"limits": model.config.limits.to_dict()}, given)
    source = Source.under(settings, required(flags["input"], "input"), model.data_columns, labelled)
    source.check_exists()
    return source


def output_for(source: Source, output: str | None, suffixes: Sequence[str]) -> Path | None:
    """None for standard output."""
    if output is None or output == "-":
        return None
    if Path(output).suffix.lower() not in suffixes:
        raise UserError(f"--output must end in {' or '.join(suffixes)}, unlike {output}.")
    if any(Path(output).resolve() == path.resolve() for path in source.files().values()):
        raise UserError("--output would overwrite --input.")
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    return Path(output)
