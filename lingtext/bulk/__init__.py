"""Scores the rows of files, from one file to a whole corpus, on this machine or on Ray."""
