"""HDF5: datasets that share a first axis are columns, and further axes make a tensor."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import field, replace
from functools import reduce

import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow.ragged import merged
from shardtool._core.arrow.schema import is_tensor
from shardtool._core.classes import mutable
from shardtool._core.errors import DataError
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.sharing import shared
from shardtool._sources.files import InputFile
from shardtool._sources.hdf5.elsewhere import other_files
from shardtool._sources.hdf5.files import opened
from shardtool._sources.hdf5.group import Group
from shardtool._sources.hdf5.groups import Groups
from shardtool._sources.hdf5.layout import AS_ONE_ROW, Layout
from shardtool._sources.hdf5.piece import Datasets, shape_of
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.splits import of_folders

__all__ = ["other_files", "scan", "settle"]

_NOT_BESIDE = "it refers to {names}, which were found in the working folder and not beside it"
_SIDE_BY_SIDE = "its groups are alike, and are read side by side. {examples} reads them in turn"
_NO_ROWS = "{names} hold no dataset with rows"
_MOST_GROUPS = 256  # in a piece, whose list travels with each task that reads a part of it


@mutable
class _Findings:
    """What decides the types of columns whose shapes may differ between groups or files."""

    attributes: dict[str, None] = field(default_factory=dict)  # all that there are
    lengths: dict[str, int | None] = field(default_factory=dict)  # None where they differ

    def add(self, attributes: dict, lengths: dict) -> None:
        self.attributes |= dict.fromkeys(attributes)
        for name, length in lengths.items():
            self.lengths[name] = length if self.lengths.get(name, length) == length else None


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    how, findings, rows = request.reading, _Findings(), 0
    sections: list[Scanned] = []
    unreadable: dict[str, str] = {}
    with opened(file) as h5:
        groups = Groups(file, h5, how.hdf5_group, request.keeps_splits)
        notices = dict.fromkeys(groups.notices)
        for path in groups.paths:
            layout = Layout(file, groups, path, request)
            group = Group(file, h5, layout, request, context)
            if layout.columns or (how.hdf5_rows == "group" and len(group.schema)):
                _add(sections, file, path, group, request)
            else:
                layout.notices.append(Notice(_NO_ROWS, (path,)))
            if not request.columns.keep and (flags := layout.flags_for_repeats):
                layout.notices.append(Notice(_SIDE_BY_SIDE, example=flags))
            findings.add(group.attributes, group.lengths)
            notices |= dict.fromkeys(layout.notices)
            unreadable |= {n: why for n, why in group.unreadable.items() if n not in unreadable}
            rows += group.rows
            if request.limit is not None and rows >= request.limit and not findings.lengths:
                break
    if not sections:
        advice = AS_ONE_ROW if layout.has_single_values else "See `shardtool inspect`"
        raise DataError(f"{file.name} has no dataset with rows. {advice}.")
    if nearby := [path for path in groups.linked if not os.path.isabs(path)]:
        notices[Notice(_NOT_BESIDE, tuple(nearby))] = None
    scanned = sections[0] if len(sections) == 1 else replace(sections[0], sections=sections)
    scanned.notices, scanned.unreadable = list(notices), unreadable
    sections[0].unreadable = unreadable
    scanned.findings = findings if how.hdf5_attrs or how.hdf5_rows == "group" else None
    return scanned


def _add(
    sections: list[Scanned], file: InputFile, path: str, group: Group, request: Request
) -> None:
    split = of_folders(path) if request.keeps_splits else None
    if not sections or (sections[-1].schema, sections[-1].split) != (group.schema, split):
        sections.append(Scanned(file, shared(group.schema), [], split=split, has_sources=True))
    pieces = sections[-1].pieces
    last = pieces[-1] if pieces else None
    if (
        not isinstance(last, Datasets)
        or last.plan != group.plan
        or len(last.groups) == _MOST_GROUPS
    ):
        pieces.append(last := Datasets(file, shared(group.plan)))
    last.add(path, group.rows, group.used, group.attribute_bytes)


def settle(scans: list[Scanned], request: Request) -> None:
    """An array is a tensor if it has one shape in all groups and files, and else a list."""
    found, kinds = _Findings(), defaultdict[str, dict[pa.DataType, None]](dict)
    for scanned in scans:
        found.add(scanned.findings.attributes, scanned.findings.lengths)
        scanned.findings = None
    names.match(request.reading.hdf5_attrs, list(found.attributes), "--hdf5-attrs", "attribute")
    sections = [section for scanned in scans for section in scanned.flat]
    schemas = dict.fromkeys(section.schema for section in sections)
    for each in (each for schema in schemas for each in schema):
        kinds[each.name][each.type] = None
    settled = {}
    for name, own in kinds.items():
        if request.reading.hdf5_rows == "group" or name in found.attributes:
            with suppress(ValueError):  # uniting the files will name both types
                settled[name] = _as_tensor(reduce(merged, own), found.lengths.get(name))
    new = {s: pa.schema((f.name, settled.get(f.name, f.type)) for f in s) for s in schemas}
    for section in sections:
        section.schema = new[section.schema]


def _as_tensor(kind: pa.DataType, length: int | None) -> pa.DataType:
    if not length or not (shape := shape_of(step := kind.value_type, length)):
        return kind
    return pa.fixed_shape_tensor(step.value_type if is_tensor(step) else step, shape)
