"""Lets a model work in a forked process, such as a worker of the server or of a user's own pool."""

import os
import sys

# The libraries that were imported before this process was forked, among those that keep a pool of threads. A fork
# copies such a pool without its threads, so any work that is sent to it would wait for ever.
without_threads: set[str] = set()

os.register_at_fork(after_in_child=lambda: without_threads.update({"jax", "tokenizers"} & sys.modules.keys()))
