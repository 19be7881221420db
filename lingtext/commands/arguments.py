"""Turns flags into the arguments that verbs pass down: settings, an open model, an input and an output file."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from lingtext.commands.flags import DataFlags, ModelFlags, listed
from lingtext.core.errors import UserError
from lingtext.core.names import check_file_name
from lingtext.core.overrides import changed
from lingtext.core.plugins import import_for_model
from lingtext.core.settings import DataSettings, Settings, Tree
from lingtext.core.stores import AnyPath, path_of
from lingtext.data.sources import Source
from lingtext.files.outputs import check_output
from lingtext.inference.classifier import Classifier
from lingtext.inference.loading import run_of

_NO_HELD_OUT: Tree = {"data.dev": "", "data.test": "", "data.more_tests": {}, "data.predict": ""}


def required(value: str | None, flag: str) -> str:
    """Returns a flag's value, or raises a UserError if it was not given."""
    if not value:
        raise UserError(f"This command needs --{flag}. Add --help to see its flags.")
    return value


def overrides_from(flags: DataFlags, verb_overrides: Mapping[str, object] | None = None) -> Tree:
    """Returns changes to a config by dotted key: those of the flags, then `verb_overrides`, then `--config.KEY`."""
    check_file_name("--workdir", getattr(flags, "workdir", None) or "")  # before any verb that trains can make it
    columns = {"numbers": flags.numbers, "categories": flags.categories}
    overrides: Tree = {
        f"features.{name}": {"names": listed(names)} for name, names in columns.items() if names is not None
    }
    overrides |= {**flags.shortcuts(), **(verb_overrides or {}), **flags.overrides}
    if flags.train or getattr(flags, "classes", None):  # the config's test sets belong to its own training data
        overrides = {"data.train": ""} | _NO_HELD_OUT | overrides
    return overrides


def settings_from(flags: DataFlags, verb_overrides: Mapping[str, object] | None = None) -> Settings:
    """Returns the config's settings, with the changes of `overrides_from`."""
    from lingtext import config as configs  # it imports every head, which the verbs that only use a model do not need

    overrides = overrides_from(flags, verb_overrides)
    if overrides.get("start_from") and not flags.config:
        return configs.settings_of(_config_to_continue(overrides["start_from"], listed(flags.plugins)), overrides)
    name = flags.config or (
        "default" if flags.train or overrides.get("data.classes") else required(None, "train or --config")
    )
    return configs.settings_of(configs.load(name, overrides))


def _config_to_continue(folder: str, plugins: list[str]) -> Tree:
    """Returns a trained model's config, with only its best head and without its data or its first stages."""
    run = run_of(Path(folder))
    # Resolving the config would import the model's plug-ins without checking them.
    plugins = plugins or import_for_model(Path(folder), run["plugins"])
    settings, best = Settings.from_saved(run["config"]), Classifier(folder, plugins=plugins)
    heads = {name: options for name, options in settings.heads.items() if name in (best.head, *best.members)}
    # The new file may be laid out differently, so only the columns that the model reads are remembered.
    kept = ("text", "label", "label_names", "none_label", "merge_labels", "label_separator", "chunk")
    data = {key: getattr(settings.data, key) for key in kept}
    cleared: Tree = {group: {} for group in ("pretrain", "distil", "hosts", "sweep")}
    return settings.to_dict() | {"heads": heads, "data": data, "plugins": plugins} | cleared


def model_from(flags: ModelFlags) -> Classifier:
    """Opens the model that the flags name, with any `--config.limits.KEY` applied."""
    model = Classifier(required(flags.workdir, "workdir"), flags.step, flags.head, listed(flags.plugins))
    return with_limits(model, flags.overrides)


def with_limits(model: Classifier, overrides: Mapping[str, str]) -> Classifier:
    """Applies any `--config.limits.KEY` to a model, and returns it."""
    if overrides:
        model.config.limits.update(changed(Settings(limits=model.limits), overrides).limits.to_dict())
    return model


def input_for(model: Classifier, flags: ModelFlags, labelled: bool) -> Source:
    """Returns the rows of `--input`. Column names default to training's, but the encoding and delimiter do not."""
    columns = DataSettings(text=model.settings.data.text, label=model.settings.data.label)
    settings = changed(Settings(data=columns, limits=model.limits), flags.shortcuts())
    source = Source.under(settings, required(flags.input, "input"), model.data_columns, labelled)
    source.check_exists()
    return dataclasses.replace(source, may_have_one_label=not getattr(flags, "label", None))


def check_suffix(output: str, suffixes: Sequence[str]) -> None:
    if path_of(output).suffix.lower() not in suffixes:
        raise UserError(f"--output must end in {' or '.join(suffixes)}, unlike {output}.")


def output_for(source: Source, output: str | None, suffixes: Sequence[str], verb: str) -> AnyPath | None:
    """Checks `--output` before any work, and makes its folder. Returns its path, or None for standard output."""
    if output is None or output == "-":
        return None
    check_suffix(output, suffixes)
    check_output(target := path_of(output), verb, source.files().values())
    return target
