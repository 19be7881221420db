"""Arrays in, arrays out: the Flax modules, and in `wiring.py` any trained model in NumPy."""
