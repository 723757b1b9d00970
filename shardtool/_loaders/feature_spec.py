"""Python source for the `tf.io` features that parse our TFRecord shards."""

from collections.abc import Iterator

import pyarrow as pa

from shardtool._core.arrow.schema import is_listlike, item_type
from shardtool._core.arrow.typetext import format_type
from shardtool._formats.tfrecord.doubles import Doubles
from shardtool._formats.tfrecord.features import (
    BYTES,
    FLOATS,
    INTS,
    is_raw,
    leaf_kind,
    lengths_name,
    null_marks_of,
)
from shardtool._loaders.leaves import fixed_shape

_DTYPES = {INTS: "tf.int64", FLOATS: "tf.float32", BYTES: "tf.string"}
_AS_PARSED = (pa.int64(), pa.float32(), pa.string(), pa.binary())
_PARSE = '''

def parse(records):
    """Parses a record or a batch of them, and gives each float64 exactly."""
    if tf.convert_to_tensor(records).shape.rank == 0:
        return {name: values[0] for name, values in parse([records]).items()}
    features = tf.io.parse_example(records, feature_spec)
    for name, rest in rests.items():
        features[name] = _exact(features[name], features.pop(rest))
    return features


def _exact(rounded, rest):
    """Adds each rest, a zigzag integer, to the bits of its float32 as a float64."""
    is_ragged = isinstance(rounded, tf.RaggedTensor)
    if is_ragged:
        flat, counts = rounded.flat_values, rounded.merge_dims(1, -1).row_lengths()
    else:
        flat, counts = tf.reshape(rounded, [-1]), tf.reduce_prod(tf.shape(rounded)[1:])
    # A record whose rests are all zero has none, and a subnormal float32 counts as zero.
    places = tf.where(tf.repeat(rest.row_lengths() > 0, counts))
    rest = tf.scatter_nd(places, rest.values, tf.shape(flat, tf.int64))
    bits = tf.bitcast(tf.cast(flat, tf.float64), tf.int64)
    bits = tf.where(tf.abs(flat) < 2.0**-126, bits & tf.int64.min, bits)
    exact = tf.bitcast(bits + ((rest // 2) ^ -(rest % 2)), tf.float64)
    return rounded.with_flat_values(exact) if is_ragged else tf.reshape(exact, tf.shape(rounded))
'''


def feature_spec_source(schema: pa.Schema, nulls: frozenset[str], doubles: Doubles) -> str:
    lines = ["import tensorflow as tf", "", "feature_spec = {"]
    rests = {}
    for field in schema:
        features = list(_features(field.name, field.type, field.name in nulls, doubles, []))
        for name in null_marks_of(field.name, field.type) if field.name in nulls else ():
            features.append((name, "tf.io.RaggedFeature(tf.int64)", "the positions of null items"))
        for name, feature, remark in features:
            lines.append(f"    {name!a}: {feature},{f'  # {remark}' if remark else ''}")
            if name in doubles.rests:
                rests[name] = doubles.rests[name]
                lines.append(f"    {rests[name]!a}: tf.io.RaggedFeature(tf.int64),")
    lines.append("}")
    if not rests:
        return "\n".join([*lines, ""])
    lines += ["", "# For each float64, the feature that holds what its float32 lacks.", "rests = {"]
    lines += [f"    {name!a}: {rest!a}," for name, rest in rests.items()]
    return "\n".join([*lines, "}", _PARSE])


def _features(
    name: str, kind: pa.DataType, has_nulls: bool, doubles: Doubles, lists: list[str]
) -> Iterator[tuple[str, str, str]]:
    """`lists` names the lists that hold this value, from the outermost in."""
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _features(f"{name}/{field.name}", field.type, has_nulls, doubles, lists)
        return
    shape = () if lists or has_nulls else fixed_shape(kind)
    if is_listlike(kind) and not shape:
        yield from _features(name, item_type(kind), has_nulls, doubles, [*lists, name])
        return
    while is_listlike(kind):
        kind = item_type(kind)
    dtype, raw = _DTYPES[leaf_kind(kind, doubles.are_bytes)], is_raw(kind, doubles.are_bytes)
    remarks = [] if kind in _AS_PARSED else [ascii(format_type(kind))[1:-1]]
    if raw:
        remarks.append("use tf.io.decode_raw(x, tf.float64)")
    if name in doubles.rests:
        remarks.append("parse() gives it exactly")
    if kind == pa.uint64():
        remarks.append("use tf.bitcast(x, tf.uint64)")
    if has_nulls:
        remarks.append("a null is an empty row")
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
