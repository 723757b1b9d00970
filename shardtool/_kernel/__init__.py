"""The loops that move bytes, in C. `native.pyi` describes them, and `kernel.h` their rules."""
