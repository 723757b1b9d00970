"""Where a file lies below the input that holds it, and the Hive columns on the way."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

from shardtool._core.storage import Place, Stat
from shardtool._sources.files import InputFile

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def common_folder(files: list[Place]) -> Place:
    common = posixpath.commonpath(["/" + place.parent.path.lstrip("/") for place in files])
    return replace(files[0], path=common if files[0].path.startswith("/") else common[1:])


def relative_to(place: Place, root: Place) -> str:
    return place.path.removeprefix(root.path).lstrip("/")


def file_below(root: Place | None, place: Place, found: Stat) -> InputFile:
    partition, relative = tuple(_partition(place, root)), relative_to(place, root) if root else ""
    return InputFile(str(place), place, found, partition=partition, relative=relative)


def _partition(place: Place, root: Place | None) -> Iterator[tuple[str, str | None]]:
    for part in place.parent.path[len(root.path) :].split("/") if root else ():
        key, equals, value = part.partition("=")
        if key and equals:
            yield unquote(key), None if value == _HIVE_NULL else unquote(value)
