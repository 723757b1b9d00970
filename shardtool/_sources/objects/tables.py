"""Tables of any library, as Arrow batches."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import ndarrays
from shardtool._core.errors import DataError, UsageError
from shardtool._core.names import distinct
from shardtool._core.words import listed
from shardtool._sources.arrow.range_index import range_index_of
from shardtool._sources.objects import datasets
from shardtool._sources.objects.values import as_numpy, snapshot

Part = Any  # This is a record batch, or a dict of Arrow arrays and lists of snapshots.
_GROWTH, _MOST_ROWS = 16, 1 << 16  # Each slice is at most 16 times the one before.


def is_table(given: Any) -> bool:
    """Whether it holds many rows, and is no mere sequence of rows or of paths."""
    return isinstance(given, Mapping) or _is_of_a_library(given)


def _is_of_a_library(given: Any) -> bool:
    """A pandas Series also has Arrow's stream, and may be a list of paths."""
    has_columns = any(hasattr(given, name) for name in ("columns", "schema"))
    return (
        (hasattr(given, "__arrow_c_stream__") and has_columns)
        or datasets.is_of_hugging_face(given)
        or datasets.is_a(given, "torch", "Dataset", "DataLoader")
    )


def holds_splits(given: Any) -> bool:
    """Whether it is a dict of whole tables, such as Hugging Face's DatasetDict."""
    return isinstance(given, Mapping) and bool(given) and all(map(_is_of_a_library, given.values()))


def _is_pandas(given: Any) -> bool:
    return hasattr(given, "iloc")


def _numbers_rows(index: Any) -> bool:
    """A filter or a shuffle leaves each row's old number in the index, which is no data."""
    return index.names == [None] and index.dtype.kind in "iu"


def has_other_row_numbers(table: Any) -> bool:
    """Whether its index is taken for row numbers, though they do not simply count up."""
    if not (_is_pandas(table) and _numbers_rows(table.index)):
        return False
    return bool((np.diff(table.index.to_numpy()) != 1).any())


def _columns_of_frame(frame: Any) -> dict[str, Any]:
    """The levels of its index come first, under the names that reset_index() would give them."""
    columns = {str(name): frame.iloc[:, at] for at, name in enumerate(frame.columns)}
    if len(columns) < len(frame.columns):
        raise DataError("The DataFrame has two columns of one name.")
    levels: dict[str, Any] = {}
    for level, name in enumerate([] if _numbers_rows(frame.index) else frame.index.names):
        if name is None:
            name = "index" if frame.index.nlevels == 1 else f"level_{level}"
        values = frame.index.get_level_values(level).to_series()
        twin = columns.get(str(name))  # set_index(drop=False) leaves the index as a column too.
        if twin is None or not twin.array.equals(values.array):
            levels[distinct([*columns, *levels, str(name)])[-1]] = values
    return levels | columns


def _with_named_range(table: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    index = range_index_of(table.schema, len(table))
    return table.append_column(index.name, index(0, len(table))) if index and index.name else table


def parts_of(table: Any, size: int) -> Iterator[Part]:
    """Those that must be converted are of about this size."""
    if isinstance(table, pa.RecordBatch):
        yield _with_named_range(table)
    elif isinstance(table, pa.Table):
        yield from _batches_of(_with_named_range(table).to_reader())
    elif datasets.is_of_hugging_face(table):
        yield from datasets.hugging_face_batches(table, size)
    elif datasets.is_a(table, "torch", "DataLoader"):
        for batch in table:
            yield from _of_columns(datasets.as_columns(batch), size)
    elif _is_pandas(table) and hasattr(table, "columns"):
        yield from _of_columns(_columns_of_frame(table), size)
    elif isinstance(table, Mapping):
        yield from _of_columns(table, size)
    elif isinstance(table, pa.RecordBatchReader):
        # Through Arrow's C interface, the exceptions of its generator would lose their types.
        yield from _batches_of(table)
    # This too is read directly, to keep the types of its exceptions.
    elif datasets.is_a(table, "shardtool", "Dataset"):
        yield from table.batches()
    elif hasattr(table, "__arrow_c_stream__"):
        yield from _batches_of(pa.RecordBatchReader.from_stream(table))
    else:
        raise UsageError(f"A batch is a table or a dict of columns, not a {type(table).__name__}.")


def _batches_of(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """A table with no rows still has its columns."""
    first = next(iter(reader), None)
    yield pa.RecordBatch.from_pylist([], reader.schema) if first is None else first
    del first
    yield from reader


def _of_columns(columns: Mapping[str, Any], size: int) -> Iterator[Part]:
    for name, column in columns.items():
        is_sequence = hasattr(column, "__len__") and getattr(column, "ndim", None) != 0
        if not is_sequence or isinstance(column, str | bytes | Mapping):
            raise UsageError(
                f"Column {name!r} is a {type(column).__name__}, not an array or a list."
            )
    if len(lengths := set(map(len, columns.values()))) > 1:
        shown = listed([f"{name} ({len(column):,})" for name, column in columns.items()], 12)
        raise DataError(f"The columns differ in length: {shown}.")
    at, rows, step = 0, max(lengths, default=0), 1
    while True:
        found = {name: _slice(name, column, at, at + step) for name, column in columns.items()}
        yield {name: values for name, (values, _) in found.items()}
        if (at := at + step) >= rows:
            return
        held = sum(own for _, own in found.values())
        step = max(1, min(_MOST_ROWS, _GROWTH * step, step * size // (held + 1)))


def _slice(name: str, column: Any, start: int, stop: int) -> tuple[Any, int]:
    """An Arrow array or a list of snapshots, and the memory that it takes."""
    values = column.iloc[start:stop] if _is_pandas(column) else column[start:stop]
    try:
        if _is_pandas(values) and values.dtype == object:
            return snapshot(values.where(values.notna(), None).tolist())
        if isinstance(values, list | tuple | range):
            return snapshot(list(values))
        if _is_pandas(values) or hasattr(values, "__arrow_c_stream__"):
            values = pa.array(values) if _is_pandas(values) else pa.chunked_array(values)
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        if not isinstance(values, pa.Array):
            values = as_numpy(values)
            if isinstance(values, np.ma.MaskedArray) or values.dtype == object:
                return snapshot(values.tolist())
            values = ndarrays.to_arrow(values)
    except (LookupError, ValueError, TypeError, NotImplementedError) as error:
        raise DataError(f"Column {name!r}: {error}.") from error
    # A dictionary is shared, and is decoded later, a slice at a time.
    is_shared = pa.types.is_dictionary(values.type)
    return values, (values.indices if is_shared else values).nbytes
