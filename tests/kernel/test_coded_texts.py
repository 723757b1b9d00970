"""pyarrow's own dictionary functions are the judge."""

import numpy as np
import pyarrow as pa
import pytest

from shardtool._core.arrow import coded
from shardtool._kernel import native


def random_dictionary(seed, rows):
    """Sliced, and with short entries that differ only in the zeros at their ends."""
    random = np.random.default_rng(seed)
    sizes = random.choice([0, 1, 2, 7, 8, 9, 16, 17, 70], random.choice([2, 10, 100]))
    entries = pa.array([random.integers(0, 2, size, "u1").tobytes() for size in sizes])[1:]
    nulls = random.random(rows + 3) < random.choice([0, 0.3, 1])
    indices = pa.array(random.integers(0, len(entries), rows + 3, "i4"), mask=nulls)
    return pa.DictionaryArray.from_arrays(indices, entries)[3:]


@pytest.mark.parametrize("seed", range(40))
def test_decoding(seed):
    array = random_dictionary(seed, seed * 7)
    (found := coded.decoded(array)).validate(full=True)
    assert found.equals(array.dictionary_decode())


@pytest.mark.parametrize("index", [-1, 2, 2**31 - 1])
def test_an_index_outside_the_dictionary(index):
    array = pa.DictionaryArray.from_arrays(pa.array([0, index], "int32"), ["a", "b"], safe=False)
    with pytest.raises(native.Fault, match="offsets"):
        coded.decoded(array)


def test_texts_that_outgrow_their_offsets():
    array = pa.DictionaryArray.from_arrays(np.zeros(5000, "i4"), [bytes(1 << 20)])
    with pytest.raises(native.Fault, match="too large"):
        coded.decoded(array)
