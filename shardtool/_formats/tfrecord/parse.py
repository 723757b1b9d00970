"""The features of many Examples or SequenceExamples, whoever wrote them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._core.errors import Malformed
from shardtool._core.names import MAX_COLUMNS
from shardtool._kernel import native

# The keys are the tags of the three kinds of list.
_TYPES = {0x0A: pa.binary(), 0x12: pa.float32(), 0x1A: pa.int64()}
_NOT_EXAMPLES = "its records are not tf.train.Example or SequenceExample"
_FAULTS = {
    b"not examples": _NOT_EXAMPLES,
    b"not single": "the feature {!r} does not hold one value in each record",
    b"twice": "a record has the feature {!r} twice",
    b"changes type": "the feature {!r} changes its type between records",
    b"part of a float": "the feature {!r} holds a part of a float",
    b"part of an integer": "an integer runs past the end of the feature {!r}",
}


@frozen
class Feature:
    rows: np.ndarray  # These records have it.
    sizes: np.ndarray  # Each of those has so many values.
    # They are int64, float32 or binary. A feature list has a list of them for each step.
    values: pa.Array


def parse(
    records: pa.Array, singles: Iterable[str], lists: Iterable[str]
) -> tuple[dict[str, pa.Array], dict[str, Feature]]:
    """For each of `singles` that is there, a value or a null for every record; and the others."""
    singles, columns, features = dict.fromkeys(singles), {}, {}
    names = tuple(map(str.encode, [*singles, *lists]))
    for name, found in _decoded(records, names, len(singles), 0, lambda name: True):
        if name in singles:
            tag, valid, sizes, edges, data, _ = found
            columns[name] = _values(tag, edges, data, len(records), valid, len(sizes) // 4)
        else:
            features[name] = _feature(*found)
    return columns, features


def parse_all(records: pa.Array, wanted: Callable[[str], bool]) -> dict[str, Feature]:
    """`wanted` hears each name, up to one more than a table may have."""
    found = _decoded(records, (), 0, MAX_COLUMNS + 1, wanted)
    return {name: _feature(*parts) for name, parts in found}


def _decoded(
    records: pa.Array,
    names: tuple[bytes, ...],
    singles: int,
    others: int,
    wanted: Callable[[str], bool],
) -> Iterator[tuple[str, list[Any]]]:
    try:
        found = native.examples_decode(records, names, singles, others)
    except native.Fault:
        raise Malformed(_NOT_EXAMPLES) from None
    for key, fault, *parts in found:
        try:
            name = key.decode()
        except UnicodeError:
            raise Malformed(f"{_NOT_EXAMPLES}: a feature's name is not text") from None
        if not wanted(name):
            continue
        if fault:
            raise Malformed(_FAULTS[fault].format(name))
        yield name, parts


def _feature(
    tag: int,
    holders: memoryview,
    sizes: memoryview,
    edges: memoryview,
    data: memoryview,
    sequence: tuple[memoryview, memoryview] | None,
) -> Feature:
    count = int(_int32(sizes).sum())
    feature = Feature(_int32(holders), _int32(sizes), _values(tag, edges, data, count, None, count))
    if sequence is None:
        return feature
    rows, steps = map(_int32, sequence)
    return Feature(rows, steps, as_lists(feature, int(steps.sum())))


def _int32(view: memoryview) -> np.ndarray:
    return np.frombuffer(view, np.int32)


def _values(
    tag: int, edges: memoryview, data: memoryview, count: int, valid: Any, present: int
) -> pa.Array:
    if not tag:
        return pa.nulls(count)
    kind, bitmap = _TYPES[tag], pa.py_buffer(valid) if present < count else None
    views = (edges, data) if kind == pa.binary() else (data,)
    return pa.Array.from_buffers(kind, count, [bitmap, *map(pa.py_buffer, views)], count - present)


def per_row(feature: Feature, count: int) -> tuple[np.ndarray, np.ndarray]:
    """How many values each record has, and whether it has the feature."""
    sizes, present = np.zeros(count, np.int64), np.zeros(count, bool)
    sizes[feature.rows], present[feature.rows] = feature.sizes, True
    return sizes, present


def as_lists(feature: Feature, count: int) -> pa.Array:
    sizes, present = per_row(feature, count)
    return arrays.make_list(pa.list_(feature.values.type), sizes, feature.values, present)
