"""Readers for the published corpora. Each module has `SPLITS`, `resources(split)` and `read(split)`."""
