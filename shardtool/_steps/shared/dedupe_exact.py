"""Finding the first row of each key.

A row whose hash no other row has is surely the first of its key. Hashes take little memory, so they
are sifted first, and only the keys that are left are compared.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.blocks import Scale, blocks
from shardtool._core.arrow.schema import is_nested
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._kernel import native
from shardtool._rows.materialise import Workers, as_rows, computed, materialise, numbered
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import in_spans, staged_column
from shardtool._rows.views import MASK, Change, mapped, masked, unchanged
from shardtool._steps.shared import lookup

_SIFTING_ROW = 9  # These bytes hold a row's hash and its flag.


def first_of_each_key(keys: Rows, workers: Workers) -> Rows:
    """A mask."""
    keys, context = _flattened(keys), workers.context
    if not len(keys) or _SIFTING_ROW * len(keys) > lookup.room(keys, context):
        return lookup.absent(lookup.earlier_rows(keys, workers), workers)
    workers.reporter.step("Hashing", rows=len(keys))
    is_suspect = materialise([keys], _sharing_a_hash, MASK, workers)
    suspects = computed(
        masked(keys, is_suspect), unchanged, keys.selection.plain, workers, "Comparing"
    )
    earlier = lookup.earlier_rows(suspects, workers)
    is_first = ~_all_of(is_suspect, context)
    is_first[~is_first] = _all_of(lookup.absent(earlier, workers), context)
    return as_rows([staged_column(is_first, MASK.names[0], context)], MASK, "the first rows")


def _all_of(mask: Rows, context: Context) -> np.ndarray:
    flags = (arrays.numbers(batch.column(0)) for batch in mask.read(context))
    return np.concatenate([np.zeros(0, bool), *flags])


def _sharing_a_hash(keys: Rows, context: Context) -> Piece:
    """A row's number takes the low bits of its hash, as plain words sort many times as fast."""
    words, row_bits = np.empty(len(keys), np.uint64), np.uint64(2 ** len(keys).bit_length() - 1)

    def add(item: tuple[pa.RecordBatch, int]) -> None:
        batch, first = item
        own = words[first : first + len(batch)]
        np.bitwise_and(_hashes(batch), ~row_bits, out=own)
        own |= np.arange(first, first + len(batch), dtype=np.uint64)
        context.advance(len(batch), 0)

    for _ in ordered_map(add, numbered(keys.read(context), 0), context.threads):
        pass
    words.sort()
    is_suspect = np.zeros(len(keys), bool)
    for later, at in in_spans(words[1:]):
        earlier = words[at : at + len(later)]
        twins = np.flatnonzero(later ^ earlier <= row_bits)
        for side in (earlier, later):
            is_suspect[(side[twins] & row_bits).view(np.int64)] = True
    return staged_column(is_suspect, MASK.names[0], context)


def _hashes(batch: pa.RecordBatch) -> np.ndarray:
    return np.frombuffer(native.keys_hash(*native.keys_pack(batch)), np.uint64)


def _flattened(keys: Rows) -> Rows:
    """JSON spells equal nested values alike, and others apart."""
    nested = [field.name for field in keys.selection.plain if is_nested(field.type)]
    after = keys.selection.changed([pa.field(name, pa.binary()) for name in nested])
    change = Change(nested, nested, _spelled, ignores_numbers=True)
    return mapped(keys, change, after) if nested else keys


def _spelled(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    for block in blocks([batch], Scale(batch.schema, lambda field: 16), context.batch_bytes):
        yield pa.record_batch(list(map(jsontext.to_json, block.batch.columns)), batch.schema.names)
