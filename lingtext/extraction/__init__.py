"""Fits tools and extractors, keeps the extracted features on disk, and delivers them as batches."""
