"""Translates INFODENS's numbered features into the options of lingtext's extractors."""

import dataclasses
import re

from lingtext.core.errors import UserError
from lingtext.core.settings import Tree
from lingtext.infodens.ini import Ini, parse_arguments

_SURFACE = {"1": "word_length", "10": "length", "11": "type_token_ratio"}
NGRAM_KINDS = {"4": "plain", "5": "POS", "6": "mixed", "7": "lemma"}
_LANGUAGE_MODELS = ("17", "18", "20", "21", "77")
_IDS = sorted([*_SURFACE, *NGRAM_KINDS, *_LANGUAGE_MODELS, "2", "3", "12", "19", "33", "801"], key=int)


@dataclasses.dataclass
class FeatureLine:
    """One block of features, and the line of an INI file that asked for it."""

    ini: int  # the file's position in the job
    id: str  # "" for a LIBSVM file
    arguments: str
    options: Tree  # the extractor's options
    save_to: str = ""  # where to copy the fitted extractor, if the line has -save


class Translator:
    """Collects the blocks of a job, and the extra files that they read as columns beside the texts."""

    def __init__(self) -> None:
        self.features: list[FeatureLine] = []
        self.columns: dict[tuple[str, str], str] = {}  # a name for each pair of a train and a test file

    def column(self, train: str, test: str) -> str:
        """Returns the name of the column that this pair of files fills, adding the column if it is new."""
        return self.columns.setdefault((train, test), f"column{len(self.columns)}")

    def add(self, number: int, ini: Ini, id: str, line: str, text: str) -> None:
        """Adds the block for feature `id`, with the arguments in `line`, from the job's INI file `number`.

        `text` names the column that holds this INI file's texts, or is "" for the job's main texts.
        """
        self._entries = ini.entries
        feature = FeatureLine(number, id, line, {})
        feature.options = self._options(feature) | {"text": text}
        self.features.append(feature)

    def _options(self, feature: FeatureLine) -> Tree:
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
        if id in _LANGUAGE_MODELS:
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
            # fastText's rate is for plain SGD on one row at a time. The extractor uses AdaGrad, which needs less.
            return {"extractor": "fasttext", "epochs": given.epochs, "learning_rate": given.lr / 10, **shape}
        raise UserError(f"there is no such feature. The ids are {', '.join(_IDS)}.")

    def _ngrams(self, id: str, line: str) -> Tree:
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

    def _language_model(self, id: str, line: str) -> Tree:
        srilm = "srilm" in self._entries and "kenlm" not in self._entries
        statistics = ["cumulative_variance"]
        if id in ("17", "18"):
            statistics = ["log_probability", "perplexity"] + (["word_perplexity"] if srilm else [])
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

    def _corpus(self) -> Tree:
        """Returns the options that make an extractor learn from the INI file's `training corpus`, if it has one."""
        corpus = self._entries.get("training corpus")
        return {"texts": f"lines:{corpus}", "as_given": True} if corpus else {}

    def _stream(self, kind: str, train: str = "", test: str = "") -> str:
        """Returns an extractor's `of` option: a column of pre-processed files, or else lingtext's tags or lemmas."""
        if train or test:
            if not train or (not test and {"test file", "predict file"} & set(self._entries)):
                raise UserError("give pre-processed files for both train and test, or for neither.")
            return f"column:{self.column(train, test)}"
        language = self._entries.get("language", "eng")
        if kind == "lemmas":
            return f"lemmas:{language}"
        if language.lower() not in ("en", "eng"):
            raise UserError(f"the tagger knows English, but the language is {language}. Give pre-tagged files.")
        return f"{kind}:penn"
