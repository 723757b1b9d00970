import os
import pickle
import sys

import numpy as np
import pyarrow as pa
import pytest
from helpers import each_format, file, mixed, parquet, read, refused, shards, tensor

import shardtool


@pytest.mark.slow
@each_format
def test_random_access(format):
    table = mixed(30_000).append_column(
        "t", tensor(np.arange(30_000 * 64, dtype="f4").reshape(-1, 8, 8))
    )
    shardtool.convert(parquet("in.parquet", table), "out", format=format, num_shards=2)
    dataset = shardtool.open("out")
    for index in (0, 1, 2, 14_999, 15_000, 29_999, -1, np.int64(20_123)):
        row = dataset[index]
        assert row["t"].shape == (8, 8) and row.pop("t")[0, 1] == index % 30_000 * 64 + 1
        assert row == mixed(30_000).slice(index % 30_000, 1).to_pylist()[0]
    for index in (slice(14_998, 15_002), slice(None, None, -7001), slice(5, 5), [29_000, 3, -1, 3]):
        assert [row["id"] for row in dataset[index]] == np.arange(30_000)[index].tolist()
    with pytest.raises(IndexError):
        dataset[30_000]
    narrow = shardtool.open("out", columns=["word", "id"])
    assert narrow.schema.names == ["word", "id"] and list(narrow)[7] == narrow[7]
    assert [len(batch) for batch in narrow.batches(14_000)] == [14_000, 14_000, 2000]


def test_times_that_python_cannot_hold():
    parquet("in.parquet", {"t": pa.array([2**62, None], pa.timestamp("us"))})
    assert shardtool.open("in.parquet")[:] == [{"t": np.datetime64(2**62, "us")}, {"t": None}]


@pytest.mark.slow
def test_a_small_handle_that_works_from_anywhere():
    shardtool.convert(parquet("in.parquet", mixed(2000)), "out", format="tfrecord", num_shards=2000)
    dataset = shardtool.open("out")
    loader = dataset.to_torch(8, shuffle=True)
    assert dataset[5]["id"] == 5 and len(next(iter(loader))["id"]) == 8
    saved = [pickle.dumps(each) for each in (dataset, loader)]
    assert max(map(len, saved)) < 2000
    os.chdir("out")
    assert pickle.loads(saved[0])[1999]["id"] == 1999
    assert next(iter(pickle.loads(saved[1])))["id"].tolist() == next(iter(loader))["id"].tolist()
    shardtool.convert("../in.parquet", ".", overwrite=True, shuffle=True)
    with refused("changed since it was opened"):
        len(pickle.loads(saved[0]))


@pytest.mark.slow
@each_format
def test_a_damaged_or_unfinished_dataset_raises(format):
    shardtool.convert(parquet("in.parquet", mixed(400)), "out", format=format, num_shards=2)
    dataset, last = shardtool.open("out"), shards()[1]
    data = last.read_bytes()
    last.write_bytes(data[: len(data) // 2])
    with refused("damaged|changed"):
        list(dataset.to_torch(16))
    with pytest.raises(Exception, match=r"damaged|changed"):
        list(dataset.to_tensorflow(16))
    with refused("its manifest says"):
        shardtool.open("out")
    last.unlink()
    with refused("missing"):
        shardtool.open("out")
    os.remove("out/.manifest.json")
    with refused("unfinished"):
        shardtool.open("out")


def test_a_later_format_version_is_refused():
    shardtool.convert(file("a.csv", "a\n1\n"), "out")
    with open("out/.manifest.json") as manifest:
        text = manifest.read()
    file("out/.manifest.json", text.replace('"format_version": ', '"format_version": 9'))
    with refused("Upgrade shardtool"):
        read("out")


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_missing_framework_names_the_extra(framework, monkeypatch):
    monkeypatch.setitem(sys.modules, framework, None)
    with refused(rf"shardtool\[{framework}\]"):
        getattr(shardtool.open(file("a.csv", "a\n1\n")), f"to_{framework}")()


@each_format
def test_an_overwrite_never_blends_into_an_open_dataset(format):
    options = {"format": format, "num_shards": 4, "compression": "none", "overwrite": True}
    shardtool.convert(parquet("in.parquet", {"a": range(10_000, 20_000)}), "out", **options)
    batches = shardtool.open("out").batches()
    next(batches)
    shardtool.convert("in.parquet", "out", shuffle=True, **options)
    with refused("has changed since it was opened: it was overwritten"):
        list(batches)


def test_a_mask_picks_rows():
    dataset = shardtool.open(file("a.csv", "a\n5\n6\n7\n"))
    assert dataset[[True, False, True]] == [{"a": 5}, {"a": 7}]


@each_format
@pytest.mark.parametrize("count", [2, 3], ids=["the same names", "other names"])
def test_an_overwrite_is_not_called_damage(format, count):
    shardtool.convert({"id": range(100)}, "out", format=format, num_shards=2)
    dataset = shardtool.open("out")
    shardtool.convert({"id": range(1, 101)}, "out", format=format, num_shards=count, overwrite=True)
    for index in (3, [70]):
        with refused("it was overwritten"):
            dataset[index]


@each_format
def test_tensors_in_lists_and_structs_keep_their_shape(format):
    pixels = np.arange(18, dtype="uint8").reshape(3, 2, 3)
    steps = pa.ListArray.from_arrays([0, 2, 2, 3], tensor(pixels))
    point = pa.StructArray.from_arrays([tensor(pixels), steps], ["one", "many"])
    shardtool.convert(pa.table({"steps": steps, "point": point}), "out", format=format)
    first, second, third = shardtool.open("out")
    assert first["steps"].dtype == "uint8" and np.array_equal(first["steps"], pixels[:2])
    assert second["steps"].shape == (0, 2, 3) and np.array_equal(second["point"]["one"], pixels[1])
    assert np.array_equal(third["point"]["many"], pixels[2:])


def test_a_pickle_holds_no_secret():
    options = {
        "token": "hunter2",
        "headers": {"X-Team": "hunter2"},
        "client_kwargs": {"password": "hunter2", "proxy": "http://me:hunter2@127.0.0.1:1"},
    }
    dataset = shardtool.open(file("a.csv", "a\n1\n"), storage_options=options)
    saved = pickle.dumps(dataset)
    assert b"hunter2" not in saved and b"http://127.0.0.1:1" in saved
    copy = pickle.loads(saved)
    os.remove("a.csv")
    with refused("from a pickle, which holds no credentials"):
        len(copy)
