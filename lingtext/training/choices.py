"""What a dev set has chosen for one head, so that the head can be trained again without it."""

from typing import NamedTuple

from lingtext.core.storage import State


class Choices(NamedTuple):
    chosen: State  # the head's hyperparameters, or an ensemble's weights
    calibration: State  # its scale, shift and offsets; empty for a head that is not saved
    epochs: int  # how many a Flax head is to train
