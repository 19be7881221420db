"""A short check of the data, before training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lingtext.text.hashing import among, combine


def survey(texts: Mapping[str, np.ndarray], labels: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """From each split's text hashes, and train's labels."""
    train = texts["train"]
    if labels.ndim == 2:
        counts, keys = labels.sum(axis=0), labels @ np.random.default_rng(0).integers(1 << 40, size=len(classes))
    else:
        counts, keys = np.bincount(labels, minlength=len(classes)) if classes else [], labels.view(np.int32)
    # NumPy's `unique` and `isin` take many times as long as a sort does.
    ordered = np.sort(train)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    again = np.flatnonzero(among(train, repeats))
    _, first = np.unique(combine(train[again], keys[again].astype(np.uint64)), return_index=True)
    return {
        "rows": {name: len(hashes) for name, hashes in texts.items()},
        "classes": dict(zip(classes, map(int, counts), strict=True)),
        "empty_texts": int((train == 0).sum()),
        "duplicates": len(repeats),
        "conflicts": int((np.unique(train[again[first]], return_counts=True)[1] > 1).sum()),
        "also_in_train": {name: int(among(each, ordered).sum()) for name, each in texts.items() if name != "train"},
    }


def describe(found: Mapping[str, Any]) -> list[str]:
    lines = [f"Rows: {', '.join(f'{count:,} {name}' for name, count in found['rows'].items())}."]
    if ranked := sorted(found["classes"].items(), key=lambda pair: -pair[1]):
        parts = [f"{name} {count:,}" for name, count in ranked]
        shown = parts if len(parts) <= 8 else [*parts[:4], "...", *parts[-3:]]
        single = sum(count == 1 for _, count in ranked)
        lines.append(f"Classes in train: {', '.join(shown)}." + f" {single} have only one example." * bool(single))
    faults = {
        "rows of train have no text": found["empty_texts"],
        "rows of train repeat an earlier text": found["duplicates"],
        "texts have conflicting labels": found["conflicts"],
        **{f"rows of {name} are also in train": count for name, count in found["also_in_train"].items()},
    }
    listed = [f"{count:,} {fault}" for fault, count in faults.items() if count]
    return lines + [f"Check: {'; '.join(listed)}." if listed else "Check: no duplicates, conflicts or overlap."]
