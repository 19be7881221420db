"""What a run records of the software and the machine that made it."""

import contextlib
import platform
import re
from importlib import metadata
from pathlib import Path

from lingtext.core.parallel import cores
from lingtext.core.version import __version__
from lingtext.evaluation.results import Environment

# The packages whose version can change a result.
_PACKAGES = (
    *("flax", "jax", "jaxlib", "numba", "numpy", "optax", "orbax-checkpoint", "pyarrow", "regex"),
    *("scikit-learn", "scipy", "sentencepiece", "simplemma", "tokenizers", "vaderSentiment"),
)


def environment() -> Environment:
    packages = {"lingtext": __version__}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    linux = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", linux.read_text("utf-8")) if linux.exists() else None
    return {
        "python": platform.python_version(),
        "packages": packages,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "processor": named[1] if named else platform.processor(),
        "cores": cores(),
    }
