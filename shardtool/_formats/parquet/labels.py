"""What the kernel is told of each column, which comes from the schema in the footer."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import inner_types, is_bytes, is_listlike
from shardtool._formats.parquet import thrift

# The fields of SchemaElement in parquet.thrift, and one of its kinds of repetition.
_TYPE, _LENGTH, _REPETITION, _NAME = 1, 2, 3, 4
_OPTIONAL = 1


def labels_for(plain: pa.Schema, elements: Iterator[dict[int, Any]]) -> tuple[bytes, ...]:
    """Two for a batch and for each column in it, as `native.parquet_encode` takes them."""
    labels = [bytes(4), b""]

    def describe(kind: pa.DataType, parents: tuple[bytes, ...]) -> None:
        element = next(elements)
        path, inner = (*parents, element[_NAME]), inner_types(kind)
        decimal_width = element[_LENGTH] if pa.types.is_decimal(kind) else 0
        # Readers filter by columns that are not nested, and hardly ever by bytes.
        has_statistics = not (parents or inner or is_bytes(kind) or pa.types.is_null(kind))
        is_optional = element[_REPETITION] == _OPTIONAL
        labels.append(bytes([is_optional, element.get(_TYPE, 0), decimal_width, has_statistics]))
        labels.append(thrift.list_of_texts(path))
        # Parquet has a repeated group between a list and its items. In a map it is the entry.
        if is_listlike(kind) and not pa.types.is_map(kind):
            path = (*path, next(elements)[_NAME])
        for each in inner:
            describe(each, path)

    next(elements)  # the root
    for kind in plain.types:
        describe(kind, ())
    return tuple(labels)
