"""Lets `python -m lingtext` run the command line."""

from lingtext.main import main

main()
