"""Many runs of one config with some keys varied. `sweep.py` is the place to start reading."""
