"""A shard keeps a categorical's values. An order that sorting them does not give would be lost."""

from collections.abc import Container, Iterator

import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.schema import is_listlike, plain_type, true_type, walk
from shardtool._core.risks import refuse_unless
from shardtool._core.words import brief

_MOST_SHOWN = 5


def has_ordered_categories(kind: pa.DataType) -> bool:
    return any(pa.types.is_dictionary(inner) and inner.ordered for inner in walk(kind))


def check_column(column: pa.Array, where: str, allowed: Container[str]) -> None:
    for categories in _ordered_categories(column):
        check_order(categories, where, allowed)


def check_order(categories: pa.Array, where: str, allowed: Container[str]) -> None:
    """`where` names the input and the column."""
    categories = conform(categories, plain_type(true_type(categories.type)))
    if not categories.equals(categories.sort()):
        shown = [brief(value) for value in categories[:_MOST_SHOWN].to_pylist()]
        shown += ["..."] if len(categories) > _MOST_SHOWN else []
        refuse_unless(
            allowed,
            "raw-values",
            f"{where}: its categories have the order {' < '.join(shown)}. A dataset would keep the "
            "values, but not that order. To keep it, save their codes in a column of their own.",
        )


def _ordered_categories(array: pa.Array) -> Iterator[pa.Array]:
    if not has_ordered_categories(array.type):
        return
    if pa.types.is_dictionary(array.type):
        yield array.dictionary
        return
    for inner in [arrays.list_parts(array)[1]] if is_listlike(array.type) else array.flatten():
        yield from _ordered_categories(inner)
