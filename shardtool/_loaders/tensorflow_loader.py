"""TensorFlow: a tf.data.Dataset of whole batches.

Rows are dealt, checked and shuffled in Python, as for PyTorch. TFRecord shards of flat columns are
then handed over as records, since TensorFlow's parser uses every core; all else goes as arrays.
"""

import itertools
import math
import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardtool._core.arrow import arrays
from shardtool._core.errors import UsageError, reading
from shardtool._core.runtime.context import Context
from shardtool._formats.tfrecord.doubles import SMALLEST_NORMAL, Doubles
from shardtool._formats.tfrecord.features import BYTES, FLOATS, INTS, is_raw, leaf_kind
from shardtool._loaders.epochs import Pass, Position
from shardtool._loaders.feed import Feed
from shardtool._loaders.handle import Handle
from shardtool._loaders.leaves import MASK, Leaf, empty_leaves, leaves_of
from shardtool._loaders.padding import fixed_lengths, padded
from shardtool._loaders.sampling import Padding, Sampling
from shardtool._loaders.subset import Drawn, Read
from shardtool._loaders.surroundings import Surroundings, is_in_keras
from shardtool._rows.rows import Rows
from shardtool._sources.shards import ShardPiece

_PARSED = {INTS: tf.int64, FLOATS: tf.float32, BYTES: tf.string}
Passes = Callable[[Read], Iterator[pa.RecordBatch]]


def make_dataset(
    feed: Feed, sampling: Sampling, pad_to: Padding, epoch: int | None, skip_batches: int
) -> tf.data.Dataset:
    (rank, ranks), counter = sampling.rank_among_all(), itertools.count()
    size, count = sampling.batch_size or 1, sampling.batch_count(feed.total)
    leaves = empty_leaves(feed.plain, feed.nulls)
    Surroundings.here().check_dealt_once(ranks)
    if skip_batches > count:
        raise UsageError(f"skip_batches={skip_batches}, and an epoch has only {count:,} batches.")

    def next_pass(read: Read) -> Iterator[pa.RecordBatch]:
        passes = next(counter)
        if passes and skip_batches and is_in_keras():
            raise UsageError(
                "Keras would cut every epoch to the length of the first, which skip_batches made "
                "short. Fit that epoch alone, and the others from to_tensorflow(epoch=...)."
            )
        position = Position(0, passes) if epoch is None else Position(epoch + passes)
        position = replace(position, batch_rows=size).on_ranks(ranks)
        skipped = 0 if passes else skip_batches * size
        return Pass(feed, sampling, position.after(skipped), rank).runs(read)

    handle, fixed = feed.handles[0], fixed_lengths(pad_to, leaves)
    header = None if feed.weights else handle.tfrecord_header
    if header and all(not leaf.lengths and not (leaf.shape and leaf.is_masked) for leaf in leaves):
        dataset = _from_records(handle, next_pass, leaves, size, Doubles.of(header.layout))
    else:
        dataset = _from_arrays(feed, next_pass, leaves, size, fixed)
    if not skip_batches:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    # rank and world_size have dealt the rows already.
    options.experimental_distribute.auto_shard_policy = policies.OFF if ranks > 1 else policies.DATA
    return dataset.with_options(options).prefetch(4)


def _dtype(leaf: Leaf) -> tf.DType:
    return tf.string if leaf.is_text else tf.as_dtype(leaf.numbers().dtype)


def _from_arrays(
    feed: Feed, next_pass: Passes, leaves: list[Leaf], size: int, fixed: dict[str, int]
) -> tf.data.Dataset:
    def parts(leaf: Leaf) -> tuple[np.ndarray, ...]:
        if leaf.name in fixed:
            return padded(leaf.numbers(), leaf, fixed), padded(leaf.mask(), leaf, fixed)
        if leaf.is_text:
            texts = arrays.as_binary(leaf.texts()).fill_null(b"")
            values = texts.to_numpy(zero_copy_only=False).reshape(-1, *leaf.shape)
        else:
            values = leaf.numbers()
        masks = [leaf.mask()] if leaf.is_masked else []
        return values, *masks, *(sizes.astype(np.int64) for sizes in leaf.lengths)

    def generate() -> Iterator[tuple]:
        for run in next_pass(lambda rows: rows.read(feed.handles[0].context)):
            for at in range(0, len(run), size):
                yield tuple(map(parts, leaves_of(run.slice(at, size), feed.nulls)))

    def assemble(*given: tuple[tf.Tensor, ...]) -> dict[str, Any]:
        batch = {}
        for leaf, tensors in zip(leaves, given, strict=True):
            names = [leaf.name, leaf.name + MASK][: 1 + (leaf.is_masked or leaf.name in fixed)]
            for name, values in zip(names, tensors, strict=False):
                batch[name] = tf.RaggedTensor.from_nested_row_lengths(
                    values, tensors[len(names) :], validate=False
                )
        return batch

    def signature(leaf: Leaf) -> tuple[tf.TensorSpec, ...]:
        if leaf.name in fixed:
            shape = (None, fixed[leaf.name], *[None] * (len(leaf.lengths) - 1), *leaf.shape)
            return tf.TensorSpec(shape, _dtype(leaf)), tf.TensorSpec(shape, tf.bool)
        dtypes = [_dtype(leaf), tf.bool][: 1 + leaf.is_masked]
        specs = [tf.TensorSpec((None, *leaf.shape), dtype) for dtype in dtypes]
        return *specs, *[tf.TensorSpec([None], tf.int64)] * len(leaf.lengths)

    dataset = tf.data.Dataset.from_generator(
        generate, output_signature=tuple(map(signature, leaves))
    )
    return dataset.map(tf.autograph.experimental.do_not_convert(assemble))


def _records(rows: Rows, context: Context) -> Iterator[pa.RecordBatch]:
    for part in rows.parts:
        if isinstance(part.piece, Drawn):
            yield from part.piece.read_with(
                partial(_records, context=context), part.start, part.stop
            )
            continue
        assert isinstance(part.piece, ShardPiece)
        with reading(part.origin.name, part.origin.kind):
            for records in part.piece.records(part.start, part.stop, context):
                yield pa.record_batch([records], ["record"])


def _from_records(
    handle: Handle, next_pass: Passes, leaves: list[Leaf], size: int, doubles: Doubles
) -> tf.data.Dataset:
    def generate() -> Iterator[np.ndarray]:
        for run in next_pass(lambda rows: _records(rows, replace(handle.context, threads=1))):
            yield run.column(0).to_numpy(zero_copy_only=False)

    readers = [_FeatureReader(leaf, doubles) for leaf in leaves]

    def parse(records: tf.Tensor) -> dict[str, tf.Tensor]:
        spec = {name: feature for reader in readers for name, feature in reader.features()}
        parsed = tf.io.parse_example(records, spec)
        return {name: tensor for reader in readers for name, tensor in reader.tensors(parsed)}

    runs = tf.data.Dataset.from_generator(
        generate, output_signature=tf.TensorSpec([None], tf.string)
    )
    # Whole runs are parsed at once, which spreads the cost of each op over thousands of rows.
    parsed = runs.map(
        tf.autograph.experimental.do_not_convert(parse),
        num_parallel_calls=min(4, handle.context.threads + 1),
    )
    return parsed.prefetch(1).rebatch(size)


class _FeatureReader:
    """An absent feature gets a default that was drawn at random, by which the mask knows it."""

    def __init__(self, leaf: Leaf, doubles: Doubles) -> None:
        self.leaf, self._rest = leaf, doubles.rests.get(leaf.name)
        self._is_raw = is_raw(leaf.values.type, doubles.are_bytes)
        self._kind = leaf_kind(leaf.values.type, doubles.are_bytes)
        self._absent: Any = {
            INTS: secrets.randbits(62) - 2**63 + 1,
            FLOATS: 0x7FC00001 + secrets.randbits(21),  # the bits of a NaN
            BYTES: secrets.token_bytes(6) + b"\xf8\x7f",  # a NaN too, if it is read as a double
        }[self._kind]

    def features(self) -> Iterator[tuple[str, tf.io.FixedLenFeature]]:
        default = (
            tf.bitcast(tf.constant(self._absent), tf.float32)
            if self._kind == FLOATS
            else self._absent
        )
        shape = () if self._is_raw else self.leaf.shape
        default = default if self.leaf.is_masked else None
        yield self.leaf.name, tf.io.FixedLenFeature(shape, _PARSED[self._kind], default)
        if self._rest:
            yield self._rest, tf.io.FixedLenFeature(shape, tf.int64, tf.zeros(shape, tf.int64))

    def tensors(self, parsed: dict[str, tf.Tensor]) -> Iterator[tuple[str, tf.Tensor]]:
        leaf, dtype, values = self.leaf, _dtype(self.leaf), parsed[self.leaf.name]
        if leaf.is_masked:
            bits = tf.bitcast(values, tf.int32) if self._kind == FLOATS else values
            mask = tf.not_equal(bits, self._absent)
            yield leaf.name + MASK, mask
            if not dtype.is_floating:
                values = tf.where(mask, values, tf.zeros([], values.dtype))
        if self._rest:
            values = _restored(values, parsed[self._rest])
        if self._is_raw:
            doubles = tf.io.decode_raw(values, tf.float64, fixed_length=8 * math.prod(leaf.shape))
            values = tf.reshape(doubles, (-1, *leaf.shape))
        yield leaf.name, tf.bitcast(values, dtype) if dtype == tf.uint64 else tf.cast(values, dtype)


def _restored(rounded: tf.Tensor, rests: tf.Tensor) -> tf.Tensor:
    """This is `doubles.restored` in TensorFlow's operations."""
    bits = tf.bitcast(tf.cast(rounded, tf.float64), tf.int64)
    bits = tf.where(tf.abs(rounded) < SMALLEST_NORMAL, bits & tf.int64.min, bits)
    return tf.bitcast(bits + (tf.bitwise.right_shift(rests, 1) ^ -(rests & 1)), tf.float64)
