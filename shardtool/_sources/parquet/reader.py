"""An open Parquet file, read in batches of a bounded decoded size."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import accumulate, chain, islice, product
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from shardtool._core.arrow import coded, periods
from shardtool._core.arrow.conform import nulls
from shardtool._core.arrow.schema import inner_types, is_nested, plain_type, true_type, walk
from shardtool._core.arrow.sizes import fixed_width
from shardtool._core.errors import DataError, Malformed
from shardtool._core.names import with_repeats_numbered
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.words import MB
from shardtool._rows.references import threads_for
from shardtool._sources.files import InputFile
from shardtool._sources.parquet import calendars, pages
from shardtool._sources.parquet.footer import read_footer, read_range
from shardtool._sources.parquet.leaves import Mend, interval_parts, mended, unwrapped_int96

_SMALL_READ = 1 << 16
_REMOTE_READ = 8 * MB
_MOST_HELD = 128 * MB
_PAGES_SEEN = 3  # So many pages of a remote column chunk are looked at before it is fetched.


class Reader:
    def __init__(self, file: InputFile, int96_unit: str = "us") -> None:
        self._file, self._int96_unit = file, int96_unit
        try:
            self.metadata, self._plain_metadata, self.groups, self.annotations = read_footer(
                file.place, file.stat, file.cache
            )
        except (ValueError, OSError):
            self._check_unchanged()
            raise
        self._open_files = ExitStack()
        self._local_file: tuple[list[int], pq.ParquetFile] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._open_files.close()

    def twin(self) -> "Reader":
        """For another thread. It opens the file again, and shares what was made of the footer."""
        other = Reader(self._file, self._int96_unit)
        other.schema, other.leaves, other.physical = self.schema, self.leaves, self.physical
        other._mends, other._text_leaves = self._mends, self._text_leaves
        other.stored_schema = self.stored_schema
        return other

    def _check_unchanged(self) -> None:
        """Pages carry their own checksums, so those of another file would pass for this one's."""
        file = self._file
        if not (file.is_copy or file.place.backend.has_content_stamps or file.is_unchanged()):
            raise DataError(f"{self._file.name} has changed since it was opened.")

    @cached_property
    def _source(self) -> Any:
        place = self._file.place
        self._check_unchanged()
        if place.is_local:
            return self._open_files.enter_context(
                pa.OSFile(place.path.encode(errors="surrogateescape"))
            )
        return self._open_files.enter_context(place.download(self._file.stat, self._file.cache))

    def fetching(self, groups: Sequence[int], names: Sequence[str], room: int) -> Iterator[int]:
        """The groups again. In a remote file, the next ones are fetched while one is read.

        `room` is the memory for that. A group that needs more is fetched as it is read.
        """
        if self._file.place.is_local:
            yield from groups
            return
        room = self._file.cache.capacity // 2 if self._file.cache else min(room, _MOST_HELD)
        runs = self._runs(groups, [leaf for name in names for leaf in self.leaves[name]], room)
        due: list[int] = []
        for run, spans in runs:
            self._source.expect(spans)
            yield from due
            due = run
        yield from due

    def _runs(
        self, groups: Sequence[int], leaves: list[int], room: int
    ) -> Iterator[tuple[list[int], list[tuple[int, int]]]]:
        """Small groups lie close together, so that one request can fetch several."""
        run, spans, size = [], [], 0
        for group in groups:
            own = self.groups.spans(group, leaves)
            stored = sum(stop - start for start, stop in own)
            run.append(group)
            spans += own if 2 * stored <= room else []
            if (size := size + stored) >= min(_REMOTE_READ, room // 8) or group == groups[-1]:
                yield run, spans
                run, spans, size = [], [], 0

    def parquet(self, buffer_size: int = _SMALL_READ, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(
            self._source,
            pre_buffer=False,  # Buffering would load a whole row group.
            buffer_size=buffer_size,
            page_checksum_verification=True,
            **{
                "metadata": self._plain_metadata,
                "coerce_int96_timestamp_unit": self._int96_unit,
                **options,
            },
        )

    @cached_property
    def stored_schema(self) -> pa.Schema:
        schema = self.parquet(metadata=self.metadata).schema_arrow
        names = with_repeats_numbered(schema.names)
        fields = [field.with_name(name) for field, name in zip(schema, names, strict=True)]
        return pa.schema(fields, schema.metadata)

    @cached_property
    def schema(self) -> pa.Schema:
        """With the types that mending gives."""
        fields = list(self.stored_schema)
        for position, field in enumerate(fields):
            if self._needs_mending(field.name):
                with suppress(ValueError):  # Such a column is reported as unreadable later.
                    nothing = nulls(0, plain_type(true_type(field.type)))
                    kind = mended(nothing, self.leaves[field.name], self._mends).type
                    if kind != nothing.type:
                        fields[position] = pa.field(field.name, kind, field.nullable)
        return pa.schema(fields, self.stored_schema.metadata)

    @cached_property
    def _mends(self) -> dict[int, list[Mend]]:
        """By physical column."""
        mends = defaultdict[int, list[Mend]](list)
        for leaf, column in enumerate(self.physical):
            if column.physical_type == "INT96" and self._int96_unit == "us":
                mends[leaf].append(unwrapped_int96)
            elif column.converted_type == "INTERVAL":
                mends[leaf].append(interval_parts)
        for leaf in self.legacy_leaves:
            mends[leaf].append(calendars.rebased)
        for field in self.stored_schema:
            if frequency := periods.frequency_of(field):
                (leaf,) = self.leaves[field.name]
                mends[leaf].append(partial(periods.starts, frequency=frequency))
        return dict(mends)

    def _needs_mending(self, name: str) -> bool:
        return bool(self._mends) and any(leaf in self._mends for leaf in self.leaves[name])

    @cached_property
    def leaves(self) -> dict[str, range]:
        """The physical columns that make up each column."""
        counts = [
            sum(not inner_types(kind) for kind in walk(plain_type(field.type)))
            if is_nested(field.type) or hasattr(field.type, "storage_type")
            else 1
            for field in self.stored_schema
        ]
        edges = [0, *accumulate(counts)]
        if edges[-1] != self.metadata.num_columns:
            raise Malformed("its schema and its columns do not match")
        return dict(zip(self.stored_schema.names, map(range, edges, edges[1:]), strict=True))

    @cached_property
    def physical(self) -> list[pq.ColumnSchema]:
        # metadata.schema makes a cycle, which keeps every footer until the collector runs.
        return list(pq.ParquetSchema(self.metadata))

    def read_range(self, start: int, stop: int) -> bytes:
        return read_range(self._source, start, stop)

    def cost(self, group: int, name: str, is_fetched: bool = False) -> pages.Cost:
        """Until a remote group is fetched, its first pages stand for all: each costs a request."""
        read, most = self.read_range, None
        if not (self._file.place.is_local or is_fetched):
            read, most = self._file.read_range, _PAGES_SEEN
        costs = [
            pages.cost_of(read, self.groups.chunk(group, leaf), self.physical[leaf], most)
            for leaf in self.leaves[name]
        ]
        held, known, bound = map(sum, zip(*costs, strict=True))
        return pages.Cost(held, known, 0 if self._is_even(name) else bound)

    def costs(self, groups: Sequence[int], names: Sequence[str]) -> Iterator[list[pages.Cost]]:
        pairs = list(product(groups, names))
        threads = min(len(pairs), threads_for([self._file.place])) if self.leaves else 1
        found = ordered_map(lambda pair: self.cost(*pair), pairs, threads)
        return (list(islice(found, len(names))) for _ in groups)

    def _is_even(self, name: str) -> bool:
        """Whether it is a list of so many numbers in every row."""
        kind = self.schema.field(name).type
        is_fixed = hasattr(getattr(kind, "storage_type", kind), "list_size")
        return is_fixed and pa.types.is_primitive(kind.value_type)

    def decoded_size(self, group: int, names: Sequence[str]) -> int:
        """Roughly, from the footer alone."""
        size = 0
        for leaf in (leaf for name in names for leaf in self.leaves.get(name, ())):
            chunk, width = self.groups.chunk(group, leaf), pages.value_width(self.physical[leaf])
            size += chunk.values * (width or 4) + (0 if width else max(chunk.size, chunk.text_size))
        return size

    def weight(self, group: int, names: Sequence[str]) -> pages.Weight:
        weight = pages.Weight()
        for leaf, name in {leaf: each for each in names for leaf in self.leaves[each]}.items():
            pages.weigh(
                weight,
                self.physical[leaf],
                self.groups.chunk(group, leaf),
                self.groups.rows[group],
                self.read_range,
                self._is_even(name),
            )
        # A null tensor is stored as nothing, and takes as much memory as any other.
        types = (plain_type(self.schema.field(name).type) for name in names)
        weight.usual = max(weight.usual, sum(map(fixed_width, filter(is_nested, types))))
        return weight

    def batches(
        self, group: int, names: Sequence[str], sizes: Iterator[int], buffers: int
    ) -> Iterator[pa.RecordBatch]:
        names = sorted(names, key=lambda name: self.leaves[name].start)
        leaves = [leaf for name in names for leaf in self.leaves[name]]
        shared = min(_REMOTE_READ, max(_SMALL_READ, buffers // len(leaves)))
        to_mend = [at for at, name in enumerate(names) if self._needs_mending(name)]
        sizes = chain([first_size := next(sizes)], sizes)
        file, repeating = self._opened_for(group, names, first_size, shared)
        for batch in _in_sizes(file.reader, group, leaves, sizes):
            batch.validate(full=True)  # This finds strings that are not UTF-8, among other faults.
            for position in repeating:
                batch = batch.set_column(position, names[position], coded.decoded(batch[position]))
            for position in to_mend:
                column = mended(batch[position], self.leaves[names[position]], self._mends)
                batch = batch.set_column(position, names[position], column)
            yield batch if batch.schema.names == names else batch.rename_columns(names)

    def _opened_for(
        self, group: int, names: list[str], batch_rows: int, buffer_size: int
    ) -> tuple[pq.ParquetFile, list[int]]:
        """The file, and the positions of the columns that it gives as dictionaries."""
        # In a remote store, each page's header may cost a request.
        if not self._file.place.is_local:
            return self.parquet(buffer_size), []
        repeating = {
            position: leaf
            for position, name in enumerate(names)
            if (leaf := self._text_leaves.get(name)) is not None
            and pages.has_small_dictionary(
                self.read_range, self.groups.chunk(group, leaf), batch_rows
            )
        }
        leaves = list(repeating.values())
        if self._local_file is None or self._local_file[0] != leaves:
            self._local_file = leaves, self.parquet(read_dictionary=leaves)
        return self._local_file[1], list(repeating)

    @cached_property
    def _text_leaves(self) -> dict[str, int]:
        return {
            field.name: self.leaves[field.name].start
            for field in self.schema
            if not hasattr(field.type, "storage_type")
            and plain_type(field.type) in (pa.string(), pa.binary())
        }

    @cached_property
    def legacy_leaves(self) -> list[int]:
        return calendars.legacy_leaves(self.metadata, self.physical)


def _in_sizes(
    reader: Any, group: int, leaves: list[int], sizes: Iterator[int]
) -> Iterator[pa.RecordBatch]:
    for batch in reader.iter_batches(next(sizes), [group], leaves, use_threads=False):
        yield batch
        reader.set_batch_size(next(sizes))
