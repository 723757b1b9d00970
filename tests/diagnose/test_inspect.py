import json
import os
import shlex
import subprocess

import h5py
import numpy as np
import pyarrow as pa
import pytest
from helpers import (
    each_format,
    file,
    mixed,
    parquet,
    read,
    receipts,
    run,
    shards,
    start,
    wait_until,
)

import shardtool


def report(*arguments, status=0):
    return json.loads(run("inspect", *arguments, "--json", status=status).stdout)


def mended(code, path, *flags):
    """The finding is there, its fix runs as printed, and the result passes the same check."""
    findings = report(path, *flags, "--check", status=1)["findings"]
    fix = next(finding["fix"] for finding in findings if finding["code"] == code)
    subprocess.run(fix, shell=True, check=True)
    words = shlex.split(fix)
    output = words[words.index("-o") + 1]
    assert report(output, *flags, "--check")["findings"] == []
    return read(output)


@pytest.mark.slow
def test_a_large_row_group():
    name = parquet("it's $(a) [big] file.parquet", mixed(400_000))
    assert mended("large-row-group", name, "--max-memory", "16MB") == mixed(400_000)
    assert report(name, "--check")["findings"] == []


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
@pytest.mark.slow
def test_the_real_size_behind_a_dictionary(writer):
    values = pa.DictionaryArray.from_arrays(np.zeros(900_000, "int32"), ["x" * 2000])
    parquet("in.parquet", {"v": values}, store_schema=False)
    if writer == "duckdb":  # which does not put the size in the footer
        import duckdb

        duckdb.sql(
            "COPY (SELECT repeat('x', 2000) v FROM range(900000)) "
            "TO 'in.parquet' (ROW_GROUP_SIZE 1000000)"
        )
    found = report("in.parquet")
    assert found["files"][0]["decoded_bytes"] == pytest.approx(1.8e9, rel=0.01)
    assert found["files"][0]["decoded_estimated"] == (writer == "duckdb")
    assert found["findings"][0]["code"] == "large-row-group"


@pytest.mark.slow
def test_tiny_row_groups():
    assert mended(
        "tiny-row-groups", parquet("in.parquet", mixed(1000), row_group_size=10)
    ) == mixed(1000)


@pytest.mark.slow
def test_many_tiny_files_with_reading_options():
    for number in range(30):
        file(f"in/{number}.csv", f"a:b\n{number}:x\n")
    assert mended("many-tiny-files", "in", "--delimiter", ":")["a"].to_pylist() == list(range(30))


@pytest.mark.slow
def test_uneven_shards():
    for number, rows in enumerate([100, 20_000, 100]):
        parquet(f"in/{number}.parquet", mixed(rows))
    assert len(mended("uneven-shards", "in/*.parquet")) == 20_200


@pytest.mark.slow
@each_format
def test_too_few_shards_in_a_split(format):
    table = mixed(500).append_column("double", pa.array([0.1] * 500))
    shardtool.convert(
        parquet("in.parquet", table),
        "out",
        format=format,
        split="train=0.9,test=0.1",
    )
    assert mended("too-few-shards", "out", "--readers", 24) == read("out", split="train")


@pytest.mark.slow
def test_schemas_that_differ():
    parquet("in/1.parquet", {"a": [1], "b,*": [1], "c": [[1]]})
    parquet("in/2.parquet", {"a": [0.5], "b,*": ["x"], "c": [2]})
    assert mended("schema-mismatch", "in").to_pydict() == {
        "a": [1, 0.5],
        "b,*": ["1", "x"],
        "c": ["[1]", "2"],
    }


@pytest.mark.slow
@pytest.mark.parametrize("large", [pa.array([-(2**53) - 1]), pa.array([2**64 - 1], "uint64")])
def test_floats_in_one_file_and_integers_too_large_for_them_in_another(large):
    parquet("in/1.parquet", {"large": [0.1], "small": [0.1]})
    parquet("in/2.parquet", {"large": large, "small": [2**53]})
    assert mended("schema-mismatch", "in").to_pydict() == {
        "large": ["0.1", str(large[0])],
        "small": [0.1, 2**53],
    }


@pytest.mark.slow
def test_a_file_that_was_dropped_into_a_dataset_is_named():
    shardtool.convert(parquet("in.parquet", mixed(10)), "data")
    assert "manifest of" not in run("inspect", "data").stderr
    parquet("data/more.parquet", mixed(5))
    for command in (["inspect", "data"], ["convert", "data", "-o", "out"]):
        assert "does not list 'more.parquet'" in run(*command).stderr
    assert read("out") == mixed(10)


@pytest.mark.slow
@pytest.mark.parametrize("is_one_table", [True, False])
def test_hdf5_chunks_that_fight_rows(is_one_table):
    with h5py.File("in.h5", "w") as h5:
        h5.create_dataset(
            "g/x", data=np.ones((20_000, 50), "f4"), chunks=(20_000, 1), compression="gzip"
        )
        h5.create_dataset("y", data=np.ones(20_000 if is_one_table else 3), chunks=True)
    dataset = report("in.h5")["files"][0]["datasets"][0]
    assert (dataset["chunks"], dataset["filters"]) == ([20_000, 1], ["deflate"]) and dataset[
        "growth"
    ] > 50
    assert len(mended("hdf5-chunks", "in.h5")) == 20_000


@pytest.mark.slow
def test_an_unfinished_dataset():
    parquet("in.parquet", mixed(3000))
    arguments = [
        "convert",
        "in.parquet",
        "-o",
        "out",
        "--shard-rows",
        5,
        "--drop",
        "x",
        "--storage-option",
        "secret=hush",
    ]
    with start(*arguments) as process:
        wait_until(receipts, process)
        process.kill()
    (finding,) = report("out")["findings"]
    assert finding["code"] == "unfinished-dataset" and "hush" not in finding["fix"]
    assert (
        "Resumed"
        in subprocess.run(
            finding["fix"], shell=True, capture_output=True, text=True, cwd="/"
        ).stderr
    )
    os.remove("out/.manifest.json")
    assert mended("unfinished-dataset", "out") == mixed(3000).drop_columns("x")


def test_a_damaged_file_does_not_hide_the_others():
    parquet("in/good.parquet", mixed(7))
    file("in/bad.parquet", b"PAR1\0 nothing")
    file("in/other.csv", "p;q\n1,5;x\n")
    done = run("inspect", "in", status=1)
    assert "bad.parquet is damaged" in done.stderr
    assert "7 rows" in done.stdout and "delimiter ';'" in done.stdout and "float64" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("width", [5, 800])
def test_reports_fit_80_columns_and_names_stay_text(width):
    names = ["[/bold]", "\x1b[31mred\x9b", "long " * 40, *(f"f_{n}" for n in range(width - 3))]
    parquet(
        "[red]\x1b.parquet",
        {name: [1.5 if n % 7 else "\x1b]0;x\x07"] for n, name in enumerate(names)},
    )
    shardtool.convert("[red]\x1b.parquet", "out", stats=True)
    shown = run("inspect", "[red]\x1b.parquet", "out", env=os.environ | {"COLUMNS": "80"}).stdout
    assert (
        "[/bold]" in shown and r"\x1b[31mred\x9b" in shown and not set(shown) & set("\x1b\x9b\x07")
    )
    assert max(map(len, shown.splitlines())) <= 80 and shown.count("\n") < 200
    assert "\x1b" not in run("cat", "out", "--columns", "\x1b[2Jnope", status=2).stderr


@pytest.mark.slow
@each_format
def test_verify_names_each_fault(format):
    shardtool.convert(parquet("in.parquet", mixed(400)), "out", format=format, num_shards=4)
    file("out/README.md", "notes")
    assert "is whole" in run("verify", "out").stdout
    flipped, cut, missing, _ = shards()[1:]
    data = bytearray(flipped.read_bytes())
    data[len(data) // 2] ^= 1
    flipped.write_bytes(data)
    cut.write_bytes(cut.read_bytes()[:-1])
    stray = missing.rename(missing.with_name(missing.name.replace("00002", "00009")))
    problems = json.loads(run("verify", "out", "--json", status=1).stdout)["problems"]
    expected = {
        flipped.name: "changed",
        cut.name: "cut",
        missing.name: "missing",
        stray.name: "stray",
    }
    assert {each["path"]: each["problem"] for each in problems} == expected
    shown = run("verify", "out", status=1).stdout
    assert all(name in shown for name in expected)
    os.remove("out/.manifest.json")
    assert "unfinished" in run("verify", "out", status=1).stderr


@pytest.mark.slow
def test_a_fix_keeps_hive_columns_beside_an_unrelated_file():
    for number in range(21):
        parquet(f"in/d={number % 3}/{number}.parquet", {"x": [number]})
    file("in/notes.csv", "note\nhello\n")
    assert all(row["d"] == row["x"] % 3 for row in mended("many-tiny-files", "in").to_pylist())


@pytest.mark.slow
def test_a_folder_of_tables_is_reported_table_by_table():
    for day in (1, 2):
        users, orders = (
            {"id": range(900), "name": ["a"] * 900},
            {"id": range(900), "sum": [1] * 900},
        )
        parquet(f"db/users/day={day}/part-0.parquet", users, row_group_size=10)
        parquet(f"db/orders/part-{day}.parquet", orders, row_group_size=10)
    text = run("inspect", "db").stdout
    assert "db/users\n" in text and "db/orders\n" in text and "day=2/part-0.parquet" in text
    fixes = {line.strip() for line in text.splitlines() if "shardtool convert" in line}
    for fix in fixes:
        subprocess.run(fix, shell=True, check=True)
    assert read("db-users-mended").schema.names == ["id", "name", "day"]
    assert read("db-orders-mended").schema.names == ["id", "sum"]
