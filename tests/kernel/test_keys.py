"""The table of keys, and the sketches of texts."""

import hashlib

import numpy as np
import pyarrow as pa
import pytest

from shardtool._kernel import native

KINDS = [pa.bool_(), pa.int8(), pa.int64(), pa.float32(), pa.string(), pa.decimal128(25, 2)]


def rows_of(batch):
    return list(zip(*batch.to_pydict().values(), strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_a_table_agrees_with_a_dict(seed):
    rng = np.random.default_rng(seed)
    count, kinds = rng.integers(3, 900), rng.choice(KINDS, rng.integers(1, 4))
    numbers = (pa.array(rng.integers(0, 120, count), mask=rng.random(count) < 0.1) for _ in kinds)
    columns = [each.cast(kind) for each, kind in zip(numbers, kinds, strict=True)]
    batch = pa.record_batch(columns, list("abc")[: len(kinds)])
    table, sought, known = batch[1 : count // 2], batch[count // 3 :], {}
    keys = native.keys_pack(table)
    firsts, slots = native.keys_index(*keys)
    expected = [known.setdefault(row, at) for at, row in enumerate(rows_of(table))]
    assert firsts.cast("i").tolist() == expected
    found = native.keys_find(*keys, slots, *native.keys_pack(sought))
    assert found.cast("i").tolist() == [known.get(row, -1) for row in rows_of(sought)]


def test_texts_do_not_run_into_each_other():
    keys = native.keys_pack(
        pa.record_batch({"a": ["ab", "a", "", None], "b": ["", "b", "ab", "ab"]})
    )
    assert native.keys_index(*keys)[0].cast("i").tolist() == [0, 1, 2, 3]


def test_buffers_that_do_not_fit_are_faults():
    keys = native.keys_pack(pa.record_batch({"a": ["x", "y"]}))
    with pytest.raises(native.Fault):
        native.keys_hash(0, keys[1], keys[2][:-1])
    for slots in (b"", b"\xff" * 16):
        with pytest.raises(native.Fault):
            native.keys_find(*keys, slots, *keys)


def test_sketches_never_change():
    """Datasets keep them for their appends."""
    texts = [
        None,
        "short",
        "one two three four five six seven eight nine ten",
        "字母" * 9,
        "acgt" * 20,
    ]
    values = pa.array([text and text.encode() for text in texts] + [b"cut short \xf0"])
    sketches = native.minhash(pa.record_batch([values, values], ["text", "lowered"]))
    assert hashlib.sha256(sketches).hexdigest()[:16] == "f61f3b724a2ce25a"
