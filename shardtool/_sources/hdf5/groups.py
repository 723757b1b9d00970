"""Which groups of an HDF5 file hold its rows. Each is read as a file would be."""

import os
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

import h5py

from shardtool._core.errors import DataError, UsageError
from shardtool._core.names import path_order, separated
from shardtool._core.notices import Notice
from shardtool._core.risks import refuse_unless
from shardtool._core.words import listed
from shardtool._sources.files import InputFile
from shardtool._sources.hdf5.files import Walk, follow
from shardtool._sources.hdf5.netcdf import is_netcdf
from shardtool._sources.reader import Request
from shardtool._sources.splits import of_folders_together

_NOT_GROUPS = "which --hdf5-group matches beside groups. Narrow the pattern"
_NO_SPLITS = "which lie beside the groups of the splits. Choose groups with --hdf5-group"
_SINGLE = "single values beside the groups are taken for settings: {names}"


class Groups:
    def __init__(self, file: InputFile, h5: h5py.File, request: Request) -> None:
        self._file, self._h5, self._request = file, h5, request
        asked = request.reading.hdf5_group
        self.is_netcdf = is_netcdf(h5)
        self.linked: list[str] = []
        self.notices: list[Notice] = []
        path = posixpath.normpath("/" + (asked or "").strip("/"))
        try:
            self.node(path)
            self.paths, self.is_pattern = [path], False
        except LookupError as error:
            self.paths, self.is_pattern = self._matching(path, error), True
        if not self.is_pattern:
            self.paths = self._splits_in(path) or self.paths

    def node(self, path: str) -> h5py.HLObject:
        """Raises LookupError."""
        return follow(self._file, self._h5, path, self.linked)

    def _children(self, path: str) -> list[str]:
        node = self.node(path)
        return [n for n in node if isinstance(n, str)] if isinstance(node, h5py.Group) else []

    def _is_group(self, path: str) -> bool:
        try:
            return isinstance(self.node(path), h5py.Group)
        except LookupError as error:  # The object may have had rows.
            raise DataError(f"{self._file.name}: cannot read {path!r}: {error}.") from None

    def _matching(self, pattern: str, if_plain: LookupError) -> list[str]:
        found, above = ["/"], "/"
        for part in pattern.split("/")[1:]:
            parents = list(filter(self._is_group, found))
            above = parents[0] if parents else above
            found = [
                posixpath.join(parent, name)
                for parent in parents
                for name in self._children(parent)
                if name == part or fnmatchcase(name, part)
            ]
        is_pattern = re.search(r"[*?\[]", pattern)
        if not (found and is_pattern):
            problem = f"nothing matches {pattern!r}" if is_pattern else if_plain
            raise UsageError(
                f"--hdf5-group: in {self._file.name}, {problem}. "
                f"{'It' if above == '/' else repr(above)} has: {listed(self._children(above), 20)}."
            )
        found.sort(key=path_order)
        return self._only(list(filter(self._is_group, found)), found, _NOT_GROUPS) or found

    def _splits_in(self, path: str) -> list[str]:
        names = sorted(self._children(path))
        named = [posixpath.join(path, name) for name in sorted(of_folders_together(names))]
        splits = list(filter(self._is_group, named))
        if not splits or not (self._request.requires_splits or self._are_meant(splits)):
            return []
        inside = [posixpath.join(path, name) for name in names]
        if 2 * len(splits) < sum(map(self._is_group, inside)):
            return []
        return self._only(splits, inside, _NO_SPLITS)

    def _are_meant(self, splits: list[str]) -> bool:
        """One group named test is more likely part of a table, as is one in a column's name."""
        columns = self._request.columns
        patterns = separated([*columns.keep, *columns.drop], ())
        tops = {pattern.strip().partition("/")[0] for pattern in patterns if "/" in pattern}
        is_named = not tops.isdisjoint(map(posixpath.basename, splits))
        return len(splits) > 1 and not is_named and self._request.reading.hdf5_rows == "axis"

    def _only(self, kept: list[str], found: list[str], why: str) -> list[str]:
        others = sorted(set(found) - set(kept)) if kept else []
        if with_rows := list(filter(self._has_rows, others)):
            problem = f"{self._file.name}: it would be read without {listed(with_rows)}, {why}."
            refuse_unless(self._request.reading.allow, "skipped-data", problem)
        elif others:
            self.notices.append(Notice(_SINGLE, tuple(others)))
        return kept

    def _has_rows(self, path: str) -> bool:
        if isinstance(node := self.node(path), h5py.Group):
            walk = Walk(self._file, node)
            return any((each.size or 0) > 1 for _, each in walk) or bool(walk.frames or walk.broken)
        return isinstance(node, h5py.Dataset) and (node.size or 0) > 1


def flags_for_repeats(top: str, datasets: Iterable[str]) -> str:
    """Where most datasets lie in groups that are alike, the flags that read those in turn."""
    inside: dict[PurePosixPath, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    paths = [PurePosixPath(path) for path in datasets]
    for path in paths:
        for depth, name in enumerate(path.parts[:-1]):
            inside[PurePosixPath(*path.parts[:depth])][name].add("/".join(path.parts[depth + 1 :]))
    for parent in sorted(inside, key=lambda each: len(each.parts)):
        alike = max(_families(inside[parent]), key=len)
        if len(alike) > 1 and 2 * sum(len(inside[parent][name]) for name in alike) > len(paths):
            stem = re.sub(r"[\d*?\[].*", "", os.path.commonprefix(alike))  # noqa: RUF071
            pattern = posixpath.join(str(top / parent), f"{stem}*").lstrip("/")
            return f"--hdf5-group {shlex.quote(pattern)}"
    return ""


def _families(groups: dict[str, set[str]]) -> Iterator[list[str]]:
    """The names of groups that hold the same datasets, or that differ only in a number."""
    for key in (lambda name: frozenset(groups[name]), lambda name: re.sub(r"\d+", "0", name)):
        alike = defaultdict(list)
        for name in groups:
            alike[key(name)].append(name)
        yield from alike.values()
