"""The Flax modules: arrays in, arrays out. `lingtext.inference.forward` runs a trained one in NumPy."""
