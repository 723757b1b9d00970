"""Cutting rows into shards, and writing those."""
