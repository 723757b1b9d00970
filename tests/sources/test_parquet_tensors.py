"""Our own decoder for the tensors of our shards, judged by pyarrow's."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, needs_recent_pyarrow, read, refused, shards, tensor
from random_tables import damaged

import shardtool
from shardtool._core.runtime.context import Context
from shardtool._kernel import native


@pytest.mark.parametrize("compression", ["zstd", "snappy", "gzip", "lz4", "brotli", "none"])
@needs_recent_pyarrow
def test_every_type_and_encoding(compression, monkeypatch):
    random, shape = np.random.default_rng(0), (300, 3, 7)
    columns = {"word": ["a", "b", None] * 100}
    for dtype in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "?"):
        noise = (
            np.frombuffer(random.bytes(6300 * 8), dtype, 6300) if dtype != "?" else [True] * 6300
        )
        columns[f"noise {dtype}"] = tensor(np.reshape(noise, shape))
        columns[f"runs {dtype}"] = tensor(random.choice(noise[:37], 700).repeat(9).reshape(shape))
    items = pa.array(random.integers(0, 9, 900), mask=random.random(900) < 0.2)
    columns["null items"] = pa.FixedSizeListArray.from_arrays(items, 3)
    columns["null rows"] = pa.array([[1, 2], None, [3, 4]] * 100, pa.list_(pa.int8(), 2))
    columns["all null"] = pa.array([[None, None]] * 300, pa.list_(pa.float32(), 2))
    columns["same"] = tensor(np.zeros(shape, "f4"))
    table = pa.table(columns)
    shardtool.convert(table, "out", compression=compression, row_group_size=170)
    monkeypatch.setattr(Context, "batch_bytes", 50_000)
    assert_same(read("out"), table)
    assert_same(read("out", columns=["runs i4"]), table.select(["runs i4"]))


def test_many_pages_and_a_dictionary_that_overflows():
    random = np.random.default_rng(0)
    values = np.append(random.integers(0, 3000, 900_000), random.integers(0, 2**31, 600_000))
    values = values.astype("i4").reshape(-1, 1000)
    shardtool.convert({"v": values}, "out")
    assert read("out")["v"].equals(pq.read_table("out")["v"])
    assert np.array_equal(shardtool.open("out")[1234]["v"], values[1234])
    data = bytearray(shards()[0].read_bytes())
    data[len(data) // 2] ^= 1
    shards()[0].write_bytes(data)
    with refused("damaged.*checksum"):
        read("out")


@pytest.mark.parametrize("width", [0, 1, 7, 13, 32])
def test_damaged_runs_are_refused_or_stay_in_the_table(width):
    table = np.arange(100, 228, dtype="i4").tobytes()
    for runs in damaged(b"\x05" + bytes(2 * width) + b"\x08" + bytes(4), width, 300):
        try:
            values, passed, _ = native.parquet_unpack(runs, width, 3, 15, table, 4)
        except native.Fault:
            continue
        values = np.frombuffer(values, "i4")
        assert len(values) == 15 and set(values) <= set(range(100, 228)) and passed <= len(runs)
