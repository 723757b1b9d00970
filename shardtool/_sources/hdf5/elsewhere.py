"""Data that an HDF5 file keeps in other files: virtual datasets, raw storage and links."""

import math
import os
from contextlib import ExitStack, suppress

import h5py
import numpy as np

from shardtool._options.reading import Reading
from shardtool._sources.files import InputFile
from shardtool._sources.hdf5.files import Walk, check_beside, load_filters, locate, opened
from shardtool._sources.hdf5.groups import Groups
from shardtool._sources.reader import Request

_DEEPEST = 64


def other_files(file: InputFile, how: Reading) -> list[str]:
    """All that reading it may open."""
    with opened(file) as h5:
        groups = Groups(file, h5, Request(how))
        linked = groups.linked
        for path in groups.paths:
            walk = Walk(file, top := groups.node(path))
            for _, dataset in [(path, top)] if isinstance(top, h5py.Dataset) else walk:
                # The dataset may be left out, and is refused later if it is not.
                with suppress(LookupError):
                    linked += sources_of(file, dataset)
            linked += walk.linked
    return sorted(set(map(os.path.abspath, linked)) - {file.place.path})


def sources_of(file: InputFile, dataset: h5py.Dataset, depth: int = 0) -> list[str]:
    """The files that hold its data. Raises LookupError where it would read as zeros, or wrongly."""
    if dataset.external:
        check_beside(file, f"its data is in the file {dataset.external[0][0]!r}")
        if depth and not all(os.path.isabs(name) for name, _, _ in dataset.external):
            raise LookupError("its virtual source has raw storage, whose place is not certain")
        return [path for path, _, _ in RawStorage(dataset).segments]
    if not dataset.is_virtual or depth > _DEEPEST:
        return []
    paths = []
    for name, inner in sorted({(s.file_name, s.dset_name) for s in dataset.virtual_sources()}):
        try:
            with ExitStack() as stack:
                holder = dataset.file
                if name != ".":
                    check_beside(file, f"it is a virtual dataset made from {name!r}")
                    paths.append(locate(name, dataset) or name)
                    holder = stack.enter_context(h5py.File(paths[-1], "r"))
                source = holder[inner]
                load_filters(source)
                paths += [source.file.filename, *sources_of(file, source, depth + 1)]
        except (OSError, KeyError):
            raise LookupError(
                f"its virtual source {inner!r} in {name!r} is missing, and would read as zeros"
            ) from None
    return paths


class RawStorage:
    """HDF5 seeks such files in the working folder, and fills a short one with zeros."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dtype, self._shape = dataset.dtype, dataset.shape
        if self._dtype.hasobject or h5py.h5t.py_create(self._dtype, True) != dataset.id.get_type():
            raise LookupError("its raw storage holds a type that NumPy lays out in another way")
        self._row_bytes = math.prod(self._shape[1:]) * self._dtype.itemsize
        self.segments: list[tuple[str, int, int]] = []
        left = self._row_bytes * self._shape[0] if self._shape else 0
        for name, offset, size in dataset.external:
            if size := min(size, left):
                path = locate(name, dataset)
                if path is None or os.path.getsize(path) < offset + size:
                    raise LookupError(f"its data is in {name!r}, which is missing or cut short")
                self.segments.append((path, offset, size))
                left -= size

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        first, last, _ = box[0].indices(self._shape[0])
        start, stop, parts = first * self._row_bytes, last * self._row_bytes, []
        for path, offset, size in self.segments:
            if (count := min(stop, size) - max(start, 0)) > 0:
                parts.append(np.fromfile(path, np.uint8, count, offset=offset + max(start, 0)))
            start, stop = start - size, stop - size
        data = np.concatenate([np.empty(0, np.uint8), *parts])
        values = np.ndarray((last - first, *self._shape[1:]), self._dtype, data)
        return values[(slice(None), *box[1:])]
