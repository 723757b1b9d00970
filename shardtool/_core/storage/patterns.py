"""Globs. Those of Python and fsspec pass over a folder that they cannot list, and lose its rows."""

import posixpath
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from shardtool._core.storage.backend import Backend, Stat


def matches(backend: Backend, pattern: str) -> dict[str, Stat]:
    """As a shell would find them. `**` is any number of folders, and a last `/` wants folders."""
    first = backend.wildcard_in(pattern)
    start = pattern[: pattern.rfind("/", 0, first) + 1] if first >= 0 else pattern
    parts = [part for part in pattern[len(start) :].split("/") if part]
    if parts:
        found = dict(_matches(backend, start.rstrip("/") or start, parts))
    else:
        found = {pattern: stat} if (stat := backend.stat(pattern)) else {}
    return {path: stat for path, stat in found.items() if stat.is_folder or pattern[-1] != "/"}


def _matches(backend: Backend, folder: str, parts: Sequence[str]) -> Iterator[tuple[str, Stat]]:
    part, *rest = parts
    if part == "**":
        with_hidden = any(each.startswith(".") for each in rest)
        for path, stat in backend.descendants(folder, with_hidden):
            if _fits(path.split("/"), parts):
                yield posixpath.join(folder, path), stat
    elif backend.wildcard_in(part) >= 0:
        for name, stat in backend.entries_like(folder, part):
            if not _fits([name], [part]):
                continue
            if not rest:
                yield posixpath.join(folder, name), stat
            elif stat.is_folder:
                yield from _matches(backend, posixpath.join(folder, name), rest)
    elif rest:
        yield from _matches(backend, posixpath.join(folder, part), rest)
    elif found := backend.stat(path := posixpath.join(folder, part)):
        yield path, found


def _fits(names: Sequence[str], parts: Sequence[str]) -> bool:
    """A hidden name fits only a part that spells out its dot."""
    if not names or not parts:
        return not names and all(part == "**" for part in parts)
    is_visible = not names[0].startswith(".") or parts[0].startswith(".")
    if parts[0] == "**":
        return _fits(names, parts[1:]) or (is_visible and _fits(names[1:], parts))
    return is_visible and fnmatchcase(names[0], parts[0]) and _fits(names[1:], parts[1:])
