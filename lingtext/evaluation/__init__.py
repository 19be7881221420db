"""Labels as numbers, the metrics that score predictions, and the calibration of a model's outputs."""
