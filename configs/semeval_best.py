"""For accuracy on SemEval: a fine-tuned RoBERTa. It takes up to an hour on two cores.

The lingCNN of `semeval` trains beside it for comparison. An ensemble of the two is no better on dev than RoBERTa alone.
"""

from ml_collections import ConfigDict

from lingtext.config import load


def get_config() -> ConfigDict:
    encoder = {"extractor": "tuned_encoder.v1", "model": "FacebookAI/roberta-base"}
    config = load("semeval", {"features.encoder": encoder})
    config.features.encoder.max_pieces = 64
    config.features.encoder.frozen_layers = 6  # spares a third of the time
    config.train.rates = {"encoder": 0.05}
    tuning = {"optimizer": "adam", "learning_rate": 0.001, "batch_size": 32, "warmup_epochs": 0.2, "decay_epochs": 2}
    with config.unlocked():
        config.heads = {
            "encoder": {"head": "softmax", "blocks": ("encoder",), **tuning},
            "lingcnn": {"head": "softmax", "blocks": tuple(name for name in config.features if name != "encoder")},
        }
    config.train.feed = "direct"
    return config
