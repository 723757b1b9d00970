"""What one file holds, from its footer, or from a sample where it has none."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field, replace
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import schema_to_json
from shardtool._core.classes import mutable
from shardtool._core.errors import ShardtoolError, reading
from shardtool._core.notices import Notice, summarised
from shardtool._core.runtime.context import Context
from shardtool._core.words import MB
from shardtool._diagnose.refusals import despite_refusals
from shardtool._formats.header import Header
from shardtool._options.reading import Reading
from shardtool._sources import compression
from shardtool._sources.files import InputFile, identified
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.scan import scan_file, settle
from shardtool._sources.shards import ShardPiece

SAMPLE = MB


@mutable
class Described:
    file: InputFile
    rows: int | None = None
    is_estimate: bool = False
    schema: pa.Schema | None = None
    header: Header | None = None
    details: dict[str, Any] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # These stop a sound file from converting.
    unreadable: list[str] = field(default_factory=list)  # These are names of columns.
    refusals: list[str] = field(default_factory=list)  # --allow would lift these.
    sections: Sequence[Scanned] = ()
    split: str | None = None  # It has one only if all its rows are in it.
    error: str | None = None

    @property
    def has_splits(self) -> bool:
        return bool(self.split) or any(section.split for section in self.sections)

    def to_json(self, with_schema: bool) -> dict[str, Any]:
        found = {
            "path": self.file.name,
            "format": self.file.format or None,
            "rows": self.rows,
            "rows_estimated": self.is_estimate,
            "bytes": self.file.stat.size,
            "codec": self.file.compression or "none",
            **self.details,
            "notices": summarised((self.file.name, n) for n in self.notices) + self.obstacles,
        }
        if with_schema and self.schema is not None:
            found["schema"] = schema_to_json(self.schema)
        return found | ({"error": self.error} if self.error else {})


def describe(file: InputFile, how: Reading, is_sampled: bool, context: Context) -> Described:
    if is_sampled:  # A sample is taken in small reads, with none ahead.
        file = replace(file, read_ahead=SAMPLE // 16)
        context = replace(context, threads=1, memory=SAMPLE)
    described = Described(file)
    try:
        described.file = file = identified(file.copied(), how.input_format)
        with reading(file.name, file.kind.label):
            described.details = _storage_details(file)
        sample = SAMPLE if is_sampled else None
        request = Request(keep_rows=False, sample=sample, keeps_splits=True)
        despite_refusals(
            lambda how: _count(described, replace(request, reading=how), context),
            how,
            described.refusals,
        )
    except ShardtoolError as error:
        if "datasets" in described.details:  # The file is sound, but is not one table.
            described.obstacles.append(str(error))
        else:
            described.error = str(error)
    return described


def _storage_details(file: InputFile) -> dict[str, Any]:
    if file.format == "parquet" and file.stat.size:
        from shardtool._diagnose.parquet_sizes import describe_parquet

        return describe_parquet(file)
    if file.format == "hdf5" and file.stat.size:
        from shardtool._diagnose.hdf5_tree import describe_hdf5

        return describe_hdf5(file)
    return {}


def _count(described: Described, request: Request, context: Context) -> None:
    file, seen = described.file, []
    scanned = scan_file(
        file, replace(context, advance=lambda rows, size: seen.append(size)), request
    )
    settle([scanned], request)
    described.is_estimate = bool(scanned.too_heavy)
    described.rows, described.schema = scanned.rows, scanned.flat[0].schema
    described.details |= dict(scanned.details)
    described.notices, described.sections = scanned.notices, scanned.flat
    described.obstacles = list(scanned.unreadable.values())[:3]
    described.unreadable = list(scanned.unreadable)
    described.header = next((p.header for p in scanned.pieces if isinstance(p, ShardPiece)), None)
    if request.sample and sum(seen) >= request.sample:
        described.rows = max(scanned.rows, round(scanned.rows * _inflated_size(file) / sum(seen)))
        described.is_estimate = True


def _inflated_size(file: InputFile) -> float:
    if not file.compression:
        return file.stat.size
    with file.open(SAMPLE // 4) as raw:
        head, size = raw.read(SAMPLE // 4), 0
    with suppress(Exception):  # The sample ends in the middle of the stream.
        stream = compression.inflated(io.BytesIO(head), file.compression)
        while size < 500 * MB and (data := stream.read(1 << 14)):
            size += len(data)
    return file.stat.size * (size / len(head) or 3)
