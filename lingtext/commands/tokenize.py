"""lingtext tokenize: a JSON array of tokens for each input row, before lower-casing."""

import json

from lingtext import config as configs
from lingtext.commands.flags import listed, required
from lingtext.data.sources import Source, in_shards
from lingtext.data.splits import training_texts
from lingtext.text.tokenizers import tokenizer_for


def run(
    config: str | None, overrides: dict[str, str], input: str | None, text: str | None, plugins: str | None
) -> None:
    overrides = overrides | ({"plugins": plugins} if plugins else {})
    settings = configs.load(config, overrides) if config else configs.resolve({}, overrides)
    tokenizer = tokenizer_for(settings.text)
    tokenizer.fit(training_texts(settings))
    source = Source(required(input, "input"), listed(text, settings.data.text))
    for texts in in_shards(source.texts(), settings.data.shard_rows):
        corpus = tokenizer(texts)
        for tokens in corpus.spell(corpus.forms).to_pylist():
            print(json.dumps(tokens, ensure_ascii=False))
