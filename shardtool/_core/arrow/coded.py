"""Texts that repeat, as Arrow dictionaries, which pyarrow reads far faster."""

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.windows import Window, exported
from shardtool._kernel import native

LEAST_ROWS = 1 << 15  # For fewer rows, the calls cost more than they save.
MOST_BYTES = 1 << 18  # A dictionary may be so large.


def decoded(array: pa.DictionaryArray) -> pa.Array:
    """Its indices are int32, and its entries are strings or bytes, of which none is null."""
    windows = exported(map(Window.whole, [array.indices, array.dictionary]))
    edges, data = native.dictionary_decode(windows)
    texts = arrays.binary(np.frombuffer(edges, np.int32), data, arrays.validity(array.indices))
    return texts.view(array.type.value_type)
