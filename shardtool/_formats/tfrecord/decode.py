"""Our own Examples back into columns of their true types: the inverse of encode.py."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.schema import is_listlike, item_type
from shardtool._core.errors import Malformed
from shardtool._formats.tfrecord.doubles import Doubles, restored
from shardtool._formats.tfrecord.features import (
    BYTES,
    features_of,
    is_raw,
    leaf_kind,
    lengths_name,
    nulls_name,
)
from shardtool._formats.tfrecord.parse import Feature, parse, per_row

_ABSENT = Feature(np.empty(0, np.int64), np.empty(0, np.int64), pa.nulls(0))


class ExampleDecoder:
    def __init__(self, doubles: Doubles) -> None:
        self._doubles = doubles
        self._names = lru_cache(1)(self._feature_names)

    def _feature_names(self, wanted: pa.Schema) -> tuple[list[str], list[str]]:
        """Those that hold one value in a record, and all."""
        as_bytes, rests = self._doubles.are_bytes, self._doubles.rests
        singles = [name for f in wanted for name in _singles(f.name, f.type, as_bytes)]
        names = [name for f in wanted for name, _ in features_of(f.name, f.type, as_bytes)]
        for each in (singles, names):
            each += [rests[name] for name in each if name in rests]
        return singles, names

    def decode(self, records: pa.Array, wanted: pa.Schema) -> pa.RecordBatch:
        columns = _Columns(*parse(records, *self._names(wanted)), len(records), self._doubles)
        return pa.record_batch([columns.column(f.name, f.type) for f in wanted], schema=wanted)


def _singles(name: str, kind: pa.DataType, as_bytes: bool) -> Iterator[str]:
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _singles(f"{name}/{field.name}", field.type, as_bytes)
    elif not is_listlike(kind) and not is_raw(kind, as_bytes):
        yield name


def _typed(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """From the type of a feature's list."""
    if values.type == kind:
        return values
    if values.type in (pa.int64(), pa.float32()):
        return arrays.from_numbers(arrays.numbers(values), kind, arrays.validity(values))
    is_spelled = pa.types.is_decimal(kind) and values.type == pa.binary()
    return conform(values.cast(pa.string()) if is_spelled else values, kind)


class _Columns:
    def __init__(
        self,
        singles: dict[str, pa.Array],
        features: dict[str, Feature],
        rows: int,
        doubles: Doubles,
    ) -> None:
        self._singles, self._features = singles, features
        self._rows, self._doubles = rows, doubles

    def column(self, name: str, kind: pa.DataType) -> pa.Array:
        if pa.types.is_struct(kind):
            children = [self.column(f"{name}/{field.name}", field.type) for field in kind]
            valid = per_row(self._features.get(name, _ABSENT), self._rows)[1]
            for child in children:
                valid |= arrays.numbers(child.is_valid())
            return arrays.make_struct(kind, children, self._rows, valid)
        if is_listlike(kind):
            feature = self._items(name, item_type(kind), 1)
            sizes, present = per_row(feature, self._rows)
            return arrays.make_list(kind, sizes, feature.values, None if present.all() else present)
        if name in self._singles:
            return self._single(name, kind)
        feature = self._leaves(name, kind)
        if (feature.sizes != 1).any():
            raise Malformed(f"the feature {name!r} does not hold one value in each record")
        return arrays.spread(feature.values, feature.rows, self._rows)

    def _single(self, name: str, kind: pa.DataType) -> pa.Array:
        values = self._singles[name]
        if name not in self._doubles.rests or self._doubles.rests[name] not in self._singles:
            return _typed(values, kind)
        rests = arrays.numbers(self._singles[self._doubles.rests[name]])
        exact = restored(arrays.numbers(values), rests)
        return arrays.from_numbers(exact, kind, arrays.validity(values))

    def _items(self, name: str, kind: pa.DataType, depth: int) -> Feature:
        nulls = self._features.get(nulls_name(name, depth))
        if pa.types.is_struct(kind):
            fields = [self._items(f"{name}/{field.name}", field.type, depth) for field in kind]
            shape, children = fields[0], [field.values for field in fields]
            values = arrays.make_struct(kind, children, len(children[0]), self._valid(shape, nulls))
        elif is_listlike(kind):
            shape = self._features.get(lengths_name(name, depth), _ABSENT)
            inner = self._items(name, item_type(kind), depth + 1).values
            sizes = arrays.numbers(shape.values)
            values = arrays.make_list(kind, sizes, inner, self._valid(shape, nulls))
        else:
            return self._leaves(name, kind, nulls)
        return Feature(shape.rows, shape.sizes, values)

    def _valid(self, shape: Feature, nulls: Feature | None) -> np.ndarray | None:
        if nulls is None:
            return None
        edges = arrays.edges_of(per_row(shape, self._rows)[0])
        valid = np.ones(edges[-1], bool)
        valid[np.repeat(edges[nulls.rows], nulls.sizes) + arrays.numbers(nulls.values)] = False
        return valid

    def _leaves(self, name: str, kind: pa.DataType, nulls: Feature | None = None) -> Feature:
        feature = self._features.get(name, _ABSENT)
        if is_raw(kind, self._doubles.are_bytes) and len(feature.rows):
            feature = _from_bytes(feature)
        elif name in self._doubles.rests and self._doubles.rests[name] in self._features:
            feature = self._with_rests(feature, self._features[self._doubles.rests[name]])
        values, valid = feature.values, self._valid(feature, nulls)
        if pa.types.is_floating(kind) or leaf_kind(kind, False) != BYTES:
            return Feature(
                feature.rows,
                feature.sizes,
                arrays.from_numbers(arrays.numbers(values), kind, valid),
            )
        if valid is not None:
            values = arrays.binary(arrays.offsets(values), arrays.content(values), valid)
        return Feature(feature.rows, feature.sizes, _typed(values, kind))

    def _with_rests(self, rounded: Feature, rests: Feature) -> Feature:
        """A record whose rests are all zero has none."""
        has_rests = per_row(rests, self._rows)[1][rounded.rows]
        filled = np.zeros(len(rounded.values), np.int64)
        filled[np.repeat(has_rests, rounded.sizes)] = arrays.numbers(rests.values)
        exact = restored(arrays.numbers(rounded.values), filled)
        return Feature(rounded.rows, rounded.sizes, arrays.from_numbers(exact, pa.float64(), None))


def _from_bytes(feature: Feature) -> Feature:
    """A record's doubles may lie in one string, or in many."""
    doubles = arrays.from_numbers(arrays.content(feature.values).view("<f8"), pa.float64(), None)
    edges = arrays.offsets(feature.values)[arrays.edges_of(feature.sizes)]
    return Feature(feature.rows, np.diff(edges) // 8, doubles)
