"""One lingCNN that learns from the RoBERTa of `semeval_best`. That teacher is trained first, unless it has been."""

from ml_collections import ConfigDict

from lingtext.config import load

# The teacher labels these texts. SemEval's come first, because they were collected in the same way as the task's own.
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
    config.train.class_weights = "none"  # the teacher's probabilities already favour the rare class
    config.train.rates = {}  # with these extra rows, the word vectors learn at the full rate
    config.train.feed = "direct"
    return config
