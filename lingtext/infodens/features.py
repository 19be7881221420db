"""INFODENS's numbered features, as our blocks."""

import dataclasses
import re
from typing import Any

from lingtext.core.errors import UserError
from lingtext.infodens.ini import Ini, parse_arguments

_SURFACE = {"1": "word_length", "10": "length", "11": "type_token_ratio"}
NGRAM_KINDS = {"4": "plain", "5": "POS", "6": "mixed", "7": "lemma"}
_MODELS = ("17", "18", "20", "21", "77")
_IDS = sorted([*_SURFACE, *NGRAM_KINDS, *_MODELS, "2", "3", "12", "19", "33", "801"], key=int)


@dataclasses.dataclass
class Feature:
    """A block, and where in the INI files it came from."""

    ini: int
    id: str  # "" for a LIBSVM file
    arguments: str
    options: dict[str, Any]
    save_to: str = ""


class Translator:
    """Gathers blocks, and the files beside the texts that they read."""

    def __init__(self) -> None:
        self.features: list[Feature] = []
        self.columns: dict[tuple[str, str], str] = {}  # a name for each pair of a train and a test file

    def column(self, train: str, test: str) -> str:
        return self.columns.setdefault((train, test), f"column{len(self.columns)}")

    def add(self, number: int, ini: Ini, id: str, line: str, text: str) -> None:
        """`text` is the column with this INI file's texts."""
        self._settings = ini.settings
        feature = Feature(number, id, line, {})
        feature.options = self._options(feature) | {"text": text}
        self.features.append(feature)

    def _options(self, feature: Feature) -> dict[str, Any]:
        id, line = feature.id, feature.arguments
        if id in _SURFACE:
            return {"extractor": "surface", "statistics": _SURFACE[id]}
        if id == "2":
            vowels = "".join(line.replace(",", " ").split()) or "aeiou"
            return {"extractor": "surface", "statistics": "syllable_ratio", "vowels": vowels}
        if id in ("3", "12"):
            given = parse_arguments(line, pos_tags="", pos_train="", pos_test="")
            statistic, key = ("density", "function_tags") if id == "3" else ("ratio", "content_tags")
            of = self._stream("tags", given.pos_train, given.pos_test)
            return {"extractor": "lexical", "of": of, "statistics": statistic, key: given.pos_tags.split(",")}
        if id in NGRAM_KINDS:
            return self._ngrams(id, line)
        if id in _MODELS:
            return self._language_model(id, line)
        if id == "19":
            given = parse_arguments(line, ngram=1, cutoff=1, n_quantiles=4)
            counting = {"orders": given.ngram, "min_count": given.cutoff}
            return {"extractor": "quantiles", "quantiles": given.n_quantiles, **counting}
        if id == "33":
            if line and not re.fullmatch(r"\d{1,9}", line):
                return {"extractor": "mean_vector", "source": line}
            return {"extractor": "mean_vector", "size": int(line or 100), "min_count": 1, **self._corpus()}
        if id == "801":
            given = parse_arguments(line, epochs=10, lr=1.0, wordNgrams=0, dim=100, save="", load="")
            feature.save_to = given.save
            shape = {"size": given.dim, "orders": list(range(1, max(given.wordNgrams, 1) + 1)), "load": given.load}
            # Its rate is for plain SGD, one row at a time. Ours is AdaGrad's.
            return {"extractor": "fasttext", "epochs": given.epochs, "learning_rate": given.lr / 10, **shape}
        raise UserError(f"there is no such feature. The ids are {', '.join(_IDS)}.")

    def _ngrams(self, id: str, line: str) -> dict[str, Any]:
        given = parse_arguments(line, ngram=1, cutoff=1, hash_size=0, train="", proc_train="", proc_test="")
        of = "words"
        if id != "4":
            of = self._stream({"5": "tags", "6": "mixed", "7": "lemmas"}[id], given.proc_train, given.proc_test)
        options = {"extractor": "ngrams", "of": of, "orders": given.ngram, "min_count": given.cutoff}
        if given.train:
            options |= {"texts": f"lines:{given.train}", "texts_of": "words" if id == "4" else "column:text"}
        if given.hash_size:
            return options | {"buckets": given.hash_size, "signed": True, "values": "count"}
        return options | {"values": "per_distinct", "decimals": 2}

    def _language_model(self, id: str, line: str) -> dict[str, Any]:
        srilm = "srilm" in self._settings and "kenlm" not in self._settings
        statistics = ["cumulative_variance"]
        if id in ("17", "18"):
            statistics = ["log_probability", "perplexity", *["word_perplexity"] * srilm]
        elif id in ("20", "21"):
            statistics = ["surprisal"] if srilm else ["log2_probability", "perplexity"]
        options = {"extractor": "language_model", "statistics": statistics}
        if id in ("18", "21"):
            given = parse_arguments(line, ngram=3, pos_train="", pos_test="", pos_corpus="", pos_lm="")
            options |= {"of": self._stream("tags", given.pos_train, given.pos_test), "order": given.ngram}
            if given.pos_lm:
                return options | {"arpa": given.pos_lm}
            if given.pos_corpus:
                return options | {"texts": f"lines:{given.pos_corpus}", "texts_of": "column:text", "as_given": True}
            return options | (self._corpus() | {"texts_of": self._stream("tags")} if self._corpus() else {})
        given = parse_arguments(line, lm="", ngram=3)
        return options | {"order": given.ngram} | ({"arpa": given.lm} if given.lm else self._corpus())

    def _corpus(self) -> dict[str, Any]:
        corpus = self._settings.get("training corpus")
        return {"texts": f"lines:{corpus}", "as_given": True} if corpus else {}

    def _stream(self, kind: str, train: str = "", test: str = "") -> str:
        """From pre-processed files if they are given, and otherwise from our tagger or lemmas."""
        if train or test:
            if not train or (not test and {"test file", "predict file"} & set(self._settings)):
                raise UserError("give pre-processed files for both train and test, or for neither.")
            return f"column:{self.column(train, test)}"
        language = self._settings.get("language", "eng")
        if kind == "lemmas":
            return f"lemmas:{language}"
        if language.lower() not in ("en", "eng"):
            raise UserError(f"the tagger knows English, but the language is {language}. Give pre-tagged files.")
        return f"{kind}:penn"
