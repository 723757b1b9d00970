"""float64 comes back from TFRecord bit for bit, by every way of reading it."""

import json

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_same, read, run, shards, tensor

import shardtool
from shardtool._formats.tfrecord.features import append_clash
from shardtool._options.output import Encoding

VALUES = np.array(
    [1700000001.5, 0.1, -0.0, 0.5, np.nan, np.inf, -np.inf, 5e-324, -1e-40, 2.0**-140, 1e300, -4e38]
)
GRID = np.stack([VALUES, VALUES[::-1], VALUES, np.ones(12)], 1).reshape(12, 2, 2)
FLAT = {
    "x": VALUES,
    "x/rest": np.arange(12),
    "gap": [None, *VALUES[1:]],
    "grid": tensor(GRID),
    "point": [{"y": value} for value in VALUES],
}
LISTS = {
    "list": [[0.5, value] * (row % 3) for row, value in enumerate(VALUES)],
    "items": [[{"z": value, "n": 1}, {"z": 0.25, "n": 2}] for value in VALUES],
}
NESTED = {"nested": [[[value], [], [1.0, value]] for value in VALUES]}


def assert_exact(found, expected):
    assert repr(np.asarray(found).ravel().tolist()) == repr(np.ravel(expected).tolist())


def records():
    import tensorflow as tf

    return tf.data.TFRecordDataset(list(map(str, shards())), "GZIP")


def test_reading_and_converting_back():
    table = pa.table(FLAT | LISTS | NESTED)
    shardtool.convert(table, "out", format="tfrecord")
    shardtool.convert("out", "back")
    assert_same(read("back"), table)
    assert_same(read(shards()[0].rename("alone")), table)
    printed = run("cat", "alone", "--columns", "x").stdout.splitlines()
    assert_exact([float(json.loads(line)["x"]) for line in printed], VALUES)


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
@pytest.mark.parametrize("more", [{}, LISTS], ids=["flat", "lists"])
@pytest.mark.parametrize("way", [{}, {"lossless": True}, {"for_": "tfds"}], ids=str)
def test_the_loaders(framework, more, way):
    shardtool.convert(pa.table(FLAT | more), "out", format="tfrecord", **way)
    if more and way.get("for_"):
        assert_same(read("out"), pa.table(FLAT | more))
    (batch,) = getattr(shardtool.open("out"), f"to_{framework}")(12)
    assert_exact(batch["x"], VALUES), assert_exact(batch["point/y"], VALUES)
    assert_exact(batch["gap"], [np.nan, *VALUES[1:]]), assert_exact(batch["grid"], GRID)
    assert_exact(batch["x/rest"], np.arange(12))


@pytest.mark.slow
def test_the_printed_spec_and_a_stock_one():
    import tensorflow as tf

    shardtool.convert(pa.table(FLAT | LISTS | NESTED), "out", format="tfrecord")
    exec(run("schema", "out", "--to", "tensorflow").stdout, printed := {})
    (batch,) = records().batch(12).map(printed["parse"])
    assert_exact(batch["x"], VALUES), assert_exact(batch["grid"], GRID)
    assert_exact(batch["gap"].values, VALUES[1:]), assert_exact(batch["x/rest"], np.arange(12))
    for name, values in {"list": LISTS["list"], **NESTED}.items():
        assert repr(batch[name].to_list()) == repr(pa.array(values).to_pylist())
    assert_exact([row["point/y"] for row in records().map(printed["parse"])], VALUES)
    stock = {"x": tf.io.FixedLenFeature([], tf.float32)}
    with np.errstate(over="ignore"):
        assert_exact(tf.io.parse_example(list(records()), stock)["x"], VALUES.astype("f4"))


@pytest.mark.readers
@pytest.mark.filterwarnings("ignore")
def test_tfds():
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    holes = {"holes": [None if row == 3 else [value, None] for row, value in enumerate(VALUES)]}
    holes["pairs"] = [[{"k": None}, None]] * 12
    table = pa.table(FLAT | LISTS | holes).drop_columns("x/rest")
    shardtool.convert(table, "out", for_="tfds")
    rows = list(tfds.builder_from_directory("out").as_dataset("train").as_numpy_iterator())
    for found, expected in zip(rows, table.to_pylist(), strict=True):
        for name in ("x", "grid", "list"):
            assert_exact(found[name], expected[name])
        assert_exact(found["gap"], [] if expected["gap"] is None else [expected["gap"]])
        assert_exact(found["holes"], [expected["x"], 0.0] if expected["holes"] else [])
        assert_exact(found["holes/nulls_1"], [1] if expected["holes"] else [])
        assert_exact(found["pairs/k/nulls_1"], [0, 1])
        assert_exact(found["point"]["y"], expected["x"])
        assert_exact(found["items"]["z"], [expected["x"], 0.25])


def test_what_no_one_spec_would_read_after_an_append():
    schema = pa.schema({"x": pa.float64()})
    rounded = {"lossless": False, "features": {"x": "float_list"}}
    exact = shardtool.convert({"x": [0.1]}, "out", format="tfrecord")["layout"]
    assert not append_clash(rounded, schema, Encoding()) + append_clash(exact, schema, Encoding())
    assert "TFDS" in append_clash(rounded, schema, Encoding(reader="tfds"))
    assert "'x/rest'" in append_clash(exact, schema.append(pa.field("x/rest", "int8")), Encoding())
