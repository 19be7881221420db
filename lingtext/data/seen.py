"""Finds the texts that the model in `start_from` has seen, on which a score would measure memory and not skill."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from lingtext.core.settings import Settings
from lingtext.core.storage import load_state
from lingtext.text.hashing import among
from lingtext.text.tokenizers import tokenizer_for

# The files in a work folder with the hashes of its model's texts, and of those of the model that it started from.
_OWN, _INHERITED = "seen.npy", "seen_before.npy"


def seen_before(settings: Settings, texts: Iterable[pa.Array], workdir: Path | None = None) -> np.ndarray | None:
    """Returns bool [texts], true for those that the model in `start_from` was trained or selected on.

    It returns None if there is no such model, or if it keeps no record of its texts, as an export does not. Given the
    `workdir` of a run with these settings, it reads that run's copy of the record.
    """
    record = workdir / _INHERITED if workdir else Path(settings.start_from, _OWN)
    if not (settings.start_from and record.exists()):
        return None
    seen, tokenizer = np.sort(np.load(record)), tokenizer_for(settings.text)
    tokenizer.state = load_state(record.parent / "pipeline/tokenizer")
    return np.concatenate([among(tokenizer(shard).text_hashes, seen) for shard in texts])


def inherit_record(settings: Settings, workdir: Path) -> None:
    """Copies the old model's record to a run's folder, so that its splits can be drawn again without that model."""
    if settings.start_from and (record := Path(settings.start_from, _OWN)).exists():
        shutil.copyfile(record, workdir / _INHERITED)
