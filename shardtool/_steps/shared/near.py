"""Finding the texts that are nearly the same as an earlier one, by MinHash.

Each text gets a sketch, which is cut into bands. Texts that share a whole band are candidates, and
a candidate counts only if enough of the two sketches agree. A text is compared with the first one
that has each of its bands, so the work grows with the number of texts and not with their pairs.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.blocks import Scale, blocks
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._kernel import native
from shardtool._rows.materialise import (
    Workers,
    computed,
    in_tasks,
    materialise,
    numbered,
    task_count,
)
from shardtool._rows.order import hashing
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, scattered
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.views import MASK, beside
from shardtool._steps.shared import fetching, lookup
from shardtool._steps.shared.lookup import ABSENT, POSITION

LEAST_SIMILARITY = 0.5  # Below it, bands are so short that most texts would share one.
TEXT_COPIES = 14  # Without spaces, each character has a hash of eight bytes, in a growing buffer.
_PLACES = 128  # Each is a uint16.
SKETCH = pa.field("sketch", pa.binary(2 * _PLACES))
_OWN = SKETCH.with_name("own sketch")
_CANDIDATES = pa.schema([ROW, POSITION, _OWN])
_PAIRS = pa.schema([ROW, *MASK])
_LONGEST_BAND = 16
_CHANCE = 0.9  # Two texts that are just alike enough share a band at least this often.
_FACTORS = hashing.mix(np.arange(_LONGEST_BAND, dtype=np.uint64)) | np.uint64(1)
_Make = Callable[[pa.RecordBatch, int], pa.RecordBatch]  # It takes its first row's number too.


def sketches_of(texts: Rows, workers: Workers) -> Rows:
    workers.reporter.step("Sketching", rows=len(texts))
    return _enlarged(texts, _sketches, pa.schema([SKETCH]), SKETCH.type.byte_width, workers)


def _sketches(batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
    texts = batch.column(0).cast(pa.string())
    is_ascii = arrays.content(texts).max(initial=0) < 128
    lowered = pc.ascii_lower(texts) if is_ascii else pc.utf8_lower(texts)
    data = pa.py_buffer(native.minhash(pa.record_batch([texts, lowered], ["text", "lowered"])))
    return pa.record_batch(
        [pa.Array.from_buffers(SKETCH.type, len(batch), [None, data])], [SKETCH.name]
    )


def _enlarged(rows: Rows, make: _Make, schema: pa.Schema, growth: int, workers: Workers) -> Rows:
    """What `make` gives for all the rows. It may give as much as `growth` bytes for each."""
    tasks = in_tasks(rows, task_count(workers))
    return materialise(tasks, partial(_made, make, growth), schema, workers)


def _made(make: _Make, growth: int, task: tuple[Rows, int], context: Context) -> Piece:
    rows, first = task

    def span(item: tuple[pa.RecordBatch, int]) -> Span:
        context.advance(len(item[0]), 0)
        return serialize(make(*item))

    def cost(item: tuple[pa.RecordBatch, int]) -> int:
        return TEXT_COPIES * item[0].nbytes + 2 * growth * len(item[0])

    cut = blocks(rows.read(context), Scale(rows.selection.plain, extra=growth), context.batch_bytes)
    batches, room = numbered((block.batch for block in cut), first), context.memory - rows.memory
    return stage(ordered_map(span, batches, context.threads, cost, room), context)


def _places(sketches: pa.Array) -> np.ndarray:
    count, start = len(sketches) * _PLACES, sketches.offset * SKETCH.type.byte_width
    return np.frombuffer(sketches.buffers()[1], np.uint16, count, start).reshape(-1, _PLACES)


def _band_length(similarity: float) -> int:
    """The longer the bands, the fewer the candidates."""
    lengths = range(1, _LONGEST_BAND + 1)
    return max(n for n in lengths if 1 - (1 - similarity**n) ** (_PLACES // n) >= _CHANCE)


def unlike_earlier(sketches: Rows, similarity: float, workers: Workers) -> Rows:
    """A mask of the rows that are not this alike to any row before them."""
    length = _band_length(similarity)
    schema = pa.schema((f"band {at}", pa.uint64()) for at in range(_PLACES // length))
    bands = computed(sketches, partial(_bands, length, schema), schema, workers, "Sketching")
    rows = sketches
    for name in schema.names:
        found = lookup.earlier_rows(bands.only([name]), workers)
        found = Rows(found.parts, found.selection.with_names({POSITION.name: name}))
        rows = beside(rows, found, rows.selection.changed(list(found.schema)))
    workers.reporter.step("Comparing", rows=len(rows))
    growth = len(schema) * Scale(_CANDIDATES).constant
    candidates = _enlarged(rows, _candidates, _CANDIDATES, growth, workers)
    others = fetching.fetched(sketches, candidates.only([POSITION.name]), workers)
    both = beside(candidates, others, candidates.selection.changed([SKETCH]))
    alike = computed(both, partial(_alike, similarity), _PAIRS, workers, "Comparing")
    return scattered(alike, len(sketches), True, workers)


def _bands(
    length: int, schema: pa.Schema, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    places = _places(batch.column(0))
    starts = range(0, length * len(schema), length)
    hashes = [places[:, at : at + length] @ _FACTORS[:length] for at in starts]
    yield pa.record_batch(hashes, schema=schema)


def _candidates(batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
    """Each row's number and sketch, once for each earlier row that its bands have found."""
    found = np.sort(np.stack(list(map(arrays.numbers, batch.columns[1:])), axis=1))
    rows, bands = np.nonzero(np.diff(found, prepend=ABSENT))
    columns = [first + rows, found[rows, bands], batch.column(0).take(rows)]
    return pa.record_batch(columns, schema=_CANDIDATES)


def _alike(
    similarity: float, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    agreeing = np.count_nonzero(_places(batch[_OWN.name]) == _places(batch[SKETCH.name]), axis=1)
    rows = arrays.numbers(batch[ROW.name])[agreeing >= similarity * _PLACES]
    yield pa.record_batch([rows, np.zeros(len(rows), bool)], schema=_PAIRS)
