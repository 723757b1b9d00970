"""What the kernel is told of each column, which comes from the schema in the footer."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import inner_types, is_bytes, is_listlike
from shardtool._formats.parquet import thrift

# The fields of SchemaElement in parquet.thrift, and one of its kinds of repetition.
_TYPE, _LENGTH, _REPETITION, _NAME = 1, 2, 3, 4
_OPTIONAL = 1


def labels_for(plain: pa.Schema, elements: Iterator[dict[int, Any]]) -> tuple[bytes, ...]:
    """Two for a batch and for each column in it, as `native.parquet_encode` takes them."""
    labels, traits = [bytes(4), b""], cache(_traits)

    def describe(kind: pa.DataType, parents: tuple[bytes, ...]) -> None:
        element = next(elements)
        path = (*parents, element[_NAME])
        inner, is_list, is_decimal, is_compared = traits(kind)
        decimal_width = element[_LENGTH] if is_decimal else 0
        has_statistics = is_compared and not parents
        is_optional = element[_REPETITION] == _OPTIONAL
        labels.append(bytes([is_optional, element.get(_TYPE, 0), decimal_width, has_statistics]))
        labels.append(thrift.list_of_texts(path))
        # Parquet has a repeated group between a list and its items. In a map it is the entry.
        if is_list:
            path = (*path, next(elements)[_NAME])
        for each in inner:
            describe(each, path)

    next(elements)  # The first element is the root.
    for kind in plain.types:
        describe(kind, ())
    return tuple(labels)


def _traits(kind: pa.DataType) -> tuple[list[pa.DataType], bool, bool, bool]:
    """Its inner types, and whether it is a list, is a decimal, and is compared by filters."""
    inner, is_list = inner_types(kind), is_listlike(kind) and not pa.types.is_map(kind)
    is_compared = not (inner or is_bytes(kind) or pa.types.is_null(kind))
    return inner, is_list, pa.types.is_decimal(kind), is_compared
