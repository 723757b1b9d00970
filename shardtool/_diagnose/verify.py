"""Checking a dataset against its manifest."""

from typing import Any

from shardtool._core.errors import DataError, ShardtoolError, StorageError
from shardtool._core.runtime.context import Reporter
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place, Stat
from shardtool._core.words import listed
from shardtool._dataset.digests import digest_of
from shardtool._dataset.file_names import MANIFEST
from shardtool._dataset.hive import with_partitions
from shardtool._dataset.intent import files_in_transit
from shardtool._dataset.manifest import Manifest, Shard, SideFile, read_manifest
from shardtool._dataset.shards import header_of
from shardtool._formats.stream import parse_index
from shardtool._sources.discovery.datasets import stray_files
from shardtool._sources.files import InputFile, identified
from shardtool._sources.shards import embedded_header


def verify(folder: Place, threads: int, reporter: Reporter) -> dict[str, Any]:
    folder = folder.parent if folder.name == MANIFEST else folder
    manifest = read_manifest(folder)
    if manifest is None:
        if folder.stat() is None:
            raise StorageError(f"{folder}: no such folder.")
        raise DataError(f"{folder} has no {MANIFEST}, so it is an unfinished dataset, or none.")
    children = with_partitions(folder)
    reporter.step("Verifying", size=sum(each.bytes for each in manifest.files))

    def check(shard: Shard | SideFile) -> tuple[str, str] | None:
        fault = _fault(folder / shard.path, children.get(shard.path), shard, manifest)
        reporter.advance(0, shard.bytes)
        return fault

    faults = dict(
        zip(
            (each.path for each in manifest.files),
            ordered_map(check, manifest.files, threads),
            strict=True,
        )
    )
    for name in stray_files(manifest, children):
        faults[name] = "stray", "the manifest does not list it, but a glob would read it"
    listed_shards = {shard.path for shard in manifest.shards}
    if in_transit := faults.keys() & files_in_transit(folder) - listed_shards:
        reporter.notice(
            f"A change to the dataset is under way or was cut off, so {listed(sorted(in_transit))} "
            "may not match the manifest. The next job that writes here finishes it."
        )
        faults |= dict.fromkeys(in_transit)
    problems = [{"path": name, "problem": f[0], "detail": f[1]} for name, f in faults.items() if f]
    return {
        "path": str(folder),
        "ok": not problems,
        "format": manifest.format,
        "shards": len(manifest.shards),
        "rows": manifest.rows,
        "problems": problems,
    }


def _fault(
    place: Place, found: Stat | None, shard: Shard | SideFile, manifest: Manifest
) -> tuple[str, str] | None:
    if found is None:
        return "missing", "the manifest lists it, but it is not there"
    if found.size != shard.bytes:
        kind = "cut" if found.size < shard.bytes else "changed"
        return kind, f"it has {found.size:,} bytes, and the manifest says {shard.bytes:,}"
    try:
        if digest_of(place, found.size) != shard.sha256:
            return "changed", "its SHA-256 checksum is not the manifest's"
        if isinstance(shard, SideFile):
            return None
        header = embedded_header(identified(InputFile(str(place), place, found), manifest.format))
    except ShardtoolError as error:
        return "unreadable", str(error)
    # The bytes are as written, so what remains to doubt is the manifest.
    rows = header.rows if header else int(parse_index(shard.blocks)[:, 0].sum())
    if rows != shard.rows:
        return "changed", f"it has {rows:,} rows, and the manifest says {shard.rows:,}"
    in_folders = manifest.only_in_folders if shard.partition else []
    stored = [field for field in header_of(shard, manifest).schema if field.name not in in_folders]
    if header and list(header.schema) != stored:
        return "changed", "its schema is not the manifest's"
    return None
