"""Changes a global setting of another library for the length of one call, and then restores it."""

import contextlib
import threading
from collections.abc import Iterator

# Without this lock, a second thread would save our value as the original, and restore that.
_LOCK = threading.RLock()


@contextlib.contextmanager
def overriding(owner: object, attribute: str, value: object) -> Iterator[None]:
    """Sets an attribute of a module or a class inside the `with` block. Never yield from a generator inside it."""
    with _LOCK:
        original = getattr(owner, attribute)
        setattr(owner, attribute, value)
        try:
            yield
        finally:
            setattr(owner, attribute, original)
