"""Turns the labels in a user's data into numbers."""

import collections
import functools
import re
import statistics
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from lingtext.core.errors import UserError, notice
from lingtext.core.settings import Settings, Task
from lingtext.evaluation import label_cells
from lingtext.text.cells import folded, parse_number
from lingtext.text.normalising import normalise

# Labels that are side by side on fewer rows than this, and never apart, may be so by chance.
_FEWEST_ROWS_TOGETHER = 5
_SAME_LETTERS = str.maketrans({"ß": "ss", "ẞ": "SS", "ς": "σ"})


def loosely(label: str) -> str:
    """Returns a key that is equal for labels that differ only in case, spacing or a trailing `.0`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", folded(label))


def number_of(label: str) -> int | None:
    """Returns the whole number that a label is, or None."""
    return int(found[1]) if (found := re.fullmatch(r"(-?\d{1,18})(?:\.0*)?", label)) else None


def _are_other_words(first: str, second: str) -> bool:
    """Returns whether labels with one key differ in small letters, as Turkish `kır` and `kir` or Greek accents do."""
    first, second = (" ".join(normalise(label).split()).translate(_SAME_LETTERS) for label in (first, second))
    pairs = zip(first.replace("i\u0307", "i"), second.replace("i\u0307", "i"), strict=False)
    return any(one != other and one.islower() and other.islower() for one, other in pairs)


def class_weights(labels: np.ndarray, names: Sequence[str], method: str) -> np.ndarray:
    """Returns each class's weight in the loss, float32 [classes].

    `method` is `balanced`, which gives every class the same total weight, or a list like `spam=2,ham=0.5`. With `none`
    they are all 1, and so they are with `auto`, which weighs the classes only in the decision.
    """
    counts = np.bincount(labels, minlength=len(names)).clip(1)
    weights = counts.mean() / counts if method == "balanced" else np.ones(len(counts))
    for name, weight in re.findall(r"(.+?)=([\d.]+)(?:,|$)", method):
        if (position := position_of(name, names)) is None:
            raise UserError(f"train.class_weights names {name!r}, but the labels are {', '.join(names[:30])}.")
        weights[position] = float(weight)
    return weights.astype(np.float32)


def position_of(label: str, names: Sequence[str]) -> int | None:
    """Returns the place of the class that a user has named, perhaps in another spelling. A blank name has none."""
    matches = (i for key in (str, loosely) for i, name in enumerate(names) if key(name) == key(label))
    return next(matches, None) if label else None


class BadLabel(UserError):
    """A label cell that cannot be used. It keeps the cell, so that a caller who knows the file can find its line."""

    def __init__(self, where: str, cell: str, problem: str) -> None:
        self.cell, self.problem = cell, f"the label {cell[:60]!r} {problem}"
        super().__init__(f"{where}: {self.problem}")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return UserError, (str(self),)  # a sweep's worker sends its error back pickled


def _is_vector(parsed: label_cells.Parsed | None) -> bool:
    """Returns whether a parsed cell could be a score from 0 to 1 for each of several positions."""
    scores = map(label_cells.as_score, parsed) if isinstance(parsed, list) and len(parsed) > 1 else [None]
    return all(score is not None and 0 <= score <= 1 for score in scores)


def _vector_size(cells: Mapping[str, label_cells.Parsed | None]) -> int:
    """Returns the length of the vectors that the parsed cells are, or 0 if they are mostly something else.

    `[0, 1]` may also be the ids of two labels, and is a vector only if every cell is like it. `["0", "1"]` never is.
    """
    filled = {cell: items for cell, items in cells.items() if items != []}
    sizes = {cell: len(items) for cell, items in filled.items() if items and _is_vector(items)}
    if sum(size == 2 and not re.search("['\"]", cell) for cell, size in sizes.items()) == len(filled):
        return 2
    longer = [size for size in sizes.values() if size > 2]
    return statistics.mode(longer) if 2 * len(longer) > len(filled) else 0


class Labels:
    """Encodes one split's labels as they are read. Classes are numbered as they appear, and renumbered at the end."""

    def __init__(self, settings: Settings, where: str) -> None:
        data = settings.data
        self._task, self._where, self._limit = settings.task, where, settings.limits.classes
        self._key = loosely if data.merge_labels else str
        self._separator = re.escape(data.label_separator) or "[,;|]"
        self._always_splits = bool(data.label_separator) or not data.merge_labels
        # Several label columns always arrive as a list.
        self._as_written = self._task == Task.CLASSIFICATION and not data.merge_labels and "," not in data.label
        self._names = {int(number): name for number, name in (item.split("=", 1) for item in data.label_names)}
        self._vector_size: int | None = None  # 0 once the first cells have shown that the labels are not vectors
        self._ids: dict[str, int] = {}  # by spelling
        self._numbers: dict[tuple[tuple[str, ...], int], np.ndarray] = {}  # what `renumber` turns those ids into
        self._counts: collections.Counter[str] = collections.Counter()
        self._scores: dict[str, dict[str, float]] = {}  # of the cells that were parsed last, where not all 0 or 1
        # For each call of `encode` that met such cells: its first row, each row's cell, and each cell's scores.
        self._scored: list[tuple[int, np.ndarray, list[dict[str, float]]]] = []
        self._rows = 0
        # The rows in which a label, a separator and another label follow each other.
        self._joined: collections.Counter[tuple[str, str, str]] = collections.Counter()

    def parse(self, cells: Sequence[str]) -> list[list[str]]:
        """Returns the labels in each cell, which are exactly one in classification. Raises a BadLabel otherwise."""
        self._scores = {}
        if self._as_written:
            return [self._named(cell, [cell]) for cell in cells]
        parsed = list(map(self._structure, cells))
        if self._vector_size is None and any(items != [] for items in parsed):
            self._vector_size = _vector_size(dict(zip(cells, parsed, strict=True)))
            if self._vector_size:
                notice(
                    f"{self._where}: the labels are vectors of {self._vector_size}, and are named by position from 0."
                )
        return [self._named(cell, self._labels_in(cell, items)) for cell, items in zip(cells, parsed, strict=True)]

    def check_count(self, labels: int) -> None:
        """Raises a UserError if there are more different labels than the limit."""
        if labels > self._limit:
            raise UserError(
                f"{self._where} has more than {self._limit:,} different labels. Is --label an id, or a number for "
                "--task=regression? If not, raise limits.classes."
            )

    def encode(self, cells: Sequence[str] | pa.Array) -> np.ndarray:
        """Returns provisional ids for `renumber`: int32 [rows], or int32 [rows, most labels] padded with -1.

        In regression it returns the values, float32 [rows].
        """
        encoded = pa.array(cells, pa.string()).dictionary_encode()  # each distinct cell is read once
        distinct, rows = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        if self._task == Task.REGRESSION:
            return np.array([parse_number(cell, self._where) for cell in distinct], np.float32)[rows]
        lists = self.parse(distinct)
        if self._scores:
            self._scored.append((self._rows, rows, [self._scores.get(cell, {}) for cell in distinct]))
        self._rows += len(rows)
        for cell, labels, count in zip(distinct, lists, np.bincount(rows).tolist(), strict=True):
            if len(labels) > 1:
                parts = re.split(f"({self._separator})", cell)
                for first, separator, second in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
                    self._joined[first.strip(), separator, second.strip()] += count
            for label in labels:
                self._counts[label] += count
                self._ids.setdefault(label, len(self._ids))
        for label in (label for scores in self._scores.values() for label in scores if label not in self._ids):
            self._ids[label], self._counts[label] = len(self._ids), 0  # it is a class, though never the top label
        self.check_count(len(self._ids))
        width = max(map(len, lists))
        ids = np.array([[self._ids[x] for x in labels] + [-1] * (width - len(labels)) for labels in lists], np.int32)
        return ids[rows, 0] if self._task == Task.CLASSIFICATION else ids[rows]

    def names(self, known: Sequence[str] = ()) -> list[str]:
        """Returns the `known` classes followed by the new ones, which are sorted and in their commonest spelling."""
        classes, new, merged = self._by_key(known), [], []
        # Of spellings that are equally common, full-width letters and the like come last.
        for spelling in sorted(
            self._counts, key=lambda s: (-self._counts[s], not unicodedata.is_normalized("NFKC", s))
        ):
            if (name := self._class_of(spelling, classes)) is None:
                classes[self._key(spelling)][spelling] = spelling
                new.append(spelling)
            elif name != spelling:
                merged.append(f"{spelling!r} as {name!r}")
        if merged:
            notice(
                f"{self._where}: {len(merged)} spellings of labels are merged, such as {', '.join(merged[:5])}. "
                "--config.data.merge_labels=false keeps them apart."
            )
        self._check_separator(new)
        return [*known, *sorted(new)]

    def renumber(self, encoded: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Turns the ids from `encode` into positions in `names`, or for multilabel into 0 or 1, int8 [rows, names]."""
        if self._task == Task.REGRESSION:
            return encoded
        if (key := (tuple(names), len(self._ids))) not in self._numbers:  # each pass over each shard asks again
            index, classes = {name: i for i, name in enumerate(names)}, self._by_key(names)
            found = [index[str(self._class_of(spelling, classes))] for spelling in self._ids]
            self._numbers[key] = np.array(found, np.int32)
        if self._task == Task.CLASSIFICATION:
            return self._numbers[key][encoded]
        label_matrix, (rows, places) = np.zeros((len(encoded), len(names)), np.int8), np.nonzero(encoded >= 0)
        label_matrix[rows, self._numbers[key][encoded[rows, places]]] = 1
        return label_matrix

    @property
    def has_probabilities(self) -> bool:
        """Whether any label that has been encoded was given as probabilities."""
        return bool(self._scored)

    def probabilities(self, ids: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Returns each row's probabilities, float32 [rows, names]. `ids` are all the renumbered labels.

        The probability of a label that is not among `names` is dropped. In classification, the rest sum to 1.
        """
        is_single, classes = self._task == Task.CLASSIFICATION, self._by_key(names)
        table = (ids[:, None] == np.arange(len(names)) if is_single else ids[:, : len(names)]).astype(np.float32)
        positions = {name: i for i, name in enumerate(names)}
        position = functools.cache(lambda label: positions.get(self._class_of(label, classes) or "", len(names)))
        for first, rows, cells in self._scored:
            by_cell = np.zeros((len(cells), len(names) + 1), np.float32)
            for row, scores in zip(by_cell, cells, strict=True):
                np.add.at(row, list(map(position, scores)) or [-1], list(scores.values()) or [0])
            is_scored = np.array(list(map(bool, cells)))[rows]
            table[first + np.flatnonzero(is_scored)] = by_cell[rows[is_scored], :-1]
        return table / table.sum(axis=1, keepdims=True).clip(1e-9) if is_single else table.clip(0, 1)

    def _named(self, cell: str, labels: list[str]) -> list[str]:
        """Replaces each number among a cell's labels with its name in data.label_names."""
        if not self._names:
            return labels
        named = [label if (number := number_of(label)) is None else self._names.get(number, "") for label in labels]
        if "" in named:
            span = f"{min(self._names)} to {max(self._names)}"
            raise BadLabel(self._where, cell, f"has a number without a name. Those with names run from {span}.")
        return list(dict.fromkeys(named))

    def _by_key(self, names: Sequence[str]) -> dict[str, dict[str, str]]:
        """Returns the classes by key and then by spelling. An older model may have a class such as `['spam']`."""
        lists = {name: items for name in names if isinstance(items := label_cells.parse(name), list)}
        unwrapped = {items[0]: name for name, items in lists.items() if len(items) == 1 and not self._as_written}
        classes: dict[str, dict[str, str]] = collections.defaultdict(dict)
        for spelling, name in (unwrapped | {name: name for name in names}).items():
            classes[self._key(spelling)][spelling] = name
        return classes

    def _class_of(self, spelling: str, classes: Mapping[str, Mapping[str, str]]) -> str | None:
        """Returns the class that a label is a spelling of, among those from `_by_key`."""
        alike = classes.get(self._key(spelling), {})
        if spelling in alike:
            return alike[spelling]
        return next((name for other, name in sorted(alike.items()) if not _are_other_words(spelling, other)), None)

    def _check_separator(self, new: Sequence[str]) -> None:
        """Gives a notice if two new labels are never apart, and so may be one that has a separator in its name."""
        for (first, separator, second), rows in self._joined.most_common():
            if _FEWEST_ROWS_TOGETHER <= rows == self._counts[first] == self._counts[second] and first in new:
                notice(
                    f"{self._where}: the labels {first!r} and {second!r} always occur together, with {separator!r} "
                    "between them. If they are one label, put another mark between labels and name it with "
                    '--config.data.label_separator, or write each cell as a JSON list, such as ["a, b", "c"].'
                )
                return

    def _structure(self, cell: str) -> label_cells.Parsed | None:
        """Returns the list or map in a cell. In a multilabel task, labels with separators between them are a list."""
        parsed = label_cells.parse(cell)
        if parsed is None and self._task == Task.MULTILABEL:
            is_record = not self._always_splits and label_cells.looks_structured(cell)  # it stays whole, to be refused
            parsed = None if is_record else re.split(self._separator, cell)
        return list(filter(None, map(str.strip, parsed))) if isinstance(parsed, list) else parsed

    def _labels_in(self, cell: str, parsed: label_cells.Parsed | None) -> list[str]:
        if self._vector_size and parsed != []:
            if not (parsed and _is_vector(parsed) and len(parsed) == self._vector_size):
                raise BadLabel(
                    self._where, cell, f"is not a vector of {self._vector_size} zeros and ones, as others are."
                )
            parsed = {str(i): label_cells.as_score(item) or 0 for i, item in enumerate(parsed)}
        if parsed is None:
            return [cell]
        if isinstance(parsed, dict):
            labels = self._best_scored(cell, parsed)
        elif len(labels := list(dict.fromkeys(parsed))) < len(parsed) and None not in map(label_cells.as_score, labels):
            raise BadLabel(
                self._where, cell, "repeats a number, as a vector does. Vectors must hold 0 or 1, and be on every row."
            )
        if self._task == Task.CLASSIFICATION and len(labels) != 1:
            problem = "holds several labels" if labels else "holds no label"
            raise BadLabel(self._where, cell, f"{problem}, but each row needs one. Use --task=multilabel.")
        return labels

    def _best_scored(self, cell: str, scores: dict[str, float]) -> list[str]:
        """Returns the labels that score at least a half or, in classification, those with the highest score."""
        if not all(0 <= score <= 1 for score in scores.values()):
            raise BadLabel(self._where, cell, "has a score that is not from 0 to 1.")
        is_single = self._task == Task.CLASSIFICATION
        scores = {label.strip(): score for label, score in scores.items() if score > 0}
        least, is_soft = max(scores.values(), default=1) if is_single else 0.5, set(scores.values()) - {1}
        labels = [label for label, score in scores.items() if score >= least]
        if not is_soft:
            return labels
        rule = "the likeliest label" if is_single else "the labels whose probability is at least 0.5"
        notice(f"{self._where}: the labels are probabilities. A model learns from them, and is scored against {rule}.")
        self._scores[cell] = {self._named(cell, [label])[0]: score for label, score in scores.items()}
        # Scores that sum to more than 1 are those of several labels at once, so a tie among them is not broken.
        return labels[:1] if is_single and sum(scores.values()) < 1.05 else labels
