"""A short check of the data, before training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lingtext.kernels.hashing import combine
from lingtext.text.hashing import among

_TITLES = {"pretrain": "To pretrain on", "distil": "In train, from the teacher"}


def survey(
    texts: Mapping[str, np.ndarray],
    labels: np.ndarray,
    classes: Sequence[str],
    outside: Mapping[str, Mapping[str, int]],
) -> dict[str, Any]:
    """From each split's text hashes, train's labels, and the counts of the rows from outside train."""
    train, held_out = texts["train"], {name: texts[name] for name in texts if name not in ("train", "pretrain")}
    if labels.ndim == 2:
        counts, keys = labels.sum(axis=0), labels @ np.random.default_rng(0).integers(1 << 40, size=len(classes))
    else:
        counts, keys = np.bincount(labels, minlength=len(classes)) if classes else [], labels.view(np.int32)
    # NumPy's `unique` and `isin` take many times as long as a sort does.
    ordered = np.sort(train)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    again = np.flatnonzero(among(train, repeats))
    _, first = np.unique(combine(train[again], keys[again].astype(np.uint64)), return_index=True)

    def left_in(group: str) -> int:
        """Counted with the run's own tokenizer, as a check on the sieve, which has another."""
        used = np.sort(texts["pretrain"] if group == "pretrain" else train[-outside[group]["rows"] :])
        return sum(int(among(each, used).sum()) for name, each in held_out.items() if name != "predict")

    return {
        "rows": {name: len(hashes) for name, hashes in texts.items()},
        "classes": dict(zip(classes, map(int, counts), strict=True)),
        "empty_texts": int((train == 0).sum()),
        "duplicates": len(repeats),
        "conflicts": int((np.unique(train[again[first]], return_counts=True)[1] > 1).sum()),
        "also_in_train": {name: int(among(each, ordered).sum()) for name, each in held_out.items()},
        "outside": {group: {**counts, "held_out_left": left_in(group)} for group, counts in outside.items()},
    }


def describe(found: Mapping[str, Any]) -> list[str]:
    lines = [f"Rows: {', '.join(f'{count:,} {name}' for name, count in found['rows'].items())}."]
    if ranked := sorted(found["classes"].items(), key=lambda pair: -pair[1]):
        parts = [f"{name} {count:,}" for name, count in ranked]
        shown = parts if len(parts) <= 8 else [*parts[:4], "...", *parts[-3:]]
        single = sum(count == 1 for _, count in ranked)
        lines.append(f"Classes in train: {', '.join(shown)}." + f" {single} have only one example." * bool(single))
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
    }
    listed = [f"{count:,} {fault}" for fault, count in faults.items() if count]
    return lines + [f"Check: {'; '.join(listed)}." if listed else "Check: no duplicates, conflicts or overlap."]
