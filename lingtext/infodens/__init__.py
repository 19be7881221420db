"""Runs the INI files of the original INFODENS, by translating them into our config."""
