"""Trains text classifiers on learned and engineered features together.

  lingtext [train]  --train=FILE [--text=COL,COL] [--label=COL] [--dev=FILE] [--test=FILE] [--workdir=DIR]
  lingtext [train]  --config=FILE|NAME [--config.a.b=VALUE] [--workdir=DIR]
  lingtext prepare  --config=FILE|NAME ...          downloads, extracts, and trains any teacher
  lingtext sweep    --config=FILE|NAME --over=KEY=A,B [--seeds=N] [--trials=N] [--minutes=M] [--shard=I/N]
  lingtext eval     --workdir=DIR [--input=FILE | --split=NAME] [--step=N | --follow]
  lingtext predict  --workdir=DIR --input=FILE|- [--output=FILE] [--keep=COL] [--top_k=N] [--threshold=P]
  lingtext compare  DIR DIR [--split=NAME] [--head=A,B] [--format=markdown|csv|latex|json]
  lingtext explain  --workdir=DIR --input=FILE|- [--output=FILE.html]
  lingtext export   --workdir=DIR --output=DIR [--prune=SHARE] [--quantize]
  lingtext tokenize --input=FILE|- [--config=FILE|NAME]
  lingtext features [--train=FILE ... --format=csv|arff|libsvm|npz|arpa --output=PREFIX]
                                                    bare, it lists extractors, heads and the rest
  lingtext infodens FILE.ini [FILE.ini ...]         runs INFODENS's own configs

To begin: lingtext --config=demo
"""

import atexit
import gc
import importlib
import logging
import os
import sys
import threading
from typing import Any

from absl import app, flags

from lingtext.core.errors import Stopped, UserError
from lingtext.core.version import __version__

_READING = ("text", "encoding", "delimiter", "quotes", "sheet")
_DATA = (
    *("config", "plugins", "train", "dev", "test", "label", "task", "numbers", "categories"),
    *("split_column", "group", "date", "start_from", *_READING),
)
_TRAINING = (*_DATA, "weight", "folds")
_MODEL = ("workdir", "head", "step", "plugins")

# Each verb is a module of lingtext.commands, whose `run` gets these flags.
VERBS = {
    "train": (*_TRAINING, "workdir", "profile", "coordinator", "hosts", "host_index"),
    "prepare": _TRAINING,
    "sweep": (*_TRAINING, "workdir", "over", "seeds", "trials", "minutes", "workers", "ray", "shard"),
    "eval": (*_MODEL, *_READING, "input", "split", "label", "follow"),
    "predict": (*_MODEL, *_READING, "input", "output", "keep", "top_k", "threshold"),
    "compare": ("split", "head", "format"),
    "explain": (*_MODEL, *_READING, "input", "output", "top_k"),
    "export": (*_MODEL, *_READING, "output", "prune", "quantize", "input", "label"),
    "tokenize": ("config", "plugins", "input", *_READING),
    "features": (*_DATA, "format", "output"),
    "infodens": ("workdir",),
}

_WITH_FILES = ("compare", "infodens")

_FLAGS = {
    "config": "A config's file or name; with --train, `default`. --config.KEY=VALUE changes one of its keys.",
    "workdir": "A run's folder, or an exported model. Training defaults to runs/NAME-DIGEST.",
    "train": "Training data: a file, a pattern or a corpus. It drops the config's own dev and test sets.",
    "dev": "Data that chooses the epoch and calibrates. Without it, a tenth of train does.",
    "test": "Data to report on.",
    "text": "The text columns, with commas between.",
    "label": "The label column.",
    "task": "classification, multilabel or regression.",
    "numbers": "Numeric columns to learn from too.",
    "categories": "Categorical columns to learn from too.",
    "weight": "A column with each training row's weight.",
    "split_column": "A column that says train, dev or test.",
    "group": "A column, such as an author, whose rows stay on one side of a split.",
    "date": "A column of dates. The latest rows are held out.",
    "folds": "Also cross-validates, in so many folds.",
    "start_from": "A trained model to go on from, with its config.",
    "profile": "Writes a profiler trace of the first steps, beside the TensorBoard curves.",
    "coordinator": "For a job on several hosts: HOST:PORT on the first.",
    "hosts": "Their number.",
    "host_index": "This host's position among them, from 0.",
    "over": "A key and its values: KEY=A,B, or KEY=log(A,B), uniform(A,B) or int(A,B). Give it once for each key.",
    "seeds": "Trains each of a sweep's settings with so many seeds.",
    "trials": "Searches with Optuna, for so many settings, in place of trying the whole grid.",
    "minutes": "Searches with Optuna, and starts no new setting after this time.",
    "workers": "How many trials run at once. The default is one for each GPU, or for each core up to 8.",
    "ray": "Runs the trials on the Ray cluster at this address, or auto.",
    "shard": "I/N runs only the I-th of N parts of a sweep, from 1.",
    "encoding": "The files' encoding, where the one worked out is wrong.",
    "delimiter": "The character between cells, or tab, where the one worked out is wrong.",
    "quotes": "--noquotes reads every double quote in a CSV or TSV as text.",
    "sheet": "The sheet of an xlsx file.",
    "plugins": "Python files that register classes, with commas between.",
    "input": "A table; or one text a line, in a .txt file or - for standard input.",
    "output": "predict: a .jsonl, .csv, .tsv or .xlsx file. explain: .html or .jsonl. features: how names start.",
    "split": "One of the run's splits, or another from its corpus. The default is test.",
    "head": "The head to use in place of the one that did best on dev.",
    "step": "The checkpoint to use in place of the best.",
    "follow": "Scores each checkpoint of a running job, a JSON line each, until it ends.",
    "keep": "Input columns to copy to the output. A table keeps them all by default.",
    "top_k": "predict: lists only the likeliest labels. explain: how many features to show.",
    "threshold": "Abstains below this probability. With several labels, the probability that each needs.",
    "prune": "The share of n-grams to drop.",
    "quantize": "Stores weights in one byte each.",
    "format": "features: those to export, with commas between; by default npz. compare: the table's.",
}
_TYPES: dict[str, Any] = {
    "over": flags.DEFINE_multi_string,
    **dict.fromkeys(("step", "top_k"), flags.DEFINE_integer),
    **dict.fromkeys(("threshold", "prune"), flags.DEFINE_float),
    **dict.fromkeys(("follow", "quantize", "profile", "quotes"), flags.DEFINE_boolean),
}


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
    values = flags.FlagValues()
    for name, meaning in _FLAGS.items():
        _TYPES.get(name, flags.DEFINE_string)(name, None, meaning, flag_values=values)
    try:
        verb, *extra = values(rest)[1:] or ["train"]
    except flags.Error as error:
        raise UserError(f"{error}. See lingtext --help.") from None
    if verb not in VERBS:
        raise UserError(f"Unknown command {verb!r}. The commands are {', '.join(VERBS)}.")
    stray = [] if verb in _WITH_FILES else list(extra)
    stray += [f"--{name}" for name in values if values[name].present and name not in VERBS[verb]]
    if "config" not in VERBS[verb]:  # a limit can still be raised wherever texts are read
        stray += [f"--config.{key}" for key in overrides if verb == "compare" or not key.startswith("limits.")]
    if stray:
        raise UserError(f"{verb} does not take {stray[0]}. See lingtext --help.")
    arguments = {name: values[name].value for name in VERBS[verb]}
    if verb in _WITH_FILES:
        arguments["files"] = extra
    return verb, arguments | ({"overrides": overrides} if verb != "compare" else {})


def execute(argv: list[str]) -> int:
    """Runs one command line and returns its exit status."""
    if {"--help", "-h"} & set(argv) or len(argv) == 1:
        print(__doc__, *(f"  --{name:14}{meaning}" for name, meaning in _FLAGS.items()), sep="\n")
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
    except MemoryError:
        print("lingtext: out of memory. --config=fast and --config=hashed_mlp need the least.", file=sys.stderr)
        return 1
    except Stopped as stop:
        print("lingtext: stopped. The same command goes on from here.", file=sys.stderr)
        return 128 + stop.args[0]
    except KeyboardInterrupt:
        print("lingtext: interrupted.", file=sys.stderr)
        return 130
    return 0


def main() -> None:
    # Looking for cycles among the libraries' objects would take a second at import, and another at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    logger = logging.getLogger("lingtext")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # After a failed save, which is reported, TensorStore's other writes call back into a closed event loop.
    sys.unraisablehook = lambda raised: "loop is closed" in str(raised.exc_value) or sys.__unraisablehook__(raised)
    # absl's own flags silence the libraries, which log the errors that they also raise. Ours are parsed in `execute`.
    app.run(_execute_and_end, argv=[sys.argv[0], "--verbosity=-3"])


def _execute_and_end(_: list[str]) -> int:
    status = execute(sys.argv)
    # Python would wait for the threads that were cut off, and one may have minutes of word vectors before it.
    if status and any(thread.name.startswith("lingtext") for thread in threading.enumerate()):
        sys.stdout.flush()
        os._exit(status)
    return status


if __name__ == "__main__":
    main()
