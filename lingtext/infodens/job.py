"""One or more INI files, joined into one job and written as our config."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lingtext import config as configs
from lingtext.core.errors import UserError, naming
from lingtext.core.settings import Settings
from lingtext.core.storage import file_digest
from lingtext.infodens.features import Feature, Translator
from lingtext.infodens.ini import Ini, parse_arguments

log = logging.getLogger(__name__)

# Each classifier's head, and how the name of its saved file starts.
_CLASSIFIERS: dict[str, tuple[dict[str, Any], str]] = {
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
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "SVC_linear": {"cv": 3},
    "MLP_classifier": {"hidden_layers": "100"},
    "Keras_MLP": {"hidden_layers": "100", "epochs": 5, "batch_size": 64, "dropout": 0.3},
}


@dataclasses.dataclass
class IniClassifier:
    name: str  # INFODENS's
    head: str  # its name in our config
    task: str
    options: dict[str, Any]
    saved_as: str


class Job:
    def __init__(self, inis: Sequence[Ini]) -> None:
        """Features are joined side by side, and classifiers listed together. Of other settings the last one holds."""
        self.settings = {key: value for ini in inis for key, value in ini.settings.items()}
        self.predicts = "predict file" in self.settings
        self.held_out = "predict" if self.predicts else "test" if "test file" in self.settings else None
        self.threads, self.count = 0, len(inis)
        self.classifiers: list[IniClassifier] = []
        self._translator = Translator()
        self._texts = self._files_of(inis[0])
        for number, ini in enumerate(inis):
            with naming(str(ini.path)):
                self._add(number, ini)
        # Named so that they sort in this order, which is that of the columns.
        self.features: dict[str, Feature] = {
            f"f{i:04}_{each.id or 'file'}": each for i, each in enumerate(self._translator.features)
        }
        self.prefix, *self.formats = self.settings.get("output features", "").split() or [""]

        if "train classes" not in self.settings:
            raise UserError("[Input] needs 'train classes'.")
        if self.predicts and {"test file", "test classes"} & set(self.settings):
            raise UserError("[Input] takes 'predict file', or 'test file' and 'test classes', but not both.")
        if ("test file" in self.settings) != ("test classes" in self.settings) or (
            self.classifiers and not self.held_out
        ):
            raise UserError("[Input] needs both 'test file' and 'test classes', or else 'predict file'.")
        if self.prefix and not (self.formats and set(self.formats) <= {"libsvm", "csv", "arff"}):
            raise UserError("'output features' must be a prefix, then one or more of libsvm, csv and arff.")
        if not (self.classifiers or self.prefix):
            raise UserError("There is nothing to do. List [Classifiers], or set 'output features' in [Output].")

    def run_settings(self, task: str, overrides: dict[str, str]) -> Settings:
        """With the classifiers that are for this task."""
        data = {"train": self._source(0, "train classes"), "dev_share": 0.0}
        if self.held_out:
            data[self.held_out] = self._source(1, "test classes")
        values = {
            "task": task,
            "data": data,
            "text": {"tokenizer": "prose", "placeholders": False, "lowercase": False},
            "features": {name: feature.options for name, feature in self.features.items()},
            "model": {"sentence_scaling": "maxabs", "sparse_scaling": "maxabs"},
            "heads": {each.head: each.options for each in self.classifiers if each.task == task},
            "train": {"optimizer": "adam", "learning_rate": 0.001, "l2": 0.0},
            "log": {"tensorboard": False},
        }
        return configs.settings_of(values, overrides)

    def _source(self, side: int, labels: str) -> str:
        """Parallel files, for train (0) or test (1)."""
        parts = [f"lines:{self._texts[side]}", *(f"{n}={f[side]}" for f, n in self._translator.columns.items())]
        return ",".join(parts + ([f"label=number:{self.settings[labels]}"] if labels in self.settings else []))

    def _files_of(self, ini: Ini) -> tuple[str, str]:
        return ini.settings.get("train file", ""), ini.settings.get("test file") or ini.settings.get("predict file", "")

    def _add(self, number: int, ini: Ini) -> None:
        settings, translator, (train, test) = ini.settings, self._translator, self._files_of(ini)
        if not train or (self.held_out and not test):
            raise UserError(f"[Input] needs {'a test or predict file' if train else repr('train file')}.")
        if not re.fullmatch(r"\d{1,6}", settings.get("threads", "1")):
            raise UserError(f"threads is {settings['threads'][:40]!r}, but must be a whole number of up to 6 digits.")
        self.threads = max(self.threads, int(settings.get("threads", 0)))

        text = "" if (train, test) == self._texts else translator.column(train, test)
        for id, line in ini.features:
            with naming(f"feature {id}"):
                translator.add(number, ini, id, line, text)
        corpus = settings.get("training corpus")
        used = any(each.options.get("texts") == f"lines:{corpus}" for each in translator.features)
        if corpus and used and file_digest(Path(corpus)) == file_digest(Path(train)):
            log.warning("%s: the training corpus is the training file, whose features will look too good.", ini.path)

        matrices = [settings.get(key, "").split() for key in ("train feats", "test feats")]
        if not (ini.features or matrices[0]):
            raise UserError("it needs [Features], or 'train feats' in [Input].")
        if self.held_out and len(matrices[0]) != len(matrices[1]):
            raise UserError("'train feats' and 'test feats' must list as many files as each other.")
        for i, path in enumerate(matrices[0]):
            column = translator.column(f"libsvm:{path}", f"libsvm:{matrices[1][i]}" if self.held_out else "")
            translator.features.append(Feature(number, "", path, {"extractor": "libsvm", "name": column}))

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
        suffix = self.settings.get("persist models") or self.settings.get("persist model")
        saved_as = f"{stem}_{suffix}" if suffix else ""
        if name != "Keras_MLP":
            options["joblib"] = saved_as
        task = "regression" if name == "SVR_linear" else "classification"
        return IniClassifier(name, f"c{len(self.classifiers):02}_{name}", task, options, saved_as)
