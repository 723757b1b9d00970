"""A dataset as it lies in a folder: its manifest, and how it is safely put there."""
