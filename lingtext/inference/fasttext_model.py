"""A model that fastText trained, behind the same methods as ours."""

import collections
import copy
import dataclasses
import functools
import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import special

from lingtext.core.errors import UserError, notice
from lingtext.core.once import built_once
from lingtext.core.settings import DataSettings, LimitsSettings, Settings, Task
from lingtext.evaluation import label_cells
from lingtext.evaluation.metrics import Scores
from lingtext.files.rows import Row
from lingtext.files.table import as_cell
from lingtext.inference.backend import Backend
from lingtext.inference.explaining import Explanation, Feature, Word
from lingtext.inference.fasttext_file import FastTextFile, Loss, content_of, read_fasttext
from lingtext.inference.model import Model
from lingtext.inference.readout import Readout
from lingtext.inference.workdir import Workdir
from lingtext.kernels import fasttext as kernels
from lingtext.text.hashing import utf8_of

_BLOCKS = {kernels.WORD: "words", kernels.CHARACTER_NGRAM: "character_ngrams", kernels.WORD_NGRAM: "word_ngrams"}
_SHARD_ROWS = 1000
_USUAL_PREFIX = "__label__"


def is_fasttext_path(path: str | Path) -> bool:
    """Returns whether a model's path is meant as a fastText file, since lingtext's own models are folders."""
    path = Path(path)
    return path.is_file() or (path.suffix in (".bin", ".ftz") and not path.exists())


def _names(labels: Sequence[bytes], path: str | Path) -> list[str]:
    """Returns the labels as text, without the usual prefix. A byte that is not UTF-8 is written as `\\xe9` is."""
    names = [label.decode(errors="backslashreplace") for label in labels]
    if [name.encode() for name in names] != list(labels):
        notice(f"{path} was trained on text that is not UTF-8, so it will not know the words of a text beyond ASCII.")
    has_prefix = all(name.startswith(_USUAL_PREFIX) for name in names)
    return [name.removeprefix(_USUAL_PREFIX) for name in names] if has_prefix else names


class FastTextModel(Model):
    """A .bin or .ftz file. Its outputs are logits, or with hierarchical softmax the logarithms of the probabilities."""

    data_columns = ()
    can_explain = True
    threshold = None
    _shortcut = None

    def __init__(
        self,
        path: str | Path,
        step: int | None = None,
        head: str | None = None,
        plugins: Sequence[str] = (),
        encoder_dtype: str = "",
        *,
        backend: Backend,
    ) -> None:
        self.workdir, self.head, self.step = Workdir(path), "fastText", None
        self._content = content_of(Path(path))
        if step is not None or head not in (None, self.head) or plugins:
            raise UserError(f"{path} is a fastText model, so it has no steps, heads or plug-ins to choose from.")
        self.labels, self._shard_rows = _names(self._file.labels, path), _SHARD_ROWS
        self._task = Task.MULTILABEL if self._file.loss == Loss.ONE_VS_ALL else Task.CLASSIFICATION
        limits = LimitsSettings(classes=len(self.labels) + LimitsSettings.classes)
        self.settings = Settings(task=self._task, data=DataSettings(merge_labels=False), limits=limits)
        self._decided_by: Readout | None = None  # only in `evaluate`: the outputs are then 1 for a given label, or -1

    def has_seen(self, texts: Sequence[str]) -> None:
        return None

    def fingerprint(self) -> str:
        return hashlib.sha256(self._content.data).hexdigest()

    def evaluate(self, examples: Iterable[Row], threshold: float | None = None) -> Scores:
        """Also scores a model that gives one label on rows that have several, as `fasttext test` does."""
        respelt = functools.cache(self._respelt)
        examples = [(text, respelt(as_cell(label).strip())) for text, label, *_ in examples]
        has_several = any(label.startswith('["') for _, label in examples)
        # The usual scoring would compare the threshold with a softmax, which this loss does not use.
        has_own_scale = threshold is not None and self._file.loss == Loss.NEGATIVE_SAMPLING
        if self._task == Task.MULTILABEL or not (has_several or has_own_scale):
            return super().evaluate(examples, threshold)
        multilabel = copy.copy(self)
        multilabel.settings = dataclasses.replace(self.settings, task=Task.MULTILABEL)
        multilabel._task, multilabel._decided_by = Task.MULTILABEL, self.readout(threshold=threshold)
        return multilabel.evaluate(examples)

    def shard_outputs(self, columns: Sequence[Sequence[str] | pa.Array]) -> np.ndarray:
        outputs = self._outputs(self._logits(columns[0]))
        if self._decided_by:
            return np.where(self._decided_by.given(self.probabilities(outputs)), 1, -1).astype(np.float32)
        return outputs

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        if self._file.loss == Loss.SOFTMAX:
            return special.softmax(outputs, axis=1)
        if self._file.loss == Loss.HIERARCHICAL:
            return np.exp(outputs)
        # fastText looks its sigmoid up in a table, which has 32 steps to the unit from -8 to 8.
        steps = np.floor((outputs.astype(np.float32) + 8) * 32).astype(np.float64) / 32 - 8
        stepped = np.where(np.abs(outputs) > 8, outputs > 0, special.expit(steps))
        # A trace of the true sigmoid ranks the labels that share a step.
        return stepped + 1e-5 * (special.expit(outputs) - stepped)

    def explain_rows(self, rows: Iterable[Row], label: str | None = None) -> Iterator[Explanation]:
        if label is not None and label not in self.labels:
            raise UserError(f"This model has no label {label!r}. It has {', '.join(self.labels[:30])}.")
        for shard in self._shards(rows, _SHARD_ROWS):
            texts = [row[0] for row in shard]
            logits = self._logits(texts)
            outputs = self._outputs(logits).astype(np.float64)
            classes = outputs.argmax(axis=1) if label is None else np.full(len(texts), self.labels.index(label))
            for text, row, chosen, probabilities in zip(
                texts, logits, classes, self.probabilities(outputs), strict=True
            ):
                by_logit, baseline = self._slopes(row.astype(np.float64), chosen)
                words, features = self._attribute(text, self._file.kernel @ (by_logit * self._file.norms))
                score = baseline + float(by_logit @ row)
                yield Explanation(
                    text, self.labels[chosen], float(probabilities[chosen]), score, baseline, words, features
                )

    @built_once
    def _file(self) -> FastTextFile:
        """Views of the file's content. As a cached property they stay out of a pickle, which has the content."""
        return read_fasttext(self.workdir.path, self._content)

    @built_once
    def _by_spelling(self) -> dict[str, str]:
        """Each label by the ways in which data may spell it: with or without its prefix, or decoded as Latin-1.

        The file does not record the prefix, so if that is not the usual one, it may be any start that all labels share.
        """
        shared = os.path.commonprefix(self._file.labels)
        cuts = (0, len(_USUAL_PREFIX)) if shared.startswith(_USUAL_PREFIX.encode()) else range(len(shared) + 1)
        spellings: dict[str, str] = {}
        for cut, encoding in itertools.product(reversed(cuts), ("latin-1", "utf-8")):
            written = (label[cut:].decode(encoding, "replace").strip() for label in self._file.labels)
            spellings |= dict(zip(written, self.labels, strict=True))
        return spellings | {label: label for label in self.labels}

    def _respelt(self, cell: str) -> str:
        """Returns a cell of true labels with the model's own names for them."""
        if cell and cell in self._by_spelling:
            label = self._by_spelling[cell]  # in a list, it is not split at any comma that it has
            return json.dumps([label]) if self._task == Task.MULTILABEL else label
        if cell.startswith('["') and isinstance(labels := label_cells.parse(cell), list):
            return json.dumps([self._by_spelling.get(label, label) for label in labels])
        return cell.removeprefix(_USUAL_PREFIX)

    def _logits(self, texts: Sequence[str] | pa.Array) -> np.ndarray:
        """Returns float32 [texts, labels]. With hierarchical softmax, the columns are the inner nodes of the tree."""
        file = self._file
        logits = kernels.logits(*utf8_of(pa.array(texts, pa.string())), file.dictionary, file.inputs, file.kernel)
        logits *= file.norms
        if not np.isfinite(logits).all():
            raise UserError(f"{self.workdir.path} is damaged: its input matrix has values that are not finite.")
        return logits

    def _outputs(self, logits: np.ndarray) -> np.ndarray:
        if self._file.loss != Loss.HIERARCHICAL:
            return logits
        right = 1 / (1 + np.exp(-logits.clip(-80, 80)))  # several times as fast as SciPy's sigmoid
        return np.log(kernels.leaf_probabilities(right, self._children))

    @built_once
    def _children(self) -> np.ndarray:
        """The Huffman tree of the labels, as `leaf_probabilities` takes it. Ties are broken as fastText breaks them."""
        counts, children = list(self._file.label_counts), []
        leaves, inner = list(range(len(counts))), collections.deque[int]()  # the rarest leaf is the last

        def rarest() -> int:
            return leaves.pop() if not inner or (leaves and counts[leaves[-1]] < counts[inner[0]]) else inner.popleft()

        while len(leaves) + len(inner) > 1:
            children.append((rarest(), rarest()))
            inner.append(len(counts))
            counts.append(sum(counts[child] for child in children[-1]))
        return np.array(children, np.int64).reshape(-1, 2)

    def _slopes(self, logits: np.ndarray, label: int) -> tuple[np.ndarray, float]:
        """Returns `slopes` [labels] and `baseline`, such that the label's score is `baseline + slopes @ logits`."""
        count = len(self.labels)
        if self._file.loss != Loss.HIERARCHICAL:
            return (np.arange(count) == label) - (self._task == Task.CLASSIFICATION) / count, 0.0
        # The score is the log probability: a sum over the turns on the way to the label, each taken from logit 0.
        slopes, baseline, node, undecided = np.zeros(count), 0.0, label, np.log(0.5 + kernels.BRANCH_FLOOR)
        while node < 2 * count - 2:
            ((parent, is_right),) = np.argwhere(self._children == node)
            turn = np.log(special.expit(logits[parent] if is_right else -logits[parent]) + kernels.BRANCH_FLOOR)
            slopes[parent] = (turn - undecided) / (logits[parent] or 1)
            baseline, node = baseline + float(undecided), count + parent
        return slopes, baseline

    def _attribute(self, text: str, slopes: np.ndarray) -> tuple[list[Word], list[Feature]]:
        """Returns the contributions of a text's words and features, given the score's slopes by its mean row."""
        data, _ = utf8_of(pa.array([text], pa.string()))
        marked, starts, origins, contributions = kernels.attribute(
            data, self._file.dictionary, self._file.inputs, slopes
        )
        spelling = marked[: starts[-1]].tobytes()
        tokens = [spelling[start + 1 : end - 1].decode() for start, end in zip(starts, starts[1:], strict=False)]
        firsts, ends = starts.searchsorted(origins[:, 1], "right") - 1, starts.searchsorted(origins[:, 2])
        by_word = [0.0] * len(tokens)
        by_feature = collections.defaultdict[tuple[str, str], list[float]](list)
        for (kind, start, end), first, last, amount in zip(
            origins.tolist(), firsts.tolist(), ends.tolist(), contributions.tolist(), strict=True
        ):
            name = spelling[start:end].decode() if kind == kernels.CHARACTER_NGRAM else " ".join(tokens[first:last])
            by_feature[_BLOCKS[kind], name].append(amount)
            for token in range(first, last):
                by_word[token] += amount / (last - first)
        features = [Feature(*key, len(parts) / len(origins), sum(parts)) for key, parts in by_feature.items()]
        # The last token is `</s>`, which is not one of the text's words.
        return list(map(Word, tokens[:-1], by_word)), sorted(features, key=lambda feature: -abs(feature.contribution))
