"""Looking at files: what `inspect` and `verify` find, as plain values that the commands print."""
