"""NumPy's stable sort is the judge of the order, and plain Python of the hashes."""

import numpy as np
import pyarrow as pa
import pytest
from random_tables import LEAVES, random_array

from shardtool._core.arrow.schema import plain_type
from shardtool._kernel import native
from shardtool._rows.order.hashing import hash_bytes, hash_values
from shardtool._rows.order.sorting import Sorter, words_of

GOLDEN, MASK = 0x9E3779B97F4A7C15, 2**64 - 1


def random_words(random, rows):
    """Of any spread, from a few values to all 64 bits, and at times sorted already."""
    words = random.integers(0, 2**64, rows, np.uint64) >> np.uint64(random.integers(0, 64))
    if random.random() < 0.5:
        words >>= random.integers(0, 64, rows).astype(np.uint64)
    return np.sort(words) if random.random() < 0.2 else words


@pytest.mark.parametrize("seed", range(60))
def test_sorting_by_several_keys(seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([0, 1, 2, 24, 25, 700, 30_000]))
    keys, sorter = [random_words(random, rows) for _ in range(3)], Sorter(rows)
    for used, words in enumerate(keys, 1):
        sorter.by(words)
        order = np.lexsort(keys[:used][::-1])
        assert np.array_equal(sorter.order, order)
        ties = np.all([np.diff(each[order]) == 0 for each in keys[:used]], axis=0)
        assert np.array_equal(sorter.ties, ties)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("kind", LEAVES, ids=str)
def test_each_type_sorts_by_value_with_nulls_last(kind, descending):
    column = random_array(np.random.default_rng(0), plain_type(kind), 203, nulls=0.2)[3:]
    sorter = Sorter(len(column))
    for words in words_of(column, descending):
        sorter.by(words)
    is_time = pa.types.is_temporal(kind)
    values = (column.view(f"int{kind.bit_width}") if is_time else column).to_pylist()
    rows = [row for row, value in enumerate(values) if value is not None]
    keys = [(True, 0) if value != value else (False, value) for value in values]
    rows.sort(key=keys.__getitem__, reverse=descending)
    assert sorter.order.tolist() == rows + [row for row, v in enumerate(values) if v is None]
    if not pa.types.is_floating(kind):  # whose two zeros tie, and differ in their bytes
        assert sorter.is_level(column)
    assert Sorter(len(column)).is_level(column) == (kind == pa.null())


def test_one_unequal_pair_among_ties_is_found():
    for row in (0, 255, 256, 257, 999):
        assert not Sorter(1000).is_level(pa.array(np.arange(1000) == row))


@pytest.mark.parametrize("order", [[0, 2], [0, -1], [0]])
def test_an_order_that_does_not_fit(order):
    with pytest.raises(native.Fault):
        native.sort_ties(bytes(16), np.array(order), b"\1")
    with pytest.raises(native.Fault):
        native.ties_are_equal(pa.array([1, 1]), np.array(order), b"\1")


def mixed(word):
    word = (word + GOLDEN) & MASK
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & MASK
    return word ^ word >> 31


def test_the_hash_of_bytes_of_each_length():
    def hashed(value):
        words = [int.from_bytes(value[at : at + 8], "little") for at in range(0, len(value), 8)]
        return mixed(len(value) + sum(mixed(w + at * GOLDEN) for at, w in enumerate(words)))

    values = [None, *(np.random.default_rng(size).bytes(size) for size in range(40, -1, -1))]
    found = hash_bytes(pa.array([b"before", *values])[1:])
    assert found.tolist() == [hashed(value or b"") for value in values]


@pytest.mark.parametrize("kind", ["int8", "int32", "int64"])
def test_the_hash_of_a_number(kind):
    assert hash_values(pa.array([-3, 5], kind)).tolist() == [mixed(-3), mixed(5)]
