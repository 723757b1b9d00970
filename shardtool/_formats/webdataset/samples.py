"""Rows as the contents of tar members, and back."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.conform import conform, first_failure
from shardtool._core.arrow.joining import Part
from shardtool._core.arrow.schema import inner_types, is_nested
from shardtool._core.errors import BadValue
from shardtool._formats.webdataset.extensions import extensions_for, sniff
from shardtool._formats.webdataset.members import SHARED, SNIFFED, Members
from shardtool._formats.webdataset.tar import Sample


class SampleEncoder:
    def __init__(self, schema: pa.Schema, members: Members) -> None:
        self._members = members
        self._shared = [at for at, name in enumerate(schema.names) if name not in members]
        self._objects = jsontext.JsonWriter(pa.struct(map(schema.field, self._shared)))

    def encode(
        self, batch: pa.RecordBatch, expected_size: int
    ) -> Iterator[tuple[Part, bytes, pa.Array]]:
        """For each member: the end of its names, a prefix, and contents (null for no member)."""
        if self._shared:
            rows = batch.select(self._shared).to_struct_array()
            yield SHARED.encode(), b"", self._objects(rows, expected_size)
        elif all(column.null_count for column in batch.columns):
            # A row of nulls still needs a member, or it would vanish.
            bare = np.logical_and.reduce([arrays.numbers(c.is_null()) for c in batch.columns])
            yield SHARED.encode(), b"", pc.if_else(bare, b"{}", pa.scalar(None, pa.binary()))
        for name, member in self._members.items():
            column = batch.column(name)
            contents = _contents(name, column, member["holds"])
            suffix = member["name"].removesuffix("*").encode()
            if member["name"].endswith(SNIFFED):
                known = pa.array([suffix + e.encode() for e in extensions_for(member["holds"])])
                suffix = known.take(sniff(contents, member["holds"]))
            yield suffix, _npy_header(column.type) if member["holds"] == "npy" else b"", contents


def first_rows_of(suffixes: Part, contents: pa.Array, first_row: int) -> dict[str, int]:
    """For each name that a column's members have in a block, the first row that has one."""
    valid = arrays.validity(contents)
    rows = first_row + (np.arange(len(contents)) if valid is None else np.flatnonzero(valid))
    if isinstance(suffixes, bytes):
        return {suffixes.decode(): int(row) for row in rows[:1]}
    names = suffixes.take(rows - first_row)
    return {name.as_py().decode(): int(rows[names.index(name).as_py()]) for name in names.unique()}


def _contents(name: str, column: pa.Array, holds: str) -> pa.Array:
    if holds == "json":
        return jsontext.to_json(column)
    if holds != "npy":
        return arrays.as_binary(jsontext.to_text(column) if holds == "text" else column)
    try:
        return _tensor_bytes(column)
    except ValueError as error:
        problem = f"{error}. Use --cast {name}=json or --member {name}=values.json."
        raise BadValue(first_failure(column, _tensor_bytes), name, problem) from None


@lru_cache
def _npy_header(kind: pa.DataType) -> bytes:
    header = io.BytesIO()
    dtype = arrays.numpy_type(kind.value_type).str
    description = {"descr": dtype, "fortran_order": False, "shape": tuple(kind.shape)}
    np.lib.format.write_array_header_1_0(header, description)
    return header.getvalue()


def _tensor_bytes(column: pa.Array) -> pa.Array:
    sizes, items = arrays.list_parts(column)
    if items.null_count:
        raise ValueError("the tensor holds a null, which .npy cannot")
    values = arrays.numbers(items)
    edges = arrays.edges_of(sizes) * values.itemsize
    return arrays.binary(edges, values.view(np.uint8), arrays.validity(column))


class SampleDecoder:
    def __init__(self, members: Members) -> None:
        self._members = members

    def decode(self, records: list[Sample], wanted: pa.Schema) -> pa.RecordBatch:
        columns = {}
        if shared := [field for field in wanted if field.name not in self._members]:
            rows = _from_json([sample.members[SHARED] for sample in records], pa.struct(shared))
            columns = dict(zip((field.name for field in shared), rows.flatten(), strict=True))
        for field in wanted:
            if field.name in self._members:
                columns[field.name] = _from_members(
                    records, field.type, **self._members[field.name]
                )
        return pa.record_batch([columns[name] for name in wanted.names], schema=wanted)


def _from_json(texts: list[bytes], kind: pa.DataType) -> pa.Array:
    return conform(_parse(texts, jsontext.wire_type(kind)), kind, jsontext.from_wire)


def _parse(texts: list[bytes], wire: pa.DataType) -> pa.Array:
    """Arrow's parser is several times faster than Python's, but knows no NaN or Infinity."""
    is_flat = pa.types.is_struct(wire) and not any(map(is_nested, inner_types(wire)))
    if is_flat and b"null" not in texts:
        with suppress(pa.ArrowInvalid):
            lines, schema = b"\n".join(texts), pa.schema(list(wire))
            return jsontext.parse_objects(lines, schema, other_keys="ignore").to_struct_array()
    return pa.array(json.loads(b"[" + b",".join(texts) + b"]"), wire)


def _from_members(samples: list[Sample], kind: pa.DataType, name: str, holds: str) -> pa.Array:
    names = [name[:-1] + e for e in extensions_for(holds)] if name.endswith(SNIFFED) else [name]
    found = [next((s.members[n] for n in names if n in s.members), None) for s in samples]
    if holds == "json":
        return _from_json([text or b"null" for text in found], kind)
    contents = pa.array(found, pa.binary())
    if holds in ("bytes", "media"):
        return contents.cast(kind)
    if holds == "text":
        return conform(contents.cast(pa.string()), kind, jsontext.from_wire)
    dtype, edges = arrays.numpy_type(kind.value_type), arrays.offsets(contents)
    present = arrays.numbers(contents.is_valid())
    sizes = present * kind.storage_type.list_size
    data = arrays.cut_out(arrays.content(contents), edges[1:] - sizes * dtype.itemsize, edges[1:])
    items = arrays.from_numbers(arrays.content(data).view(dtype), kind.value_type, None)
    return arrays.make_list(kind, sizes, items, arrays.validity(contents))
