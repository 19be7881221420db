"""The outcome of comparing two sets of numbers."""

from typing import NamedTuple

import jax
import numpy as np


class Check(NamedTuple):
    name: str
    difference: float
    allowed: float

    @classmethod
    def of(cls, name: str, found: object, expected: object, allowed: float) -> "Check":
        """Compares nested arrays. Each array's largest difference counts as a share of its largest expected value."""

        def share(found: np.ndarray, expected: np.ndarray) -> float:
            return np.abs(found - expected).max(initial=0) / max(np.abs(expected).max(initial=0), 1e-30)

        return cls(name, float(np.max(jax.tree.leaves(jax.tree.map(share, found, expected)))), allowed)

    @property
    def passes(self) -> bool:
        return self.difference <= self.allowed  # false for NaN

    def row(self) -> list[str]:
        return [self.name, f"{self.difference:.1e}", f"{self.allowed:.0e}", "passed" if self.passes else "FAILED"]
