"""TensorFlow: a tf.data.Dataset of whole batches.

Rows are dealt, checked and shuffled in Python, as for PyTorch. TFRecord shards of flat columns are
then handed over as records, since TensorFlow's parser uses every core; all else goes as arrays.
"""

import math
import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._core.errors import reading
from shardtool._core.runtime.context import Context
from shardtool._formats.tfrecord.doubles import SMALLEST_NORMAL, Doubles
from shardtool._formats.tfrecord.features import BYTES, FLOATS, INTS, is_raw, leaf_kind
from shardtool._loaders.feed import Feed
from shardtool._loaders.handle import Handle
from shardtool._loaders.leaves import MASK, Leaf, empty_leaves, leaves_of
from shardtool._loaders.media import media_of
from shardtool._loaders.padding import Padding, PadTo, PadValue
from shardtool._loaders.sampling import Sampling
from shardtool._loaders.subset import Drawn
from shardtool._loaders.surroundings import Surroundings
from shardtool._loaders.tensorflow_media import MediaTensors
from shardtool._loaders.tensorflow_passes import Passes
from shardtool._rows.rows import Rows
from shardtool._sources.shards import ShardPiece

_PARSED = {INTS: tf.int64, FLOATS: tf.float32, BYTES: tf.string}


def make_dataset(
    feed: Feed,
    sampling: Sampling,
    pad_to: PadTo,
    pad_value: PadValue,
    decode: bool | str,
    epoch: int | None,
    skip_batches: int,
) -> tf.data.Dataset:
    size, ranks = sampling.batch_size or 1, sampling.rank_among_all()[1]
    leaves = empty_leaves(feed.plain, feed.nulls)
    Surroundings.here().check_dealt_once(ranks)
    passes = Passes(feed, sampling, epoch, skip_batches)
    padding = Padding.of(pad_to, pad_value, feed, leaves)
    media = media_of(feed, [leaf.name for leaf in leaves], is_planar=False) if decode else {}
    handle = feed.handles[0]
    header = None if feed.quotas or media or sampling.bucket_by else handle.tfrecord_header
    if header and all(not leaf.lengths and not (leaf.shape and leaf.is_masked) for leaf in leaves):
        dataset = _from_records(handle, passes, leaves, size, Doubles.of(header.layout))
    else:
        columns = [
            MediaTensors.of(media[leaf.name], leaf, feed, decode == "ragged")
            if leaf.name in media
            else _Tensors(leaf, padding)
            for leaf in leaves
        ]
        dataset = _from_arrays(feed, passes, columns, size)
    dataset = passes.counted(dataset.prefetch(4))
    if not skip_batches:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(passes.length))
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    # rank and world_size have dealt the rows already.
    options.experimental_distribute.auto_shard_policy = policies.OFF if ranks > 1 else policies.DATA
    return dataset.with_options(options)


def _dtype(leaf: Leaf) -> tf.DType:
    return tf.string if leaf.is_text else tf.as_dtype(leaf.numbers().dtype)


@frozen
class _Tensors:
    """A leaf crosses into TensorFlow as a few arrays. A list is ragged unless it is padded."""

    leaf: Leaf  # It has no rows.
    padding: Padding

    @property
    def _is_padded(self) -> bool:
        return self.leaf.name in self.padding.lengths or self.leaf.name in self.padding.values

    def signature(self) -> tuple[tf.TensorSpec, ...]:
        leaf = self.leaf
        if self._is_padded:
            steps = (None, self.padding.lengths.get(leaf.name), *[None] * (len(leaf.lengths) - 1))
            return tf.TensorSpec((*steps, *leaf.shape), _dtype(leaf)), tf.TensorSpec(steps, tf.bool)
        dtypes = [_dtype(leaf), tf.bool] if leaf.is_masked else [_dtype(leaf)]
        specs = [tf.TensorSpec((None, *leaf.shape), dtype) for dtype in dtypes]
        return *specs, *[tf.TensorSpec([None], tf.int64)] * len(leaf.lengths)

    def parts(self, leaf: Leaf) -> tuple[np.ndarray, ...]:
        if self._is_padded:
            return self.padding.numbers(leaf), self.padding.mask(leaf)
        if leaf.is_text:
            texts = arrays.as_binary(leaf.texts()).fill_null(b"")
            values = texts.to_numpy(zero_copy_only=False).reshape(-1, *leaf.shape)
        else:
            values = leaf.numbers()
        masks = [leaf.mask()] if leaf.is_masked else []
        return values, *masks, *(sizes.astype(np.int64) for sizes in leaf.lengths)

    def assemble(self, *parts: tf.Tensor) -> dict[str, Any]:
        name = self.leaf.name
        names = [name, name + MASK] if self.leaf.is_masked or self._is_padded else [name]
        lengths = parts[len(names) :]
        return {
            name: tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)
            for name, values in zip(names, parts, strict=False)
        }


def _from_arrays(
    feed: Feed, passes: Passes, columns: list[_Tensors | MediaTensors], size: int
) -> tf.data.Dataset:
    def generate() -> Iterator[tuple]:
        for run in passes.runs(lambda rows: rows.read(feed.handles[0].context)):
            batches = (leaf.in_batches(size) for leaf in leaves_of(run, feed.nulls))
            for leaves in zip(*batches, strict=True):
                yield tuple(each.parts(leaf) for each, leaf in zip(columns, leaves, strict=True))

    def assemble(*given: tuple[tf.Tensor, ...]) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for column, parts in zip(columns, given, strict=True):
            batch |= column.assemble(*parts)
        return batch

    signature = tuple(column.signature() for column in columns)
    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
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
    handle: Handle, passes: Passes, leaves: list[Leaf], size: int, doubles: Doubles
) -> tf.data.Dataset:
    def generate() -> Iterator[np.ndarray]:
        for run in passes.runs(lambda rows: _records(rows, replace(handle.context, threads=1))):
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

    def in_batches(run: dict[str, tf.Tensor]) -> tf.data.Dataset:
        """Each run is cut on its own, or the two short batches that may end an epoch would join."""
        return tf.data.Dataset.from_tensors(run).rebatch(size)

    return parsed.prefetch(1).flat_map(tf.autograph.experimental.do_not_convert(in_batches))


class _FeatureReader:
    """An absent feature gets a default that was drawn at random, by which the mask knows it."""

    def __init__(self, leaf: Leaf, doubles: Doubles) -> None:
        self.leaf, self._rest = leaf, doubles.rests.get(leaf.name)
        self._is_raw = is_raw(leaf.values.type, doubles.are_bytes)
        self._kind = leaf_kind(leaf.values.type, doubles.are_bytes)
        self._absent: Any = {
            INTS: secrets.randbits(62) - 2**63 + 1,
            FLOATS: 0x7FC00001 + secrets.randbits(21),  # These are the bits of a NaN.
            BYTES: secrets.token_bytes(6) + b"\xf8\x7f",  # Read as a double, this is a NaN too.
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
