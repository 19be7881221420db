"""A saved model: its files, its forward pass and its explanations. Nothing here needs JAX."""
