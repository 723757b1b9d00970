"""An opened input that pickles as its name alone, and opens itself again where it lands."""

import hashlib
import os
from functools import cached_property, reduce
from typing import Any, NamedTuple

import pyarrow as pa

from shardtool._core.arrow.meanings import classes_in
from shardtool._core.arrow.windows import Window, columns_with_nulls
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.names import unknown
from shardtool._core.runtime.context import Context, Log
from shardtool._core.runtime.machine import budget_from
from shardtool._core.storage import REQUESTS_AT_ONCE, Place
from shardtool._core.storage.paths import Paths, as_paths, from_anywhere
from shardtool._core.storage.scratch import Scratch
from shardtool._dataset.manifest import Manifest
from shardtool._dataset.side_tables import read_vocabulary
from shardtool._formats.header import Header
from shardtool._loaders.reading import Reader
from shardtool._loaders.subset import Draw, Drawn, DrawnUnits
from shardtool._loaders.units import InPlace, Measured, Units
from shardtool._options.declare import Given
from shardtool._options.values import Names, as_names
from shardtool._rows.materialise import InTurn, restaged
from shardtool._rows.rows import Rows
from shardtool._sources.scan import is_read_in_place
from shardtool._sources.shards import ShardPiece


class Mark(NamedTuple):
    """Tells a dataset from one that replaced it, and from what was appended to it since."""

    rows: int
    digest: str
    appends: tuple[int, ...]  # of each dataset among the inputs, if any has one


@frozen
class _Address:
    paths: list[str]
    split: str | None
    columns: tuple[str, ...]
    max_memory: int | str | None
    scratch: str | None
    options: Given


@frozen
class _Opened:
    rows: Rows
    units: Units
    reads_at_once: int
    context: Context
    nulls: list[str] | None
    mark: Mark
    classes: dict[str, list[str]]
    dataset: tuple[Place, Manifest] | None  # where it is one dataset, or a split of one


class Handle:
    def __init__(
        self, address: _Address, mark: Mark | None = None, draws: tuple[Draw, ...] = ()
    ) -> None:
        self._address, self._mark, self._draws = address, mark, draws

    @classmethod
    def opened(
        cls,
        paths: Paths,
        split: str | None,
        columns: Names,
        max_memory: int | str | None,
        scratch: str | os.PathLike | None,
        options: Given,
    ) -> "Handle":
        found = list(map(from_anywhere, as_paths(paths)))
        folder = None if scratch is None else os.path.abspath(scratch)
        handle = cls(_Address(found, split, as_names(columns), max_memory, folder, options))
        handle._mark = handle._opened.mark
        return handle

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self._address, self._mark, self._draws)

    def part(self, draw: Draw) -> "Handle":
        part = Handle(self._address, self._mark, (*self._draws, draw))
        part._opened = self._opened
        return part

    @property
    def name(self) -> str:
        address = self._address
        split = f" ({address.split})" if address.split else ""
        return f"{Place.parse(address.paths[0])}{split}"

    @property
    def mark(self) -> tuple[Any, ...]:
        return self._mark, self._address.split, self._draws

    @cached_property
    def _opened(self) -> _Opened:
        address = self._address
        scratch = Scratch(Place(address.scratch) if address.scratch else None)
        context = Context.of(budget_from(address.max_memory), scratch)
        as_of = self._mark.appends if self._mark else None
        reader = Reader(
            address.paths, address.options, context, address.columns, address.split, as_of=as_of
        )
        inputs, source = reader.inputs, reader.scan()
        manifests = list(inputs.datasets.values())
        marks = [f.shard.sha256 if f.shard else f.stat.stamp for f in inputs.files]
        appends = tuple(manifest.appends for manifest in manifests)
        digest = hashlib.sha256(repr(marks).encode()).hexdigest()[:16]
        mark = Mark(len(source.rows), digest, appends * any(appends))
        if self._mark not in (None, mark):
            raise DataError(f"{inputs.roots[0]} has changed since it was opened.")
        for notice in source.notices if self._mark is None else ():
            Log().notice(notice)
        is_one_dataset = len(manifests) == 1 and all(file.shard for file in inputs.files)
        rows = restaged(
            source.rows, lambda piece: piece.memory > context.reader_bytes, InTurn(context)
        )
        nulls = manifests[0].nulls if is_one_dataset else None
        dataset = next(iter(inputs.datasets.items())) if is_one_dataset else None
        classes, rows = (
            classes_in(reader.columns_of(source).output_meanings),
            reader.prepared(rows, Log()),
        )
        at_once = 1 if all(file.place.is_local for file in inputs.files) else REQUESTS_AT_ONCE
        units: Units = InPlace(source.rows, at_once)
        if reader.embedded or not all(map(is_read_in_place, inputs.files)):
            units = Measured(rows, context, reader.embedded, reader.embedded_bytes)
        return _Opened(rows, units, at_once, context, nulls, mark, classes, dataset)

    @cached_property
    def rows(self) -> Rows:
        return reduce(Drawn.rows_of, self._draws, self._opened.rows)

    @cached_property
    def units(self) -> Units:
        return reduce(DrawnUnits, self._draws, self._opened.units)

    @property
    def reads_at_once(self) -> int:
        return self._opened.reads_at_once

    def meaning_of(self, column: str) -> object:
        """Of its integers, where they stand for classes or for the entries of a vocabulary."""
        fitted = self.manifest.fitted if self.manifest else {}
        return fitted.get(column, {}).get("file") or tuple(self.classes.get(column, ())) or None

    @property
    def classes(self) -> dict[str, list[str]]:
        return self._opened.classes

    @property
    def manifest(self) -> Manifest | None:
        return self._opened.dataset[1] if self._opened.dataset else None

    def vocabulary(self, column: str) -> pa.Array:
        fitted = self.manifest.fitted if self.manifest else {}
        known = [name for name, entry in fitted.items() if "file" in entry]
        if not self._opened.dataset or column not in known:
            raise unknown(column, known, "vocabulary()", "categorified column")
        return pa.concat_arrays(
            [batch.column(0) for batch in read_vocabulary(*self._opened.dataset, column)]
        )

    @property
    def context(self) -> Context:
        return self._opened.context

    @cached_property
    def nulls(self) -> frozenset[str]:
        """The columns that hold a null. Without a manifest, finding out takes a pass."""
        if self._opened.nulls is not None:
            return frozenset(self._opened.nulls)
        found: set[str] = set()
        for batch in self._opened.rows.read(self.context):
            found.update(batch.field(at).name for at in columns_with_nulls([Window.whole(batch)]))
        return frozenset(found)

    @property
    def tfrecord_header(self) -> Header | None:
        """If all rows lie in our own TFRecord shards of one kind, what those say of themselves."""
        parts = self._opened.rows.parts
        pieces = [part.piece for part in parts if not part.origin.constants]
        headers = [
            p.header for p in pieces if isinstance(p, ShardPiece) and p.header.format == "tfrecord"
        ]
        if not headers or len(headers) < len(parts):
            return None
        first = headers[0]
        is_one_kind = all((h.schema, h.layout) == (first.schema, first.layout) for h in headers)
        # An append may have added a column or widened a type, and no shard to this split.
        return first if is_one_kind and set(self._opened.rows.schema) <= set(first.schema) else None
