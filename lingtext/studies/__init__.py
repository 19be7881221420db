"""A study: which features tell the classes apart, and what each block adds to the others."""
