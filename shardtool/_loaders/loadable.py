"""The two loaders, which a dataset and a mix of datasets both have."""

from collections.abc import Callable
from typing import Any, Literal

import pyarrow as pa

from shardtool._core.errors import UsageError, import_extra
from shardtool._loaders.buckets import check_bucket_column
from shardtool._loaders.feed import Feed
from shardtool._loaders.padding import PadTo, PadValue
from shardtool._loaders.sampling import Sampling
from shardtool._options.values import check_least


class Loadable:
    @property
    def _feed(self) -> Feed:
        raise NotImplementedError

    def __len__(self) -> int:
        return self._feed.total

    @property
    def schema(self) -> pa.Schema:
        return self._feed.schema

    def to_torch(
        self,
        batch_size: int | None = 256,
        *,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        shuffle_buffer: int | str = "64MB",
        every_row: bool = False,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        pad_to: PadTo = None,
        pad_value: PadValue = None,
        bucket_by: str | None = None,
        decode: bool = False,
        flatten: bool = False,
    ) -> Any:
        """A `torch.utils.data.IterableDataset` of batches, each a dict of tensors.

        With `batch_size=None` it gives single rows. It has `set_epoch`, `state_dict` and
        `load_state_dict`.
        """
        import_extra("torch", "torch", "to_torch()")
        from shardtool._loaders.torch_batches import Batcher
        from shardtool._loaders.torch_loader import TorchLoader

        sampling = Sampling(
            batch_size,
            shuffle,
            seed,
            rank,
            world_size,
            drop_last,
            shuffle_buffer,
            every_row,
            bucket_by,
        )
        feed = self._feed_for(sampling)
        batcher = Batcher.of(feed, batch_size, pad_to, pad_value, decode, flatten)
        return TorchLoader(feed, sampling, batcher, transform)

    def to_tensorflow(
        self,
        batch_size: int = 256,
        *,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        shuffle_buffer: int | str = "64MB",
        every_row: bool = False,
        pad_to: PadTo = None,
        pad_value: PadValue = None,
        bucket_by: str | None = None,
        decode: bool | Literal["ragged"] = False,
        epoch: int | None = None,
        skip_batches: int = 0,
    ) -> Any:
        """A `tf.data.Dataset` of batches, each a dict of tensors.

        Its first pass is of `epoch`, and leaves out the first `skip_batches`.
        """
        import_extra("tensorflow", "tensorflow", "to_tensorflow()")
        from shardtool._loaders.tensorflow_loader import make_dataset

        check_least(batch_size or 0, 1, "batch_size")
        check_least(epoch, 0, "epoch")
        check_least(skip_batches, 0, "skip_batches")
        sampling = Sampling(
            batch_size,
            shuffle,
            seed,
            rank,
            world_size,
            drop_last,
            shuffle_buffer,
            every_row,
            bucket_by,
        )
        if decode not in (False, True, "ragged"):
            raise UsageError(f'decode takes True, False or "ragged", not {decode!r}.')
        feed = self._feed_for(sampling)
        return make_dataset(feed, sampling, pad_to, pad_value, decode, epoch, skip_batches)

    def _feed_for(self, sampling: Sampling) -> Feed:
        feed = self._feed
        sampling.rank_among_all()
        for handle in feed.handles:
            handle.check_splits_are_named()
        if sampling.bucket_by is not None:
            check_bucket_column(sampling.bucket_by, feed.plain)
        return feed


class Mixture(Loadable):
    """Rows drawn from several datasets by weight. Get one from `shardtool.mix`."""

    def __init__(self, feed: Feed) -> None:
        self._mixed = feed

    @property
    def _feed(self) -> Feed:
        return self._mixed

    def __repr__(self) -> str:
        return f"<shardtool mix of {len(self):,} rows from {len(self._feed.handles)} datasets>"
