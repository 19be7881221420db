"""For runtimes that read fastText's files: our solver on fastText's own features. Export it with --format=fasttext."""

from ml_collections import ConfigDict

from lingtext.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.text.tokenizer = "fasttext.v1"  # with its version, so that texts are not normalised
    config.text.lowercase = False
    config.text.placeholders = False
    config.features = {"portable": {}}
    config.heads = {"stack": {"refit": True}}
    return config
