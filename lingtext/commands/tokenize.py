"""lingtext tokenize: a JSON array of tokens for each input row, before lower-casing."""

import json

from lingtext import config as configs
from lingtext.commands.flags import keys_of, required
from lingtext.data.sources import Source, in_shards
from lingtext.data.splits import training_texts
from lingtext.text.tokenizers import tokenizer_for


def run(config: str | None, overrides: dict[str, str], input: str | None, **flags: str | None) -> None:
    given = keys_of(flags) | overrides
    settings = configs.load(config, given) if config else configs.resolve({}, given)
    tokenizer = tokenizer_for(settings.text)
    tokenizer.fit(training_texts(settings))
    for texts in in_shards(Source.under(settings.data, required(input, "input")).texts(), settings.data.shard_rows):
        corpus = tokenizer(texts)
        for tokens in corpus.spell(corpus.forms).to_pylist():
            print(json.dumps(tokens, ensure_ascii=False))
