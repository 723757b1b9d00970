import json
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import columns, file, mixed, parquet, read, refused, run, tensor

import shardtool


def test_choosing_renaming_and_casting():
    parquet(
        "in.parquet", {"id": [1], "f_1": [0.1], "f_2": [2.0], "tmp_a": [0], "a,b": [{"k": [1]}]}
    )
    options = [
        "--columns",
        "f_*,id,tmp_a",
        "--columns",
        "a,b",
        "--drop",
        "tmp_*",
        "--rename",
        "id=key",
    ]
    run(
        "convert",
        "in.parquet",
        "-o",
        "out",
        *options,
        "--cast",
        "f_*=float16,key=decimal(5,1)",
        "--cast",
        "a,b=json",
    )
    assert columns("out") == {
        "f_1": [float(np.float16(0.1))],
        "f_2": [2.0],
        "key": [Decimal(1)],
        "a,b": ['{"k":[1]}'],
    }


def test_a_cast_reaches_into_lists_and_tensors():
    parquet(
        "in.parquet",
        {"list": [[1.0, 2.0]], "t": tensor(np.ones((1, 2, 2))), "deep": [[[1, 2], [3, 4]]]},
    )
    shardtool.convert(
        "in.parquet", "out", cast={"list,t": pa.float32(), "deep": "tensor<int8, 2, 2>"}
    )
    tensors = [pa.fixed_shape_tensor(kind, [2, 2]) for kind in (pa.float32(), pa.int8())]
    assert read("out").schema.types == [pa.list_(pa.float32()), *tensors]
    assert columns("out")["deep"] == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    "values, kind, shown",
    [
        ([1, 300], "int8", "300"),
        ([1, -1], "uint64", "-1"),
        ([1.0, 1.5], "int64", "1.5"),
        ([1.0, 7e4], "float16", "70000.0"),
        ([1, 70_000], "float16", "70000"),
        (["1", "1e999"], "float64", "'1e999'"),
        (["1", "x"], "int32", "'x'"),
        ([1, 2], "bool", "2"),
    ],
)
def test_a_failed_cast_names_the_place(values, kind, shown):
    parquet("in/1.parquet", {"v": values[:1] * 5})
    parquet("in/2.parquet", {"v": values})
    with refused(f"2.parquet, row 2, column 'v': cannot cast {shown} to {kind}"):
        shardtool.convert("in", "out", cast=f"v={kind}")
    assert not Path("out").exists()


@pytest.mark.slow
def test_an_edited_schema_pins_the_types():
    file("in.csv", "zip,price,n\n12345,1.50,1\n23456,2.25,\n")
    schema = json.loads(run("schema", "in.csv").stdout)
    schema["columns"][0]["type"], schema["columns"][1]["type"] = "string", "decimal(4,2)"
    run("convert", "in.csv", "-o", "out", "--schema", file("schema.json", json.dumps(schema)))
    assert columns("out") == {
        "zip": ["12345", "23456"],
        "price": [Decimal("1.50"), Decimal("2.25")],
        "n": [1, None],
    }
    schema["columns"][2]["nullable"] = False
    with refused("row 2, column 'n': a null"):
        shardtool.convert("in.csv", "other", schema=schema)


def test_limit_does_not_read_the_rest():
    file("in/1.csv", 'a,b\n1,2\n3,4\nx,"unclosed,,\n')
    file("in/2.csv", "a,b\n1,2,3,4\n")
    shardtool.convert("in", "out", limit=2)
    assert columns("out") == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options, message",
    [
        ("--columns wrod", "Did you mean 'word'"),
        ("--drop *", "leaves no column"),
        ("--rename id=x", "two columns"),
        ("--cast id=int7", "not a type"),
        ("--num-shards 2 --shard-rows 5", "exclude each other"),
        ("--num-shards 11", "more shards than"),
        ("--num-shards 0", "1 or more"),
        ("--shard-size big", "such as 500MB"),
        ("-f tfrecords", "Did you mean 'tfrecord'"),
        ("-f tfrecord --compression zstd", "--compression for tfrecord"),
        ("-f tfrecord --row-group-size 5", "does not apply"),
        ("-f webdataset --member word=cls", "as an integer"),
        ("--compression snappy --compression-level 3", "no value"),
        ("--split a=0.5,b=0.4", "add up to 0.9"),
        ("--split ../a=1", "cannot name files"),
        ("--split a=1 --split-key nope", "no column matches"),
        ("--group-by id --split a=1 --split-key word", "straddle"),
        ("--encoding klingon", "not known"),
        ("--max-memory 50MB", "Use --max-memory"),
    ],
)
def test_wrong_calls(options, message):
    parquet("in.parquet", mixed(10))
    done = run("convert", "in.parquet", "-o", "out", *options.split(), status=2)
    assert message in done.stderr and not done.stdout and not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, content, message",
    [
        ("nothing.csv", None, "no such file"),
        ("*.csv", None, "no data files"),
        ("empty.csv", b"", "the file is empty"),
        ("empty.parquet", b"", "is empty"),
        ("cut.parquet", b"PAR1\x15\x04" + bytes(100), "cut.parquet is damaged"),
        ("cut.h5", b"\x89HDF\r\n\x1a\n" + bytes(100), "cut.h5 is damaged"),
        ("noise.bin", bytes(range(256)) * 8, "no format that shardtool knows"),
        ("page.csv", b"<!DOCTYPE html><html>", "failed download"),
    ],
)
def test_bad_inputs(name, content, message):
    if content is not None:
        file(name, content)
    assert message in run("convert", name, "-o", "out", status=1).stderr
    assert not Path("out").exists()


def test_quiet_is_quiet():
    parquet("in.parquet", {"x": [0.1]})
    done = run("convert", "in.parquet", "-o", "out", "-f", "tfrecord", "-q")
    assert (done.stdout, done.stderr) == ("", "")


def test_folders_are_searched_in_natural_order(caplog):
    for name in ("in/b10.csv", "in/b9.csv", "in/a/z.csv", "in/.hidden.csv", "in/_tmp/x.csv"):
        file(name, f"name,n\n{name},1\n")
    file("in/README.md", "# Notes")
    Path("in/a/loop").symlink_to("..")
    assert columns(["in", "in/b9.csv"])["name"] == ["in/a/z.csv", "in/b9.csv", "in/b10.csv"]
    assert "README.md" in caplog.text and "read once" in caplog.text


def test_the_public_names():
    assert shardtool.__all__ == [
        "Dataset",
        "Map",
        "ShardtoolError",
        "Writer",
        "__version__",
        "compact",
        "convert",
        "delete",
        "mix",
        "open",
    ]
    assert isinstance(shardtool.open(file("a.csv", "a\n1\n")), shardtool.Dataset)
    with pytest.raises(TypeError, match="num_shard"):
        shardtool.convert("a.csv", "out", num_shard=1)


def test_a_missing_ray_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with refused(r"shardtool\[ray\]"):
        shardtool.convert(file("a.csv", "a\n1\n"), "out", engine="ray")


def test_casts_to_dates_and_zones_keep_what_the_file_says():
    file("a.csv", "day,clock\n20240131,2024-07-01 10:00:00\n")
    shardtool.convert("a.csv", "out", cast="day=date,clock=timestamp[s, tz=Europe/Berlin]")
    (row,) = read("out").to_pylist()
    assert [str(value) for value in row.values()] == ["2024-01-31", "2024-07-01 10:00:00+02:00"]


def test_numbers_from_numpy_are_numbers():
    file("a.csv", "a\n1\n-999\n3\n")
    two = np.int64(2)
    shardtool.convert("a.csv", "out", num_shards=two, limit=two, seed=two, null_values=[-999])
    assert columns("out") == {"a": [1, None]}


@pytest.mark.slow
def test_a_dry_run_foresees_the_need_to_overwrite():
    run("convert", file("a.csv", "a\n1\n"), "-o", "out")
    assert not run("convert", "a.csv", "-o", "out", "--dry-run").stderr
    assert "--overwrite" in run("convert", "a.csv", "-o", "out", "--dry-run", "--stats").stderr
    Path("out/.manifest.json").unlink()
    assert "--overwrite" in run("convert", "a.csv", "-o", "out", "--dry-run").stderr
    assert "--overwrite" in run("convert", "a.csv", "-o", "out", status=2).stderr
    assert not run("convert", "a.csv", "-o", "out", "--dry-run", "--overwrite").stderr
