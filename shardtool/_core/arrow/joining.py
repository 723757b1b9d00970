"""Building each row's bytes from parts, for all rows in one Arrow call."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

Part = Any  # a binary array with a value for each row, or bytes that all rows share


def join(parts: Sequence[Part]) -> pa.Array:
    """A null part makes its row null."""
    return _joined(parts, b"", pc.JoinOptions("emit_null"))


def join_present(parts: Sequence[Part], separator: bytes = b"") -> pa.Array:
    """A null part counts as empty."""
    return _joined(parts, separator, pc.JoinOptions("replace", b""))


def _joined(parts: Sequence[Part], separator: bytes, options: pc.JoinOptions) -> pa.Array:
    arguments = [
        pa.scalar(part, pa.binary()) if isinstance(part, bytes) else part
        for part in (*parts, separator)
    ]
    return pc.call_function("binary_join_element_wise", arguments, options)
