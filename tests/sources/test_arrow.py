import gzip
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    assert_same,
    by_split,
    columns,
    converted,
    file,
    mixed,
    needs_recent_pyarrow,
    read,
    refused,
    run,
)
from random_tables import damaged, random_table

import shardtool
from shardtool._core.runtime.context import Context


def written(table, new=pa.ipc.new_stream, rows=None, **options):
    with new(
        sink := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


@pytest.mark.parametrize("seed", range(48))
def test_any_table_in_any_wrapping(seed, monkeypatch):
    table = random_table(seed, rows=60)
    if seed % 4 < 2:  # so that every batch counts as too large to be held
        monkeypatch.setattr(Context, "batch_bytes", 1500)
        monkeypatch.setattr(Context, "worst_batch_bytes", 0)
    new, codec = (pa.ipc.new_stream, pa.ipc.new_file)[seed % 2], (None, "lz4", "zstd")[seed % 3]
    data = written(table, new, [None, 25][seed % 5 % 2], compression=codec)
    assert_same(read(file("data", gzip.compress(data) if seed % 7 == 0 else data)), table)


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_dictionaries_and_views(new, monkeypatch):
    monkeypatch.setattr(Context, "worst_batch_bytes", 100)
    monkeypatch.setattr(Context, "batch_bytes", 1000)
    words = [None, "a", "b" * 300] * 50
    lists = pa.array([[word] for word in words], pa.list_(pa.string_view()))
    table = pa.table(
        {"d": pa.array(words).dictionary_encode(), "v": pa.array(words, "string_view"), "l": lists}
    )
    assert (
        columns(file("a.feather", written(table, new, 100, compression="lz4"))) == table.to_pydict()
    )


@pytest.mark.parametrize("axes", [[1, 0, 2], [2, 0, 1]])
@needs_recent_pyarrow
def test_a_permuted_tensor_has_its_axes_as_they_are_meant(axes):
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], ["c", "h", "w"], axes)
    stored = np.arange(48).reshape(2, 2, 3, 4)
    rows = [stored[0].ravel(), None, stored[1].ravel()]
    table = pa.table({"x": kind.wrap_array(pa.array(rows, kind.storage_type))})
    pq.write_table(table, "a.parquet")
    for given in (file("a.arrow", written(table, rows=2)), "a.parquet", table):
        assert converted(given)["x"].type.dim_names == ["chw"[axis] for axis in axes]
        first, missing, last = (row["x"] for row in shardtool.open("out"))
        assert missing is None
        assert np.array_equal([first, last], [each.transpose(axes) for each in stored])


def test_runs_are_decoded_a_slice_at_a_time(monkeypatch):
    monkeypatch.setattr(Context, "batch_bytes", 500)
    ends = pa.array([3, 4, 90], "int16")
    given = {"n": [1, None, 3], "text": ["a", "b" * 99, None], "list": [[1], None, [2, 3]]}
    table = pa.table({k: pa.RunEndEncodedArray.from_arrays(ends, v) for k, v in given.items()})
    expected = {name: [a] * 2 + [b] + [c] * 86 for name, (a, b, c) in given.items()}
    for source in (file("a.arrow", written(table[1:])), table[1:]):
        assert converted(source).to_pydict() == expected


def test_an_interval_becomes_its_parts():
    table = pa.table({"wait": [None, pa.MonthDayNano([1, -2, 3])]})
    expected = [None, {"months": 1, "days": -2, "nanoseconds": 3}]
    assert converted(file("a.arrow", written(table))).to_pydict() == {"wait": expected}


def test_what_pandas_keeps_in_a_feather_file():
    months = pd.period_range("2024-01", periods=2, freq="M")
    sizes = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    frame = pd.DataFrame({"month": months, "size": sizes}, pd.RangeIndex(7, 11, 2, name="n"))
    frame.to_feather("a.feather")
    with refused("'size'.*'low' < 'high'.*--allow raw-values"):
        read("a.feather")
    expected = {"month": list(months.to_timestamp().date), "n": [7, 9]}
    assert converted("a.feather", drop="size").to_pydict() == expected
    assert converted("a.feather", columns="n", limit=1).to_pydict() == {"n": [7]}


def test_streams_that_end_wrongly():
    data = written(mixed(100), rows=10)
    with refused("no end mark.*--allow cut"):
        read(file("a.arrow", data[:-8]))
    assert len(read("a.arrow", allow="cut")) == 100
    with refused("ends in the middle"):
        read(file("a.arrow", data[:-20]))
    with refused("more follows"):
        read(file("a.arrow", data * 2))


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.slow
def test_damage_gives_valid_rows_or_an_error(new, monkeypatch):
    monkeypatch.setattr(Context, "worst_batch_bytes", 50)
    table = pa.table({"t": ["a", None, "bc"] * 9, "l": [[1], [], None] * 9})
    for bad in damaged(written(table, new, 20, compression="zstd"), 0, 150):
        try:
            read(file("a.arrow", bytes(bad)), input_format="arrow").validate(full=True)
        except shardtool.ShardtoolError as error:
            assert "a.arrow" in str(error)


@pytest.mark.slow
def test_the_commands():
    data = written(mixed(500), pa.ipc.new_file, 100)
    assert "500 rows" in run("inspect", file("a.arrow", data)).stdout
    assert run("cat", "-", "-n", 2, "--columns", "id", input=data).stdout == '{"id":0}\n{"id":1}\n'


@pytest.mark.slow
def test_save_to_disk():
    import datasets

    train, test = (
        datasets.Dataset.from_dict({"n": list(range(a, b))}) for a, b in ((0, 6), (6, 8))
    )
    datasets.DatasetDict(train=train, test=test).save_to_disk(
        "hf", num_shards={"train": 2, "test": 1}
    )
    datasets.load_from_disk("hf/train").map(lambda row: row)  # leaves a cache with the same rows
    assert columns("hf/train") == {"n": list(range(6))}
    assert len(converted("hf")) == 8
    assert by_split("n") == {"train": list(range(6)), "test": [6, 7]}
    file("hf/test/state.json", json.dumps({"_data_files": [{"filename": "../x.arrow"}]}))
    with refused("missing, though state.json lists it"):
        read("hf/test")
