"""INFODENS: every feature and the three classifiers of Taie, Rubino and van Genabith (2018).

The configs for the paper's seven corpora build on this one. The paper trains its language models and word vectors on
200M news sentences. To do the same, give such a file as `texts` to the blocks `word_model`, `tag_model` and
`mean_vector`. Without one they are fitted on train.
"""

from ml_collections import ConfigDict

from lingtext.config import defaults

ORDERS = (1, 2, 3, 4, 5)


def get_config() -> ConfigDict:
    config = defaults()
    config.text.tokenizer = "prose"
    config.text.placeholders = False
    config.text.lowercase = False

    # These are the paper's minimum counts for its smaller corpora. With fewer training rows than `min_count_rows`, they
    # are reduced in proportion.
    words = {"orders": ORDERS, "min_count": (3, 5, 5, 10, 10), "min_count_rows": 120_000}
    tags = words | {"of": "tags:penn", "min_count": (10, 20, 20, 20, 20)}
    hashed = {"extractor": "ngrams", "values": "count", "signed": True}
    config.features = {
        "surface": {},
        "lexical": {},
        "word_model": {"extractor": "language_model", "order": 5},
        "tag_model": {"extractor": "language_model", "order": 5, "of": "tags:penn"},
        "quantiles": words | {"quantiles": 4},
        "word_ngrams": words | hashed | {"buckets": (50_000, 70_000, 70_000, 100_000, 150_000)},
        "tag_ngrams": tags | hashed | {"buckets": (50, 2_500, 7_000, 10_000, 15_000)},
        "mean_vector": {"size": 256},
        "fasttext": {"size": 10, "orders": (1, 2), "buckets": 10_000_000, "epochs": 5},
    }
    config.model.sentence_scaling = "maxabs"
    config.model.sparse_scaling = "maxabs"

    config.heads = {
        "svm": {"optimizer": "adagrad", "learning_rate": 0.05, "max_epochs": 8},
        "mlp": {"hidden": (100,), "dropout": 0.3},
        "mlp2": {"head": "mlp", "hidden": (100, 50), "dropout": 0.3},
        "stack": {},  # not in the paper
    }
    config.train.optimizer = "adam"
    config.train.learning_rate = 0.001
    config.train.l2 = 0.0
    config.train.batch_size = 64
    config.train.max_epochs = 2
    config.train.metric = "accuracy"
    config.train.feed = "tfdata"
    config.train.steps_per_call = 8
    return config
