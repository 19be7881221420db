"""Finds the named features that tell the classes apart, with the group or the document as the unit."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lingtext.core.names import some_of
from lingtext.core.settings import Task
from lingtext.core.wording import counted, natural_order, quoted
from lingtext.evaluation.scored import FEWEST_GROUPS
from lingtext.extraction.store import Store
from lingtext.features.ngrams import NgramBag
from lingtext.models.linear import as_dense
from lingtext.studies import effects
from lingtext.studies.effects import Estimate
from lingtext.text.chunks import documents_of

# A sparse block has its commonest columns tested, which are chosen without the labels. Each further test costs power.
MOST_SPARSE_COLUMNS = 300
VALUE = "value"  # stands for the class in regression


class Column(NamedTuple):
    block: str
    position: int
    name: str


@dataclasses.dataclass
class Documents:
    """The named features of each whole row. Those of a row that was cut into pieces are the mean of its pieces'."""

    columns: list[Column]
    values: np.ndarray  # float32 [rows, columns]
    lengths: np.ndarray  # [rows], in tokens
    units: np.ndarray  # [rows], from 0: equal within a group, and for copies
    gold: np.ndarray
    labels: list[str]
    task: Task

    @classmethod
    def of(cls, store: Store, blocks: list[str], units: np.ndarray, task: Task) -> "Documents":
        features, extractors = store.splits["train"], store.pipeline().extractors
        offsets = store.pieces["train"] if store.pieces else np.arange(len(units) + 1)
        means = sparse.csr_array(
            ((1 / np.diff(offsets)).astype(np.float32)[documents_of(offsets)], np.arange(offsets[-1]), offsets)
        )
        columns, parts = list[Column](), [np.zeros((len(units), 0), np.float32)]
        for block in (block for block in store.blocks if block.name in blocks and block.kind != "pieces"):
            extractor = extractors[block.name]
            if extractor.is_opaque or (isinstance(extractor, NgramBag) and "names" not in extractor.state):
                continue
            matrix, kept, names = features.matrix(block), np.arange(block.width), extractor.columns
            if sparse.issparse(matrix):
                commonest = np.argsort(-np.bincount(matrix.indices, minlength=block.width), kind="stable")
                kept = np.sort(commonest[:MOST_SPARSE_COLUMNS])
            values = as_dense(means @ matrix[:, kept])
            varies = np.ptp(values, axis=0) > 1e-6 * np.abs(values).max(axis=0, initial=0)
            columns += [Column(block.name, position, names[position]) for position in kept[varies].tolist()]
            parts.append(values[:, varies])
        lengths, numbered = np.add.reduceat(features.lengths, offsets[:-1]), np.unique(units, return_inverse=True)[1]
        return cls(columns, np.hstack(parts), lengths, numbered, store.gold("train"), store.labels, task)

    def members(self, label: int) -> np.ndarray:
        return self.gold[:, label] > 0 if self.task == Task.MULTILABEL else self.gold == label


class Contrast(NamedTuple):
    """One class against the rest, or in regression the value, for every column."""

    label: str
    design: str  # says how it was tested, or why it was not
    is_tested: bool
    means: np.ndarray  # [2, columns]: over the units of the class, and of the rest
    plain: Estimate
    at_equal_length: Estimate


def contrasts(documents: Documents, unit: str) -> list[Contrast]:
    """Returns each class's contrast, with p-values corrected over them all. Sentences call a unit `unit`."""
    values = np.column_stack([documents.values, np.log(documents.lengths.clip(1))])
    if documents.task == Task.REGRESSION:
        found = [_with_value(values, documents.gold.astype(np.float64), documents.units, unit)]
    else:
        order = sorted(range(len(documents.labels)), key=lambda label: natural_order(documents.labels[label]))
        found = [_of_class(documents.labels[i], values, documents.members(i), documents.units, unit) for i in order]
    is_mirrored = documents.task == Task.CLASSIFICATION and len(found) == 2  # the two classes' tests are one
    for field in ("plain", "at_equal_length"):
        p = np.array([getattr(each, field).p for each in found])
        corrected = [effects.holm(p[0])] * 2 if is_mirrored else effects.holm(p.ravel()).reshape(p.shape)
        found = [
            each._replace(**{field: getattr(each, field)._replace(p=own)})
            for each, own in zip(found, corrected, strict=True)
        ]
    return found


def too_few(found: list[Contrast], unit: str) -> list[str]:
    """Returns a sentence on the classes that could not be tested, if there are any."""
    if not (names := [quoted(each.label) for each in found if not each.is_tested]):
        return []
    return [
        f"There are too few {unit}s to test the features of {some_of(names)}: each side of a comparison needs "
        f"{FEWEST_GROUPS}. Their effects only describe these texts, and have no interval or p-value."
    ]


def _means_by_unit(values: np.ndarray, units: np.ndarray, is_chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean of each unit's chosen rows, [units, columns], and their number, [units]."""
    counts = np.bincount(units, is_chosen)
    weights = sparse.csr_array((is_chosen / counts.clip(1)[units], (units, np.arange(len(units)))))
    return weights @ values, counts


def _of_class(label: str, values: np.ndarray, is_member: np.ndarray, units: np.ndarray, unit: str) -> Contrast:
    (own, own_rows), (rest, other_rows) = (_means_by_unit(values, units, side) for side in (is_member, ~is_member))
    has_both = (own_rows > 0) & (other_rows > 0)
    if is_paired := bool(2 * has_both.sum() >= min(np.count_nonzero(own_rows), np.count_nonzero(other_rows)) > 0):
        own, rest = own[has_both], rest[has_both]
        design = f"paired within the {counted(len(own), unit)} that have both it and others"
    else:  # a unit that has both must not count twice, so it goes to the side that has fewer units
        is_smaller = np.count_nonzero(own_rows) <= np.count_nonzero(other_rows)
        is_own = own_rows > 0 if is_smaller else other_rows == 0
        own, rest = own[is_own], rest[~is_own]
        design = f"{counted(len(own), unit)} against {len(rest):,} others"
    fewest, unknown = min(len(own), len(rest)), Estimate(*np.full((4, values.shape[1] - 1), np.nan))
    means = np.array([side[:, :-1].mean(axis=0) if len(side) else unknown.effect for side in (own, rest)])
    plain = effects.compared(own[:, :-1], rest[:, :-1], is_paired) if fewest > 1 else unknown
    if fewest < FEWEST_GROUPS:
        return Contrast(label, design, False, means, unknown._replace(effect=plain.effect), unknown)
    return Contrast(label, design, True, means, plain, effects.compared_at_equal_length(own, rest, is_paired))


def _with_value(values: np.ndarray, target: np.ndarray, units: np.ndarray, unit: str) -> Contrast:
    """Correlates within the units if most of the value's variance is there, and otherwise between their means."""
    values = np.column_stack([values, target])
    by_unit, _ = _means_by_unit(values, units, np.ones(len(units), bool))
    within, count = values - by_unit[units], len(by_unit)
    if 2 * within[:, -1].var() > target.var():
        residuals, design = within, f"correlated within {counted(count, unit)}"
    else:
        residuals, units, design = (
            by_unit - by_unit.mean(axis=0),
            np.arange(count),
            f"correlated over {counted(count, unit)}",
        )
    length, unknown = residuals[:, -2:-1], Estimate(*np.full((4, values.shape[1] - 2), np.nan))
    partial = residuals - length @ np.linalg.lstsq(length, residuals)[0]
    plain, fixed = (
        effects.correlated(each[:, :-2], each[:, -1], units, i) for i, each in enumerate((residuals, partial), 1)
    )
    means = np.array([by_unit[:, :-2].mean(axis=0), unknown.effect])
    if count < FEWEST_GROUPS:
        return Contrast(VALUE, design, False, means, unknown._replace(effect=plain.effect), unknown)
    return Contrast(VALUE, design, True, means, plain, fixed)
