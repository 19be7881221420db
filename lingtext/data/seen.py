"""Finds the texts that the model in `start_from` has seen, on which a score would measure memory and not skill."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from lingtext.core.settings import Settings
from lingtext.core.storage import load_state
from lingtext.text.hashing import among
from lingtext.text.tokenizers import tokenizer_for

# With fewer new rows than this, a tenth of them would be too small a dev set to choose anything.
_FEWEST_NEW_ROWS = 50


def seen_before(settings: Settings, texts: Iterable[pa.Array]) -> np.ndarray | None:
    """Returns bool [texts], true for those that the model in `start_from` was trained or selected on.

    It returns None if there is no such model, or if it keeps no record of its texts, as an export does not.
    """
    record = Path(settings.start_from, "seen.npy")
    if not (settings.start_from and record.exists()):
        return None
    seen, tokenizer = np.sort(np.load(record)), tokenizer_for(settings.text)
    tokenizer.state = load_state(record.parent / "pipeline/tokenizer")
    return np.concatenate([among(tokenizer(shard).text_hashes, seen) for shard in texts])


def drawable_rows(settings: Settings, tables: Iterable[pa.Table], in_train: np.ndarray | bool) -> np.ndarray | slice:
    """Returns an index of the rows that may be held out: all but those `in_train` that the old model has seen.

    If that leaves too few in train to draw from, it selects every row, and the run warns about its scores.
    """
    seen = seen_before(settings, (table["text"].combine_chunks() for table in tables))
    if seen is None or (in_train & ~seen).sum() < _FEWEST_NEW_ROWS:
        return slice(None)
    return ~(in_train & seen)
