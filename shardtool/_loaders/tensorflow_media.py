"""Decoded files for TensorFlow, which must know before the first batch whether shapes agree."""

from typing import Any

import numpy as np
import tensorflow as tf

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, UsageError
from shardtool._loaders.feed import Feed
from shardtool._loaders.leaves import MASK, Leaf
from shardtool._loaders.media import AUDIO, RATE, Media

_MEASURED = 1000  # The shapes of so many files stand for those of all.


@frozen
class MediaTensors:
    """A stacked tensor where the first files have one shape, and else a ragged one."""

    media: Media
    shape: tuple[int | None, ...]  # This is the shape of one file, with None where it varies.
    is_masked: bool
    threads: int

    @classmethod
    def of(cls, media: Media, leaf: Leaf, feed: Feed, is_ragged: bool) -> "MediaTensors":
        if leaf.lengths or leaf.shape:
            raise UsageError(
                f"to_tensorflow cannot decode the lists of files in {media.name!r}. Leave them "
                "out with columns=, or decode them with tf.io."
            )
        shapes = set(map(media.shape_of, media.first_files(feed, _MEASURED)))
        shape: tuple[int | None, ...] = max(shapes, default=media.nothing.shape, key=_channels)
        if is_ragged or len(shapes) != 1:
            varying = 1 if media.kind == AUDIO else 2
            shape = (None,) * varying + shape[varying:]
        return cls(media, shape, leaf.is_masked, feed.handles[0].context.threads)

    @property
    def _varying(self) -> int:
        return self.shape.count(None)

    def signature(self) -> tuple[tf.TensorSpec, ...]:
        values = tf.TensorSpec((None, *self.shape[self._varying :]), self.media.dtype)
        return values, tf.TensorSpec([None], tf.bool), *[tf.TensorSpec([None], tf.int64)] * 3

    def parts(self, leaf: Leaf) -> tuple[np.ndarray, ...]:
        """The values, the mask, the sample rates, and the lengths along the first two axes."""
        decoded, rates = self.media.decoded(leaf.values, self.threads)
        nothing = np.zeros([size or 0 for size in self.shape], self.media.dtype)
        files = [nothing if each is None else self._fitted(each) for each in decoded]
        heights, widths = np.array([each.shape[:2] for each in files]).T
        rest = self.shape[self._varying :]
        values = np.concatenate([each.reshape(-1, *rest) for each in files])
        return values, leaf.mask(), rates, heights, np.repeat(widths, heights * (self._varying > 1))

    def _fitted(self, file: np.ndarray) -> np.ndarray:
        if self.media.kind == AUDIO and file.shape[1] == 1:  # Mono plays on every channel.
            file = np.repeat(file, self.shape[1] or 1, axis=1)
        if file.shape[self._varying :] == self.shape[self._varying :]:
            return file
        way_out = "" if self._varying else ', or pass decode="ragged"'
        raise DataError(
            f"A file in {self.media.name!r} has the shape {file.shape}, and the first ones have "
            f"{self.shape}. Give all one shape when you convert{way_out}."
        )

    def assemble(self, values: Any, mask: Any, rates: Any, *lengths: Any) -> dict[str, Any]:
        name, is_sound = self.media.name, self.media.kind == AUDIO
        values = values[..., 0] if is_sound and self.shape[1] == 1 else values
        nested = lengths[: self._varying]
        batch = {name: tf.RaggedTensor.from_nested_row_lengths(values, nested, validate=False)}
        if is_sound:
            batch[name + RATE] = rates
        if self.is_masked:
            batch[name + MASK] = mask
        return batch


def _channels(shape: tuple[int, ...]) -> int:
    return shape[-1]
