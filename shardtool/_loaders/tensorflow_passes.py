"""Which pass over a tf.data.Dataset comes next, where a peek at it is no pass.

When a strategy shards the dataset, every worker reads all batches and keeps a part of each. All
must then be in the same pass, though one of them may have looked at a batch before.
"""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import tensorflow as tf

from shardtool._core.errors import UsageError
from shardtool._loaders.dealing import length_of
from shardtool._loaders.epochs import Pass, Position
from shardtool._loaders.feed import Feed
from shardtool._loaders.sampling import Sampling
from shardtool._loaders.subset import Read
from shardtool._loaders.surroundings import is_in_keras

_LONGEST_PEEK = 16  # A pass of at most so many batches is a peek.


class Passes:
    def __init__(self, feed: Feed, sampling: Sampling, epoch: int | None, skipped: int) -> None:
        self._feed, self._sampling, self._epoch, self._skipped = feed, sampling, epoch, skipped
        self._rank, self._ranks = sampling.rank_among_all()
        self.length, self._made = length_of(feed.total, sampling), 0
        if skipped > self.length:
            raise UsageError(
                f"skip_batches={skipped}, and an epoch has only {self.length:,} batches."
            )

    def runs(self, read: Read) -> Iterator[pa.RecordBatch]:
        passes, size = self._made, self._sampling.batch_size or 1
        if passes and self._skipped and is_in_keras():
            raise UsageError(
                "Keras would cut every epoch to the length of the first, which skip_batches made "
                "short. Fit that epoch alone, and the others from to_tensorflow(epoch=...)."
            )
        position = Position(0, passes) if self._epoch is None else Position(self._epoch + passes)
        position = replace(position, batch_rows=size).on_ranks(self._ranks)
        position = position.after(0 if passes else self._skipped * size)
        left = Pass(self._feed, self._sampling, position, self._rank)
        if not left.rows:
            self._made += 1
        return left.runs(read)

    def counted(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """This must follow any prefetching, which may read all of a small dataset for a peek."""
        if not (self._sampling.shuffle or self._feed.quotas or self._skipped):
            return batches  # All passes are alike.
        ticks = tf.data.Dataset.from_generator(
            self._ticks, output_signature=tf.TensorSpec([], tf.int64)
        )
        ticks = ticks.concatenate(tf.data.Dataset.range(2**62))
        second = tf.autograph.experimental.do_not_convert(lambda tick, batch: batch)
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.map_parallelization = False
        return tf.data.Dataset.zip(ticks, batches).map(second).with_options(options)

    def _ticks(self) -> Iterator[int]:
        """One comes before each batch. A pass counts once it is longer than a peek, or at its end.

        Keras never asks for more than the last batch, so that batch counts as the end.
        """
        left = self.length - (0 if self._made else self._skipped)
        yield from range(max(1, min(left - 1, _LONGEST_PEEK)))
        if left:
            self._made += 1
