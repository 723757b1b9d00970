"""The datasets of PyTorch and Hugging Face. Neither library is imported unless one is given."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.meanings import CLASS, Meaning, meanings_in, meanings_of
from shardtool._core.arrow.schema import is_number, true_type, walk

_FIRST_ROWS, _MOST_ROWS = 8, 1 << 16  # These bound a slice of a Hugging Face dataset.
_STREAMED_ROWS = 64
_LABEL = "column_2"  # torchvision gives pairs, with the label second.


def is_a(given: Any, package: str, *classes: str) -> bool:
    """As isinstance, for a package that may not be installed."""
    return _descends(type(given), package, classes)  # type: ignore[arg-type]


@lru_cache
def _descends(own: type, package: str, classes: tuple[str, ...]) -> bool:
    return any(
        kind.__name__ in classes and kind.__module__.partition(".")[0] == package
        for kind in own.__mro__
    )


def is_of_hugging_face(given: Any) -> bool:
    """Projects of people's own also have a package of this name, but no such method."""
    return is_a(given, "datasets", "Dataset", "IterableDataset") and hasattr(given, "with_format")


def is_of_torch(given: Any) -> bool:
    return is_a(given, "torch", "Dataset")


def gives_rows(given: Any) -> bool:
    """A transform that was set on a Hugging Face dataset runs only as its rows are taken."""
    if is_of_hugging_face(given):
        return getattr(given, "format", {}).get("type") == "custom"
    return is_of_torch(given)


def rows_of(dataset: Any) -> Iterator[Mapping[str, Any]]:
    if is_a(dataset, "torch", "IterableDataset") or not hasattr(dataset, "__len__"):
        return map(as_columns, dataset)
    # Python's own iteration would go on until an IndexError, which many datasets never raise.
    return (as_columns(dataset[row]) for row in range(len(dataset)))


def as_columns(item: Any) -> Mapping[str, Any]:
    """The parts of a tuple are named by position, as the columns of a CSV with no header are."""
    if isinstance(item, Mapping):
        return item
    if hasattr(item, "_asdict"):
        return item._asdict()
    if isinstance(item, tuple | list):
        return {f"column_{position}": value for position, value in enumerate(item, 1)}
    return {"data": item}


def meanings_in_dataset(given: Any) -> dict[str, Meaning]:
    if is_a(given, "shardtool", "Dataset"):
        return meanings_of(given.classes, {})
    if is_of_hugging_face(given):
        has_features = given.features and not gives_rows(given)
        return meanings_in(given.features.arrow_schema) if has_features else {}
    # torchvision's datasets list their classes, unless a transform has changed the numbers.
    names = getattr(given, "classes", None) if is_of_torch(given) else None
    if isinstance(names, list) and getattr(given, "target_transform", True) is None:
        return {_LABEL: Meaning(CLASS, tuple(map(str, names)))}
    return {}


def hugging_face_batches(dataset: Any, size: int) -> Iterator[pa.RecordBatch]:
    """In the dataset's own order, which a shuffle or a filter keeps apart from its table."""
    if not hasattr(dataset, "__len__"):
        for table in dataset.with_format("arrow").iter(_STREAMED_ROWS):
            yield from _whole(table, dataset.features).to_batches()
        return
    shown = dataset.format
    if shown["columns"] and not shown["output_all_columns"]:
        dataset = dataset.select_columns(shown["columns"])
    tables, at, step = dataset.with_format("arrow"), 0, _FIRST_ROWS
    if not len(dataset):
        yield pa.RecordBatch.from_pylist([], dataset.features.arrow_schema)
    while at < len(dataset):
        table = _whole(tables[at : at + step], dataset.features)
        yield from table.combine_chunks().to_batches()
        at += step
        step = max(1, min(_MOST_ROWS, 4 * step, step * size // (table.nbytes + 1)))


def _whole(table: pa.Table, features: Any) -> pa.Table:
    """Media that are only paths get their bytes, and arrays of one shape become tensors."""
    from datasets.table import embed_table_storage

    if features is None:
        return table
    table = embed_table_storage(table.replace_schema_metadata(features.arrow_schema.metadata))
    for position, name in enumerate(table.column_names):
        shape = getattr(features[name], "shape", None)
        if not shape or None in shape:
            continue
        *_, item = walk(true_type(table[name].type))
        if is_number(item):
            column = conform(table[name].combine_chunks(), pa.fixed_shape_tensor(item, shape))
            table = table.set_column(position, name, column)
    return table
