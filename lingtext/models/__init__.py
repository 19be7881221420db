"""Networks and where they run: the Flax modules, their counterparts in NumPy and kernels, and the devices."""
