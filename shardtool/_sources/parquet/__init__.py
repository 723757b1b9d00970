"""Parquet files, read in place unless a row group is too wide or too long for that."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, cycle, repeat

import pyarrow as pa

from shardtool._core.arrow.conform import conform_batch
from shardtool._core.arrow.schema import plain_schema, walk
from shardtool._core.classes import mutable
from shardtool._core.errors import DataError, Malformed
from shardtool._core.memory import (
    LEAST_WORKING,
    ORDINARY_READER,
    PARQUET_FOOTER_COPIES,
    PARQUET_PAGE_COPIES,
)
from shardtool._core.names import check_column_count
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.runtime.sharing import shared
from shardtool._formats.parquet import header_in
from shardtool._rows.piece import Piece, trimmed
from shardtool._rows.staged import Staged, Strips, serialize, stage
from shardtool._sources.arrow.batches import check_has_columns, describe
from shardtool._sources.arrow.range_index import range_index_of, settle
from shardtool._sources.files import InputFile
from shardtool._sources.parquet.losses import Losses
from shardtool._sources.parquet.pages import Cost
from shardtool._sources.parquet.reader import Reader
from shardtool._sources.parquet.tensors import batches_of
from shardtool._sources.reader import Request, Scanned

__all__ = ["scan", "settle"]

_MANY_ITEMS = 1_000_000
_MANY_COLUMNS = 100
_NUMBERED = "repeated column names were numbered: {names}"


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    if file.header and request.trust_manifest:
        whole = RowGroups(file, rows=file.header.rows, size=file.stat.size)
        return Scanned(file, file.header.schema, [whole])
    with Reader(file) as reader:
        check_column_count(len(reader.schema), file.name)
        scanned, unit = Scanned(file, reader.schema, []), "us"
        describe(scanned, reader.schema)
        chosen = request.chosen(reader.schema.names) - scanned.unreadable.keys()
        names = shared(tuple(name for name in reader.schema.names if name in chosen))
        losses = Losses(reader, file.name, names, request.reading.allow)
        losses.check_types()
        if request.keep_rows:
            scanned.notices += losses.check_calendar()
            unit = losses.int96_unit()
        if unit != "us":
            with Reader(file, unit) as finer:
                describe(scanned, finer.schema)
        _settle_schema(scanned, reader)
        index = range_index_of(reader.schema, rows := sum(reader.groups.rows))
        if len(reader.schema) or (index and index.name):
            scanned.findings = index
            scanned.pieces = list(_pieces(file, reader, names, unit, request))
        else:
            check_has_columns(file.name, rows, request.reading.allow)
    return scanned


def _settle_schema(scanned: Scanned, reader: Reader) -> None:
    header = header_in(reader.metadata)
    # Other tools copy a footer's keys into files of their own, with other rows and columns.
    if header and (header.rows, header.schema.names) == (
        sum(reader.groups.rows),
        reader.schema.names,
    ):
        stored = zip(header.schema.types, reader.schema.types, strict=True)
        if all(_is_stored_as(true, found) for true, found in stored):
            scanned.schema = header.schema
            return
    pairs = zip(reader.schema.names, reader.parquet().schema_arrow.names, strict=True)
    if numbered := tuple(new for new, old in pairs if new != old):
        scanned.notices.append(Notice(_NUMBERED, numbered))


def _is_stored_as(true: pa.DataType, found: pa.DataType) -> bool:
    """Parquet lacks a few of Arrow's types, such as times in seconds, and stores near ones."""
    plain = (plain_schema(pa.schema([("", kind)]))[0].type for kind in (true, found))
    return all(
        one.id == other.id or pa.types.is_temporal(one)
        for one, other in zip(*map(walk, plain), strict=False)
    )


def _pieces(
    file: InputFile, reader: Reader, names: tuple[str, ...], unit: str, request: Request
) -> Iterator["RowGroups"]:
    """Runs of ordinary row groups, and each large one alone so that it can be staged alone."""
    run = None
    footer = PARQUET_FOOTER_COPIES * reader.metadata.serialized_size
    share = len(names) / max(1, len(reader.schema))
    starts = accumulate(reader.groups.rows, initial=0)
    counts = [
        rows
        for rows, start in zip(reader.groups.rows, starts, strict=False)
        if request.limit is None or start < request.limit
    ]
    large = [
        g for g, rows in enumerate(counts) if rows and request.keep_rows and _is_large(reader, g)
    ]
    all_costs = dict(zip(large, map(_figures, reader.costs(large, names)), strict=True))
    for group, rows in enumerate(counts):
        encoded = reader.groups.size(group)
        size = int(max(encoded * share, rows * 4 * len(names)))
        if group not in all_costs:
            if run is None:
                run = RowGroups(file, range(group, group), unit, names)
                yield run
            run.rows, run.size = run.rows + rows, run.size + size
            run.groups = range(run.groups.start, group + 1)
            run.memory = run.staging_memory = run.staged_memory = max(
                run.memory, footer + 2 * encoded
            )
        else:
            piece, run = RowGroups(file, range(group, group + 1), unit, names), None
            piece.rows, piece.size, piece.seek_cost = rows, size, size
            total, most_held = all_costs[group]
            piece.memory, piece.staging_memory = footer + total.held, footer + most_held
            piece.heaviest_row, piece.heaviest_bound = total.heaviest_row, total.heaviest_bound
            yield piece


def _is_large(reader: Reader, group: int) -> bool:
    """Any other is counted as held whole, both as stored and as encoded."""
    items = reader.groups.values(group) - reader.groups.rows[group]
    return not 0 < 2 * reader.groups.size(group) <= ORDINARY_READER or items >= _MANY_ITEMS


def _figures(costs: list[Cost]) -> tuple[Cost, int]:
    """Of all columns together, and the most that one holds."""
    return Cost(*map(sum, zip(Cost(0), *costs, strict=True))), max(
        (c.held for c in costs), default=0
    )


@mutable(slots=True)
class RowGroups(Piece):
    file: InputFile
    groups: range = range(2**31)
    int96_unit: str = "us"
    names: tuple[str, ...] = ()  # Only these columns are staged.

    def _edges(self, reader: Reader) -> list[int]:
        edges = [0, *accumulate(reader.groups.rows[self.groups.start : self.groups.stop])]
        if edges[-1] != self.rows:
            raise DataError(f"{self.file.name} has {edges[-1]:,} rows where {self.rows:,} were.")
        return edges

    def seek_points(self) -> Sequence[int]:
        return sorted(set(self._edges(Reader(self.file))) - {self.rows})

    def row_bytes_by_seek_point(self, wanted: pa.Schema) -> Sequence[float]:
        reader = Reader(self.file)
        counts = zip(self.groups, reader.groups.rows[self.groups.start :], strict=False)
        with reader:
            return [reader.decoded_size(g, wanted.names) / rows for g, rows in counts if rows]

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        with Reader(self.file, self.int96_unit) as reader:
            edges = self._edges(reader)
            wanted_rows = {
                group: (max(0, start - first), count)
                for group, first, end in zip(self.groups, edges, edges[1:], strict=False)
                if (count := min(stop, end) - max(start, first)) > 0
            }
            # For the first few rows of a large group, its first pages are enough.
            is_glance = self.seek_cost > ORDINARY_READER and stop < self.rows // 4
            groups = list(wanted_rows)
            for group in (
                groups if is_glance else self._fetched(reader, groups, wanted.names, context)
            ):
                skip, count = wanted_rows[group]
                sizes = _batch_sizes(reader, group, wanted.names, context)
                sizes = map(min, sizes, repeat(skip + count))
                batches = batches_of(
                    reader, self.file, group, wanted.names, sizes, context.buffer_bytes
                )
                yield from trimmed(batches, skip, count)

    def _fetched(
        self, reader: Reader, groups: list[int], names: Sequence[str], context: Context
    ) -> Iterator[int]:
        for group in reader.fetching(groups, names, context.buffer_bytes):
            if self.seek_cost and not self.file.place.is_local:
                held = sum(reader.cost(group, name, is_fetched=True).held for name in names)
                self._check_pages(held, self.memory, context)
            yield group

    def _check_pages(self, held: int, declared: int, context: Context) -> None:
        """The scan saw only the first pages of a large remote group. A later one may not fit."""
        if held > declared + ORDINARY_READER:
            where = f"A page in row group {self.groups[0] + 1:,} of {self.file.name}"
            context.check_row(held // PARQUET_PAGE_COPIES, where, held + LEAST_WORKING)

    def staged(self, context: Context) -> Piece:
        if len(self.groups) > 1 or not self.names:
            return self
        group = self.groups[0]
        with Reader(self.file, self.int96_unit) as reader:
            if self.file.cache:  # The strips will take their columns from the cache.
                next(reader.fetching([group], self.names, 0))
            # Strips are read back side by side, so a batch of all columns sets the size of each.
            sizes, rows = [], 0
            for size in _batch_sizes(reader, group, self.names, context):
                sizes.append(size)
                if (rows := rows + size) >= self.rows:
                    break
            held = {name: reader.cost(group, name, is_fetched=True).held for name in self.names}
            self._check_pages(max(held.values()), self.staging_memory, context)

        def stage_strip(names: list[str]) -> Staged:
            with reader.twin() as own:
                batches = own.batches(group, names, cycle(sizes), context.buffer_bytes)
                plain = _in_plain_types(batches)
                strip = stage(map(serialize, plain), context)
            if strip.rows != self.rows:
                raise Malformed(f"expected {self.rows:,} rows, and found {strip.rows:,}")
            context.advance(0, self.size * len(names) // len(held))
            return strip

        def cost(names: list[str]) -> int:
            return sum(map(held.__getitem__, names))

        strips, room = _strips(held, context.strip_bytes), context.reader_bytes
        return Strips(list(ordered_map(stage_strip, strips, context.threads, cost, room)))


def _in_plain_types(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    plain = None
    for batch in batches:
        plain = plain or plain_schema(batch.schema)
        yield conform_batch(batch, plain)


def _batch_sizes(
    reader: Reader, group: int, names: Sequence[str], context: Context
) -> Iterator[int]:
    size = context.large_batch_bytes if len(names) >= _MANY_COLUMNS else context.batch_bytes
    return reader.weight(group, names).batch_sizes(size, context.worst_batch_bytes)


def _strips(held: dict[str, int], room: int) -> Iterator[list[str]]:
    strip: list[str] = []
    used = 0
    for name, size in held.items():
        if strip and used + size > room:
            yield strip
            strip, used = [], 0
        strip.append(name)
        used += size
    yield strip
