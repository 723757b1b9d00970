"""Paths as users give them."""

import glob
import os
import re
from collections.abc import Iterable

Paths = str | os.PathLike | Iterable[str | os.PathLike]


def as_paths(paths: Paths) -> list[str]:
    return [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def from_anywhere(path: str | os.PathLike) -> str:
    """The same path or pattern, for a process with another working folder."""
    path = os.path.expanduser(path)
    if path == "-" or re.match(r"[\w+.:-]+://", path):
        return path
    is_pattern = re.search(r"[*?\[]", path) and not os.path.exists(path)
    return os.path.join(glob.escape(os.getcwd()) if is_pattern else os.getcwd(), path)
