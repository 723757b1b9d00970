"""Other people's Arrow batches, in our types and in slices of a bounded size."""

from collections.abc import Container, Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, periods
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.meanings import meanings_in
from shardtool._core.arrow.schema import is_tensor, true_type
from shardtool._core.names import with_repeats_numbered
from shardtool._core.risks import refuse_unless
from shardtool._core.runtime.sharing import shared
from shardtool._core.words import counted
from shardtool._sources.arrow import categories
from shardtool._sources.reader import Scanned

_VIEWS = (pa.string_view(), pa.binary_view())
_MOST_ROWS = 1 << 17  # A slice whose size is measured has at most so many rows.


def describe(scanned: Scanned, schema: pa.Schema) -> None:
    """Fill in what a file's own Arrow schema tells."""
    scanned.schema, problems = true_schema(schema)
    scanned.unreadable = {
        n: f"{scanned.file.name}, {why}. Use --drop." for n, why in problems.items()
    }
    scanned.meanings = shared(tuple(meanings_in(schema).items()))


def true_schema(schema: pa.Schema) -> tuple[pa.Schema, dict[str, str]]:
    """Repeated names are numbered. A column with no true type is null, and its problem is given."""
    names = with_repeats_numbered(schema.names)
    fields, problems = [], {}
    for name, field in zip(names, schema, strict=True):
        try:
            fields.append(pa.field(name, true_type(_meant_type(field)), field.nullable))
        except ValueError as error:
            fields.append(pa.field(name, pa.null()))
            problems[name] = f"column {name!r}: {error}"
    return pa.schema(fields), problems


def _meant_type(field: pa.Field) -> pa.DataType:
    if frequency := periods.frequency_of(field):
        return periods.starts(pa.nulls(0, pa.int64()), frequency).type
    return field.type


def as_meant(batch: pa.RecordBatch, where: str, allowed: Container[str]) -> pa.RecordBatch:
    """With periods as the times when they start. Refuses an order of categories that is lost."""
    for position, field in enumerate(batch.schema):
        if frequency := periods.frequency_of(field):
            column = periods.starts(batch.column(position), frequency)
            batch = batch.set_column(position, field.name, column)
        elif categories.has_ordered_categories(field.type):
            column = batch.column(position)
            categories.check_column(column, f"{where}, column {field.name!r}", allowed)
    return batch


def check_has_columns(where: str, rows: int, allowed: Container[str]) -> None:
    """For an input that has none."""
    if rows:
        problem = f"{where} has {counted(rows, 'row')} but no columns, so there is nothing to keep."
        refuse_unless(allowed, "skipped-data", problem)


def in_plain_slices(batch: pa.RecordBatch, plain: pa.Schema, size: int) -> Iterator[pa.RecordBatch]:
    """Each of about this size at most, or of one row."""
    rows = len(batch)
    parts = -(-rows // _MOST_ROWS)
    if parts == 1:
        parts = min(rows, sum(map(_decoded_size, batch.columns)) // size + 1)
    if parts > 1:
        step = -(-rows // parts)
        for at in range(0, rows, step):
            yield from in_plain_slices(batch.slice(at, step), plain, size)
    elif rows:
        columns = [conform(c, kind) for c, kind in zip(batch.columns, plain.types, strict=True)]
        yield pa.record_batch(columns, schema=plain) if columns else batch


def _decoded_size(array: pa.Array) -> int:
    """`nbytes` would count a whole dictionary, or all the texts behind some views, just once."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return array.nbytes if is_tensor(kind) else _decoded_size(array.storage)
    if pa.types.is_run_end_encoded(kind):
        return _decoded_size(arrays.runs_as_dictionary(array))
    if pa.types.is_struct(kind):
        return sum(_decoded_size(array.field(at)) for at in range(kind.num_fields))
    if isinstance(kind, pa.ListType | pa.LargeListType) and len(array):
        start, stop = array.offsets[0].as_py(), array.offsets[-1].as_py()
        return 4 * len(array) + _decoded_size(array.values[start:stop])
    if pa.types.is_dictionary(kind) and len(array.dictionary):
        if (sizes := _text_sizes(array.dictionary, arrays.numbers(array.indices))) is None:
            return len(array) * array.dictionary.nbytes // len(array.dictionary)
        return 4 * len(array) + int(sizes.sum())
    if kind in _VIEWS:
        return 16 * len(array) + int(_text_sizes(array, np.arange(len(array))).sum())  # type: ignore[union-attr]
    return array.nbytes


def _text_sizes(texts: pa.Array, picks: np.ndarray) -> np.ndarray | None:
    picks = picks.astype(np.int64) + texts.offset
    if texts.type in _VIEWS:
        return np.frombuffer(texts.buffers()[1], np.uint32)[4 * picks] if len(picks) else picks
    width = {pa.string(): 4, pa.binary(): 4, pa.large_string(): 8, pa.large_binary(): 8}
    if texts.type not in width:
        return None
    edges = np.frombuffer(
        texts.buffers()[1], f"i{width[texts.type]}", texts.offset + len(texts) + 1
    )
    return edges[picks + 1] - edges[picks]
