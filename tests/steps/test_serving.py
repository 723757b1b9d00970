"""`ds.prepare` gives raw rows the values that `convert` wrote for them."""

import random
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_same, file, misused, mixed, parquet, read, refused, tokenizer
from plain_steps import MAKING_COLUMNS, Plain, drawn, format_for, rows_for, table_of

import shardtool


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_it_gives_the_values_that_convert_wrote(seed):
    draw = random.Random(seed)
    rows = rows_for(draw)
    # These steps drop and move rows by their ids alone, so the rows that are left can be told.
    first = ["where id % 7 > 0", "split-by if(id % 4 = 2, 'val', 'train')", "sort id:desc"]
    plain = Plain(rows, draw, tokenizer())
    steps = first + drawn(plain, MAKING_COLUMNS, 10)
    source = parquet("in.parquet", table_of(rows))
    shardtool.convert(source, "out", steps=steps, format=format_for(plain, draw))
    Path("tokenizer.json").unlink()

    left = sorted(
        (row for row in rows if row["id"] % 7), key=lambda r: (r["id"] % 4 == 2, -r["id"])
    )
    dataset, written = shardtool.open("out"), read("out")
    assert_same(dataset.prepare(left), written)
    assert_same(dataset.prepare(table_of(left)), written)
    for at in draw.sample(range(len(left)), min(3, len(left))):
        assert_same(dataset.prepare(dict(reversed(left[at].items()))), written[at : at + 1])


def trained(**more):
    file("in.csv", "zip,a,b,day,label\n02134,1,20,2024-01-01,no\n10001,3,40,2024-01-02,yes\n")
    steps = ["derive weekday=dayofweek(day)", "categorify zip,label", "standardize a,b"]
    shardtool.convert("in.csv", "out", steps=[*steps, "stack x=b,a", "drop day"], **more)
    return shardtool.open("out")


ROW = {"b": 20, "a": 3.0, "zip": 10001, "day": "2024-01-03", "unknown": object()}
PREPARED = [{"zip": 3, "weekday": 3, "x": [-1.0, 1.0]}]


def test_columns_whose_inputs_are_absent_are_left_out():
    dataset = trained()
    assert dataset.prepare(ROW).to_pylist() == PREPARED
    assert dataset.prepare({"zip": "unseen", "a": 1}).to_pylist() == [{"zip": 1}]
    assert dataset.prepare([]).schema == dataset.schema
    with misused("make none of the dataset's columns. They lack 'zip'"):
        dataset.prepare({"a": 1})
    with refused("row 2, column 'a': cannot cast 1.5"):
        dataset.prepare([ROW, ROW | {"a": 1.5}])


def test_later_calls_touch_no_file():
    dataset = trained()
    dataset.prepare(ROW)
    shutil.rmtree("out")
    assert dataset.prepare(ROW).to_pylist() == PREPARED


def test_it_still_serves_after_resharding_and_renaming():
    trained()
    shardtool.convert("out", "records", format="tfrecord", num_shards=2)
    shardtool.convert("records", "last", steps=["rename zip=place", "drop label"])
    shutil.rmtree("out"), shutil.rmtree("records")
    (row,) = shardtool.open("last").prepare(ROW | {"label": "no"}).to_pylist()
    assert row == {"place": 3, "weekday": 3, "x": [-1.0, 1.0]}


def test_a_cast_reads_text_as_it_is_spelled():
    shardtool.convert(file("in.csv", "code,n\n7,1\n"), "out", cast="code=string")
    assert shardtool.open("out").prepare({"code": "007"}).to_pylist() == [{"code": "007"}]


def test_ids_of_floats_times_lists_and_tensors():
    table = pa.table(
        {
            "x": [np.nan, -0.0, None],
            "at": pa.array([datetime(2024, 1, 1), None, datetime(2024, 1, 1)], pa.timestamp("ns")),
            "tags": [["b", None], None, []],
            "pixels": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 2, 2), "uint8")),
        }
    )
    shardtool.convert(table, "out", categorify="x,at,tags")
    assert_same(shardtool.open("out").prepare(table), read("out"))
    row = {"x": 0.0, "at": datetime(2024, 1, 1), "tags": ["b"], "pixels": np.ones((2, 2), "uint8")}
    expected = {"x": 2, "at": 2, "tags": [2], "pixels": [1, 1, 1, 1]}
    assert shardtool.open("out").prepare(row).to_pylist() == [expected]


def test_a_history_is_collected_as_in_training():
    options = {"categorify": "word", "group_by": "user", "sort_by": "id:desc", "shuffle": True}
    table = mixed(60).append_column("user", pa.array(np.arange(60) % 4))
    shardtool.convert(table, "out", **options, collect="word", last=5, min_group=3)
    assert_same(shardtool.open("out").prepare(table), read("out").sort_by("user"))
    assert len(shardtool.open("out").prepare(table[:1])) == 1


def test_files_are_opened_only_if_that_is_allowed():
    file("a.bin", "bytes")
    shardtool.convert(file("in.csv", "path,n\na.bin,1\n"), "out", embed="path")
    with misused("--allow files"):
        shardtool.open("out").prepare({"path": "a.bin"})
    found = shardtool.open("out", allow="files").prepare({"path": "a.bin"})
    assert found.to_pylist() == [{"path": b"bytes"}]
