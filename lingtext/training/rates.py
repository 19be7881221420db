"""How fast each weight learns at each step. A *group* is a block's own weights, the convolution, or the layers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lingtext.core.settings import TrainSettings
from lingtext.models.network import Network, split

# A pretrained encoder forgets what it knows at the rates that suit fresh weights.
_ENCODER_RATE = 3e-5


def rates_of(train: TrainSettings, network: Network) -> dict[str, Any]:
    """The part of an objective that `rates_at` reads, but for the number of steps in an epoch."""
    factors = dict.fromkeys(network.encoders, min(1, _ENCODER_RATE / train.learning_rate)) | dict(train.rates)
    return {
        "rate": np.float32(train.learning_rate),
        "factors": by_group(network, lambda group: factors.get(group, 1)),
        "frozen": by_group(network, lambda group: group in train.freeze),
        "epochs": np.array([train.warmup_epochs, train.decay_epochs, train.freeze_epochs], np.float32),
    }


def rates_at(step: Any, rates: dict[str, Any]) -> dict[str, Any]:
    """Inside a step: what to multiply each update of the "params" and the "tables" by. `step` counts from 0."""
    warmup, decay, thaw = rates["epochs"] * rates["steps_per_epoch"]
    rising = (step + 1) / jnp.maximum(warmup, 1)
    falling = jnp.where(decay > 0, (decay - step) / jnp.maximum(decay - warmup, 1), 1)
    share, is_early = jnp.minimum(rising, falling).clip(0, 1), (thaw == 0) | (step < thaw)
    return jax.tree.map(lambda own, frozen: share * own * (1 - frozen * is_early), rates["factors"], rates["frozen"])


def by_group(network: Network, value_of: Callable[[str], float]) -> dict[str, Any]:
    """Each weight's group's value, in the form of the "params" and the "tables"."""
    weights = split(network)[1]

    def of_param(path: Any, _: Any) -> np.float32:
        return np.float32(value_of(path[1].key if path[0].key == "encoders" else path[0].key))

    params = jax.tree.map_with_path(of_param, weights["params"])
    for layer, blocks in network.kernel_rows().items():
        # The rows that read an encoder are as new as the layer.
        groups = ["layers" if not name or name in network.encoders else name for name in blocks]
        params["layers"][layer]["kernel"] = np.array(list(map(value_of, groups)), np.float32)[:, None]
    return {"params": params, "tables": {name: np.float32(value_of(name)) for name in weights["tables"]}}
