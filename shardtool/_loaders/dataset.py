"""The object that `shardtool.open` returns."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any, overload

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.conform import conform_batch
from shardtool._core.errors import reading
from shardtool._loaders.epochs import in_batches
from shardtool._loaders.feed import Feed
from shardtool._loaders.handle import Handle
from shardtool._loaders.loadable import Loadable
from shardtool._loaders.random_access import RandomAccess, as_dicts
from shardtool._loaders.subset import Draw, sizes_of
from shardtool._options.values import check_least

_Row = dict[str, Any]


class Dataset(Loadable):
    """Rows on disk or in a remote store. Get one from `shardtool.open`.

    It is a small handle: it pickles to about a kilobyte, and holds no file open.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle, self._access = handle, RandomAccess(handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._handle,)

    def __repr__(self) -> str:
        return f"<shardtool.Dataset of {len(self):,} rows and {len(self.schema):,} columns>"

    @property
    def _feed(self) -> Feed:
        return Feed((self._handle,), len(self._handle.rows))

    @property
    def splits(self) -> dict[str, int]:
        """The rows in each split of the dataset, even where only one of them is open."""
        return dict(manifest.splits) if (manifest := self._handle.manifest) else {}

    @property
    def stats(self) -> dict[str, Any]:
        """What `--stats` recorded, by split and column."""
        return deepcopy(manifest.stats) if (manifest := self._handle.manifest) else {}

    @property
    def classes(self) -> dict[str, list[str]]:
        """By column, the names that its integers stand for."""
        return deepcopy(self._handle.classes)

    def vocabulary(self, column: str) -> pa.Array:
        """The values of a categorified column, indexed by id. The first two are null."""
        return self._handle.vocabulary(column)

    @property
    def recipe(self) -> dict[str, Any]:
        """The job that made it, as keywords of `convert`. This is empty before release 0.3."""
        from shardtool._pipeline.recipe_sources import recipe_of

        stored = self._handle.stored("recipe")
        return deepcopy(recipe_of(stored)) if stored.manifest.recipe else {}

    def prepare(self, rows: Any) -> pa.Table:
        """Raw rows (a dict, a list of dicts or a table) through the steps that make columns."""
        return self._handle.preparer(rows)

    def batches(self, batch_size: int | None = None) -> Iterator[pa.RecordBatch]:
        """All rows in order: `batch_size` at a time, or else a few megabytes at a time."""
        check_least(batch_size, 1, "batch_size")
        batches = self._handle.read()
        if batch_size:
            runs = in_batches(batches, batch_size)
            batches = (
                run.slice(at, batch_size) for run in runs for at in range(0, len(run), batch_size)
            )
        return map(self._with_true_types, batches)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Arrow's stream protocol, by which `convert`, DuckDB and Polars read a dataset."""
        reader = pa.RecordBatchReader.from_batches(self.schema, self.batches())
        return reader.__arrow_c_stream__(requested_schema)

    def _with_true_types(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        with reading("The dataset", "its schema"):
            return conform_batch(batch, self.schema)

    def to_arrow(self) -> pa.Table:
        """All rows, in memory."""
        table = pa.Table.from_batches(self.batches(), self.schema)
        with reading("The dataset", "its schema"):
            return table.unify_dictionaries()

    def __iter__(self) -> Iterator[_Row]:
        for batch in self._handle.read():
            yield from as_dicts(batch, self.schema)

    @overload
    def __getitem__(self, index: int) -> _Row: ...
    @overload
    def __getitem__(self, index: slice | Iterable[int]) -> list[_Row]: ...
    def __getitem__(self, index: Any) -> Any:
        """A row as a dict of Python and NumPy values; for a slice, indices or a mask, a list."""
        if isinstance(index, slice):
            return self._access.rows(np.arange(*index.indices(len(self))))
        if isinstance(index, Iterable) and getattr(index, "shape", None) != ():
            picks = np.asarray(index if hasattr(index, "shape") else list(index))
            picks = np.arange(len(self))[picks] if picks.dtype == bool else picks
            return self._access.rows(np.array(list(map(self._position, picks)), np.int64))
        return self._access.row(self._position(index))

    def __getitems__(self, indices: list[int]) -> list[_Row]:
        """PyTorch's DataLoader fetches a whole batch through this."""
        return self[indices]

    def _position(self, index: Any) -> int:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"row {position:,} is out of range for {len(self):,} rows")
        return position % len(self)

    def random_split(self, lengths: Sequence[float], seed: int = 0) -> list["Dataset"]:
        """Parts that share no row and cover all. `lengths` are fractions, or numbers of rows."""
        check_least(seed, 0, "seed")
        sizes = tuple(sizes_of(lengths, len(self)))
        draws = (Draw(len(self), sizes[: at + 1], int(seed)) for at in range(len(sizes)))
        return [Dataset(self._handle.part(draw)) for draw in draws]
