"""Training: the loop, its compiled steps, optimizers, devices and checkpoints, and the fitting of matrix heads."""
