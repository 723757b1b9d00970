"""Reading a dataset by rows, so that each chunk is inflated once.

A *band* is all the chunks that hold the same rows. One that fits in memory is read whole and
handed out in slices. One that does not is staged in tiles, a few chunks wide and all rows long.
"""

import math
from collections.abc import Generator, Iterator
from itertools import pairwise, product
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.words import MB
from shardtool._rows.piece import side_by_side
from shardtool._rows.staged import Span, Staged, serialize, stage
from shardtool._sources.hdf5 import lengths
from shardtool._sources.hdf5.bit_fields import Unconverted, has_narrow_bits
from shardtool._sources.hdf5.chunks import chunk_reader, relative
from shardtool._sources.hdf5.columns import Stored
from shardtool._sources.hdf5.elsewhere import RawStorage
from shardtool._sources.hdf5.files import Opened, filters, load_filters, member

Box = tuple[slice, ...]
_SHORT_RUN = 64  # HDF5 scatters runs of fewer bytes far more slowly than NumPy does.


class Bands:
    def __init__(self, h5: Opened, group: str, stored: Stored) -> None:
        dataset = member(h5, path := stored.path_from(group))
        self._dataset: Any = RawStorage(dataset) if dataset.external else dataset
        if has_narrow_bits(dataset.id.get_type()) and not dataset.dtype.hasobject:
            self._dataset = Unconverted(dataset)
        load_filters(dataset)
        self._h5 = h5
        self._step = step = -1 if stored.rows_last else 1
        self.dtype = dataset.dtype
        self.is_scalar = dataset.shape == ()
        if self.is_scalar:
            self._dataset = dataset[...][None]
        self.shape = dataset.shape[::step] or (1,)
        chunk = dataset.chunks[::step] if dataset.chunks else (1, *self.shape[1:])
        self.chunk = tuple(max(1, min(pair)) for pair in zip(chunk, self.shape, strict=True))
        self.row_bytes = max(1, math.prod(self.shape[1:]) * self.dtype.itemsize)
        self.chunk_bytes = (
            math.prod(dataset.chunks) * self.dtype.itemsize if filters(dataset) else 0
        )
        self.band_bytes = 0 if self.dtype.hasobject else self.chunk[0] * self.row_bytes
        self.heaviest_row = 0  # It is known once values of varying length have been weighed.
        self._chunks = dataset.chunks
        self._is_scattered = _is_scattered(dataset)
        self._own_reader = chunk_reader(dataset)
        self._read_chunk = self._own_reader or (
            self._dataset.__getitem__ if self._is_scattered else None
        )
        if self.dtype.hasobject and dataset.chunks:
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            access.set_chunk_cache(521, 2 * self.chunk_bytes + MB // 8, 1.0)
            del dataset, self._dataset  # A dataset that is still open keeps its old cache.
            self._dataset = h5py.Dataset(h5py.h5d.open(h5.id, path.encode(), access))

    def box(self, box: Box) -> np.ndarray:
        """Rows first, whichever way they are stored."""
        box = box[:: self._step]
        values = self._by_chunk(box) if self._read_chunk else self._dataset[box]
        return values.T if self._step < 0 else values

    def _by_chunk(self, box: Box) -> np.ndarray:
        assert self._read_chunk
        edges = [
            part.indices(size)[:2]
            for part, size in zip(box, self.shape[:: self._step], strict=True)
        ]
        values = np.empty([b - a for a, b in edges], self.dtype, "F" if self._is_scattered else "C")
        corner = tuple(start for start, _ in edges)
        axes = [
            [
                slice(max(at, start), min(at + step, stop))
                for at in range(start - start % step, stop, step)
            ]
            for (start, stop), step in zip(edges, self._chunks, strict=True)
        ]
        for part in product(*axes) if values.size else ():
            values[relative(part, corner)] = self._read_chunk(part)
        return values

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self.box((slice(start, stop), *(slice(None) for _ in self.shape[1:])))

    def _rows_at_once(self, batch_rows: int) -> int:
        return self.chunk[0] * max(1, batch_rows // self.chunk[0])

    def bytes_ahead(self, batch_rows: int, context: Context) -> int:
        """What a thread inflates at once. Zero where that is too little to be worth a thread."""
        size = self._rows_at_once(batch_rows) * self.row_bytes
        return size if self._own_reader and size > context.large_batch_bytes // 4 else 0

    def read(
        self, start: int, stop: int, batch_rows: int, context: Context, threads: int = 1
    ) -> Generator[np.ndarray, None, None]:
        if self.dtype.hasobject:
            yield from self._read_varying(start, stop, context.batch_bytes)
            return
        step = self._rows_at_once(batch_rows)
        is_heavy = self.bytes_ahead(batch_rows, context) and stop - start > step
        for values in ordered_map(
            lambda edge: self.rows(max(start, edge), min(stop, edge + step)),
            range(start - start % self.chunk[0], stop, step),
            threads if is_heavy else 1,
        ):
            for at in range(0, len(values), batch_rows):
                # A copy, so that no batch keeps a large band alive beside the next one.
                yield values if len(values) <= batch_rows else values[at : at + batch_rows].copy()
            del values

    def _varying_sizes(self, start: int, stop: int) -> Iterator[np.ndarray] | None:
        if self.is_scalar or self._step < 0 or not math.prod(self.shape):
            return None
        return lengths.row_bytes(self._h5, self._dataset, start, stop)

    def weigh(self, rows: int) -> None:
        """Learn what the first rows take, if their values vary in length."""
        sizes = self._varying_sizes(0, rows) if self.dtype.hasobject and rows else None
        if sizes is not None:
            total = 0
            for run in sizes:
                total += int(run.sum())
                self.heaviest_row = max(self.heaviest_row, int(run.max()))
            self.row_bytes = max(1, total // rows)

    def _read_varying(self, start: int, stop: int, batch_bytes: int) -> Iterator[np.ndarray]:
        """A batch passes its size by its last row at most."""
        sizes = self._varying_sizes(start, stop)
        if sizes is None:
            yield from self._read_row_by_row(start, stop, batch_bytes)
            return
        for run in _joined(sizes, batch_bytes):
            for low, high in pairwise(arrays.cuts_of(arrays.edges_of(run), batch_bytes).tolist()):
                yield self.rows(start + low, start + high)
            start += len(run)

    def _read_row_by_row(self, start: int, stop: int, batch_bytes: int) -> Iterator[np.ndarray]:
        rows, size = [], 0
        for row in range(start, stop):
            rows.append(self.rows(row, row + 1))
            size += _held_bytes(rows[-1])
            if size >= batch_bytes or row == stop - 1:
                yield np.concatenate(rows, dtype=rows[0].dtype)
                rows, size = [], 0

    def tiles(self, room: int) -> Iterator[Box]:
        """Boxes over the axes after the rows, each one chunk wide or as wide as fits in `room`."""
        extent = list(self.chunk[1:])
        for axis in reversed(range(len(extent))):
            size = self.chunk[0] * math.prod(extent) * self.dtype.itemsize
            extent[axis] = min(self.shape[axis + 1], extent[axis] * max(1, room // size))
        starts = product(
            *(range(0, size, step) for size, step in zip(self.shape[1:], extent, strict=True))
        )
        for corner in starts:
            yield tuple(slice(at, at + step) for at, step in zip(corner, extent, strict=True))

    def staged(self, batch_rows: int, context: Context) -> "Tiles":
        def spans(tile: Box) -> Iterator[Span]:
            for edge in range(0, self.shape[0], self.chunk[0]):
                values = self.box((slice(edge, edge + self.chunk[0]), *tile))
                for at in range(0, len(values), batch_rows):
                    part = np.ascontiguousarray(values[at : at + batch_rows])
                    rows = arrays.matrix_rows(part.view(np.uint8).reshape(len(part), -1))
                    yield serialize(pa.record_batch([rows], [""]))
                context.advance(0, values.nbytes)
                del values

        return Tiles(
            [(tile, stage(spans(tile), context)) for tile in self.tiles(context.tile_bytes)]
        )


def _is_scattered(dataset: h5py.Dataset) -> bool:
    """Whether a large chunk's values lie in short runs of a row-major array, as a column's do."""
    chunks, dtype = dataset.chunks, dataset.dtype
    if not chunks or len(chunks) < 2 or math.prod(chunks) < 2000 or dtype.hasobject or dtype.shape:
        return False
    return chunks[-1] < dataset.shape[-1] and chunks[-1] * dtype.itemsize < _SHORT_RUN


def _joined(sizes: Iterator[np.ndarray], least: int) -> Iterator[np.ndarray]:
    """The sizes of the rows of small chunks, in runs that fill a batch."""
    runs, total = [], 0
    for run in sizes:
        runs.append(run)
        if (total := total + int(run.sum())) >= least:
            yield np.concatenate(runs)
            runs, total = [], 0
    if runs:
        yield np.concatenate(runs)


def _held_bytes(values: np.ndarray) -> int:
    if values.dtype.names:
        return sum(_held_bytes(values[name]) for name in values.dtype.names)
    if not values.dtype.hasobject:
        return values.nbytes
    sizes = (
        _held_bytes(each) if isinstance(each, np.ndarray) else len(each) for each in values.flat
    )
    return sum(sizes) + lengths.OBJECT * values.size


@frozen
class Tiles:
    tiles: list[tuple[Box, Staged]]

    def read(self, bands: Bands, start: int, stop: int) -> Generator[np.ndarray, None, None]:
        for batches in side_by_side([staged.batches(start, stop) for _, staged in self.tiles]):
            values = np.empty((len(batches[0]), *bands.shape[1:]), bands.dtype)
            for (tile, _), batch in zip(self.tiles, batches, strict=True):
                target = values[(slice(None), *tile)]
                target[...] = (
                    arrays.content(batch.column(0)).view(values.dtype).reshape(target.shape)
                )
            yield values
