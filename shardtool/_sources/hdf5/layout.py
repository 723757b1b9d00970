"""Which datasets of an HDF5 file are its columns."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import PurePosixPath

import h5py

from shardtool._core.errors import DataError
from shardtool._core.names import check_column_count
from shardtool._core.notices import Notice
from shardtool._core.words import counted, listed
from shardtool._sources.files import InputFile
from shardtool._sources.hdf5 import netcdf
from shardtool._sources.hdf5.columns import Column, Stored
from shardtool._sources.hdf5.files import Walk, attribute
from shardtool._sources.hdf5.groups import Groups, flags_for_repeats
from shardtool._sources.hdf5.pandas_stores import PICKLED, Found, frame_columns
from shardtool._sources.reader import Request

AS_ONE_ROW = "--hdf5-rows group reads each file or group as one row"
_UNPACKED = "the values of {names} are taken to be packed as in NetCDF, and are unpacked"
_PYTABLES_STRINGS = {"vlstring": "bytes", "vlunicode": "utf-32"}
_SPARSE_PARTS = ("data", "ir", "jc")
_GLANCE = 2000  # After so many columns, a file of many episodes is refused without seeing the rest.


class Layout:
    """Of one group, or of a dataset that stands for one."""

    def __init__(self, file: InputFile, groups: Groups, top: str, request: Request) -> None:
        self._file, self._groups, self._reading = file, groups, request.reading
        self.top, self.linked = top, groups.linked
        self.name = f"{file.name}, group {top!r}" if len(groups.paths) > 1 else file.name
        self.notices: list[Notice] = []
        # Single values, and the coordinates of other axes, hold for all rows of the group.
        self.constants: list[Found] = []
        self.units: dict[Stored, str] = {}
        self._lengths: dict[Column, int] = {}
        self.columns = list(islice(found := self._find(), _GLANCE))
        takes_all = not (request.columns.keep or request.columns.drop)
        if len(self.columns) == _GLANCE and takes_all and request.reading.hdf5_rows == "axis":
            shared_length(self, self._lengths)
        self.columns += found
        try:
            check_column_count(len(self.columns), self.name)
        except DataError as error:
            raise DataError(f"{error} {self.advice}".strip()) from None

    @property
    def flags_for_repeats(self) -> str:
        if self._groups.is_pattern or len(self._groups.paths) > 1:
            return ""
        return flags_for_repeats(self.top, {column.stored.path for column, _ in self.columns})

    @property
    def advice(self) -> str:
        flags = self.flags_for_repeats
        return flags and f"Its groups are alike: {flags} reads them one after the other."

    def _note(self, text: str, name: str) -> None:
        self.notices.append(Notice(text, (name,)))

    def _find(self) -> Iterator[Found]:
        if isinstance(top := self._groups.node(self.top), h5py.Dataset):
            name = "data" if self._groups.is_pattern else posixpath.basename(self.top)
            if top.shape is None or (self._reading.hdf5_rows == "axis" and not top.shape):
                yield Column(name, Stored("")), "it is a single value, with no rows"
            else:
                yield from self._dataset_columns(name, "", top, True)
            return
        walk = Walk(self._file, top)
        first = list(islice(datasets := iter(walk), 2))
        is_alone = len(first) + len(walk.frames) == 1
        for name, dataset in chain(first, datasets):
            if _is_empty(dataset):
                continue
            found = list(self._dataset_columns(name, name, dataset, is_alone))
            if self._reading.hdf5_rows == "axis" and _lacks_rows(dataset):
                self.constants += found
                continue
            for column, problem in found:
                if not problem and dataset.size > 1:
                    self._lengths[column] = dataset.shape[-column.stored.rows_last]
                yield column, problem
        self.linked += walk.linked
        for name, group in walk.frames.items():
            try:
                found = list(frame_columns(group, name, self.notices))
            except (LookupError, TypeError) as error:  # h5py has no such type.
                found = [(Column("values", Stored(name)), str(error))]
            for column, problem in found:
                yield column if is_alone else replace(column, name=f"{name}/{column.name}"), problem
        for name, problem in walk.broken.items():
            yield Column(name, Stored(name)), problem

    def _dataset_columns(
        self, name: str, path: str, dataset: h5py.Dataset, is_alone: bool
    ) -> Iterator[Found]:
        column = Column(name, Stored(path))
        try:
            fields = dataset.dtype.names
        except TypeError as error:
            yield column, f"h5py cannot read its type ({error})"
            return
        if attribute(dataset, "PSEUDOATOM") == "object":
            yield column, PICKLED
        elif meaning := _PYTABLES_STRINGS.get(attribute(dataset, "PSEUDOATOM")):
            yield replace(column, meaning=meaning), ""
        elif kind := attribute(dataset, "MATLAB_class"):
            yield self._matlab_column(column, dataset, kind)
        elif posixpath.basename(name) in _SPARSE_PARTS and "MATLAB_sparse" in dataset.parent.attrs:
            yield column, "it is a part of a sparse MATLAB matrix; save full(x) instead"
        elif fields:
            for field in fields:
                yield (
                    replace(column, name=field if is_alone else f"{name}/{field}", field=field),
                    "",
                )
        elif _is_pytables_bool(dataset):
            yield replace(column, meaning="bool"), ""
        else:
            yield self._unpacked(column, dataset), ""

    def _matlab_column(self, column: Column, dataset: h5py.Dataset, kind: str) -> Found:
        if "MATLAB_object_decode" in dataset.attrs:
            return column, f"it is a MATLAB {kind} object, whose layout is not public"
        meaning = {"logical": "bool", "char": "utf-16"}.get(kind, "")
        is_vector = dataset.ndim == 2 and 1 in dataset.shape and kind != "char"
        rows_last = not (is_vector and dataset.shape[1] == 1)
        if not is_vector:
            self._note("{names} have their axes as in MATLAB, the reverse of h5py's", column.name)
        stored = Stored(column.stored.path, rows_last)
        return replace(
            column, stored=stored, position=0 if is_vector else None, meaning=meaning
        ), ""

    def _unpacked(self, column: Column, dataset: h5py.Dataset) -> Column:
        in_netcdf = self._groups.is_netcdf
        packing = netcdf.packing_of(dataset, in_netcdf, self._reading.hdf5_unpack)
        if packing and packing.is_scaled and not (in_netcdf or self._reading.hdf5_unpack):
            self._note(_UNPACKED, column.name)
        if in_netcdf and not (packing and packing.clock) and (units := attribute(dataset, "units")):
            self.units[column.stored] = units
        return replace(column, packing=packing) if packing else column


def _is_empty(dataset: h5py.Dataset) -> bool:
    """Whether it only stands in for something that has no values."""
    is_axis = attribute(dataset, "NAME").startswith("This is a netCDF dimension but not")
    return is_axis or dataset.shape is None or "MATLAB_empty" in dataset.attrs


def _lacks_rows(dataset: h5py.Dataset) -> bool:
    """Whether it is a single value, or labels other axes than the first."""
    is_scale = attribute(dataset, "CLASS") == "DIMENSION_SCALE"
    users = dataset.attrs.get("REFERENCE_LIST") if is_scale else None
    return not dataset.shape or (users is not None and all(axis for _, axis in users.tolist()))


def _is_pytables_bool(dataset: h5py.Dataset) -> bool:
    is_bits = dataset.id.get_type().get_class() == h5py.h5t.BITFIELD
    return is_bits and attribute(dataset, "CLASS").endswith("ARRAY")


def shared_length(layout: Layout, lengths: dict[Column, int]) -> int:
    """Datasets of different lengths are never cut to fit."""
    by_length = defaultdict(list)
    for column, length in lengths.items():
        by_length[length].append(column)
    if len(by_length) <= 1:
        return next(iter(by_length), 0)
    common = sorted(by_length, key=lambda length: -len(by_length[length]))
    lines = [
        f"  {counted(n, 'row')}: {listed((c.name for c in by_length[n]), 5)}" for n in common[:12]
    ]
    groups = defaultdict(set)
    for column, length in lengths.items():
        for group in PurePosixPath(column.stored.path_from(layout.top)).parents:
            groups[str(group)].add(length)
    whole = [group for group, found in groups.items() if len(found) == 1]
    choices = whole or sorted({c.stored.path_from(layout.top) for c in by_length[common[0]]})
    advice = layout.advice or (
        f"Choose a group or a dataset with --hdf5-group, such as {listed(choices, 5)}, "
        f"or datasets of one length with --columns. {AS_ONE_ROW}."
    )
    problem = f"{layout.name}: its datasets differ in length, so they are not columns of one table."
    raise DataError("\n".join([problem, *lines, advice]))
