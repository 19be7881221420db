"""Puts a trained model to work: the HTTP server, and bulk scoring of many files."""
