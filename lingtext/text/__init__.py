"""Text as integers: tokenizers, the Corpus, and the tools that annotate it."""
