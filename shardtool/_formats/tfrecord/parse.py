"""The features of many Examples or SequenceExamples, whoever wrote them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import Malformed
from shardtool._formats.tfrecord import wire
from shardtool._formats.tfrecord.features import BYTES, FLOATS, INTS, TAGS

_FIRST, _SECOND = 0x0A, 0x12  # the tags of a message's first two fields
_KINDS = {tag: kind for kind, tag in TAGS.items()}
_ITEM_TAGS = {BYTES: (0x0A, 0x0A), FLOATS: (0x0A, 0x0D), INTS: (0x0A, 0x08)}  # packed or not


@dataclass(frozen=True)
class Feature:
    rows: np.ndarray  # the records that have it
    sizes: np.ndarray  # how many values each of those has
    values: pa.Array  # int64, float32 or binary; for a feature list, a list of them for each step


def parse(records: pa.Array, wanted: Callable[[str], bool]) -> Iterator[tuple[str, Feature]]:
    data = arrays.content(records)
    edges = (arrays.offsets(records) - arrays.offsets(records)[0]).astype(np.int64)
    maps = wire.fields(data, edges[:-1], edges[1:])
    _expect(maps.tag, _FIRST, _SECOND)
    for tag, read in ((_FIRST, _feature), (_SECOND, _feature_list)):
        for name, values in _by_name(data, maps.where(maps.tag == tag)):
            if wanted(name):
                if (np.diff(values.message) == 0).any():
                    raise Malformed(f"a record has the feature {name!r} twice")
                yield name, read(name, data, values)


def _expect(tags: np.ndarray, one: int, other: int) -> None:
    if ((tags != one) & (tags != other)).any():
        raise Malformed("its records are not tf.train.Example or SequenceExample")


def _by_name(data: np.ndarray, maps: wire.Fields) -> Iterator[tuple[str, wire.Fields]]:
    """The values of a protobuf map by key, in the order first seen. `message` is the record."""
    entries = wire.fields(data, maps.start, maps.stop)
    if not len(entries.tag):
        return
    _expect(entries.tag, _FIRST, _FIRST)
    inner = wire.fields(data, entries.start, entries.stop)
    _expect(inner.tag, _FIRST, _SECOND)
    key_ranges, value_ranges = (_ranges(inner, tag, entries.stop) for tag in (_FIRST, _SECOND))
    keys = arrays.cut_out(data, *key_ranges).dictionary_encode()
    if not all(arrays.is_utf8(key) for key in keys.dictionary.to_pylist()):
        raise Malformed("its records are not tf.train.Example: a feature's name is not text")
    codes = arrays.numbers(keys.indices).astype(np.min_scalar_type(len(keys.dictionary)))
    values = wire.Fields(maps.message[entries.message], entries.tag, *value_ranges)
    values = values.where(np.argsort(codes, kind="stable"))
    edges = arrays.edges_of(np.bincount(codes)).tolist()
    for key, start, stop in zip(keys.dictionary.to_pylist(), edges, edges[1:], strict=False):
        yield key.decode(), wire.Fields(*(column[start:stop] for column in values))


def _ranges(found: wire.Fields, tag: int, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One field of each message. Protobuf reads a missing one as empty."""
    chosen = np.flatnonzero(found.tag == tag)
    starts, stops, messages = ends.copy(), ends.copy(), found.message[chosen]
    starts[messages], stops[messages] = found.start[chosen], found.stop[chosen]
    return starts, stops


def _feature(name: str, data: np.ndarray, features: wire.Fields) -> Feature:
    lists = wire.fields(data, features.start, features.stop)
    rows = features.message[lists.message]  # a feature with no list at all is a null
    if not len(rows):
        return Feature(rows, rows, pa.nulls(0))
    kind = _KINDS.get(int(lists.tag[0]))
    if kind is None or (np.diff(lists.message) == 0).any():
        raise Malformed("its records are not tf.train.Example or SequenceExample")
    if (lists.tag != lists.tag[0]).any():
        raise Malformed(f"the feature {name!r} changes its type between records")
    items = wire.fields(data, lists.start, lists.stop)
    _expect(items.tag, *_ITEM_TAGS[kind])
    values = arrays.cut_out(data, items.start, items.stop)
    edges = arrays.edges_of(np.bincount(items.message, minlength=len(rows)))
    if kind != BYTES:
        packed, edges = arrays.content(values), arrays.offsets(values)[edges]
        if kind == INTS:
            numbers, edges = wire.unpack_varints(packed, edges)
        elif (arrays.offsets(values) % 4).any():
            raise Malformed(f"the feature {name!r} holds a part of a float")
        else:
            numbers, edges = packed.view("<f4"), edges // 4
        values = arrays.from_numbers(numbers, pa.from_numpy_dtype(numbers.dtype), None)
    return Feature(rows, np.diff(edges), values)


def _feature_list(name: str, data: np.ndarray, lists: wire.Fields) -> Feature:
    steps = wire.fields(data, lists.start, lists.stop)
    _expect(steps.tag, _FIRST, _FIRST)
    count = len(steps.tag)
    each = _feature(name, data, steps._replace(message=np.arange(count)))
    sizes = np.bincount(steps.message, minlength=len(lists.tag))
    return Feature(lists.message, sizes, as_lists(each, count))


def per_row(feature: Feature, count: int) -> tuple[np.ndarray, np.ndarray]:
    """How many values each record has, and whether it has the feature."""
    sizes, present = np.zeros(count, np.int64), np.zeros(count, bool)
    sizes[feature.rows], present[feature.rows] = feature.sizes, True
    return sizes, present


def as_lists(feature: Feature, count: int) -> pa.Array:
    sizes, present = per_row(feature, count)
    return arrays.make_list(pa.list_(feature.values.type), sizes, feature.values, present)
