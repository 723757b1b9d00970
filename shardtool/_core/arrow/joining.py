"""Building each row's bytes from parts, for all rows in one Arrow call."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from shardtool._core.arrow import compute as pc

Part = Any  # This is a binary array with a value for each row, or bytes that all rows share.


def join(parts: Sequence[Part]) -> pa.Array:
    """A null part makes its row null."""
    return _joined(parts, b"", "emit_null")


def join_present(parts: Sequence[Part], separator: bytes = b"") -> pa.Array:
    """A null part counts as empty."""
    return _joined(parts, separator, "replace")


def _joined(parts: Sequence[Part], separator: bytes, for_nulls: str) -> pa.Array:
    arguments = [
        pa.scalar(part, pa.binary()) if isinstance(part, bytes) else part
        for part in (*parts, separator)
    ]
    return pc.binary_join_element_wise(*arguments, null_handling=for_nulls)
