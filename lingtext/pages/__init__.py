"""The HTML pages, which share one stylesheet and one way to draw an explanation."""
