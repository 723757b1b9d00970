import io
from contextlib import suppress

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import mixed
from random_tables import damaged

from shardtool._core.arrow.windows import Window, exported
from shardtool._core.errors import Malformed
from shardtool._formats.parquet import thrift
from shardtool._kernel import native


def compressed(seed):
    random = np.random.default_rng(seed)
    patterns = (random.bytes(random.choice([1, 2, 5, 16, 40, 300])) for _ in range(30))
    data = b"".join(pattern * random.choice([1, 2, 9, 400]) for pattern in patterns)
    with h5py.File(io.BytesIO(), "w") as file:
        values = np.frombuffer(data, "u1")
        dataset = file.create_dataset("x", data=values, chunks=values.shape, compression="lzf")
        return data, dataset.id.read_direct_chunk((0,))[1]


@pytest.mark.parametrize("seed", range(20))
def test_lzf_of_h5py(seed):
    data, stored = compressed(seed)
    assert native.lzf_decompress(stored, len(data)) == data
    with pytest.raises(native.Fault):
        native.lzf_decompress(stored, len(data) - 1)
    for bad in damaged(stored, seed, 200):
        with suppress(native.Fault):
            assert len(native.lzf_decompress(bad, len(data))) <= len(data)


def test_thrift_of_pyarrow():
    file = io.BytesIO()
    pq.write_table(mixed(3000), file, row_group_size=150)
    metadata = pq.read_metadata(file)
    footer = file.getvalue()[-8 - metadata.serialized_size : -8]
    found = thrift.Reader(footer).struct()
    assert (found[3], found[6].decode()) == (3000, metadata.created_by)
    assert [group[2] for group in found[4]] == [
        metadata.row_group(at).total_byte_size for at in range(20)
    ]
    for bad in damaged(footer, 0, 2000):
        reader = thrift.Reader(bad)
        with suppress(IndexError, Malformed):
            reader.struct()
            assert reader.at <= len(bad)


def test_thrift_that_nests_without_end():
    with pytest.raises(Malformed):
        thrift.Reader(b"\x1c" * 10**6).struct()


def test_arguments_are_checked():
    batch = pa.record_batch({"a": ["x"]})
    for arguments in ((batch,), (batch, [b""]), (batch, ("text",))):
        with pytest.raises((TypeError, SystemError)):
            native.weigh_rows(*arguments)
    with pytest.raises(native.Fault, match="labels"):
        native.weigh_rows(batch, (bytes(16),))
    with pytest.raises(native.Fault, match="type"):
        native.weigh_rows(pa.record_batch({"a": batch["a"].dictionary_encode()}), ())
    (window,) = exported([Window.whole(batch)])
    for windows in ([window], (batch,), (window[:3],), (window[::-1],)):
        with pytest.raises((IndexError, SystemError, ValueError)):
            native.find_nulls(windows)
    for order in (b"", bytes([1, *bytes(7)])):
        with pytest.raises(native.Fault, match="labels"):
            native.examples_encode((window,), order, (b"",) * 6, False, 0)
    with pytest.raises(MemoryError):
        native.lzf_decompress(b"", -1)


@pytest.mark.parametrize("seed", range(12))
def test_repetition_levels_of_pyarrow(seed):
    random = np.random.default_rng(seed)
    sizes = random.choice([1, 1, 2, 9, 700], 500)
    column = pa.ListArray.from_arrays(np.append(0, sizes.cumsum()), np.zeros(sizes.sum(), "i1"))
    if width := seed % 3:  # a list around each, which needs more bits
        for _ in range(2 * width - 1):
            column = pa.ListArray.from_arrays(np.arange(501), column)
    file = io.BytesIO()
    how = {"compression": "none", "use_dictionary": False, "data_page_version": "1.0"}
    pq.write_table(pa.table({"v": column}), file, **how)
    reader = thrift.Reader(file.getvalue()[4:])
    assert reader.struct()[5][1] == sizes.sum()
    levels = reader.data[reader.at + 4 :][: int.from_bytes(reader.data[reader.at :][:4], "little")]
    step, due = int(random.choice([1, 7, 300])), int(random.integers(1, 9))
    marks, rows, _ = native.parquet_row_marks(levels, width + 1, sizes.sum(), step, due)
    starts, places = sizes.cumsum() - sizes, np.arange(due, sizes.sum() + 1, step)
    assert (marks.cast("q").tolist(), rows) == (starts.searchsorted(places).tolist(), 500)
    for bad in damaged(levels, seed, 100):
        with suppress(native.Fault):
            assert native.parquet_row_marks(bad, width + 1, 5000, 50, 1)[1] <= 5000


def test_the_longest_entry_of_a_dictionary():
    entries = b"".join(size.to_bytes(4, "little") + bytes(size) for size in (3, 0, 90, 7, 200))
    assert native.parquet_longest_entry(entries, 4) == 90
    for bad in damaged(entries, 0, 300):
        assert native.parquet_longest_entry(bad, 9) <= len(bad)
