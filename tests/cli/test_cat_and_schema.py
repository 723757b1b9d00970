import csv
import io
import json
import os
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_same, file, parquet, read, run, shards, tensor
from random_tables import random_table

import shardtool
from shardtool._core.arrow.schema import schema_from_json, schema_to_json
from shardtool._formats.tfrecord.doubles import Doubles
from shardtool._loaders.feature_spec import feature_spec_source

TABLE = {
    "n": [1, None],
    "text": ['a,"b"\n', ""],
    "raw": [b"\0\xff", None],
    "t": tensor(np.arange(8).reshape(2, 2, 2)),
    "day": pa.array([0, 1], pa.date32()),
}


@pytest.mark.slow
def test_cat():
    parquet("in.parquet", TABLE)
    assert list(map(json.loads, run("cat", "in.parquet").stdout.splitlines())) == [
        {"n": 1, "text": 'a,"b"\n', "raw": "AP8=", "t": [[0, 1], [2, 3]], "day": "1970-01-01"},
        {"n": None, "text": "", "raw": None, "t": [[4, 5], [6, 7]], "day": "1970-01-02"},
    ]
    text = run("cat", "in.parquet", "--to", "csv", "--columns", "t,text,n", "-n", 1).stdout
    assert list(csv.reader(io.StringIO(text))) == [
        ["t", "text", "n"],
        ["[[0,1],[2,3]]", 'a,"b"\n', "1"],
    ]


def test_cat_says_when_a_late_row_changes_a_type():
    file("a.csv", "n,pad\n" + f"1,{'x' * 1000}\n" * 45_000 + "oops,y\n")
    done = run("cat", "a.csv", "--columns", "n")
    lines = done.stdout.splitlines()
    assert (len(lines), lines[0], lines[-1]) == (45_001, '{"n":1}', '{"n":"oops"}')
    assert "Later rows change the type of 'n'" in done.stderr


@pytest.mark.parametrize("seed", range(15))
def test_a_printed_schema_is_taken_back(seed):
    table = random_table(seed)
    assert schema_from_json(schema_to_json(table.schema)) == table.schema
    shardtool.convert(parquet("in.parquet", table), "out", schema=schema_to_json(table.schema))
    assert_same(read("out"), table)


def parsed(source):
    import tensorflow as tf

    namespace = {}
    exec(source, namespace)
    (records,) = tf.data.TFRecordDataset(list(map(str, shards())), "GZIP").batch(1000)
    if "parse" in namespace:
        return namespace["parse"](records)
    return tf.io.parse_example(records, namespace["feature_spec"])


@pytest.mark.slow
def test_the_feature_spec_parses_the_shards():
    table = TABLE | {"it's": [[[1.5], []], []], "pairs": [[{"k": "a", "v": [1, None]}], None]}
    shardtool.convert(parquet("in.parquet", table), "out", format="tfrecord")
    found = parsed(run("schema", "out", "--to", "tensorflow").stdout)
    assert found["n"].to_list() == [[1], []] and found["t"].shape == (2, 2, 2)
    assert found["it's"].to_list() == table["it's"] and found["pairs/v"].to_list() == [[[1, 0]], []]
    assert found["pairs/v/nulls_2"].to_list() == [[1], []]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_the_feature_spec_of_any_schema(seed):
    table = random_table(seed)
    made = shardtool.convert(
        parquet("in.parquet", table), "out", format="tfrecord", lossless=seed % 4 == 0
    )
    plain = shardtool.open("out")._handle.rows.selection.plain
    found = parsed(feature_spec_source(plain, frozenset(made["nulls"]), Doubles.of(made["layout"])))
    assert {values.shape[0] for values in found.values()} == {len(table)}


@pytest.mark.slow
def test_help_version_and_completion():
    shown = run("convert", "--help").stdout
    assert all(part in shown for part in ("Examples", "--step", "--num-shards 8", "logs/*.csv"))
    assert "<bool>" not in run("--help").stdout
    assert run("--version").stdout == f"shardtool {shardtool.__version__}\n"
    asking = {
        "_SHARDTOOL_COMPLETE": "complete_bash",
        "COMP_WORDS": "shardtool convert --shuf",
        "COMP_CWORD": "2",
    }
    assert run(env=os.environ | asking).stdout.split() == ["--shuffle"]


def test_debug_shows_the_traceback():
    done = subprocess.run(
        ["shardtool", "cat", "nothing", "--debug"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "Traceback" in done.stderr


def test_text_stays_text_in_a_spreadsheet():
    live = ["=1+1", " @SUM(A1)", "-2+3", "+x", "\t=1", "007", "1/2", "12E3", "SEPT2", "true", "'a"]
    calm = ["Zürich", "a=b", "x;=1+1", "3 cats", "marble"]
    parquet("a.parquet", {"=name": live + calm, "n": [-1.5] * 16})
    printed = run("cat", "a.parquet", "--to", "spreadsheet").stdout
    assert printed.startswith("\ufeff'=name,n\n") and '"x;=1+1"' in printed
    rows = list(csv.reader(io.StringIO(printed)))[1:]
    assert rows == [[text, "-1.5"] for text in ["'" + text for text in live] + calm]
    exact = list(csv.reader(io.StringIO(run("cat", "a.parquet", "--to", "csv").stdout)))
    assert [row[0] for row in exact] == ["=name", *live, *calm]
