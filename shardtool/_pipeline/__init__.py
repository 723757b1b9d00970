"""A conversion. Start at run.py, where its steps read from top to bottom."""
