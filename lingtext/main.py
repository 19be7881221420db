"""Trains text classifiers on learned and engineered features together.

  lingtext [train]  --config=FILE|NAME [--config.a.b=VALUE] [--workdir=DIR]
                    [--train=FILE] [--dev=FILE] [--test=FILE] [--text=COL,COL] [--label=COL]
  lingtext prepare  --config=FILE|NAME ...          download and extract only
  lingtext eval     --workdir=DIR [--input=FILE | --split=NAME] [--head=NAME] [--step=N]
  lingtext predict  --workdir=DIR --input=FILE|- [--output=FILE] [--head=NAME] [--step=N]
  lingtext tokenize --input=FILE|- [--config=FILE|NAME]
  lingtext features [--config=FILE|NAME ... --format=csv|arff|libsvm|npz|arpa --output=PREFIX]
                                                    bare, it lists extractors, heads and the rest
  lingtext infodens FILE.ini [FILE.ini ...]         runs INFODENS's own configs

To begin: lingtext --config=demo
"""

import importlib
import logging
import os
import sys
from typing import Any

from absl import app, flags

from lingtext import __version__
from lingtext.errors import UserError

_DATA_FLAGS = ("config", "train", "dev", "test", "text", "label", "plugins")
_MODEL_FLAGS = ("workdir", "head", "step", "plugins")

# Each verb is a module of lingtext.commands, whose `run` gets these flags.
VERBS = {
    "train": (*_DATA_FLAGS, "workdir"),
    "prepare": _DATA_FLAGS,
    "eval": (*_MODEL_FLAGS, "input", "split", "text", "label"),
    "predict": (*_MODEL_FLAGS, "input", "output", "text"),
    "tokenize": ("config", "input", "text", "plugins"),
    "features": (*_DATA_FLAGS, "format", "output"),
    "infodens": ("workdir",),
}


def _define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    for name, meaning in {
        "config": "A config's file or name; with --train, `default`. --config.KEY=VALUE changes one of its keys.",
        "workdir": "The run's folder. Training defaults to runs/NAME-DIGEST.",
        "train": "Training data (data.train). It drops the config's own dev and test sets.",
        "dev": "Data that chooses the best epoch (data.dev).",
        "test": "Data to report on (data.test).",
        "text": "A file's text columns, with commas between (data.text).",
        "label": "A file's label column (data.label).",
        "input": "A .csv, .tsv or .jsonl file; or one text a line in a .txt file or - for standard input.",
        "output": "For predict, a .jsonl file in place of standard output. For features, how the files' names start.",
        "format": "The formats to export, with commas between. The default is npz.",
        "head": "The head to use in place of the one that did best on dev.",
        "plugins": "Python files that register classes, with commas between (plugins).",
        "split": "One of the run's splits, or another from its corpus. The default is test.",
    }.items():
        flags.DEFINE_string(name, None, meaning, flag_values=values)
    flags.DEFINE_integer("step", None, "The checkpoint to use in place of the best.", flag_values=values)
    return values


def _parse(argv: list[str]) -> tuple[str, dict[str, Any]]:
    """The verb, and the arguments for its `run`."""
    overrides, rest, words = {}, [], iter(argv)
    for word in words:
        if word.startswith("--config."):
            key, equals, value = word.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else next(words, "--")
            if not equals and overrides[key].startswith("--"):
                raise UserError(f"{word} needs a value, as in {word}=VALUE.")
        else:
            rest.append(word)
    values = _define_flags()
    try:
        verb, *extra = values(rest)[1:] or ["train"]
    except flags.Error as error:
        raise UserError(f"{error}. See lingtext --help.") from None
    if verb not in VERBS:
        raise UserError(f"Unknown command {verb!r}. The commands are {', '.join(VERBS)}.")
    stray = [] if verb == "infodens" else list(extra)
    stray += [f"--{name}" for name in values if values[name].present and name not in VERBS[verb]]
    if "config" not in VERBS[verb]:
        stray += [f"--config.{key}" for key in overrides]
    if stray:
        raise UserError(f"{verb} does not take {stray[0]}. See lingtext --help.")
    arguments = {name: values[name].value for name in VERBS[verb]}
    if verb == "infodens":
        arguments["files"] = extra
    return verb, arguments | ({"overrides": overrides} if "config" in arguments else {})


def execute(argv: list[str]) -> int:
    """Runs one command line and returns its exit status."""
    if {"--help", "-h"} & set(argv) or len(argv) == 1:
        values = _define_flags()
        print(__doc__, *(f"  --{name:9}{values[name].help}" for name in values), sep="\n")
        return 0
    if "--version" in argv:
        print(f"lingtext {__version__}")
        return 0
    try:
        verb, arguments = _parse(argv)
        importlib.import_module(f"lingtext.commands.{verb}").run(**arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has what it wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        message = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        print("lingtext:", message, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lingtext: interrupted.", file=sys.stderr)
        return 130
    return 0


def main() -> None:
    logger = logging.getLogger("lingtext")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # absl's own flags keep the libraries' logs down to errors. Ours are parsed in `execute`.
    app.run(lambda _: execute(sys.argv), argv=[sys.argv[0], "--verbosity=-2"])


if __name__ == "__main__":
    main()
