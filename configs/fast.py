"""For speed, on any data in any language: hashed word 1-2-grams under a linear head. It needs no download."""

from ml_collections import ConfigDict

from lingtext.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.text.tokenizer = "simple"
    config.features = {"words": {"extractor": "ngrams", "values": "unit", "buckets": 2**22, "shrink": True}}
    config.train.learning_rate = 0.35
    config.train.adagrad_epsilon = 2e-7
    config.train.l2 = 0.0
    config.train.batch_size = 512
    config.train.min_steps = 100
    config.train.steps_per_call = 32
    config.train.max_epochs = 20
    config.train.max_examples = 1_000_000
    config.train.patience = 2
    config.train.window_mb = 64
    config.log.tensorboard = False  # tensorboardX imports PyTorch if it is installed, which is slow
    return config
