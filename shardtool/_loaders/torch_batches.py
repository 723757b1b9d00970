"""Runs of rows as PyTorch's batches, or as single rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._loaders.feed import Feed
from shardtool._loaders.flattening import Flattening
from shardtool._loaders.leaves import MASK, Leaf, empty_leaves, leaves_of
from shardtool._loaders.media import AUDIO, RATE, Media, media_of, stacked
from shardtool._loaders.padding import Padding, PadTo, PadValue

Batch = dict[str, Any]


@frozen
class Batcher:
    size: int | None
    nulls: frozenset[str]
    padding: Padding
    media: dict[str, Media]  # The keys are leaves.
    flattening: Flattening | None

    @classmethod
    def of(
        cls,
        feed: Feed,
        size: int | None,
        pad_to: PadTo,
        pad_value: PadValue,
        decode: bool,
        flatten: bool,
    ) -> "Batcher":
        leaves = empty_leaves(feed.plain, feed.nulls)
        padding = Padding.of(pad_to, pad_value, feed, leaves)
        media = media_of(feed, [leaf.name for leaf in leaves], is_planar=True) if decode else {}
        flattening = Flattening.of(leaves, padding) if flatten else None
        return cls(size, feed.nulls, padding, media, flattening)

    def __call__(self, run: pa.RecordBatch, threads: int) -> Iterator[Batch]:
        """Flat columns are converted for the whole run. Lists and files depend on their batch."""
        leaves, size = list(leaves_of(run, self.nulls)), self.size or 1
        whole: Batch = {}
        others: dict[str, Iterator[Leaf]] = {}
        for leaf in leaves:
            if leaf.lengths or leaf.name in self.media:
                others[leaf.name] = leaf.in_batches(size)
            else:
                whole |= self._values(leaf)
        for at in range(0, len(run), size):
            batch = {name: _tensor(values[at : at + size]) for name, values in whole.items()}
            if others:
                own = {name: next(batches) for name, batches in others.items()}
                batch = self._in_order(batch | self._of_one_batch(own, threads), leaves)
            yield batch if self.size else {name: values[0] for name, values in batch.items()}

    def _of_one_batch(self, leaves: dict[str, Leaf], threads: int) -> Batch:
        batch = self.flattening(leaves) if self.flattening else {}
        for name, leaf in leaves.items():
            if name in self.media:
                batch |= _decoded(leaf, self.media[name], threads)
            elif not (self.flattening and name in self.flattening.lists):
                batch |= self._values(leaf)
        return {name: _tensor(values) for name, values in batch.items()}

    @staticmethod
    def _in_order(batch: Batch, leaves: list[Leaf]) -> Batch:
        """As the columns are ordered, each before its mask."""
        names = (name for leaf in leaves for name in (leaf.name, leaf.name + MASK))
        return {name: batch[name] for name in names if name in batch} | batch

    def _values(self, leaf: Leaf) -> Batch:
        values = {leaf.name: _texts(leaf) if leaf.is_text else self.padding.numbers(leaf)}
        # One row's list has nothing to be padded to.
        is_padded = leaf.name in self.padding.lengths or len(leaf.lengths) > (self.size is None)
        if leaf.is_masked or (is_padded and not leaf.is_text):
            values[leaf.name + MASK] = self.padding.mask(leaf)
        return values


def _tensor(values: list | np.ndarray) -> Any:
    if isinstance(values, list) or values.dtype == object:
        return values
    # Arrow's memory is read-only, and a view would send its whole run between processes.
    return torch.from_numpy(values if values.flags.owndata else values.copy())


def _texts(leaf: Leaf) -> Any:
    """PyTorch has no tensors of text. DataLoader would walk a list, but passes a NumPy array on."""
    texts = leaf.texts().to_numpy(zero_copy_only=False).reshape(-1, *leaf.shape)
    return _nested(texts.tolist(), leaf) if leaf.lengths else texts


def _nested(values: list, leaf: Leaf) -> list:
    for sizes in reversed(leaf.lengths):
        edges = arrays.edges_of(sizes).tolist()
        values = list(map(values.__getitem__, map(slice, edges, edges[1:])))
    return values


def _decoded(leaf: Leaf, media: Media, threads: int) -> Batch:
    """One array where the shapes agree, and else a list of tensors."""
    files, rates = media.decoded(leaf.values, threads)
    files = [None if each is None else _channels_first(each, media) for each in files]
    values: Any = None if leaf.lengths or leaf.shape else stacked(files)
    if values is None:
        nothing = _channels_first(media.nothing, media)
        values = [torch.from_numpy((nothing if each is None else each).copy()) for each in files]
        values = _nested(values, leaf)
    batch = {media.name: values}
    if media.kind == AUDIO:
        batch[media.name + RATE] = _nested(rates.tolist(), leaf) if leaf.lengths else rates
    if leaf.is_masked:
        batch[media.name + MASK] = Padding({}, {}).mask(leaf)
    return batch


def _channels_first(values: np.ndarray, media: Media) -> np.ndarray:
    if media.kind == AUDIO:
        return values[:, 0] if values.shape[1] == 1 else values.T
    return values.transpose(2, 0, 1) if values.ndim == 3 else values
