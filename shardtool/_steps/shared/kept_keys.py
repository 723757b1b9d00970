"""The keys that `dedupe` keeps beside the shards, for the next append.

Where `delete` cannot tell which of them were its rows', it replaces them all by digests. Those
still tell an append which keys have been seen, and cannot be read.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.typetext import format_type
from shardtool._core.errors import DataError
from shardtool._core.runtime.context import Context
from shardtool._dataset.side_tables import read_table
from shardtool._rows.materialise import Workers, as_rows, computed
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.staged import serialize, stage
from shardtool._steps.planner.stored import StoredDataset
from shardtool._steps.shared import lookup

_DIGEST_OF = "digest of "  # The name of a column of digests goes on with the key's types.
_DIGEST = pa.binary(16)


def read_keys(dataset: StoredDataset, names: Sequence[str], context: Context) -> dict[str, Rows]:
    """By file, those of the tables that have any rows."""
    found = {}
    for name in names:
        batches = read_table(dataset.folder, dataset.manifest.side_file(name), "a list of keys")
        if (piece := stage(map(serialize, batches), context)).rows:
            found[name] = as_rows([piece], piece.schemas[0], name)
    return found


def joined(tables: Sequence[Rows], schema: pa.Schema) -> Rows:
    return Rows([part for table in tables for part in table.parts], Selection.whole(schema))


def are_digests(table: Rows) -> bool:
    return table.schema.types == [_DIGEST] and table.schema.names[0].startswith(_DIGEST_OF)


def digests_of(keys: Rows, workers: Workers) -> Rows:
    types = keys.selection.plain.types
    spelled = ("integer" if pa.types.is_integer(kind) else format_type(kind) for kind in types)
    schema = pa.schema([(_DIGEST_OF + ", ".join(spelled), _DIGEST)])
    return computed(keys, partial(_digests, schema), schema, workers, "Hashing keys")


def _digests(
    schema: pa.Schema, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    columns = [arrays.as_binary(jsontext.to_json(each)).to_pylist() for each in batch.columns]
    texts = (b",".join(value or b"null" for value in row) for row in zip(*columns, strict=True))
    found = [hashlib.sha256(text).digest()[: _DIGEST.byte_width] for text in texts]
    yield pa.record_batch([pa.array(found, _DIGEST)], schema=schema)


def without_digest_in(tables: Sequence[Rows], keys: Rows, workers: Workers) -> Rows:
    """A mask of the keys whose digests these tables lack."""
    own = digests_of(keys, workers)
    if any(table.schema.names != own.schema.names for table in tables):
        raise DataError(
            "dedupe: the key has another type in the new rows, and since a deletion the dataset "
            "has only digests of its older keys. Give the new input the older type."
        )
    return lookup.absent(lookup.positions(own, joined(tables, own.schema), workers), workers)
