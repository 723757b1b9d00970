"""Finding the texts that are nearly the same as an earlier one, by MinHash.

Each text gets a sketch, which is cut into bands. Texts that share a whole band are candidates, and
a candidate counts only if enough of the two sketches agree. A text is compared with the first one
that has each of its bands, so the work grows with the number of texts and not with their pairs.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.runtime.context import Context
from shardtool._kernel import native
from shardtool._rows.materialise import Workers, computed
from shardtool._rows.order import hashing
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, scattered
from shardtool._rows.views import MASK, beside
from shardtool._steps import fetching, lookup
from shardtool._steps.lookup import ABSENT, POSITION

LEAST_SIMILARITY = 0.5  # Below it, bands are so short that most texts would share one.
_PLACES = 128  # Each is a uint16.
SKETCH = pa.field("sketch", pa.binary(2 * _PLACES))
_OWN = SKETCH.with_name("own sketch")
_CANDIDATES = pa.schema([ROW, POSITION, _OWN])
_PAIRS = pa.schema([ROW, *MASK])
_LONGEST_BAND = 16
_CHANCE = 0.9  # Two texts that are just alike enough share a band at least this often.
_FACTORS = hashing.mix(np.arange(_LONGEST_BAND, dtype=np.uint64)) | np.uint64(1)


def sketches_of(texts: Rows, workers: Workers) -> Rows:
    return computed(texts, _sketches, pa.schema([SKETCH]), workers, "Sketching")


def _sketches(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    for rows in _slices(batch, context):
        texts = rows.column(0).cast(pa.string())
        is_ascii = arrays.content(texts).max(initial=0) < 128
        lowered = pc.ascii_lower(texts) if is_ascii else pc.utf8_lower(texts)
        data = pa.py_buffer(native.minhash(pa.record_batch([texts, lowered], ["text", "lowered"])))
        sketches = pa.Array.from_buffers(SKETCH.type, len(rows), [None, data])
        yield pa.record_batch([sketches], [SKETCH.name])


def _slices(batch: pa.RecordBatch, context: Context) -> Iterator[pa.RecordBatch]:
    """A sketch can be far larger than what it is made from."""
    count = max(1, context.batch_bytes // SKETCH.type.byte_width)
    return (batch.slice(at, count) for at in range(0, len(batch), count))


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
    candidates = computed(rows, _candidates, _CANDIDATES, workers, "Comparing")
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


def _candidates(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    """Each row's number and sketch, once for each earlier row that its bands have found."""
    found = np.sort(np.stack(list(map(arrays.numbers, batch.columns[1:])), axis=1))
    rows, bands = np.nonzero(np.diff(found, prepend=ABSENT))
    columns = [first + rows, found[rows, bands], batch.column(0).take(rows)]
    yield pa.record_batch(columns, schema=_CANDIDATES)


def _alike(
    similarity: float, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    agreeing = np.count_nonzero(_places(batch[_OWN.name]) == _places(batch[SKETCH.name]), axis=1)
    rows = arrays.numbers(batch[ROW.name])[agreeing >= similarity * _PLACES]
    yield pa.record_batch([rows, np.zeros(len(rows), bool)], schema=_PAIRS)
