"""What a Parquet file may hold that a dataset cannot. Each is refused unless it is allowed."""

import json
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.notices import Notice
from shardtool._core.risks import refuse_unless
from shardtool._core.words import listed
from shardtool._sources.arrow import categories
from shardtool._sources.parquet import calendars, pages
from shardtool._sources.parquet.footer import TIME, VARIANT
from shardtool._sources.parquet.leaves import unwrapped_int96
from shardtool._sources.parquet.reader import Reader

_ROWS_AT_ONCE = 1 << 16
_MOVED = (
    "Spark wrote it in its legacy calendar, so days before 1582-10-15 in {names} are read as the "
    "dates that Spark shows"
)


class Losses:
    def __init__(
        self, reader: Reader, file: str, names: Sequence[str], allowed: Container[str]
    ) -> None:
        self._reader, self._file, self._allowed = reader, file, allowed
        self._names = names
        self._leaves = {leaf: name for name in names for leaf in reader.leaves[name]}

    def _refuse(self, name: str, risk: str, problem: str) -> None:
        refuse_unless(self._allowed, risk, f"{self._file}, column {name!r}: {problem}")

    def _values(self, leaf: int, unit: str) -> Iterator[pa.Array]:
        file = self._reader.parquet(coerce_int96_timestamp_unit=unit).reader
        groups = range(len(self._reader.groups.rows))
        for batch in file.iter_batches(_ROWS_AT_ONCE, groups, [leaf], use_threads=False):
            yield pages.innermost(batch.column(0))

    def check_types(self) -> None:
        for leaf, annotation in self._reader.annotations:
            if (name := self._leaves.get(leaf)) is None:
                continue
            if annotation == VARIANT:
                self._refuse(
                    name,
                    "raw-values",
                    "it is a VARIANT, which would be read as its encoded bytes. Cast it to JSON in "
                    "the tool that wrote it, or --drop it.",
                )
            elif annotation == TIME and self._has_zone(leaf):
                self._refuse(
                    name,
                    "raw-values",
                    "its times of day are in UTC, and Arrow has no such type with a zone. They "
                    "would be read as plain times, on the clock of UTC.",
                )
        self._check_categories()

    def _has_zone(self, leaf: int) -> bool:
        """Arrow before 22, and Java's writers, mark every time of day as UTC and mean no zone."""
        writer = self._reader.metadata.created_by or ""
        arrow = re.match(r"parquet-cpp\S* version (\d+)", writer)
        marks_all = writer.startswith("parquet-mr") or (arrow and int(arrow[1]) < 22)
        stated = json.loads(self._reader.physical[leaf].logical_type.to_json())
        return stated["isAdjustedToUTC"] and not marks_all

    def _check_categories(self) -> None:
        """Each row group repeats the categories, so the first that has rows tells their order."""
        reader, of_pandas = self._reader, self._ordered_by_pandas()
        group = next((at for at, rows in enumerate(reader.groups.rows) if rows), None)
        for name in self._names if group is not None else ():
            kind, leaves = reader.stored_schema.field(name).type, list(reader.leaves[name])
            where = f"{self._file}, column {name!r}"
            if name in of_pandas or categories.has_ordered_categories(kind):
                file = reader.parquet(metadata=reader.metadata, read_dictionary=leaves).reader
                column = next(file.iter_batches(1, [group], leaves, use_threads=False)).column(0)
                if pa.types.is_dictionary(column.type):
                    categories.check_order(column.dictionary, where, self._allowed)
                else:
                    categories.check_column(column, where, self._allowed)

    def _ordered_by_pandas(self) -> set[str]:
        """fastparquet says so in pandas' metadata alone."""
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            metadata = self._reader.metadata
            if metadata.created_by.startswith("fastparquet"):
                columns = json.loads(metadata.metadata[b"pandas"])["columns"]
                return {each["name"] for each in columns if (each["metadata"] or {}).get("ordered")}
        return set()

    def int96_unit(self) -> str:
        """The one that holds every time. In nanoseconds, year 9999 wraps around in silence."""
        fine: dict[str, None] = {}
        far: dict[str, None] = {}
        for leaf, name in self._leaves.items():
            if self._reader.physical[leaf].physical_type != "INT96":
                continue
            for both in zip(self._values(leaf, "us"), self._values(leaf, "ns"), strict=True):
                micros, nanos = map(arrays.numbers, both)
                is_far = np.abs(micros) > 2**63 // 1000
                if is_far.any():
                    far[name] = None
                # Both sides wrap around alike, so far times show their nanoseconds too. A time
                # that overflowed in Spark has none, and only seems to.
                is_sound = arrays.numbers(unwrapped_int96(both[0])) == micros
                if (nanos != micros * 1000)[is_sound].any():
                    fine[name] = None
        if fine and far:
            refuse_unless(
                self._allowed,
                "rounding",
                f"{self._file} has times outside the years 1678 to 2262 in {listed(far)}, and "
                f"nanoseconds in {listed(fine)}. No unit holds both, so the nanoseconds would be "
                "dropped.",
            )
        return "ns" if fine and not far else "us"

    def check_calendar(self) -> list[Notice]:
        moved: dict[str, None] = {}
        is_in_utc = calendars.is_in_utc(self._reader.metadata)
        for leaf in filter(self._leaves.__contains__, self._reader.legacy_leaves):
            name = self._leaves[leaf]
            for values in self._values(leaf, "us"):
                if not is_in_utc and calendars.has_early_times(values):
                    self._refuse(
                        name,
                        "raw-values",
                        "Spark wrote times before 1900 in its legacy calendar, where the time of "
                        "day depends on the writer's zone. They may be off by minutes or hours. "
                        "Write them again with Spark's rebase modes set to CORRECTED.",
                    )
                if calendars.days_ahead(values).any():
                    moved[name] = None
        return [Notice(_MOVED, tuple(moved))] if moved else []
