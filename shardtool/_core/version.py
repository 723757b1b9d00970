"""The version of the program, and of what it writes."""

__version__ = "0.2.0"
FORMAT_VERSION = 1
