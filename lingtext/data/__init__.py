"""From published corpora and users' files to batches."""
