"""What variable-length values will take, told before they are read.

A dataset stores a descriptor for each: its length, and its place in a heap. HDF5 gives only the
values themselves, so the descriptors are read from the dataset's raw storage.
"""

import io
import math
from collections.abc import Iterator
from itertools import product

import h5py
import numpy as np
from h5py._objects import phil

from shardtool._sources.hdf5.chunks import relative
from shardtool._sources.hdf5.files import Opened

OBJECT = 64  # Python takes so many bytes for a value, beside its content.
_ITEMS_AT_ONCE = 1 << 16


class UnknownError(Exception):
    """The lengths of this dataset cannot be told."""


def row_bytes(
    h5: Opened, dataset: h5py.Dataset, start: int, stop: int
) -> Iterator[np.ndarray] | None:
    """For runs of rows, the size of each row. None where the dataset does not tell."""
    address_bytes = dataset.file.id.get_create_plist().get_sizes()[0]
    try:
        size, lengths = _stored_layout(dataset.id.get_type(), 8 + address_bytes)
    except UnknownError:
        return None
    if not dataset.shape or not (dataset.chunks or dataset.id.get_offset()):
        return None
    stored = (_chunked if dataset.chunks else _contiguous)(h5, dataset, size, start, stop)
    return (_weighed(items, lengths) for items in stored)


def _stored_layout(kind: h5py.h5t.TypeID, descriptor: int) -> tuple[int, list[tuple[int, int]]]:
    """The size of an item in the file; and where each length lies in it, with its unit in bytes."""
    if isinstance(kind, h5py.h5t.TypeStringID) and kind.is_variable_str():
        return descriptor, [(0, 1)]
    if isinstance(kind, h5py.h5t.TypeVlenID):
        size, inner = _stored_layout(kind.get_super(), descriptor)
        if inner:  # Their lengths lie in the heap.
            raise UnknownError
        return descriptor, [(0, size)]
    if isinstance(kind, h5py.h5t.TypeArrayID):
        size, inner = _stored_layout(kind.get_super(), descriptor)
        count = math.prod(kind.get_array_dims())
        return count * size, [(n * size + at, unit) for at, unit in inner for n in range(count)]
    if not isinstance(kind, h5py.h5t.TypeCompoundID):
        return kind.get_size(), []
    # The type describes memory, where a descriptor has another size and later fields move up.
    growth, lengths = 0, []
    for number in sorted(range(kind.get_nmembers()), key=kind.get_member_offset):
        member = kind.get_member_type(number)
        size, inner = _stored_layout(member, descriptor)
        lengths += [(kind.get_member_offset(number) + growth + at, unit) for at, unit in inner]
        growth += size - member.get_size()
    return kind.get_size() + growth, lengths


def _weighed(items: np.ndarray, lengths: list[tuple[int, int]]) -> np.ndarray:
    """`items` has the axes rows, items of a row, and bytes of an item."""
    sizes = np.full(len(items), items.shape[1] * (items.shape[2] + OBJECT * len(lengths)))
    for at, unit in lengths:
        sizes += unit * items[:, :, at : at + 4].view("<u4").sum(axis=(1, 2), dtype=np.int64)
    return sizes


def _contiguous(
    h5: Opened, dataset: h5py.Dataset, size: int, start: int, stop: int
) -> Iterator[np.ndarray]:
    width, offset = math.prod(dataset.shape[1:]), dataset.id.get_offset()
    step = max(1, _ITEMS_AT_ONCE // width)
    for at in range(start, stop, step):
        count = min(step, stop - at)
        data = h5.read_raw(dataset, offset + at * width * size, count * width * size)
        yield np.frombuffer(data, np.uint8).reshape(count, width, size)


def _chunked(
    h5: Opened, dataset: h5py.Dataset, size: int, start: int, stop: int
) -> Iterator[np.ndarray]:
    """Each chunk goes through a dataset of plain bytes with the same filters, which undoes them."""
    chunk, shape = dataset.chunks, dataset.shape
    given, settings = dataset.id.get_create_plist(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_chunk(chunk)
    for number in range(given.get_nfilters()):
        settings.set_filter(*given.get_filter(number)[:3])
    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as spare:
        kind, space = h5py.h5t.create(h5py.h5t.OPAQUE, size), h5py.h5s.create_simple(chunk)
        twin = h5py.h5d.create(spare.id, None, kind, space, settings)

        def items_at(corner: tuple[int, ...]) -> np.ndarray:
            items = np.zeros((*chunk, size), np.uint8)
            try:
                with phil:  # This call alone does not take h5py's lock by itself.
                    skipped, data = dataset.id.read_direct_chunk(corner)
            except (RuntimeError, OSError):  # It was never written. Damage shows when it is read.
                return items
            twin.write_direct_chunk((0,) * len(chunk), data, skipped)
            twin.read(h5py.h5s.ALL, h5py.h5s.ALL, items, kind)
            return items

        axes = [range(0, n, step) for n, step in zip(shape[1:], chunk[1:], strict=True)]
        for edge in range(start - start % chunk[0], stop, chunk[0]):
            rows, parts = slice(max(start, edge), min(stop, edge + chunk[0])), []
            for corner in product(*axes):
                items = items_at((edge, *corner))[relative((rows,), (edge,))]
                parts.append(items.reshape(len(items), -1, size))
            yield np.concatenate(parts, axis=1)
