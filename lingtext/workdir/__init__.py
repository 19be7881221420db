"""A work folder: the paths of its files, the records of its rows, and its checkpoints."""
