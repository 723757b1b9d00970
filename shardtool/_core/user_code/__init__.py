"""The user's own Python code: finding it, loading it, and telling whether it has changed."""
