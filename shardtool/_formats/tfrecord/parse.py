"""The features of many Examples or SequenceExamples, whoever wrote them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import Malformed
from shardtool._core.names import MAX_COLUMNS
from shardtool._kernel import native

_NUMBERS = {0x12: pa.float32(), 0x1A: pa.int64()}  # by the tag of their list
_NOT_EXAMPLES = "its records are not tf.train.Example or SequenceExample"
_FAULTS = {
    b"not examples": _NOT_EXAMPLES,
    b"twice": "a record has the feature {!r} twice",
    b"changes type": "the feature {!r} changes its type between records",
    b"part of a float": "the feature {!r} holds a part of a float",
    b"part of an integer": "an integer runs past the end of the feature {!r}",
}


@dataclass(frozen=True)
class Feature:
    rows: np.ndarray  # the records that have it
    sizes: np.ndarray  # how many values each of those has
    values: pa.Array  # int64, float32 or binary; for a feature list, a list of them for each step


def parse(records: pa.Array, names: Iterable[str]) -> dict[str, Feature]:
    return dict(_features(records, tuple(map(str.encode, names)), 0, lambda name: True))


def parse_all(records: pa.Array, wanted: Callable[[str], bool]) -> dict[str, Feature]:
    """`wanted` hears each name, up to one more than a table may have."""
    return dict(_features(records, (), MAX_COLUMNS + 1, wanted))


def _features(
    records: pa.Array, names: tuple[bytes, ...], others: int, wanted: Callable[[str], bool]
) -> Iterator[tuple[str, Feature]]:
    try:
        found = native.examples_decode(records, names, others)
    except native.Fault:
        raise Malformed(_NOT_EXAMPLES) from None
    for key, fault, tag, holders, sizes, edges, data, sequence in found:
        try:
            name = key.decode()
        except UnicodeError:
            raise Malformed(f"{_NOT_EXAMPLES}: a feature's name is not text") from None
        if not wanted(name):
            continue
        if fault:
            raise Malformed(_FAULTS[fault].format(name))
        feature = Feature(_int32(holders), _int32(sizes), _values(tag, edges, data))
        if sequence:
            rows, steps = map(_int32, sequence)
            feature = Feature(rows, steps, as_lists(feature, int(steps.sum())))
        yield name, feature


def _int32(view: memoryview) -> np.ndarray:
    return np.frombuffer(view, np.int32)


def _values(tag: int, edges: memoryview, data: memoryview) -> pa.Array:
    if kind := _NUMBERS.get(tag):
        return pa.Array.from_buffers(kind, len(data) // kind.byte_width, [None, pa.py_buffer(data)])
    return arrays.binary(_int32(edges), data) if tag else pa.nulls(0)


def per_row(feature: Feature, count: int) -> tuple[np.ndarray, np.ndarray]:
    """How many values each record has, and whether it has the feature."""
    sizes, present = np.zeros(count, np.int64), np.zeros(count, bool)
    sizes[feature.rows], present[feature.rows] = feature.sizes, True
    return sizes, present


def as_lists(feature: Feature, count: int) -> pa.Array:
    sizes, present = per_row(feature, count)
    return arrays.make_list(pa.list_(feature.values.type), sizes, feature.values, present)
