"""Texts that repeat, as Arrow dictionaries, which pyarrow reads and writes far faster."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.windows import Window, exported
from shardtool._kernel import native

LEAST_ROWS = 1 << 15  # for fewer, the calls cost more than they save
MOST_BYTES = 1 << 18  # in a dictionary


def decoded(array: pa.DictionaryArray) -> pa.Array:
    """Its indices are int32, and its entries are strings or bytes, of which none is null."""
    edges, data = native.dictionary_decode(_whole([array.indices, array.dictionary]))
    return _texts(array.type.value_type, edges, data, arrays.validity(array.indices))


def encoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """With one dictionary for all chunks, if its indices fit a byte. Otherwise as it is.

    For its statistics pyarrow hashes any wider index, and then nothing is gained.
    """
    if not (found := native.dictionary_encode(_whole(column.chunks), MOST_BYTES)):
        return column
    indices, dictionary = np.frombuffer(found[0], np.int8), _texts(column.type, *found[1:], None)
    chunks, start = [], 0
    for chunk in column.chunks:
        own, start = indices[start : start + len(chunk)], start + len(chunk)
        picks = arrays.from_numbers(own, pa.int8(), arrays.validity(chunk))
        chunks.append(pa.DictionaryArray.from_arrays(picks, dictionary, safe=False))
    return pa.chunked_array(chunks)


def _whole(values: Iterable[pa.Array]) -> tuple:
    return exported(map(Window.whole, values))


def _texts(
    kind: pa.DataType, edges: memoryview, data: memoryview, valid: np.ndarray | None
) -> pa.Array:
    return arrays.binary(np.frombuffer(edges, np.int32), data, valid).view(kind)
