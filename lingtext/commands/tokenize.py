"""lingtext tokenize: a JSON array of tokens for each input row, after normalising and before lower-casing."""

import json

from lingtext import config as configs
from lingtext.commands.arguments import required
from lingtext.commands.flags import TokenizeFlags
from lingtext.commands.terminal import show
from lingtext.data.sources import Source
from lingtext.data.splits import training_texts
from lingtext.files.rows import resized
from lingtext.text.tokenizers import fit_tokenizer, tokenizer_for


def run(flags: TokenizeFlags) -> None:
    overrides = flags.shortcuts() | flags.overrides
    settings = configs.settings_of(configs.load(flags.config or "default", overrides))
    tokenizer = tokenizer_for(settings.text)
    fit_tokenizer(tokenizer, training_texts(settings))
    source = Source.under(settings, required(flags.input, "input"), labelled=False)
    for table in resized(source.tables(), settings.data.shard_rows):
        corpus = tokenizer(table["text"].combine_chunks())
        show("\n".join(json.dumps(tokens, ensure_ascii=False) for tokens in corpus.spell(corpus.forms).to_pylist()))
