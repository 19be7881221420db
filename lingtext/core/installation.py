"""Tells the whole package from the light install, which lacks JAX."""

import importlib.util

from lingtext.core.errors import UserError


def require_jax(purpose: str) -> None:
    """Raises a UserError in the light install, saying that `purpose` needs the whole package."""
    if not all(map(importlib.util.find_spec, ("jax", "flax", "optax", "orbax"))):
        raise UserError(f"{purpose} needs the whole lingtext package, and this is lingtext-predict. Install lingtext.")
