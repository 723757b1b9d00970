"""Which types hold every digit of some numbers. Findings merge by intersection."""

import pyarrow as pa

EXACT_IN_FLOAT = 2**53
TYPES = {  # best first
    "int64": pa.int64(),
    "uint64": pa.uint64(),
    "decimal": pa.decimal128(38, 0),
    "float64": pa.float64(),
}


def kinds_for(lowest: int, highest: int) -> frozenset[str]:
    """For integers in this range."""
    largest = max(-lowest, highest)
    fits = {
        "int64": lowest >= -(2**63) and highest < 2**63,
        "uint64": lowest >= 0 and highest < 2**64,
        "decimal": largest < 10**38,
        "float64": largest <= EXACT_IN_FLOAT,
    }
    return frozenset(kind for kind in TYPES if fits[kind])
