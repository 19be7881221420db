"""ARPA files, the text format that KenLM, SRILM and other language-model tools share."""

import array
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lingtext.core.errors import UserError
from lingtext.core.storage import numbered_lines
from lingtext.text.cells import LARGEST_NUMBER
from lingtext.text.language_model import END, MARKERS, START, UNKNOWN, LanguageModel, Level, pack, unpack

_LOG_ZERO = -99.0  # the format's stand-in for log10(0). Reading -inf as this keeps scores finite
_ABSENT_UNKNOWN = -100.0  # what KenLM gives `<unk>` in a model without it
_LINES_PER_WRITE = 100_000


class _Section(NamedTuple):
    """The n-grams of one order, as the file lists them."""

    ids: np.ndarray  # int32 [n-grams, order]
    values: np.ndarray  # float32 [n-grams, 2]: log10 probability and back-off weight
    lines: np.ndarray  # int64 [n-grams]


class _Reader:
    """Parses an ARPA file's lines, skipping blank ones and keeping the line number for error messages."""

    def __init__(self, path: Path, lines: Iterator[tuple[int, str]]) -> None:
        self.path, self.lines = path, lines
        self.number = 1
        self.word_ids = {word: i for i, word in enumerate(MARKERS)}

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}, line {self.number}: {problem}.")

    def fields(self, problem_at_end: str = "the file is cut off before \\end\\") -> list[str]:
        for number, line in self.lines:
            self.number = number
            # Words may hold any white space but the ASCII kinds, so `str.split()` would cut them.
            if fields := list(filter(None, line.replace("\t", " ").split(" "))):
                return fields
        raise self.error(problem_at_end)

    def sections(self) -> list[_Section]:
        no_start = "the file ends with no \\data\\ line, so it is not an ARPA language model"
        while (fields := self.fields(no_start)) != ["\\data\\"]:  # some tools write a comment first
            if fields == ["iARPA"]:
                raise self.error("this is IRSTLM's own format. Its `compile-lm --text=yes` turns it into ARPA")
        sizes: list[int] = []
        while match := re.fullmatch(rf"ngram{len(sizes) + 1}=(\d{{1,18}})", heading := "".join(self.fields())):
            sizes.append(int(match[1]))
        if not sizes:
            raise self.error("expected 'ngram 1=' and a count")
        sections, after = [], "the counts"
        for n, size in enumerate(sizes, 1):
            if heading != f"\\{n}-grams:":
                raise self.error(f"expected \\{n}-grams: after {after}")
            sections.append(self.section(n, size))
            heading, after = "".join(self.fields()), f"the {size} {n}-grams that the header announces"
        if heading != "\\end\\":
            raise self.error(f"expected \\end\\ after {after}")
        return sections

    def section(self, n: int, size: int) -> _Section:
        ids, values, lines = array.array("i"), array.array("f"), array.array("q")
        for done in range(size):
            fields = self.fields()
            if fields[0].startswith("\\"):
                raise self.error(f"the header announces {size} {n}-grams, but there are {done}")
            try:
                score, backoff = float(fields[0]), float(fields[-1]) if len(fields) == n + 2 else 0.0
            except ValueError:
                score = backoff = np.nan
            if not (n < len(fields) <= n + 2 and score <= 0 and backoff < -_LOG_ZERO):
                raise self.error(f"expected a log probability of at most 0, a {n}-gram and perhaps a back-off weight")
            fields = [MARKERS[UNKNOWN] if field == "<UNK>" else field for field in fields]  # as KenLM reads it
            if n == 1:
                self.word_ids.setdefault(fields[1], len(self.word_ids))
            try:
                ids.extend([self.word_ids[word] for word in fields[1 : n + 1]])
            except KeyError as error:
                raise self.error(f"{error} is not among the 1-grams") from None
            values.extend((score, backoff))
            lines.append(self.number)
        for marker in (START, END):
            if n == 1 and marker not in ids:
                raise self.error(f"the 1-grams end without {MARKERS[marker]}")
        finite = np.where(np.asarray(values) > -LARGEST_NUMBER, values, np.float32(_LOG_ZERO))
        return _Section(np.asarray(ids).reshape(size, n), finite.reshape(size, 2), np.asarray(lines))


def read_arpa(path: Path) -> LanguageModel:
    """Reads a plain or gzipped ARPA file, which may be pruned. A fault raises a UserError that names the line."""
    lines = numbered_lines(path)
    reader = _Reader(path, lines)
    sections = reader.sections()
    for _ in lines:
        pass  # gzip checks its checksum only at the very end

    levels = []
    # For each order from n up, `found` holds the position in level n of every n-gram's first n words.
    keys, found = np.arange(len(reader.word_ids)), [section.ids[:, 0] for section in sections]
    for n, section in enumerate(sections, 1):
        if n > 1:
            # Longer n-grams bring their own contexts, since pruning may have dropped those from the file.
            wanted = [pack(at, longer.ids[:, n - 1]) for at, longer in zip(found[1:], sections[n - 1 :], strict=True)]
            keys, positions = np.unique(np.concatenate(wanted), return_inverse=True)
            found = np.split(positions, np.cumsum([len(part) for part in wanted[:-1]]))
        repeated = section.lines[np.bincount(found[0])[found[0]] > 1]
        if len(repeated):
            raise UserError(f"{path}, line {repeated[0]}: this {n}-gram is listed again further on.")
        level = Level(keys, np.full(len(keys), np.nan, np.float32), np.zeros(len(keys), np.float32))
        level.scores[found[0]], level.backoffs[found[0]] = section.values.T
        levels.append(level)
    if np.isnan(levels[0].scores[UNKNOWN]):
        levels[0].scores[UNKNOWN] = _ABSENT_UNKNOWN
    return LanguageModel.from_levels(list(reader.word_ids), levels)


def write_arpa(model: LanguageModel, path: Path) -> None:
    """Writes a model as an ARPA file, which reads back with exactly the same scores."""
    words = pa.array(model.vocabulary.words, pa.string())
    listed = [np.flatnonzero(~np.isnan(level.scores)) for level in model.levels]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {n}={len(rows)}\n" for n, rows in enumerate(listed, 1))
        for n, (level, all_rows) in enumerate(zip(model.levels, listed, strict=True), 1):
            file.write(f"\n\\{n}-grams:\n")
            for start in range(0, len(all_rows), _LINES_PER_WRITE):
                rows = all_rows[start : start + _LINES_PER_WRITE]
                columns = [level.scores[rows], _spell(model.levels[:n], rows, words), level.backoffs[rows]]
                fields = [pc.cast(column, pa.string()) for column in columns[: 3 if n < model.order else 2]]
                file.write("\n".join(pc.binary_join_element_wise(*fields, "\t").to_pylist()) + "\n")
        file.write("\n\\end\\\n")


def _spell(levels: list[Level], rows: np.ndarray, words: pa.Array) -> pa.Array:
    """Returns the n-grams at `rows` of the last level, as strings."""
    columns = []
    for level in reversed(levels):
        rows, ids = unpack(level.keys[rows])
        columns.append(words.take(ids))
    return pc.binary_join_element_wise(*reversed(columns), " ")
