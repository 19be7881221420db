"""lingtext tokenize: a JSON array of tokens for each input row, before lower-casing."""

import json

from lingtext import config as configs
from lingtext.commands.flags import required, text_columns
from lingtext.data.sources import Source, in_shards
from lingtext.text.tokenizers import tokenizer_for


def run(config: str | None, overrides: dict[str, str], input: str | None, text: str | None) -> None:
    settings = configs.load(config, overrides) if config else configs.resolve({}, overrides)
    tokenizer = tokenizer_for(settings.text)
    source = Source(required(input, "input"), text_columns(text, settings.data.text))
    for texts in in_shards(source.texts(), settings.data.shard_rows):
        corpus = tokenizer(texts)
        for tokens in corpus.spell(corpus.forms).to_pylist():
            print(json.dumps(tokens, ensure_ascii=False))
