"""`decode=True`: columns of image and sound files as arrays, with their channels last."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core import decoding
from shardtool._core.arrow.meanings import WRAPPED_FILE
from shardtool._core.arrow.schema import is_listlike, item_type
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError, import_extra, reading
from shardtool._core.runtime.parallel import ordered_map
from shardtool._formats.webdataset.extensions import extensions_for, sniff
from shardtool._loaders.feed import Feed
from shardtool._loaders.leaves import leaves_of

IMAGE, CLASS_MASK, AUDIO = "image", "mask", "audio"
RATE = "_rate"
_KINDS = {
    **dict.fromkeys(["jpg", "png", "gif", "webp", "bmp", "tiff", "ppm", "jp2", "avif"], IMAGE),
    **dict.fromkeys(["wav", "flac", "mp3", "ogg", "aiff", "au"], AUDIO),
}
_SNIFFED = 16  # So many files tell the kind of a column that has none recorded.


@frozen
class Media:
    """One column of files."""

    name: str
    kind: str
    leaf: str  # Hugging Face keeps a file's bytes in a field, beside its path.
    is_planar: bool  # An image's memory then holds one channel after another.

    def decoded(self, files: pa.Array, threads: int) -> tuple[list[np.ndarray | None], np.ndarray]:
        """An array for each file, and the sample rates of sound. A null has None and 0."""
        found = list(ordered_map(self._one, files.to_pylist(), min(threads, len(files))))
        return [values for values, _ in found], np.array([rate for _, rate in found], np.int64)

    def _one(self, data: bytes | None) -> tuple[np.ndarray | None, int]:
        if data is None:
            return None, 0
        with reading(f"A file in {self.name!r}", self.kind):
            if self.kind == AUDIO:
                return decoding.samples_of(data)
            if self.kind == IMAGE:
                image = decoding.upright_rgb(data)
                return _planes_of(image) if self.is_planar else np.asarray(image), 0
            return np.asarray(decoding.upright(data)).astype(np.int64), 0

    def shape_of(self, data: bytes) -> tuple[int, ...]:
        """Of the decoded file."""
        with reading(f"A file in {self.name!r}", self.kind):
            if self.kind == AUDIO:
                return decoding.sound_size(data)
            if self.kind == IMAGE:
                return *decoding.image_size(data), 3
            return np.asarray(decoding.upright(data)).shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype({IMAGE: "uint8", CLASS_MASK: "int64", AUDIO: "float32"}[self.kind])

    @property
    def nothing(self) -> np.ndarray:
        """In the place of a null, where the others have no one shape."""
        return np.zeros(
            {IMAGE: (0, 0, 3), CLASS_MASK: (0, 0), AUDIO: (0, 1)}[self.kind], self.dtype
        )

    def first_files(self, feed: Feed, count: int) -> Iterator[bytes]:
        """Up to this many of each dataset."""
        for handle in feed.handles:
            batches = handle.rows.only([self.name]).read(handle.context)
            leaves = (leaf for batch in batches for leaf in leaves_of(batch, frozenset()))
            own = (leaf.values.drop_null() for leaf in leaves if leaf.name == self.leaf)
            with handle.watched():
                yield from islice((file.as_py() for files in own for file in files), count)


def _planes_of(image: Any) -> np.ndarray:
    """Pillow takes the channels apart in half the time that NumPy needs to transpose them."""
    planes = b"".join(image.tobytes("raw", channel) for channel in "RGB")
    return np.frombuffer(planes, np.uint8).reshape(3, image.height, image.width).transpose(1, 2, 0)


def media_of(feed: Feed, names: Sequence[str], is_planar: bool) -> dict[str, Media]:
    """By leaf. `names` are those of all that a batch holds without decoding."""
    found = {}
    for column in feed.plain:
        kind = item_type(column.type) if is_listlike(column.type) else column.type
        if kind in (pa.binary(), WRAPPED_FILE):
            leaf = column.name if kind == pa.binary() else f"{column.name}/bytes"
            media = Media(column.name, "", leaf, is_planar)
            if held := _recorded_kind(feed, column.name) or _sniffed_kind(feed, media):
                found[leaf] = replace(media, kind=held)
    if not found:
        raise UsageError("decode is for columns of image or sound files, and there is none here.")
    for media in found.values():
        import_extra("soundfile" if media.kind == AUDIO else "PIL", "media", "decode=True")
        if media.kind == AUDIO and media.name + RATE in names:
            raise UsageError(
                f"A batch would hold {media.name + RATE!r} twice, as a column and as the rate of "
                f"{media.name!r}. Leave it out with columns=."
            )
    return found


def _recorded_kind(feed: Feed, name: str) -> str | None:
    for handle in feed.handles:
        if any(manifest.media.get(name, {}).get("mask") for manifest in handle.manifests):
            return CLASS_MASK
        if name in handle.meanings and handle.meanings[name].kind in (IMAGE, AUDIO):
            return handle.meanings[name].kind
    return None


def _sniffed_kind(feed: Feed, media: Media) -> str | None:
    """Most must be of one kind, since any bytes may start like a file by chance."""
    heads = pa.array([file[:64] for file in media.first_files(feed, _SNIFFED)], pa.binary())
    extensions = extensions_for("media")
    kinds = [_KINDS.get(extensions[pick]) for pick in sniff(heads, "media")]
    return next((kind for kind in (IMAGE, AUDIO) if 2 * kinds.count(kind) > len(kinds)), None)


def stacked(values: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """With zeros for a null, or None where the shapes differ."""
    real = [each for each in values if each is not None]
    if len({each.shape for each in real}) != 1:
        return None
    result = np.empty((len(values), *real[0].shape), real[0].dtype)
    for at, each in enumerate(values):
        result[at] = 0 if each is None else each
    return result
