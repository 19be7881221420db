"""A fine-tuned MiniLM with lingCNN's sentence features, on SemEval-2017.

The training set includes the 2015 test set. So never score this model on 2015, or use it to teach a model that is.
"""

from ml_collections import ConfigDict

from lingtext.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.train = "semeval:2013train+2013dev+2013test+2014test+2014sarcasm+2015test+2016train+2016dev+2016test"
    config.data.dev = "semeval:2016devtest"
    config.data.test = "semeval:2017test"
    config.data.deduplicate = True
    encoder = {"extractor": "tuned_encoder.v1", "model": "sentence-transformers/all-MiniLM-L6-v2", "max_pieces": 64}
    sentiment = {"extractor": "sentence_sentiment.v1"}
    config.features = {"encoder": encoder, "sentence_counts": {}, "sentence_sentiment": sentiment}
    config.model.sentence_scaling = "rms"
    config.model.blocks = {"sentence_sentiment": {"scale": 0.1}}
    config.train.optimizer = "adam"
    config.train.learning_rate = 0.001
    config.train.rates = {"encoder": 0.1}
    config.train.batch_size = 32
    config.train.warmup_epochs = 0.1
    config.train.decay_epochs = 1.0
    # Macro recall gives every class the same weight, so the loss does too.
    config.train.metric = "macro_recall"
    config.train.class_weights = "balanced"
    return config
