"""Tables of any library, as Arrow batches."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import ndarrays
from shardtool._core.errors import DataError, UsageError
from shardtool._core.words import listed
from shardtool._sources.objects.values import snapshot

Part = Any  # a record batch, or a dict of Arrow arrays and lists of snapshots
_GROWTH, _MOST_ROWS = 16, 1 << 16  # from one slice to the next, and in any


def is_table(given: Any) -> bool:
    """A pandas Series also has Arrow's stream, and may be a list of paths."""
    has_columns = any(hasattr(given, name) for name in ("columns", "schema"))
    return isinstance(given, Mapping) or (hasattr(given, "__arrow_c_stream__") and has_columns)


def _is_pandas(given: Any) -> bool:
    return hasattr(given, "iloc")


def has_unnamed_index(table: Any) -> bool:
    """One that says more than the order of the rows, and is left out."""
    return _is_pandas(table) and None in table.index.names and table.index.dtype.kind not in "iu"


def parts_of(table: Any, size: int) -> Iterator[Part]:
    """Those that must be converted are of about this size."""
    if isinstance(table, pa.RecordBatch):
        yield table
    elif _is_pandas(table) and hasattr(table, "columns"):
        named = {name: table.index.get_level_values(name) for name in table.index.names if name}
        columns = [(str(name), table.iloc[:, at]) for at, name in enumerate(table.columns)]
        columns[:0] = [(str(n), index.to_series()) for n, index in named.items() if n not in table]
        if len(dict(columns)) < len(columns):
            raise DataError("The DataFrame has two columns of one name.")
        yield from _of_columns(dict(columns), size)
    elif isinstance(table, Mapping):
        yield from _of_columns(table, size)
    elif isinstance(table, pa.RecordBatchReader):
        yield from table  # directly, or its generator's exceptions would lose their types
    elif type(table).__module__.startswith("shardtool."):  # likewise
        yield from table.batches()
    elif hasattr(table, "__arrow_c_stream__"):
        yield from pa.RecordBatchReader.from_stream(table)
    else:
        raise UsageError(f"A batch is a table or a dict of columns, not a {type(table).__name__}.")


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
            if isinstance(values, np.ma.MaskedArray) or np.asarray(values).dtype == object:
                return snapshot(values.tolist())
            values = ndarrays.to_arrow(np.asarray(values))
    except (LookupError, ValueError, TypeError, NotImplementedError) as error:
        raise DataError(f"Column {name!r}: {error}.") from error
    is_shared = pa.types.is_dictionary(values.type)  # and is decoded later, a slice at a time
    return values, (values.indices if is_shared else values).nbytes
