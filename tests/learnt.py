"""Reads what a run has learnt, for tests that compare weights."""

import jax
import numpy as np

import lingtext
from lingtext.core.model_files import read_tree
from lingtext.workdir.checkpoints import read_checkpoint


def flax_weights(folder, head="softmax", step=None):
    """The weights as training holds them, from the checkpoint of a step. The default is that of the saved model."""
    step = step or lingtext.load(folder, head=head).step
    return jax.tree.map(np.array, read_checkpoint(folder / "checkpoints" / head, step)[1])


def saved_network(folder, head="softmax"):
    """The network in a head's model files."""
    (network,) = read_tree(folder / "heads" / head / "model")["networks"]
    return network
