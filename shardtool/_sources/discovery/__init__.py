"""From what users type to a list of files."""
