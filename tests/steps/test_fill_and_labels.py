import datetime
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    by_split,
    columns,
    converted,
    each_format,
    file,
    manifest,
    misused,
    refused,
    shards,
    tensor,
)

import shardtool

HALVES = "split-by if(id < 3, 'train', 'val')"


def test_a_value_fills_each_kind_of_column():
    table = {
        "n": pa.array([1, None], pa.int8()),
        "x": pa.array(np.array([np.nan, np.inf], "float16")),
        "text": pa.array([None, "a"]).dictionary_encode(),
        "flag": [None, True],
        "list": [[1.5, None, np.nan], None],
        "tensor": tensor(np.array([[np.nan, 2], [3, 4]], "float32")),
        "none": pa.nulls(2),
        "day": pa.array([None, None], pa.date32()),
    }
    found = converted(pa.table(table), steps=["fill day with=2024-06-01", "fill [!d]* with=0"])
    assert found.to_pydict() == {
        "n": [1, 0],
        "x": [0, np.inf],
        "text": ["0", "a"],
        "flag": [False, True],
        "list": [[1.5, 0, 0], None],
        "tensor": [[0, 2], [3, 4]],
        "none": [0, 0],
        "day": [datetime.date(2024, 6, 1)] * 2,
    }
    assert found["n"].type == pa.int8() and found["tensor"].type == table["tensor"].type
    with misused("'n' holds int8, which '0.5' is not"):
        converted(pa.table(table), steps=["fill n with=0.5"])


def test_the_mean_is_learnt_from_training_and_replayed(either_way):
    table = pa.table({"id": range(5), "n": [1, None, 4, 100, None], "x": [np.nan, 2, 4, None, 9]})
    converted(table, steps=[HALVES, "fill n,x with=mean"])
    assert by_split("n") == {"train": [1, 2.5, 4], "val": [100, 2.5]}
    assert by_split("x") == {"train": [3, 2, 4], "val": [3, 9]}
    assert shardtool.open("out").prepare({"n": None}).to_pydict() == {"n": [2.5]}
    shardtool.convert(table[3:], "again", recipe="out", fitted="out")
    assert columns("again")["n"] == [100, 2.5]
    with misused("would learn from rows"):
        converted(table, steps=["fill n with=mean", HALVES])
    assert converted(table, steps=["fill n with=-1", HALVES])["n"].null_count == 0
    with refused("'n' has no number"):
        converted(table[1:2], steps=["fill n with=mean"])


@each_format
def test_labels_are_numbered_by_sorted_name(format):
    table = {"kind": ["dog", None, "cat"], "n": [10.0, 9.0, np.nan], "tags": [["b", "a"], [], None]}
    steps = ["labels kind,n,tags", "rename kind=y", "fill n with=-1"]
    found = converted(pa.table(table), steps=steps, format=format)
    assert found.to_pydict() == {"y": [1, None, 0], "n": [1, 0, -1], "tags": [[1, 0], [], None]}
    classes = {"y": ["cat", "dog"], "n": ["9", "10"], "tags": ["a", "b"]}
    assert shardtool.open("out").classes == classes
    assert shardtool.open("out").prepare({"kind": "dog"}).to_pydict() == {"y": [1]}


def test_a_shard_holds_the_classes_of_all_splits():
    converted({"id": range(4), "kind": list("bcba")}, steps=["labels kind", HALVES])
    assert by_split("kind") == {"train": [1, 2, 1], "val": [0]}
    features = json.loads(pq.read_schema(shards()[0]).metadata[b"huggingface"])["info"]["features"]
    assert features["kind"]["names"] == ["a", "b", "c"]


def test_a_label_that_was_not_seen_is_a_bad_row():
    shardtool.convert({"id": [0, 1], "kind": ["a", "b"]}, "first", steps=["labels kind"])
    new, same = file("new.csv", "id,kind\n1,b\n2,z\n"), {"recipe": "first", "fitted": "first"}
    with refused("new.csv, row 2, column 'kind': 'z' is not among the classes"):
        converted(new, **same)
    with refused("'z' is not among the classes"):
        shardtool.open("first").prepare({"kind": "z"})
    found = converted(new, **same, skip_bad_rows=True, rejects="bad.jsonl")
    assert found["kind"].to_pylist() == [1]
    assert json.loads(Path("bad.jsonl").read_text())["content"] == {"id": 2, "kind": "z"}


@each_format
@pytest.mark.parametrize("names", ["mza", "571"])
def test_an_append_gives_a_new_label_the_next_number(format, names):
    file("days/1.csv", f"id,kind,x\n0,{names[1]},2\n1,{names[0]},4\n")
    steps = ["labels kind", "fill x with=mean"]
    shardtool.convert("days", "out", steps=steps, append=True, format=format)
    file("days/2.csv", f"id,kind,x\n2,{names[2]},\n3,{names[1]},50\n")
    shardtool.convert("days", "out", append=True)
    assert columns("out") == {"id": [0, 1, 2, 3], "kind": [1, 0, 2, 1], "x": [2, 4, 3, 50]}
    assert manifest()["classes"] == {"kind": list(names)}
    assert shardtool.open("out").prepare({"kind": names[2]})["kind"].to_pylist() == [2]


def test_too_many_classes_are_refused():
    with refused("Use categorify"):
        converted({"id": np.arange(100_001)}, steps=["labels id"])
