"""Finds the texts that the model in `start_from` has seen, on which a score would measure memory and not skill."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from lingtext.core.settings import Settings
from lingtext.core.storage import load_state
from lingtext.inference.workdir import Workdir, read_record
from lingtext.text.hashing import among
from lingtext.text.tokenizers import tokenizer_for


def seen_before(settings: Settings, texts: Iterable[pa.Array], record: Path | None = None) -> np.ndarray | None:
    """Returns bool [texts], true for those that the model in `start_from` was trained or selected on.

    It returns None if there is no such model, or if it keeps no record of its texts, as an export does not. `record`
    is a copy of that record, in the work folder of a run with these settings.
    """
    record = record or Workdir(settings.start_from).seen
    if not (settings.start_from and record.exists()):
        return None
    seen, tokenizer = np.sort(read_record(record)), tokenizer_for(settings.text)
    tokenizer.state = load_state(record.parent / "pipeline/tokenizer")
    return np.concatenate([among(tokenizer(shard).text_hashes, seen) for shard in texts])
