"""The statistics of one column. Sums are exact fractions, so that their order cannot matter."""

import json
import math
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import is_bytes, is_listlike, is_nested, is_number
from shardtool._core.classes import mutable
from shardtool._pipeline.stats.distinct import Distinct, precision_for
from shardtool._rows.order.hashing import hash_values

types = pa.types
_SLICE = 1 << 17  # Only so many numbers are taken at a time, since each becomes several doubles.
_LONGEST_TEXT = 200
_GLANCE = 1000  # This counts values.


@mutable
class Summary:
    distinct: Distinct | None
    count: int = 0
    nulls: int = 0
    non_finite: int = 0
    values: tuple[Any, Any] | None = None  # These are the least and the greatest.
    lengths: tuple[int, int] | None = None
    numbers: int = 0
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)

    def add(self, column: pa.Array) -> None:
        self.nulls += column.null_count
        column = column.drop_null() if column.null_count else column
        self.count += len(column)
        if not len(column) or types.is_struct(column.type):
            return
        if types.is_string(column.type) and _repeats_often(column):
            column = pc.unique(column)  # Nothing below depends on how often a text occurs.
        if self.distinct:
            self.distinct.add(hash_values(column))
        if is_listlike(column.type):
            sizes, column = arrays.list_parts(column)
            self.lengths = _span(self.lengths, (int(sizes.min()), int(sizes.max())))
            while is_listlike(column.type):
                column = arrays.list_parts(column)[1]
            if is_number(column.type) or types.is_boolean(column.type):
                self._add_numbers(arrays.numbers(column.drop_null()))
        elif types.is_string(column.type) or is_bytes(column.type):
            is_text = types.is_string(column.type)
            self.lengths = _span(
                self.lengths,
                _extremes(pc.utf8_length(column) if is_text else pc.binary_length(column)),
            )
            self.values = _span(self.values, _extremes(column) if is_text else None)
        elif types.is_temporal(column.type):
            ticks = arrays.numbers(column)
            self.values = _span(self.values, (int(ticks.min()), int(ticks.max())))
        else:
            exact = types.is_decimal(column.type)
            self._add_numbers(
                arrays.numbers(column.cast(pa.float64(), safe=False) if exact else column)
            )

    def _add_numbers(self, every: np.ndarray) -> None:
        for at in range(0, len(every), _SLICE):
            values = every[at : at + _SLICE]
            values = values.view(np.uint8) if values.dtype == bool else values
            if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
                self.non_finite += len(values) - int(finite.sum())
                values = values[finite]
            if len(values):
                self._add_finite(values)

    def _add_finite(self, values: np.ndarray) -> None:
        low, high = values.min().item(), values.max().item()
        self.values = _span(self.values, (low, high))
        origin, unit = 0, 1.0
        # Floats are scaled by a power of two, so that their squares cannot overflow.
        if values.dtype.kind == "f":
            unit = math.ldexp(1, math.frexp(max(-low, high))[1] - 1)
            shifted = values.astype(np.float64) / unit
        else:  # Integers are measured from the least, so that large ones keep their differences.
            origin = low
            shifted = (values.astype(np.uint64) - np.uint64(low % 2**64)).astype(np.float64)
        centre = float(shifted.mean())
        shifted -= centre
        count, middle = len(values), origin + Fraction(centre) * Fraction(unit)
        residue = Fraction(float(shifted.sum())) * Fraction(unit)
        spread = Fraction(float(np.square(shifted, out=shifted).sum())) * Fraction(unit) ** 2
        self.numbers += count
        self.total += count * middle + residue
        self.squares += spread + 2 * middle * residue + count * middle**2

    def merge(self, other: "Summary") -> None:
        for name in ("count", "nulls", "non_finite", "numbers", "total", "squares"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.values = _span(self.values, other.values)
        self.lengths = _span(self.lengths, other.lengths)
        if self.distinct and other.distinct:
            self.distinct.merge(other.distinct)

    def saved(self) -> tuple[str, bytes]:
        sums = [hex(n) for each in (self.total, self.squares) for n in each.as_integer_ratio()]
        counts = [self.count, self.nulls, self.non_finite, self.values, self.lengths, self.numbers]
        return json.dumps([counts, sums]), self.distinct.saved() if self.distinct else b""

    def load(self, text: str, distinct: bytes) -> None:
        counts, sums = json.loads(text)
        self.count, self.nulls, self.non_finite, self.values, self.lengths, self.numbers = counts
        parts = [int(each, 16) for each in sums]
        self.total, self.squares = Fraction(*parts[:2]), Fraction(*parts[2:])
        if self.distinct:
            self.distinct.load(distinct)

    def to_json(self, kind: pa.DataType) -> dict[str, Any]:
        found: dict[str, Any] = {"count": self.count, "nulls": self.nulls}
        if self.non_finite:
            found["non_finite"] = self.non_finite
        found["min"], found["max"] = (shown(v, kind) for v in self.values or (None, None))
        found["mean"] = found["std"] = None
        if self.numbers:
            mean = self.total / self.numbers
            variance = max(Fraction(0), self.squares / self.numbers - mean**2)
            root = Fraction(math.isqrt(int(variance * 4**1100)), 2**1100)
            found["mean"], found["std"] = float(mean), float(root)
        found["distinct"] = min(self.count, self.distinct.count()) if self.distinct else None
        found["min_length"], found["max_length"] = self.lengths or (None, None)
        return found


def _repeats_often(column: pa.Array) -> bool:
    return len(column) > 4 * _GLANCE and len(pc.unique(column[:_GLANCE])) < _GLANCE // 2


def _span(one: tuple | None, other: tuple | None) -> Any:
    return one or other if not (one and other) else (min(one[0], other[0]), max(one[1], other[1]))


def _extremes(array: pa.Array) -> tuple[Any, Any]:
    found = pc.min_max(array).as_py()
    return found["min"], found["max"]


def shown(value: Any, kind: pa.DataType) -> Any:
    if value is not None and types.is_temporal(kind) and not types.is_duration(kind):
        return jsontext.to_text(arrays.from_numbers(np.array([value]), kind, None))[0].as_py()
    if isinstance(value, float):
        return value + 0.0  # This makes -0.0 into 0.0, so that it does not matter which came first.
    return value[:_LONGEST_TEXT] if isinstance(value, str) else value


def empty_summaries(schema: pa.Schema) -> list[Summary]:
    precision = precision_for(len(schema))
    return [Summary(None if is_nested(f.type) else Distinct(precision)) for f in schema]
