"""A model that fastText trained, behind the same methods as ours."""

import collections
import functools
import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy

from lingtext.core.errors import UserError, notice
from lingtext.core.once import built_once
from lingtext.core.settings import DataSettings, LimitsSettings, Settings, Task
from lingtext.evaluation import label_cells
from lingtext.evaluation.readout import Decision
from lingtext.files.rows import Row, Shard
from lingtext.inference.explaining import ranked_reasons
from lingtext.inference.explanation import Explanation, Feature, Reason, Word
from lingtext.inference.fasttext_file import LABEL_PREFIX, Loss, content_of, read_fasttext
from lingtext.inference.spans import Inside, TypedText
from lingtext.inference.tracing import score_of, score_slopes
from lingtext.kernels import fasttext as kernels
from lingtext.text.hashing import utf8_of

_BLOCKS = {kernels.WORD: "words", kernels.CHARACTER_NGRAM: "character_ngrams", kernels.WORD_NGRAM: "word_ngrams"}
_SHARD_ROWS = 1000


def _names(labels: Sequence[bytes], path: str | Path) -> list[str]:
    """Returns the labels as text, without the usual prefix. A byte that is not UTF-8 is written as `\\xe9` is."""
    names = [label.decode(errors="backslashreplace") for label in labels]
    if [name.encode() for name in names] != list(labels):
        notice(f"{path} was trained on text that is not UTF-8, so it will not know the words of a text beyond ASCII.")
    has_prefix = all(name.startswith(LABEL_PREFIX) for name in names)
    return [name.removeprefix(LABEL_PREFIX) for name in names] if has_prefix else names


class FastTextModel:
    """A .bin or .ftz file. Its outputs are logits, or with hierarchical softmax the logarithms of the probabilities.

    It has the attributes and methods that `Classifier` asks of a `SavedModel`.
    """

    head, step, decision, data_columns = "fastText", None, Decision(), ()
    can_explain, has_encoder, shortcut = True, False, None

    def __init__(self, path: Path, content: np.ndarray | None = None) -> None:
        self._path, self._content = path, content_of(path) if content is None else content
        self._file = read_fasttext(path, self._content)
        self.labels = _names(self._file.labels, path)
        self.task = Task.MULTILABEL if self._file.loss == Loss.ONE_VS_ALL else Task.CLASSIFICATION
        limits = LimitsSettings(classes=len(self.labels) + LimitsSettings.classes)
        data = DataSettings(merge_labels=False, shard_rows=_SHARD_ROWS)
        self.settings = Settings(task=self.task, data=data, limits=limits)

    def __reduce__(self) -> tuple[type, tuple[Path, np.ndarray]]:
        return FastTextModel, (self._path, self._content)

    def fingerprint(self) -> str:
        return hashlib.sha256(self._content.data).hexdigest()

    def relabelled(self, examples: Iterable[Row], threshold: float | None) -> tuple[list[Row], bool]:
        """Returns the examples with the model's own names for their labels, and whether to score sets of labels.

        As in `fasttext test`, a single-label model is scored on sets if any row has several labels.
        """
        respelt = functools.cache(self._respelt)
        rows: list[Row] = [(text, respelt(label)) for text, label, *_ in examples]
        # The usual scoring would compare the threshold with a softmax, which this loss does not use.
        has_own_scale = threshold is not None and self._file.loss == Loss.NEGATIVE_SAMPLING
        return rows, self.task != Task.MULTILABEL and (has_own_scale or any(row[1].startswith('["') for row in rows))

    def outputs(self, shard: Shard) -> np.ndarray:
        return self._outputs(self._logits(shard[0]))

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        if self._file.loss == Loss.SOFTMAX:
            return scipy.special.softmax(outputs, axis=1)
        if self._file.loss == Loss.HIERARCHICAL:
            return np.exp(outputs)
        # fastText looks its sigmoid up in a table, which has 32 steps to the unit from -8 to 8.
        steps = np.floor((outputs.astype(np.float32) + 8) * 32).astype(np.float64) / 32 - 8
        stepped = np.where(np.abs(outputs) > 8, outputs > 0, scipy.special.expit(steps))
        # A tiny part of the true sigmoid is added, to break ties between the labels that share a step.
        return stepped + 1e-5 * (scipy.special.expit(outputs) - stepped)

    def explain(self, shard: Shard, classes: np.ndarray) -> list[Explanation]:
        found = []
        for text, row, chosen in zip(shard[0], self._logits(shard[0]), classes, strict=True):
            by_logit, baseline = self._slopes(row.astype(np.float64), chosen)
            words, features, inside = self._attribute(text, self._file.kernel @ (by_logit * self._file.norms))
            amounts, score = [amount for _, amount in words], baseline + float(by_logit @ row)
            spans, by_span = TypedText(text, [word for word, _ in words]).spans(amounts, amounts, inside)
            reasons = ranked_reasons([*by_span, Reason("the end of the text", score - baseline - sum(amounts))])
            found.append(Explanation(text, None, None, score, baseline, words, features, [], spans, reasons, {}, False))
        return found

    @built_once
    def _by_spelling(self) -> dict[str, str]:
        """Maps each way in which data may spell a label to the label: with or without a prefix, or as Latin-1.

        The file does not record the prefix, so if that is not the usual one, it may be any start that all labels share.
        """
        shared = os.path.commonprefix([label.decode("latin-1") for label in self._file.labels])
        cuts = (0, len(LABEL_PREFIX)) if shared.startswith(LABEL_PREFIX) else range(len(shared) + 1)
        spellings: dict[str, str] = {}
        for cut, encoding in itertools.product(reversed(cuts), ("latin-1", "utf-8")):
            written = (label[cut:].decode(encoding, "replace").strip() for label in self._file.labels)
            spellings |= dict(zip(written, self.labels, strict=True))
        return spellings | {label: label for label in self.labels}

    def _respelt(self, cell: str) -> str:
        """Returns a cell of true labels with the model's own names for them."""
        if cell and cell in self._by_spelling:
            label = self._by_spelling[cell]  # in a list, it is not split at any comma that it has
            return json.dumps([label]) if self.task == Task.MULTILABEL else label
        if cell.startswith('["') and isinstance(labels := label_cells.parse(cell), list):
            return json.dumps([self._by_spelling.get(label, label) for label in labels])
        return cell.removeprefix(LABEL_PREFIX)

    def _logits(self, texts: Sequence[str] | pa.Array) -> np.ndarray:
        """Returns float32 [texts, labels]. With hierarchical softmax, the columns are the inner nodes of the tree."""
        file = self._file
        logits = kernels.logits(*utf8_of(pa.array(texts, pa.string())), file.dictionary, file.inputs, file.kernel)
        logits *= file.norms
        if not np.isfinite(logits).all():
            raise UserError(f"{self._path} is damaged: its input matrix has values that are not finite.")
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
            origin, own = np.zeros((1, count)), np.array([label])
            return score_slopes(origin, logits[None], own, self.task)[0], float(score_of(origin, own, self.task)[0])
        # The score is the log probability: a sum over the branches on the label's path, each relative to logit 0.
        slopes, baseline, node, undecided = np.zeros(count), 0.0, label, np.log(0.5 + kernels.BRANCH_FLOOR)
        while node < 2 * count - 2:
            ((parent, is_right),) = np.argwhere(self._children == node)
            turn = np.log(scipy.special.expit(logits[parent] if is_right else -logits[parent]) + kernels.BRANCH_FLOOR)
            slopes[parent] = (turn - undecided) / (logits[parent] or 1)
            baseline, node = baseline + float(undecided), count + parent
        return slopes, baseline

    def _attribute(self, text: str, slopes: np.ndarray) -> tuple[list[Word], list[Feature], Inside]:
        """Returns the contributions of a text's words and features, given the score's slopes by its mean row."""
        data, _ = utf8_of(pa.array([text], pa.string()))
        marked, starts, origins, rows = kernels.trace(data, self._file.dictionary)
        contributions = kernels.attribute(rows, self._file.inputs, slopes)
        spelling = marked[: starts[-1]].tobytes()
        tokens = [spelling[start + 1 : end - 1].decode() for start, end in zip(starts, starts[1:], strict=False)]
        firsts, ends = starts.searchsorted(origins[:, 1], "right") - 1, starts.searchsorted(origins[:, 2])
        by_word, inside = [0.0] * len(tokens), collections.defaultdict[int, list[tuple[str, float]]](list)
        by_feature = collections.defaultdict[tuple[str, str], list[float]](list)
        for (kind, start, end), first, last, amount in zip(
            origins.tolist(), firsts.tolist(), ends.tolist(), contributions.tolist(), strict=True
        ):
            name = spelling[start:end].decode() if kind == kernels.CHARACTER_NGRAM else " ".join(tokens[first:last])
            by_feature[_BLOCKS[kind], name].append(amount)
            inside[first] += [(name, amount)] * (kind == kernels.CHARACTER_NGRAM)
            for token in range(first, last):
                by_word[token] += amount / (last - first)
        features = [Feature(*key, len(parts) / len(origins), sum(parts)) for key, parts in by_feature.items()]
        # The last token is `</s>`, which is not one of the text's words.
        return list(map(Word, tokens[:-1], by_word)), sorted(features, key=lambda feature: -abs(feature[3])), inside
