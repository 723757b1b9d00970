"""Rows by reference: counted pieces that any task can read."""
