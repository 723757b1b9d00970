"""An opened input that pickles as its name alone, and opens itself again where it lands."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, reduce
from itertools import islice
from multiprocessing.context import get_spawning_popen
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.meanings import Meanings, classes_in
from shardtool._core.arrow.windows import Window, columns_with_nulls
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, ShardtoolError, StorageError, UsageError
from shardtool._core.names import unknown
from shardtool._core.runtime.context import Context, Log
from shardtool._core.runtime.machine import budget_from
from shardtool._core.storage import REQUESTS_AT_ONCE, Place
from shardtool._core.storage.paths import Paths, as_paths, from_anywhere
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import listed
from shardtool._dataset.file_names import MANIFEST
from shardtool._dataset.manifest import Manifest, meaning_of, read_manifest
from shardtool._dataset.side_tables import read_vocabulary
from shardtool._formats.header import Header
from shardtool._loaders.address import Address
from shardtool._loaders.cached_files import with_disk_cache
from shardtool._loaders.reading import Reader
from shardtool._loaders.spans import spans_of
from shardtool._loaders.subset import Draw, Drawn, DrawnUnits
from shardtool._loaders.units import InPlace, Measured, Units
from shardtool._options.declare import Given, parsed
from shardtool._options.reading import Access
from shardtool._options.values import Names, as_names
from shardtool._rows.materialise import InTurn, restaged
from shardtool._rows.rows import Rows
from shardtool._sources.scan import is_read_in_place
from shardtool._sources.shards import ShardPiece
from shardtool._steps.planner.stored import StoredDataset


class Mark(NamedTuple):
    """Tells a dataset from one that replaced it, and from what was appended to it since."""

    rows: int
    digest: str
    appends: tuple[int, ...]  # Each dataset among the inputs has had so many, if any has had one.


@frozen
class _Opened:
    rows: Rows
    units: Units
    reads_at_once: int
    context: Context
    nulls: list[str] | None
    mark: Mark
    meanings: Meanings
    splits: list[str]  # These hold some of the rows.
    datasets: dict[Place, Manifest]
    is_one_dataset: bool  # Some of the splits of one dataset count too.


class Handle:
    def __init__(
        self, address: Address, mark: Mark | None = None, draws: tuple[Draw, ...] = ()
    ) -> None:
        self._address, self._mark, self._draws = address, mark, draws

    @classmethod
    def opened(
        cls,
        paths: Paths,
        options: Given,
        split: Names = None,
        columns: Names = None,
        max_memory: int | str | None = None,
        scratch: str | os.PathLike | None = None,
        cache: tuple[int, str | None] | None = None,
        where: Names = None,
    ) -> "Handle":
        found, splits = list(map(from_anywhere, as_paths(paths))), as_names(split)
        if split is not None and not 0 < len(splits) == len(set(splits)):
            raise UsageError(f"split takes a name or a list of different names, not {splits}.")
        folder = None if scratch is None else os.path.abspath(scratch)
        chosen = splits, as_names(columns), as_names(where)
        handle = cls(Address(found, *chosen, max_memory, folder, cache, options))
        handle._mark = handle._opened.mark
        return handle

    def __reduce__(self) -> tuple[Any, ...]:
        """Only a process that is being started gets the secrets. Any other pickle may be saved."""
        address = self._address if get_spawning_popen() else self._address.without_secrets()
        return Handle, (address, self._mark, self._draws)

    def __deepcopy__(self, memo: dict) -> "Handle":
        """It never changes, and a copy by way of `__reduce__` would lack the secrets."""
        return self

    def part(self, draw: Draw) -> "Handle":
        part = Handle(self._address, self._mark, (*self._draws, draw))
        part._opened = self._opened
        return part

    @property
    def name(self) -> str:
        address = self._address
        splits = f" ({', '.join(address.splits)})" if address.splits else ""
        return f"{Place.parse(address.paths[0])}{splits}"

    @property
    def mark(self) -> tuple[Any, ...]:
        return self._mark, self._address.splits, self._draws, *self._address.where

    @cached_property
    def _opened(self) -> _Opened:
        try:
            return self._open()
        except StorageError as error:
            if not self._address.lacks_secrets:
                raise
            raise StorageError(
                f"{error} This dataset came from a pickle, which holds no credentials. Put them in "
                "the environment, or call shardtool.open in this process."
            ) from None

    def _open(self) -> _Opened:
        address = self._address
        scratch = Scratch(Place(address.scratch) if address.scratch else None)
        context = Context.of(budget_from(address.max_memory), scratch)
        readers = [self._reader(split, context) for split in address.splits or [None]]
        files = [file for reader in readers for file in reader.inputs.files]
        if address.cache:
            cached = iter(with_disk_cache(files, *address.cache, tidy=self._mark is None))
            for reader in readers:
                reader.inputs.files[:] = islice(cached, len(reader.inputs.files))
        sources = [reader.scan() for reader in readers]
        reader, datasets = readers[0], readers[0].inputs.datasets
        parts = [part for source in sources for part in source.rows.parts]
        as_read = Rows(parts, sources[0].rows.selection)
        marks = [file.shard.sha256 if file.shard else file.stat.stamp for file in files]
        appends = tuple(manifest.appends for manifest in datasets.values())
        digest = hashlib.sha256(repr(marks).encode()).hexdigest()[:16]
        mark = Mark(len(as_read), digest, appends if any(appends) else ())
        is_steady = all(other.inputs.datasets == datasets for other in readers[1:])
        if self._mark not in (None, mark) or not is_steady:
            raise DataError(f"{reader.inputs.roots[0]} has changed since it was opened.")
        if self._mark is None:
            for notice in dict.fromkeys(each for source in sources for each in source.notices):
                Log().notice(notice)
        is_one_dataset = len(datasets) == 1 and all(file.shard for file in files)
        nulls = next(iter(datasets.values())).nulls if is_one_dataset else None
        meanings = reader.columns_of(sources[0]).output_meanings
        rows = restaged(as_read, lambda piece: piece.memory > context.reader_bytes, InTurn(context))
        rows = reader.prepared(rows, Log())
        at_once = 1 if all(file.place.is_local for file in files) else REQUESTS_AT_ONCE
        units: Units = InPlace(as_read, at_once)
        if reader.embedded or len(rows) < len(as_read) or not all(map(is_read_in_place, files)):
            units = Measured(rows, context, reader.embedded, reader.embedded_bytes)
        told = [file.shard.split for file in files if file.shard and file.shard.rows]
        told += [part.origin.split for part in parts if len(part)]
        splits = list(dict.fromkeys(filter(None, told)))
        return _Opened(
            rows, units, at_once, context, nulls, mark, meanings, splits, datasets, is_one_dataset
        )

    def _reader(self, split: str | None, context: Context) -> Reader:
        address, as_of = self._address, self._mark.appends if self._mark else None
        chosen = address.columns, split, address.where
        return Reader(address.paths, address.options, context, *chosen, as_of)

    def check_splits_are_named(self) -> None:
        """A loader over all splits would train on the test rows."""
        splits = self._opened.splits
        if len(splits) > 1 and not self._address.splits:
            raise UsageError(
                f"{self.name} has the splits {listed(splits)}, and a loader would mix them. Open "
                f"it with split={splits[0]!r}, or with split={splits} for all."
            )

    @contextmanager
    def watched(self) -> Iterator[None]:
        """The shards of a dataset that was replaced look damaged or missing, and are neither."""
        try:
            yield
        except (DataError, StorageError):
            for folder, manifest in self._opened.datasets.items():
                if _is_replaced(folder, manifest):
                    raise DataError(
                        f"{folder} has changed since it was opened: it was overwritten or removed "
                        "while it was being read. Open it again."
                    ) from None
            raise

    def read(self, start: int = 0, stop: int = 2**63) -> Iterator[pa.RecordBatch]:
        with self.watched():
            yield from self.rows.read(self.context, start, stop)

    @cached_property
    def rows(self) -> Rows:
        return reduce(Drawn.rows_of, self._draws, self._opened.rows)

    @cached_property
    def units(self) -> Units:
        return reduce(DrawnUnits, self._draws, self._opened.units)

    @cached_property
    def first_units(self) -> np.ndarray:
        """Those of the first file, which stand for all."""
        return self.units.within(spans_of(self.units.file_edges)[:1])

    @property
    def reads_at_once(self) -> int:
        return self._opened.reads_at_once

    def meaning_of(self, column: str) -> object:
        """Of its integers, where they stand for classes or for the entries of a vocabulary."""
        learnt = self.manifest.learnt_for_columns if self.manifest else {}
        return meaning_of(learnt.get(column, {})) or tuple(self.classes.get(column, ())) or None

    @property
    def meanings(self) -> Meanings:
        return self._opened.meanings

    @property
    def classes(self) -> dict[str, list[str]]:
        return classes_in(self.meanings)

    @property
    def manifests(self) -> list[Manifest]:
        return list(self._opened.datasets.values())

    @property
    def manifest(self) -> Manifest | None:
        return self.manifests[0] if self._opened.is_one_dataset else None

    def vocabulary(self, column: str) -> pa.Array:
        known = list(self.manifest.vocabularies) if self.manifest else []
        if column not in known:
            raise unknown(column, known, "vocabulary()", "categorified column")
        ((folder, manifest),) = self._opened.datasets.items()
        return pa.concat_arrays(
            [batch.column(0) for batch in read_vocabulary(folder, manifest, column)]
        )

    def stored(self, purpose: str) -> StoredDataset:
        if self.manifest is None:
            raise UsageError(f"{purpose} needs one dataset that shardtool wrote, not {self.name}.")
        (folder,) = self._opened.datasets
        storage = parsed(Access, self._address.options).storage_options
        # A remote folder is named as it was given, as its URL may hold what opens it.
        path = os.path.relpath(folder.path) if folder.is_local else self._address.paths[0]
        return StoredDataset(path.removesuffix(MANIFEST), storage, self.manifest)

    @cached_property
    def preparer(self) -> Callable[[Any], pa.Table]:
        from shardtool._loaders.serving import Preparer  # It loads the whole pipeline.

        stored = self.stored("prepare()")
        return Preparer(replace(stored, path=from_anywhere(stored.path)), self._address.options)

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


def _is_replaced(folder: Place, opened: Manifest) -> bool:
    """An append keeps every shard. While an overwrite is being committed, there is no manifest."""
    try:
        now = read_manifest(folder)
    except ShardtoolError:
        return False
    return now is None or not set(opened.shards) <= set(now.shards)
