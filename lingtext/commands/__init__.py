"""The command line. Each verb has a module whose `run` takes that verb's flags, which `flags.py` declares."""
