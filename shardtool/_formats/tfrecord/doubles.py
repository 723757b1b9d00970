"""How float64 is kept exact, though an Example's floats have only 32 bits.

By default a feature holds the nearest float32, and a second feature holds the *rest*: the
difference between the bits of the two, as a zigzag integer. The other way is raw bytes.
"""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

import numpy as np

from shardtool._core.classes import mutable

SMALLEST_NORMAL = 2.0**-126  # This is float32's.


@mutable
class Doubles:
    """With neither bytes nor rests, the values were rounded, as releases up to 0.2 did."""

    is_lossless: bool = False  # All the values of a row are one string of bytes.
    is_itemized: bool = False  # The same, but each item of a list is a string of its own.
    rests: dict[str, str] = field(default_factory=dict)  # The feature that completes each one.

    @property
    def are_bytes(self) -> bool:
        return self.is_lossless or self.is_itemized

    @classmethod
    def of(cls, layout: Mapping[str, Any]) -> "Doubles":
        return cls(layout["lossless"], layout.get("itemized", False), layout.get("rests", {}))

    def to_layout(self) -> dict[str, Any]:
        optional = {"itemized": self.is_itemized, "rests": self.rests}
        return {"lossless": self.is_lossless} | {k: v for k, v in optional.items() if v}


def restored(rounded: np.ndarray, rests: np.ndarray) -> np.ndarray:
    """A subnormal float32 counts as zero, because TensorFlow's threads read it as zero."""
    bits = rounded.astype(np.float64).view(np.int64)
    bits[np.abs(rounded) < SMALLEST_NORMAL] &= -(2**63)
    return (bits + ((rests >> 1) ^ -(rests & 1))).view(np.float64)
