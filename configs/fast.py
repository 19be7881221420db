"""For speed, on any data in any language: word 1-2-grams, hashed on large data, under a linear head. No download."""

from ml_collections import ConfigDict

from lingtext.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.text.tokenizer = "simple"
    sizes = {"buckets": 2**22, "shrink": True, "hash_from": 1_000_000}
    config.features = {"words": {"extractor": "ngrams", "values": "unit", "count_unknown": True, **sizes}}
    config.train.learning_rate = 0.35
    config.train.adagrad_epsilon = 2e-7
    config.train.l2 = 0.0
    config.train.batch_size = 512
    config.train.min_steps = 100
    config.train.adapt = True
    config.train.tune_cutoff = True
    config.train.steps_per_call = 32
    config.train.max_epochs = 20
    config.train.max_examples = 1_000_000
    config.train.patience = 2
    config.train.window_mb = 320
    config.log.tensorboard = False  # tensorboardX imports PyTorch if it is installed, which is slow
    return config
