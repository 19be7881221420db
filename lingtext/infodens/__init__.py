"""Runs the INI files of the original INFODENS toolkit, by translating them into lingtext's settings."""
