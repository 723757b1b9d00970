"""Knowing the shards of our own datasets among the files that a search meets."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from shardtool._core.errors import DataError
from shardtool._core.storage import Place, Stat
from shardtool._dataset import hive
from shardtool._dataset.file_names import SHARD_NAME, is_shard_path
from shardtool._dataset.intent import files_in_transit
from shardtool._dataset.manifest import Manifest, read_manifest
from shardtool._dataset.shards import header_of, is_our_shard
from shardtool._sources.discovery.paths import relative_to
from shardtool._sources.files import InputFile
from shardtool._sources.registry import format_by_name


class Manifests:
    """Those above the shards that were named or matched. Each is read once."""

    def __init__(self) -> None:
        self._by_folder: dict[Place, Manifest | None] = {}
        self._listed: dict[Place, dict[str, tuple[Manifest, int]]] = {}
        self._in_transit = cache(files_in_transit)

    @property
    def rewritten(self) -> set[Place]:
        """The datasets in which an update has replaced or removed a shard."""
        return {top for top, found in self._by_folder.items() if found and found.retired_rows}

    def listed_in(self, folder: Place) -> dict[str, tuple[Manifest, int]]:
        """By name, the shards that a manifest lists in this folder."""
        return self._listed.get(folder, {}) if self._dataset_around(folder) else {}

    def is_in_transit(self, place: Place) -> bool:
        top = self._dataset_around(place.parent)
        return top is not None and relative_to(place, top) in self._in_transit(top)

    def _dataset_around(self, folder: Place) -> Place | None:
        for top in _above_partitions(folder):
            if top not in self._by_folder:
                self._read(top)
            if self._by_folder[top]:
                return top
        return None

    def _read(self, top: Place) -> None:
        manifest = self._by_folder[top] = read_manifest(top)
        if manifest:
            for number, shard in enumerate(manifest.shards):
                place = top / shard.path
                self._listed.setdefault(place.parent, {})[place.name] = manifest, number


def as_shard(file: InputFile, manifest: Manifest, number: int) -> InputFile:
    """With all that its manifest says of it. Raises DataError."""
    shard = manifest.shards[number]
    if file.stat.size != shard.bytes:
        raise DataError(
            f"{file.name} is damaged: it has {file.stat.size:,} bytes, and its manifest says "
            f"{shard.bytes:,}. `shardtool verify` checks the other shards."
        )
    is_gzip = manifest.format != "parquet" and manifest.compression == "gzip"
    own = dict(hive.pairs_in(shard.partition))
    return replace(
        file,
        format=manifest.format,
        compression="gzip" if is_gzip else None,
        shard=shard,
        header=header_of(shard, manifest),
        partition=tuple((dict(file.partition) | own).items()),
        in_folders=tuple(manifest.only_in_folders) if own else (),
    )


def stray_files(manifest: Manifest, children: dict[str, Stat]) -> list[str]:
    """Files that look like a part of the dataset in whose folder they lie, and are not."""
    return [
        name
        for name in sorted(children.keys() - {shard.path for shard in manifest.shards})
        if (is_shard_path(name) or format_by_name(name) == manifest.format)
        and not children[name].is_folder
    ]


def _above_partitions(folder: Place) -> Iterator[Place]:
    """The folders that may hold the manifest for the shards in this one."""
    yield folder
    while hive.FOLDER_NAME.fullmatch(folder.name):
        yield (folder := folder.parent)


def first_shard(children: dict[str, Stat]) -> str | None:
    return min(filter(SHARD_NAME.fullmatch, children), default=None)


def holds_our_shard(folder: Place, children: dict[str, Stat]) -> bool:
    name = first_shard(children)
    return name is not None and is_our_shard(folder / name, children[name])
