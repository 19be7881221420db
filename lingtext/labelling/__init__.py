"""Help with the labels themselves: which of them are probably wrong, and which rows to label next."""
