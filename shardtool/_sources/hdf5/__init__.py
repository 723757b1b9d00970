"""HDF5: datasets that share a first axis are columns, and further axes make a tensor."""

import os
from dataclasses import replace

from shardtool._core.errors import DataError
from shardtool._core.notices import Notice
from shardtool._core.risks import refuse_unless
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.sharing import shared
from shardtool._core.words import listed
from shardtool._sources.files import InputFile
from shardtool._sources.hdf5.elsewhere import other_files
from shardtool._sources.hdf5.files import opened
from shardtool._sources.hdf5.findings import Findings, settle, units_key
from shardtool._sources.hdf5.group import Group
from shardtool._sources.hdf5.groups import Groups
from shardtool._sources.hdf5.layout import AS_ONE_ROW, Layout
from shardtool._sources.hdf5.piece import Datasets
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.splits import of_folders_together

__all__ = ["other_files", "scan", "settle"]

_NOT_BESIDE = "it refers to {names}, which were found in the working folder and not beside it"
_SIDE_BY_SIDE = "its groups are alike, and are read side by side. {examples} reads them in turn"
_EMPTY = "the groups {names} are empty"
# A piece has at most so many, since their list travels with each task that reads a part of it.
_MOST_GROUPS = 256


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    how, findings, rows = request.reading, Findings(), 0
    sections: list[Scanned] = []
    unreadable: dict[str, str] = {}
    without_rows: list[str] = []
    conventions: dict[str, str] = {}
    with opened(file) as h5:
        groups = Groups(file, h5, request)
        tells_splits = request.keeps_splits or request.notes_splits
        splits = _splits_of(groups.paths) if tells_splits else {}
        notices = dict.fromkeys(groups.notices)
        for path in groups.paths:
            layout = Layout(file, groups, path, request)
            group = Group(file, h5, layout, request, context)
            if layout.columns or (how.hdf5_rows == "group" and len(group.schema)):
                _add(sections, file, path, group, splits.get(path))
                findings.add(group.findings)
                conventions |= {units_key(name): units for name, units in group.units.items()}
            elif layout.constants:
                without_rows.append(path)
            else:
                layout.notices.append(Notice(_EMPTY, (path,)))
            if not request.columns.keep and (flags := layout.flags_for_repeats):
                layout.notices.append(Notice(_SIDE_BY_SIDE, example=flags))
            notices |= dict.fromkeys(layout.notices)
            unreadable |= {n: why for n, why in group.unreadable.items() if n not in unreadable}
            rows += group.rows
            has_enough = request.limit is not None and rows >= request.limit
            if has_enough and not (findings.lengths or request.types_from_all_rows):
                break
    if not sections:
        advice = AS_ONE_ROW if without_rows else "See `shardtool inspect`"
        raise DataError(f"{file.name} has no dataset with rows. {advice}.")
    if without_rows:
        problem = f"{file.name}: the groups {listed(without_rows)} hold values, but no rows."
        refuse_unless(how.allow, "skipped-data", f"{problem} {AS_ONE_ROW}.")
    if nearby := [path for path in groups.linked if not os.path.isabs(path)]:
        notices[Notice(_NOT_BESIDE, tuple(nearby))] = None
    scanned = sections[0] if len(sections) == 1 else replace(sections[0], sections=sections)
    scanned.notices, scanned.unreadable = list(notices), unreadable
    sections[0].unreadable = unreadable
    scanned.findings, scanned.conventions = findings, conventions
    return scanned


def _splits_of(paths: list[str]) -> dict[str, str | None]:
    by_name = of_folders_together({name for path in paths for name in path.split("/")})
    return {path: next(filter(None, map(by_name.get, path.split("/"))), None) for path in paths}


def _add(
    sections: list[Scanned], file: InputFile, path: str, group: Group, split: str | None
) -> None:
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
