"""Writes output files atomically, and never overwrites a file that lingtext did not write.

Each output has a receipt in a hidden folder beside it, with the verb that wrote it and its checksum. The verb may
replace the file for as long as the checksum holds. Once anyone has changed the file, it is no longer replaced.
"""

import contextlib
import json
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from isal import isal_zlib

from lingtext.core.errors import UserError, writing
from lingtext.core.storage import State, digest, replacing
from lingtext.core.stores import AnyPath, StorePath, exists, remove_folder

# Arrow, Spark, Dask and the shell all ignore a name that starts with a dot.
HIDDEN = ".lingtext"


def hidden_folder(folder: AnyPath) -> AnyPath:
    """Returns the hidden folder inside a folder of outputs, and makes both if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(hidden := folder / HIDDEN, Path):
        with contextlib.suppress(FileExistsError):
            hidden.mkdir()
            with contextlib.suppress(OSError):  # some file systems have no modes
                shutil.copymode(hidden.parent, hidden)  # so that all who may write to a shared folder still can
    return hidden


def receipt_of(target: AnyPath) -> State:
    """Returns what was recorded when a file was written, which is nothing if the receipt is missing or damaged."""
    if exists(path := _receipt_path(target)):
        with contextlib.suppress(ValueError, PermissionError), path.open("rb") as file:
            return dict(json.load(file))
    return {}


def is_as_written(target: AnyPath, receipt: State) -> bool:
    """Returns whether a file exists, and has the content that its receipt describes."""
    if not (receipt and target.is_file()):
        return False
    # An object in a store cannot change without getting a new time, and to read it would be to download it.
    is_untouched = isinstance(target, StorePath) and receipt.get("status") == list(target.stat())
    return is_untouched or _checksum(target) == receipt.get("checksum")


def check_output(target: AnyPath, verb: str, inputs: Iterable[AnyPath] = ()) -> None:
    """Checks, before any work, that `verb` will be able to write a file, and makes its folder."""
    if target.resolve() in {path.resolve() for path in inputs}:
        raise UserError("--output would overwrite --input.")
    if target.parent.is_file():
        raise UserError(f"--output cannot be inside {target.parent}, which is not a folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    check_free(target, verb)


def check_free(target: AnyPath, verb: str) -> None:
    """Raises a UserError unless `target` is new, empty, or an unchanged output of the same verb."""
    if not target.exists():
        return
    if target.is_dir():
        raise UserError(f"--output must be a file, and {target} is a folder.")
    if not target.stat().st_size:
        return
    receipt = receipt_of(target)
    if receipt.get("verb") != verb:
        raise UserError(
            f"{target} exists, and was not written by lingtext {verb}. Delete it, or name another --output."
        )
    # A run that is killed just after writing the receipt leaves the file that it was about to replace.
    if not is_as_written(target, receipt) and _checksum(target) != receipt.get("replaced"):
        raise UserError(f"{target} has changed since lingtext wrote it. Delete it, or name another --output.")


@contextlib.contextmanager
def writing_output(target: AnyPath, verb: str, details: State | None = None) -> Iterator[Path]:
    """Yields a local path to write, which becomes `target` if the block succeeds and `check_free` still allows it.

    `details` go into the receipt as they are at the end of the block.
    """
    # Each attempt has a draft of its own, since on a cluster an attempt that timed out may still be writing.
    drafts = hidden_folder(target.parent) / f"{digest(target.name)}.drafts"
    drafts = drafts if isinstance(drafts, Path) else Path(tempfile.mkdtemp())
    draft = drafts / f"{uuid.uuid4().hex}.part"
    try:
        drafts.mkdir(exist_ok=True)
        with writing(str(target), draft):
            yield draft
            check_free(target, verb)
            receipt = {"verb": verb, "checksum": _checksum(draft), **(details or {})}
            _write_receipt(target, receipt | {"replaced": _checksum(target) if target.is_file() else None})
            if isinstance(target, StorePath):
                with draft.open("rb") as content:
                    target.upload(content)
                _write_receipt(target, receipt | {"status": target.stat()})
            else:
                draft.replace(target)
    finally:
        remove_folder(drafts)


def remove_output(target: AnyPath) -> None:
    """Deletes a file and its receipt."""
    target.unlink(missing_ok=True)
    _receipt_path(target).unlink(missing_ok=True)


def _receipt_path(target: AnyPath) -> AnyPath:
    return target.parent / HIDDEN / digest(target.name)


def _write_receipt(target: AnyPath, receipt: State) -> None:
    path = _receipt_path(target)
    with replacing(path) if isinstance(path, Path) else contextlib.nullcontext(path) as draft:
        draft.write_bytes(json.dumps(receipt).encode())


def _checksum(path: AnyPath) -> str:
    """Returns a file's size and CRC. It is fast, and detects accidents but not tampering."""
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = isal_zlib.crc32(block, value)
        return f"{file.tell()}-{value:08x}"
