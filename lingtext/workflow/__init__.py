"""One run from top to bottom: check, extract, train each head, score and save."""
