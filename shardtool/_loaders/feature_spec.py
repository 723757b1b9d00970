"""Python source for the `tf.io` features that parse our TFRecord shards."""

from collections.abc import Iterator

import pyarrow as pa

from shardtool._core.arrow.schema import is_listlike, item_type
from shardtool._core.arrow.typetext import format_type
from shardtool._formats.tfrecord.features import (
    BYTES,
    FLOATS,
    INTS,
    is_raw,
    leaf_kind,
    lengths_name,
)
from shardtool._loaders.leaves import fixed_shape

_DTYPES = {INTS: "tf.int64", FLOATS: "tf.float32", BYTES: "tf.string"}
_AS_PARSED = (pa.int64(), pa.float32(), pa.string(), pa.binary())


def feature_spec_source(schema: pa.Schema, nulls: frozenset[str], lossless: bool) -> str:
    lines = ["import tensorflow as tf", "", "feature_spec = {"]
    for field in schema:
        for name, feature, remark in _features(
            field.name, field.type, field.name in nulls, lossless, []
        ):
            lines.append(f"    {name!a}: {feature},{f'  # {remark}' if remark else ''}")
    return "\n".join([*lines, "}", ""])


def _features(
    name: str, kind: pa.DataType, has_nulls: bool, lossless: bool, lists: list[str]
) -> Iterator[tuple[str, str, str]]:
    """`lists` names the lists that hold this value, from the outermost in."""
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _features(f"{name}/{field.name}", field.type, has_nulls, lossless, lists)
        return
    shape = () if lists or has_nulls else fixed_shape(kind)
    if is_listlike(kind) and not shape:
        yield from _features(name, item_type(kind), has_nulls, lossless, [*lists, name])
        return
    while is_listlike(kind):
        kind = item_type(kind)
    dtype, raw = _DTYPES[leaf_kind(kind, lossless)], is_raw(kind, lossless)
    remarks = [] if kind in _AS_PARSED else [ascii(format_type(kind))[1:-1]]
    remarks += ["use tf.io.decode_raw(x, tf.float64)"] * raw
    remarks += ["use tf.bitcast(x, tf.uint64)"] * (kind == pa.uint64())
    remarks += ["a null is an empty row"] * has_nulls
    lengths = [lengths_name(owner, depth) for depth, owner in enumerate(lists) if depth]
    if not lists and not has_nulls:
        feature = f"tf.io.FixedLenFeature({[] if raw else list(shape)}, {dtype})"
    elif raw or not lengths:
        feature = f"tf.io.RaggedFeature({dtype})"
        yield from ((each, "tf.io.RaggedFeature(tf.int64)", "") for each in lengths)
    else:
        partitions = ", ".join(f"tf.io.RaggedFeature.RowLengths({each!a})" for each in lengths)
        feature = f"tf.io.RaggedFeature({dtype}, partitions=[{partitions}])"
    yield name, feature, "; ".join(remarks)
