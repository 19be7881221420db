"""Counts rows, classes, duplicates and overlap between splits, for the summary that is shown before training."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lingtext.core.dealing import sparse_labels
from lingtext.core.names import some_of
from lingtext.core.settings import Task
from lingtext.core.wording import counted, quoted
from lingtext.data.leaks import Sample, Sketches, giveaways
from lingtext.evaluation.results import NearCopies, Survey
from lingtext.kernels.hashing import combine
from lingtext.text.hashing import among
from lingtext.text.identity import RowKeys

_TITLES = {"pretrain": "To pretrain on", "distil": "In train, from the teacher"}
_ROWS_FOR_GIVEAWAYS = 2000
# Most data has a few near-duplicates. Under this share of a split, they cannot move its scores by a point.
_NOTABLE_SHARE = 0.01


def survey(
    task: Task,
    keys: Mapping[str, RowKeys],
    samples: Mapping[str, Sample],
    labels: np.ndarray,
    classes: Sequence[str],
    outside: Mapping[str, Mapping[str, int]],
) -> Survey:
    """Checks the data of one run.

    Args:
        task: What the labels mean.
        keys: The keys of each split's rows.
        samples: Some of each split's texts.
        labels: The training labels, as the store holds them.
        classes: The names of the classes, which are none in regression.
        outside: The counts of the rows that were used and left out for pretraining and distillation.
    """
    train = keys["train"].rows
    held_out = {name: own for name, own in keys.items() if name not in ("train", "pretrain")}
    # `label_keys` has one integer a row, which is equal for rows with equal labels.
    if task == Task.MULTILABEL:
        class_counts = (members := sparse_labels(labels)).sum(axis=0)
        label_keys = members @ np.random.default_rng(0).integers(1 << 40, size=len(classes))
    else:
        class_counts = np.bincount(labels, minlength=len(classes)) if task == Task.CLASSIFICATION else []
        label_keys = labels.view(np.int32)
    # NumPy's `unique` and `isin` take many times as long as a sort does.
    ordered = np.sort(train)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    copies = np.flatnonzero(among(train, repeats))
    _, distinct_pairs = np.unique(combine(train[copies], label_keys[copies].astype(np.uint64)), return_index=True)
    _, labels_per_text = np.unique(train[copies[distinct_pairs]], return_counts=True)

    def held_out_left(group: str) -> int:
        """Counts held-out texts among a group's rows. This checks the Sieve, which uses another tokenizer."""
        used = np.sort(keys["pretrain" if group == "pretrain" else "train"].tokens[-outside[group]["rows"] :])
        return sum(int(among(own.tokens, used).sum()) for name, own in held_out.items() if name != "predict")

    texts, rows = samples["train"].drawn()
    sketches = functools.cache(lambda: Sketches(texts))

    def near_copies(name: str) -> NearCopies:
        own_texts, own_rows = samples[name].drawn()
        near = own_rows[own.near(sketches())] if len((own := Sketches(own_texts)).rows) else own_rows[:0]
        count = int((~among(keys[name].rows[near], ordered)).sum())
        return {"rows": count, "compared": len(own_rows), "with_train": len(rows)}

    some = np.random.default_rng(0).permutation(len(rows))[:_ROWS_FOR_GIVEAWAYS]
    some = some[np.unique(keys["train"].texts[rows[some]], return_index=True)[1]]
    groups = train[:0] if keys["train"].groups is None else np.sort(keys["train"].groups)
    return {
        "rows": {name: len(own.rows) for name, own in keys.items()},
        "classes": dict(zip(classes, map(int, class_counts), strict=True)),
        "empty_texts": int((keys["train"].tokens == 0).sum()),
        "duplicates": len(repeats),
        "conflicts": int((labels_per_text > 1).sum()),
        "also_in_train": {name: int(among(own.rows, ordered).sum()) for name, own in held_out.items()},
        "in_groups_of_train": {
            name: int(own.share_a_group(groups).sum()) for name, own in held_out.items() if own.groups is not None
        },
        "near_copies": {name: near_copies(name) for name in held_out if name != "predict"},
        "giveaways": giveaways(texts.take(some), labels[rows[some]], classes) if classes else [],
        "outside": {group: {**counts, "held_out_left": held_out_left(group)} for group, counts in outside.items()},
    }


def describe(found: Survey, may_quote: bool = False) -> list[str]:
    """Returns the survey as a few lines of text for the user. With `may_quote`, they may hold words of the data."""
    lines = [f"Rows: {', '.join(f'{count:,} {name}' for name, count in found['rows'].items())}."]
    if ranked := sorted(found["classes"].items(), key=lambda pair: -pair[1]):
        parts = [f"{quoted(name)} ({counted(count, 'row')})" for name, count in ranked]
        shown = parts if len(parts) <= 8 else [*parts[:4], "...", *parts[-3:]]
        lines.append(f"Classes in train: {', '.join(shown)}.")
        if single := sum(count == 1 for _, count in ranked):
            lines[-1] += f" {single} have only one example."
        everywhere = [repr(name) for name, count in ranked if count == found["rows"]["train"]]
        # A model may go on from another with rows of one class, which has a notice of its own.
        if everywhere and len(ranked) > 1 and ranked[1][1]:
            lines.append(
                f"Warning: every row of train has the label {' and '.join(everywhere[:5])}, so there is nothing to "
                "learn about it, and it raises the scores. Is the label column read as you meant?"
            )
    for group, counts in found["outside"].items():
        lines.append(
            "{title}: {rows:,} rows. Left out were {held_out:,} held-out texts and {copies:,} copies, and "
            "{held_out_left:,} held-out texts remain.".format(title=_TITLES[group], **counts)
        )
    faults = {
        "rows of train have no text": found["empty_texts"],
        "rows of train repeat an earlier text": found["duplicates"],
        "texts have conflicting labels": found["conflicts"],
        **{f"rows of {name} are also in train": count for name, count in found["also_in_train"].items()},
        **{f"rows of {name} have a group of train": n for name, n in found.get("in_groups_of_train", {}).items()},
    }
    listed = [f"{count:,} {fault}" for fault, count in faults.items() if count]
    listed += _near_copies(found)
    lines.append(f"Check: {'; '.join(listed)}." if listed else "Check: no duplicates, conflicts or overlap.")
    for place in ("header", "footer"):
        if own := [each for each in found.get("giveaways", []) if each["place"] == place]:
            example = f", such as {own[0]['example']!r}," if may_quote else ""
            others = f" So it is for {some_of([each['label'] for each in own[1:]])}." if own[1:] else ""
            lines.append(
                f"Warning: a {place}{example} gives the class away in {own[0]['share']:.0%} of the texts of "
                f"{own[0]['label']}.{others} Remove the {place}s, unless new texts will have them too."
            )
    return lines


def _near_copies(found: Survey) -> Iterator[str]:
    """Describes each split that has enough near-duplicates to matter."""
    for name, near in found.get("near_copies", {}).items():
        seen = near["with_train"] / found["rows"]["train"]  # a near-duplicate of the rest of train is not found
        if near["rows"] < max(_NOTABLE_SHARE * near["compared"] * seen, 1 if seen == 1 else 3):
            continue
        rows = f"{near['rows']:,}" + (f" of {near['compared']:,} sampled" * (near["compared"] < found["rows"][name]))
        among_rows = "a text of train" if seen == 1 else f"a text in a sample of {seen:.1%} of train"
        yield f"{rows} rows of {name} are near-duplicates of {among_rows}"
