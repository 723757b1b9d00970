"""Rows as `tf.train.Example`s, a column at a time.

A feature is a prefix, which depends only on its name and its payload's length, and the payload.
Features of one length in every row are filled into a tiled byte matrix; the others take their
prefix from a table. One Arrow call then joins all the parts of each row.
"""

from collections import defaultdict
from functools import lru_cache

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import first_failure, narrow
from shardtool._core.arrow.joining import Choice, Part, join_present
from shardtool._core.arrow.schema import is_listlike
from shardtool._core.errors import BadValue
from shardtool._core.notices import Notice
from shardtool._core.words import brief
from shardtool._formats.tfrecord import wire
from shardtool._formats.tfrecord.features import (
    BYTES,
    FLOATS,
    INTS,
    TAGS,
    is_raw,
    leaf_kind,
    lengths_name,
    nulls_name,
)

_FLOAT32 = np.dtype("<f4")
_TABLE_LENGTHS = 80  # payloads below this take their prefix from a table
_NULLS_IN_LISTS = (
    "A TFRecord list cannot hold a null, so nulls inside lists are written as zero or empty. "
    "The features {names} give their positions"
)


def _prefix_parts(name: str, kind: str, wrapped: bool) -> list[bytes]:
    """What precedes each length: that of the map entry, the feature, the list and the payload."""
    key = name.encode()
    parts = [b"\n", b"\n" + wire.varint(len(key)) + key + b"\x12", bytes([TAGS[kind]])]
    return [*parts, b"\n"] if wrapped else parts


def _prefix(name: str, kind: str, wrapped: bool, length: int) -> bytes:
    prefix = b""
    for part in reversed(_prefix_parts(name, kind, wrapped and (length > 0 or kind == BYTES))):
        prefix = part + wire.varint(len(prefix) + length) + prefix
    return prefix


_fixed_prefix = lru_cache(maxsize=1 << 16)(_prefix)


@lru_cache(maxsize=1 << 13)
def _prefix_table(name: str, kind: str, wrapped: bool) -> tuple[pa.Array, np.ndarray]:
    """For a null, and then for each length: the prefix, and the size of the whole feature."""
    prefixes = [_prefix(name, kind, wrapped, length) for length in range(_TABLE_LENGTHS)]
    sizes = [len(prefix) + length for length, prefix in enumerate(prefixes)]
    return pa.array([b"", *prefixes], pa.binary()), np.array([0, *sizes])


def _length_prefixes(parts: list[bytes], lengths: np.ndarray) -> np.ndarray:
    """A matrix of `parts`, each followed by the length of all that follows it."""
    width = wire.varint_width(int(lengths.max(initial=0)) + sum(map(len, parts[1:])) + 15)
    matrix = arrays.tiled(b"".join(part + bytes(width) for part in parts), len(lengths))
    at = 0
    for part in parts:
        at += len(part) + width
        matrix[:, at - width : at] = wire.padded_varints(lengths + (matrix.shape[1] - at), width)
    return matrix


class ExampleEncoder:
    def __init__(self, schema: pa.Schema, lossless: bool) -> None:
        self._names, self._lossless = schema.names, lossless
        # Tables of hundreds of floats are common. Those whose names are equally long lie at a
        # fixed stride in a record, and can be filled in together.
        runs = defaultdict(list)
        for position, field in enumerate(schema):
            if field.type == pa.float32():
                runs[len(field.name.encode())].append(position)
        self._float_runs = [
            (run, b"".join(_prefix(self._names[i], FLOATS, True, 4) + bytes(4) for i in run))
            for run in runs.values()
            if len(run) > 2
        ]

    def encode(self, batch: pa.RecordBatch, lead: bytes = b"") -> tuple[pa.Array, list[Notice]]:
        """One Example for each row, each after `lead`; and notices."""
        examples = _Examples(batch.num_rows, self._lossless)
        remaining = dict.fromkeys(range(batch.num_columns))
        for run, template in self._float_runs:
            floats = batch.select(run)
            try:
                matrix = floats.to_tensor(row_major=True).to_numpy()
            except pa.ArrowTypeError:  # there are nulls
                continue
            examples.add_floats(template, matrix)
            for position in run:
                del remaining[position]
        for position in remaining:
            name, column = self._names[position], batch.column(position)
            try:
                examples.add_column(name, column)
            except ValueError as error:
                raise _overflow(name, column) from error
        return examples.joined(lead), examples.notices


def _overflow(name: str, column: pa.Array) -> BadValue:
    row = first_failure(column, lambda part: _Examples(len(part), False).add_column(name, part))
    problem = f"{brief(column[row].as_py())} overflows TFRecord's 32-bit floats. Use --lossless."
    return BadValue(row, name, problem)


class _Examples:
    """The features of one batch, gathered until they are joined."""

    def __init__(self, rows: int, lossless: bool) -> None:
        self._rows, self._lossless = rows, lossless
        self._template = bytearray()
        self._fills: list[tuple[int, int, np.ndarray]] = []  # offset, stride, rows x items
        self._parts: list[Part] = []
        self._lengths = np.zeros(rows, np.int64)
        self.notices: list[Notice] = []

    def add_floats(self, template: bytes, matrix: np.ndarray) -> None:
        stride = len(template) // matrix.shape[1]
        self._fills.append((len(self._template) + stride - 4, stride, matrix))
        self._template += template

    def add_column(self, name: str, array: pa.Array) -> None:
        if array.null_count == len(array):
            return
        valid = arrays.validity(array)
        if pa.types.is_struct(array.type):
            silent = np.ones(len(array), bool) if valid is None else valid
            for field, child in zip(array.type, array.flatten(), strict=True):
                self.add_column(f"{name}/{field.name}", child)
                silent = silent & arrays.numbers(child.is_null())
            if silent.any():  # or a struct of nulls would read as a null struct
                self._fixed(name, INTS, np.empty((len(array), 0), np.uint8), silent)
        elif is_listlike(array.type):
            sizes, items = arrays.list_parts(array)
            self._items(name, items, 1, arrays.edges_of(sizes), valid)
        else:
            self._scalars(name, array, valid)

    def _scalars(self, name: str, array: pa.Array, valid: np.ndarray | None) -> None:
        kind = leaf_kind(array.type, self._lossless)
        if pa.types.is_floating(array.type):
            values = np.ascontiguousarray(self._floats(array))
            self._fixed(name, kind, values.view(np.uint8).reshape(len(array), -1), valid)
        elif kind == INTS:
            matrix = wire.padded_varints(*wire.unsigned(arrays.numbers(array)))
            self._fixed(name, kind, matrix, valid)
        else:
            self._varying(name, kind, _as_bytes(array), valid)

    def _floats(self, array: pa.Array) -> np.ndarray:
        values = arrays.numbers(array)
        return values if is_raw(array.type, self._lossless) else narrow(values, _FLOAT32)

    def _items(
        self, name: str, items: pa.Array, depth: int, edges: np.ndarray, valid: np.ndarray | None
    ) -> None:
        """Values inside `depth` lists. `edges` says which of them belong to each row."""
        if items.null_count:
            self._nulls(name, items, depth, edges)
        if pa.types.is_struct(items.type):
            for field, child in zip(items.type, items.flatten(), strict=True):
                self._items(f"{name}/{field.name}", child, depth, edges, valid)
        elif is_listlike(items.type):
            sizes, inner = arrays.list_parts(items)
            self._integers(lengths_name(name, depth), sizes, edges, valid)
            self._items(name, inner, depth + 1, arrays.edges_of(sizes)[edges], valid)
        elif pa.types.is_floating(items.type):
            values = self._floats(items)
            payloads = arrays.binary(edges * values.itemsize, values, valid)
            self._varying(name, leaf_kind(items.type, self._lossless), payloads, valid)
        elif leaf_kind(items.type, self._lossless) == INTS:
            self._integers(name, arrays.numbers(items), edges, valid)
        else:
            texts = _as_bytes(items)
            prefixes = arrays.matrix_rows(_length_prefixes([b"\n"], arrays.lengths(texts)))
            entries = join_present([prefixes, texts])
            payloads = arrays.binary(arrays.offsets(entries)[edges], arrays.content(entries), valid)
            self._varying(name, BYTES, payloads, valid, wrapped=False)

    def _nulls(self, name: str, items: pa.Array, depth: int, edges: np.ndarray) -> None:
        positions = np.flatnonzero(arrays.numbers(items.is_null()))
        null_edges = np.searchsorted(positions, edges)
        counts = np.diff(null_edges)
        feature = nulls_name(name, depth)
        self._integers(feature, positions - np.repeat(edges[:-1], counts), null_edges, counts > 0)
        self.notices.append(Notice(_NULLS_IN_LISTS, (feature,)))

    def _integers(
        self, name: str, values: np.ndarray, edges: np.ndarray, valid: np.ndarray | None
    ) -> None:
        data, byte_edges = wire.packed_varints(values, edges)
        self._varying(name, INTS, arrays.binary(byte_edges, data, valid), valid)

    def _fixed(self, name: str, kind: str, matrix: np.ndarray, valid: np.ndarray | None) -> None:
        width = matrix.shape[1]
        cell = _fixed_prefix(name, kind, True, width) + bytes(width)
        if valid is None:
            self._template += cell
            self._fills.append((len(self._template) - width, width, matrix.view(f"V{width}")))
            return
        cells = arrays.tiled(cell, self._rows)
        if width:
            cells[:, -width:].view(f"V{width}")[:] = matrix.view(f"V{width}")
        self._parts.append(arrays.matrix_rows(cells, valid))
        self._lengths += valid * np.int32(len(cell))

    def _varying(
        self,
        name: str,
        kind: str,
        payloads: pa.Array,
        valid: np.ndarray | None,
        wrapped: bool = True,
    ) -> None:
        lengths = arrays.lengths(payloads)
        longest = int(lengths.max())
        if longest < _TABLE_LENGTHS:
            table, sizes = _prefix_table(name, kind, wrapped)
            picks = lengths + 1 if valid is None else lengths + valid
            self._parts.append(Choice(table, picks))
            self._lengths += sizes.take(picks)
        else:
            matrix = _length_prefixes(_prefix_parts(name, kind, wrapped), lengths)
            self._parts.append(arrays.matrix_rows(matrix, valid))
            self._lengths += lengths + arrays.lengths(self._parts[-1])
        self._parts.append(payloads)

    def joined(self, lead: bytes) -> pa.Array:
        heads = _length_prefixes([lead + b"\n"], self._lengths + len(self._template))
        start = heads.shape[1]
        matrix = arrays.tiled(bytes(start) + self._template, self._rows)
        for offset, stride, values in [(-start, start, heads.view(f"V{start}")), *self._fills]:
            strides = (matrix.shape[1], stride)
            np.ndarray(values.shape, values.dtype, matrix, start + offset, strides)[:] = values
        fixed = arrays.matrix_rows(matrix)
        return join_present([fixed, *self._parts]) if self._parts else fixed


def _as_bytes(array: pa.Array) -> pa.Array:
    return arrays.as_binary(array.cast(pa.string()) if pa.types.is_decimal(array.type) else array)
