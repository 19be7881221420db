"""Joins one or more INI files into one job, and translates the job into lingtext's settings."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from lingtext.config import settings_of
from lingtext.core.errors import UserError, naming
from lingtext.core.settings import Settings, Task, Tree
from lingtext.core.storage import file_digest
from lingtext.infodens.features import FeatureLine, Translator
from lingtext.infodens.ini import Ini, parse_arguments

log = logging.getLogger(__name__)

# For each INFODENS classifier: the options of the head that stands in for it, and the start of its saved file's name.
_CLASSIFIERS: dict[str, tuple[Tree, str]] = {
    "Logistic_regression": ({"head": "logistic_regression"}, "Logistic_regression"),
    "SVC_linear": ({"head": "liblinear"}, "SVC_linear"),
    "SVC_rbf": ({"head": "rbf_svm"}, "SVC_rbf"),
    "SVR_linear": ({"head": "liblinear"}, "SVR_linear"),
    "Decision_tree": ({"head": "decision_tree"}, "DecisionTree"),
    "Random_forest": ({"head": "random_forest"}, "RandomForest"),
    "Ada_boost": ({"head": "ada_boost"}, "Adaboost"),
    "Ensemble": ({"head": "random_forest", "trees": 100, "search": False}, "Ensemble"),
    "MLP_classifier": ({"head": "scikit_mlp"}, "MLP_classifier"),
    "Keras_MLP": ({"head": "mlp"}, "Keras_MLP"),
}
# The arguments that a classifier takes besides -rank, with their defaults.
_ARGUMENTS: dict[str, Tree] = {
    "SVC_linear": {"cv": 3},
    "MLP_classifier": {"hidden_layers": "100"},
    "Keras_MLP": {"hidden_layers": "100", "epochs": 5, "batch_size": 64, "dropout": 0.3},
}


@dataclasses.dataclass
class IniClassifier:
    """One line of an INI file's [Classifiers], as a lingtext head."""

    name: str  # as the INI file spells it
    head: str  # the head's name in the run
    task: str  # a value of Task
    options: Tree  # the head's options
    saved_as: str  # where to save the trained model, or "" for nowhere
    predictions: str  # the file for its labels of the `predict file`, or "" if there is none


class Job:
    """The work that a list of INI files describes. Their features and their classifiers are concatenated.

    Attributes:
        entries: The files' [Input], [Settings] and [Output] entries. If several files have a key, the last wins.
        held_out: The split that the classifiers are applied to: "test", "predict" or None.
        count: The number of INI files.
        features: The blocks, by their names in the run.
        prefix: The start of the feature files' paths, or "" to write none.
        formats: The formats of the feature files.
        descriptions: The file that describes their columns.
    """

    def __init__(self, inis: Sequence[Ini]) -> None:
        self.entries = {key: value for ini in inis for key, value in ini.entries.items()}
        self.held_out = next((split for split in ("predict", "test") if f"{split} file" in self.entries), None)
        self.threads, self.count = 0, len(inis)
        self.classifiers: list[IniClassifier] = []
        self._translator = Translator()
        self._texts = self._files_of(inis[0])
        for number, ini in enumerate(inis):
            with naming(str(ini.path)):
                self._add(number, ini)
        # Blocks are joined in the order of their names, so the names are numbered to keep the INI files' order.
        self.features: dict[str, FeatureLine] = {
            f"f{i:04}_{feature.id or 'file'}": feature for i, feature in enumerate(self._translator.features)
        }
        self.prefix, *self.formats = self.entries.get("output features", "").split() or [""]
        self.descriptions = f"{self.prefix}_trainFeats_feat_descrips.desc"

        if "train classes" not in self.entries:
            raise UserError("[Input] needs 'train classes'.")
        for_test = {"test file", "test classes"} & set(self.entries)
        if self.held_out == "predict" and for_test:
            raise UserError("[Input] takes 'predict file', or 'test file' and 'test classes', but not both.")
        if len(for_test) == 1 or (self.classifiers and not self.held_out):
            raise UserError("[Input] needs both 'test file' and 'test classes', or else 'predict file'.")
        if self.prefix and not (self.formats and set(self.formats) <= {"libsvm", "csv", "arff"}):
            raise UserError("'output features' must be a prefix, then one or more of libsvm, csv and arff.")
        if not (self.classifiers or self.prefix):
            raise UserError("There is nothing to do. List [Classifiers], or set 'output features' in [Output].")

    def outputs(self) -> list[str]:
        """Returns paths that the job may write. Of the feature files, it gives the one with the longest name."""
        saved = [path for line in self.classifiers for path in (line.saved_as, line.predictions)]
        saved += [feature.save_to for feature in self.features.values()]
        return [*saved, self.descriptions, self.entries.get("classifier report", "")]

    def plain_outputs(self) -> list[str]:
        """Returns those of the paths that the job may write which are single files, and known before extraction."""
        features = [f"{self.prefix}_{split}Feats.{suffix}" for split in ("train", "test") for suffix in self.formats]
        written = [self.descriptions, *features] if self.prefix else []
        return [*written, self.entries.get("classifier report", ""), *(line.predictions for line in self.classifiers)]

    def run_settings(self, task: str, overrides: dict[str, str]) -> Settings:
        """Returns the settings of a run that trains the job's classifiers for one task, with `overrides` applied."""
        data = {"train": self._source(0, "train classes"), "dev_share": 0.0}
        if self.held_out:
            data[self.held_out] = self._source(1, "test classes")
        values = {
            "task": str(task),
            "data": data,
            "text": {"tokenizer": "prose", "placeholders": False, "lowercase": False},
            "features": {name: feature.options for name, feature in self.features.items()},
            "model": {"sentence_scaling": "maxabs", "sparse_scaling": "maxabs"},
            "heads": {line.head: line.options for line in self.classifiers if line.task == task},
            "train": {"optimizer": "adam", "learning_rate": 0.001, "l2": 0.0},
            "log": {"tensorboard": False},
        }
        return settings_of(values, overrides)

    def _source(self, side: int, labels_key: str) -> str:
        """Returns the name of a source of parallel files, for train (side 0) or for the held-out split (side 1)."""
        parts = [f"lines:{self._texts[side]}"]
        parts += [f"{column}={files[side]}" for files, column in self._translator.columns.items()]
        if labels_key in self.entries:
            parts.append(f"label=number:{self.entries[labels_key]}")
        return ",".join(parts)

    def _files_of(self, ini: Ini) -> tuple[str, str]:
        """Returns an INI file's training texts and held-out texts, as paths that are "" if it names none."""
        return ini.entries.get("train file", ""), ini.entries.get("test file") or ini.entries.get("predict file", "")

    def _add(self, number: int, ini: Ini) -> None:
        """Checks one INI file, and adds its features and classifiers to the job."""
        entries, translator, (train, test) = ini.entries, self._translator, self._files_of(ini)
        if not train or (self.held_out and not test):
            raise UserError(f"[Input] needs {'a test or predict file' if train else repr('train file')}.")
        if not re.fullmatch(r"\d{1,6}", entries.get("threads", "1")):
            raise UserError(f"threads is {entries['threads'][:40]!r}, but must be a whole number of up to 6 digits.")
        self.threads = max(self.threads, int(entries.get("threads", 0)))

        text = "" if (train, test) == self._texts else translator.column(train, test)
        for id, line in ini.features:
            with naming(f"feature {id}"):
                translator.add(number, ini, id, line, text)
        corpus = entries.get("training corpus")
        used = any(feature.options.get("texts") == f"lines:{corpus}" for feature in translator.features)
        if corpus and used and file_digest(Path(corpus)) == file_digest(Path(train)):
            log.warning("%s: the training corpus is the training file, whose features will look too good.", ini.path)

        matrices = [entries.get(key, "").split() for key in ("train feats", "test feats")]
        if not (ini.features or matrices[0]):
            raise UserError("it needs [Features], or 'train feats' in [Input].")
        if self.held_out and len(matrices[0]) != len(matrices[1]):
            raise UserError("'train feats' and 'test feats' must list as many files as each other.")
        for i, path in enumerate(matrices[0]):
            column = translator.column(f"libsvm:{path}", f"libsvm:{matrices[1][i]}" if self.held_out else "")
            translator.features.append(FeatureLine(number, "", path, {"extractor": "libsvm", "name": column}))

        for name, line in ini.classifiers:
            with naming(name):
                self.classifiers.append(self._classifier(name, line))

    def _classifier(self, name: str, line: str) -> IniClassifier:
        if name not in _CLASSIFIERS:
            raise UserError(f"there is no such classifier. The names are {', '.join(_CLASSIFIERS)}.")
        options, stem = _CLASSIFIERS[name]
        given = vars(parse_arguments(line, rank=0, **_ARGUMENTS.get(name, {})))
        if "hidden_layers" in given:
            sizes = given.pop("hidden_layers").split(",")
            if not all(re.fullmatch(r"\d{1,9}", size) and int(size) for size in sizes):
                raise UserError("-hidden_layers must be positive sizes, with commas between.")
            given["hidden"] = list(map(int, sizes))
        options = options | {{"cv": "folds", "epochs": "max_epochs"}.get(key, key): given[key] for key in given}
        suffix = self.entries.get("persist models") or self.entries.get("persist model")
        saved_as = f"{stem}_{suffix}" if suffix else ""
        if name != "Keras_MLP":
            options["joblib"] = saved_as
        task = Task.REGRESSION if name == "SVR_linear" else Task.CLASSIFICATION
        predictions = f"{self.entries['predict file']}_predicted_{name}.label" if self.held_out == "predict" else ""
        return IniClassifier(name, f"c{len(self.classifiers):02}_{name}", task, options, saved_as, predictions)
