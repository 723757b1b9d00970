"""Columns as the flat values that tensors are made of. Both loaders name and mask them alike."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_bytes, is_listlike, is_nested, is_tensor
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError

MASK = "_mask"


@frozen
class Leaf:
    """A column or a field. Its values have `shape`, and lie in lists `len(lengths)` deep."""

    name: str
    values: pa.Array
    shape: tuple[int, ...]
    lengths: tuple[np.ndarray, ...]
    is_masked: bool  # If so, its column has a null somewhere.

    @property
    def is_text(self) -> bool:
        kind = self.values.type
        return pa.types.is_string(kind) or is_bytes(kind) or pa.types.is_decimal(kind)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, *self.shape)

    def numbers(self) -> np.ndarray:
        """A null is NaN among floats, and zero elsewhere; the mask tells."""
        values = arrays.numbers(self.values)
        if self.values.null_count and values.dtype.kind == "f":
            values[~arrays.numbers(self.values.is_valid())] = np.nan
        return self._shaped(values)

    def texts(self) -> pa.Array:
        is_decimal = pa.types.is_decimal(self.values.type)
        return self.values.cast(pa.string()) if is_decimal else self.values

    def mask(self) -> np.ndarray:
        return self._shaped(arrays.numbers(self.values.is_valid()))

    def in_batches(self, size: int) -> Iterator["Leaf"]:
        width, all_edges = math.prod(self.shape), list(map(arrays.edges_of, self.lengths))
        rows = len(self.lengths[0]) if self.lengths else len(self.values) // width
        for first in range(0, rows, size):
            start, stop, lengths = first, min(rows, first + size), []
            for sizes, edges in zip(self.lengths, all_edges, strict=True):
                lengths.append(sizes[start:stop])
                start, stop = int(edges[start]), int(edges[stop])
            values = self.values.slice(start * width, (stop - start) * width)
            yield Leaf(self.name, values, self.shape, tuple(lengths), self.is_masked)


def leaves_of(batch: pa.RecordBatch, nulls: frozenset[str]) -> Iterator[Leaf]:
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        yield from _leaves(name, column, (), name in nulls)


def _leaves(name: str, array: pa.Array, lengths: tuple, is_masked: bool) -> Iterator[Leaf]:
    kind = array.type
    if pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from _leaves(f"{name}/{field.name}", child, lengths, is_masked)
    elif shape := fixed_shape(kind):
        for _ in range(1 if is_tensor(kind) else len(shape)):
            array = _slots(array)
        yield Leaf(name, array, shape, lengths, is_masked)
    elif is_listlike(kind):
        sizes, items = arrays.list_parts(array)
        yield from _leaves(name, items, (*lengths, sizes), is_masked)
    else:
        yield Leaf(name, array, (), lengths, is_masked)


def fixed_shape(kind: pa.DataType) -> tuple[int, ...]:
    """Of a tensor, or of fixed-size lists of plain values. Empty for all else."""
    shape: list[int] = []
    if is_tensor(kind):
        shape, kind = kind.shape, kind.value_type
    else:
        while pa.types.is_fixed_size_list(kind):
            shape, kind = [*shape, kind.list_size], kind.value_type
    return () if is_nested(kind) or 0 in shape else tuple(shape)


def _slots(array: pa.Array) -> pa.Array:
    """The items of fixed-size lists, with nulls in the place of a null list's."""
    array = getattr(array, "storage", array)
    if not array.null_count:
        return array.flatten()
    filled = np.repeat(arrays.numbers(array.is_valid()), array.type.list_size)
    return arrays.spread(array.flatten(), np.flatnonzero(filled), len(filled))


def empty_leaves(schema: pa.Schema, nulls: frozenset[str]) -> list[Leaf]:
    """What every batch will hold. Refuses names that would overwrite each other."""
    columns: list[Any] = [pa.nulls(0, getattr(f.type, "storage_type", f.type)) for f in schema]
    columns = [
        f.type.wrap_array(c) if is_tensor(f.type) else c
        for f, c in zip(schema, columns, strict=True)
    ]
    leaves = list(leaves_of(pa.record_batch(columns, schema=schema), nulls))
    names = [leaf.name for leaf in leaves]
    names += [leaf.name + MASK for leaf in leaves if leaf.is_masked or leaf.lengths]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UsageError(
            f"A batch would hold {twice!r} twice, as a column and as a mask or a field. "
            "Leave one out with columns=, or convert with --rename."
        )
    return leaves
