"""What the readers of text share: encodings, bad lines, numbers and JSON values."""
