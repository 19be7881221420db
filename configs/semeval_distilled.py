"""One lingCNN that learns from `semeval_best`, which is trained first unless it has been."""

from ml_collections import ConfigDict

from lingtext.config import load

# Only their texts are read. The first are collected as the task's own were, and so come before the general ones.
_TWEETS = (
    "semeval:2016train+2016devtest+2016test+2017test",
    "sentiment140:train",
)


def get_config() -> ConfigDict:
    config = load("semeval")
    config.distil.teacher = "semeval_best"
    config.distil.texts = _TWEETS
    config.distil.rows = 60_000
    config.distil.dtype = "bfloat16"
    config.train.class_weights = "none"  # the teacher has evened the classes out
    config.train.feed = "direct"
    return config
