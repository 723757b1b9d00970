"""Where a file lies below the input that holds it, and the Hive columns on the way."""

import posixpath
from dataclasses import replace

from shardtool._core.storage import Place, Stat
from shardtool._dataset.hive import pairs_in
from shardtool._sources.files import InputFile


def common_folder(files: list[Place]) -> Place:
    common = posixpath.commonpath(["/" + place.parent.path.lstrip("/") for place in files])
    return replace(files[0], path=common if files[0].path.startswith("/") else common[1:])


def relative_to(place: Place, root: Place) -> str:
    return place.path.removeprefix(root.path).lstrip("/")


def file_below(root: Place | None, place: Place, found: Stat) -> InputFile:
    relative = relative_to(place, root) if root else ""
    partition = tuple(pairs_in(place.parent.path[len(root.path) :])) if root else ()
    return InputFile(str(place), place, found, partition=partition, relative=relative)


def with_relative_paths(files: list[InputFile]) -> list[InputFile]:
    """Files that were named one by one are told apart from the folder that holds them all."""

    def was_named(file: InputFile) -> bool:
        return not (file.relative or file.listing or file.spool)

    if not (named := [file.place for file in files if was_named(file)]):
        return files
    root = common_folder(named)
    return [replace(f, relative=relative_to(f.place, root)) if was_named(f) else f for f in files]
