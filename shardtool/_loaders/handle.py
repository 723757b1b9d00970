"""An opened input that pickles as its name alone, and opens itself again where it lands."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from shardtool._core.errors import DataError
from shardtool._core.names import unknown
from shardtool._core.runtime.context import Context, Log
from shardtool._core.runtime.machine import budget_from
from shardtool._core.storage import Place
from shardtool._core.storage.paths import Paths, as_paths, from_anywhere
from shardtool._core.storage.scratch import Scratch
from shardtool._dataset.manifest import Manifest
from shardtool._dataset.vocabularies import read_vocabulary
from shardtool._formats.header import Header
from shardtool._kernel import native
from shardtool._loaders.reading import Reader
from shardtool._options.declare import Given
from shardtool._options.values import Names, as_names
from shardtool._rows.materialise import InTurn, restaged
from shardtool._rows.rows import Rows
from shardtool._sources.shards import ShardPiece


@dataclass(frozen=True)
class _Address:
    paths: list[str]
    split: str | None
    columns: tuple[str, ...]
    max_memory: int | str | None
    scratch: str | None
    options: Given


@dataclass(frozen=True)
class _Opened:
    rows: Rows
    context: Context
    nulls: list[str] | None
    mark: tuple[int, str]  # tells a dataset from one that replaced it
    classes: dict[str, list[str]]
    dataset: tuple[Place, Manifest] | None  # where it is one dataset, or a split of one


class Handle:
    def __init__(self, address: _Address, mark: tuple[int, str] | None = None) -> None:
        self._address, self._mark = address, mark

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
        return Handle, (self._address, self._mark)

    @cached_property
    def _opened(self) -> _Opened:
        address = self._address
        scratch = Scratch(Place(address.scratch) if address.scratch else None)
        context = Context.of(budget_from(address.max_memory), scratch)
        reader = Reader(address.paths, address.options, context, address.columns, address.split)
        inputs, source = reader.inputs, reader.scan()
        manifests = list(inputs.datasets.values())
        marks = [f.shard.sha256 if f.shard else f.stat.stamp for f in inputs.files]
        mark = len(source.rows), hashlib.sha256(repr(marks).encode()).hexdigest()[:16]
        if self._mark not in (None, mark):
            raise DataError(f"{inputs.roots[0]} has changed since it was opened.")
        for notice in source.notices if self._mark is None else ():
            Log().notice(notice)
        is_one_dataset = len(manifests) == 1 and all(file.shard for file in inputs.files)
        rows = restaged(
            source.rows, lambda piece: piece.memory > context.reader_bytes, InTurn(context)
        )
        nulls = manifests[0].nulls if is_one_dataset else None
        classes, dataset = (
            reader.columns_of(source).output_classes,
            next(iter(inputs.datasets.items())) if is_one_dataset else None,
        )
        return _Opened(reader.prepared(rows, Log()), context, nulls, mark, classes, dataset)

    @property
    def rows(self) -> Rows:
        return self._opened.rows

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
        for batch in self.rows.read(self.context):
            found.update(batch.schema.field(at).name for at in native.find_nulls(batch))
        return frozenset(found)

    @property
    def tfrecord_header(self) -> Header | None:
        """If all rows lie in our own TFRecord shards of one kind, what those say of themselves."""
        pieces = [part.piece for part in self.rows.parts if not part.origin.constants]
        headers = [
            p.header for p in pieces if isinstance(p, ShardPiece) and p.header.format == "tfrecord"
        ]
        if not headers or len(headers) < len(self.rows.parts):
            return None
        first = headers[0]
        return (
            first
            if all((h.schema, h.layout) == (first.schema, first.layout) for h in headers)
            else None
        )
