"""The learning rate of each weight at each step. A *group* is one block's weights, the convolution, or the layers."""

from collections.abc import Callable
from typing import NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from lingtext.core.settings import TrainSettings
from lingtext.core.storage import State
from lingtext.models.network import Network, split

# The default learning rate of a pretrained encoder. At the rates that suit new weights it would forget what it knows.
_ENCODER_RATE = 3e-5


class Rates(TypedDict):
    rate: np.float32  # the base learning rate
    factors: State  # each weight's multiple of it, nested as the "params" and "tables" are
    frozen: State  # nested likewise: 1 for a weight in `train.freeze`, and otherwise 0
    epochs: np.ndarray  # [3]: when warm-up, decay and freezing end
    steps_per_epoch: NotRequired[np.float32]  # the Learner adds it once it has planned the batches


def rates_of(train: TrainSettings, rate: np.float32, network: Network) -> Rates:
    """Returns the base `rate` with the schedule and each weight's factor, which `rates_at` combines."""
    factors = dict.fromkeys(network.encoders, min(1, _ENCODER_RATE / train.learning_rate)) | dict(train.rates)
    return {
        "rate": rate,
        "factors": _by_group(network, lambda group: factors.get(group, 1)),
        "frozen": _by_group(network, lambda group: group in train.freeze),
        "epochs": np.array([train.warmup_epochs, train.decay_epochs, train.freeze_epochs], np.float32),
    }


def rates_at(step: jax.Array, rates: Rates) -> State:
    """Returns the factor for each update of the "params" and the "tables" at a step, which counts from 0."""
    warmup, decay, thaw = rates["epochs"] * rates["steps_per_epoch"]
    rising = (step + 1) / jnp.maximum(warmup, 1)
    falling = jnp.where(decay > 0, (decay - step) / jnp.maximum(decay - warmup, 1), 1)
    share, is_early = jnp.minimum(rising, falling).clip(0, 1), (thaw == 0) | (step < thaw)
    return jax.tree.map(
        lambda factor, frozen: share * factor * (1 - frozen * is_early), rates["factors"], rates["frozen"]
    )


def _by_group(network: Network, value_of: Callable[[str], float]) -> State:
    """Returns `value_of` each weight's group, nested as the "params" and the "tables" are."""
    weights = split(network)[1]

    def of_param(path: tuple[jax.tree_util.DictKey, ...], _: np.ndarray) -> np.float32:
        return np.float32(value_of(str(path[1].key if path[0].key == "encoders" else path[0].key)))

    params = jax.tree.map_with_path(of_param, weights["params"])
    for layer, blocks in network.kernel_rows().items():
        # The rows that read an encoder are not pretrained, so they learn at the rate of the layers.
        groups = ["layers" if not name or name in network.encoders else name for name in blocks]
        params["layers"][layer]["kernel"] = np.array(list(map(value_of, groups)), np.float32)[:, None]
    return {"params": params, "tables": {name: np.float32(value_of(name)) for name in weights["tables"]}}
