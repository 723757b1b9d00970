"""Inputs as pieces: counted runs of rows that can be read from any row."""
