"""An MLP on the n-grams of `fast`, in at most 2^20 columns. Its memory does not grow with the corpus."""

from ml_collections import ConfigDict

from lingtext.config import load


def get_config() -> ConfigDict:
    config = load("fast", {"features.words.buckets": 2**20, "heads.mlp": {"hidden": 100}})
    config.train.learning_rate = 0.05
    config.train.adagrad_epsilon = 1e-12
    config.train.adapt = False
    return config
