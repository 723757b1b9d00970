"""What all layers stand on: errors, words, the memory model, storage, arrays and threads."""
