"""--partition-by, and the filters that pass over partitions."""

import datetime
import json
import pickle
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import columns, contents, each_format, file, manifest, misused, parquet, read, run

import shardtool

AWKWARD = ["007", "7", "a/b", None, "é x", "..", "%2F", "a=b", "NULL", "it's", "*"]


def rows(path="out", **options):
    return sorted(read(path, **options).to_pylist(), key=lambda row: row["id"])


def days(count=60):
    start = datetime.date(2024, 6, 1)
    return pa.table(
        {
            "day": [start + datetime.timedelta(n % 3) for n in range(count)],
            "id": range(count),
            "kind": [AWKWARD[n % len(AWKWARD)] for n in range(count)],
        }
    )


@each_format
def test_values_types_and_order_come_back(format):
    table = days()
    options = {"split": "train=0.7,val=0.3", "stats": True, "format": format}
    shardtool.convert(table, "out", partition_by="day,kind", **options)
    shardtool.convert(table, "flat", **options)
    assert read("out").schema == table.schema
    assert rows() == table.to_pylist() and rows(split="val") == rows("flat", split="val")
    for key in ("splits", "nulls"):
        assert manifest()[key] == manifest("flat")[key]
    assert manifest()["stats"]["val"]["kind"] == manifest("flat")["stats"]["val"]["kind"]
    assert Path("out/day=2024-06-03/kind=a%2Fb").is_dir()
    shardtool.convert("out", "copy")
    assert rows("copy") == table.to_pylist()
    assert rows("out/*/*/*-of-*") == table.to_pylist()
    assert rows("out/day=2024-06-02") == table.to_pylist()[1::3]


def test_stock_readers_take_the_values_from_the_folders():
    duckdb, polars = pytest.importorskip("duckdb"), pytest.importorskip("polars")
    shardtool.convert(days(), "out", partition_by="kind")
    expected = days()["kind"].to_pylist()
    assert sorted(pq.read_table("out").to_pylist(), key=lambda row: row["id"]) == days().to_pylist()
    found = duckdb.sql("select kind from 'out/*/*.parquet' order by id").fetchall()
    assert [kind for (kind,) in found] == expected
    frame = polars.read_parquet("out/**/*.parquet", hive_partitioning=True)
    assert frame.sort("id")["kind"].to_list() == expected
    card = pytest.importorskip("yaml").safe_load(Path("out/.huggingface.yaml").read_text())
    assert len(card["configs"][0]["data_files"][0]["path"]) == len(AWKWARD)


def test_the_commands_understand_partitions():
    parquet("in.parquet", days())
    plan = shardtool.convert("in.parquet", "out", partition_by="day", dry_run=True)
    made = shardtool.convert("in.parquet", "out", partition_by="day")
    assert [s["path"] for s in plan["shards"]] == [s["path"] for s in made["shards"]]
    report = json.loads(run("inspect", "out", "--json", "--stats").stdout)
    assert report["datasets"][0]["rows"] == report["rows"] == 60
    assert [column["name"] for column in report["schema"]["columns"]] == ["day", "id", "kind"]
    run("verify", "out")
    Path("out", made["shards"][0]["path"]).rename("out/day=2024-06-01/other.parquet")
    problems = json.loads(run("verify", "out", "--json", status=1).stdout)["problems"]
    assert [each["problem"] for each in problems] == ["missing", "stray"]


def test_an_append_needs_no_option_and_an_overwrite_clears_the_folders(caplog):
    file("logs/k=007/a.csv", "id\n1\n")
    shardtool.convert("logs", "out", append=True, partition_by="k")
    file("logs/k=007/b.csv", "id\n2\n"), file("logs/k=7/a.csv", "id\n3\n")
    shardtool.convert("logs", "out", append=True)
    file("logs/k=8/a.csv", "id,late\n4,x\n")
    shardtool.convert("logs", "out", append=True)
    assert columns("out") == {
        "id": [1, 2, 3, 4],
        "k": ["007", "007", "7", "8"],
        "late": [None, None, None, "x"],
    }
    assert "read as null" not in caplog.text and "text that looks like numbers" in caplog.text
    with misused("other options: --partition-by"):
        shardtool.convert("logs", "out", append=True, partition_by="id")
    shardtool.convert("logs", "out", overwrite=True)
    assert not list(Path("out").glob("k=*"))


def test_groups_stay_whole_and_in_order():
    table = pa.table({"id": range(600), "user": [n % 30 for n in range(600)]})
    steps = ["derive k=user % 2", "group user order=id"]
    made = shardtool.convert(table, "out", steps=steps, partition_by="k", shard_rows=50)
    users = [pq.read_table(Path("out", s["path"]))["user"].to_pylist() for s in made["shards"]]
    assert len(users) > 2 and sum(len(set(own)) for own in users) == 30
    assert columns("out", where="user = 3")["id"] == list(range(3, 600, 30))


@pytest.mark.parametrize(
    "column, problem",
    [("x", "is float64"), ("id", "over 20,000 folders"), ("nope", "nope"), ("_k", "Rename")],
)
def test_keys_that_make_no_folders_are_refused(column, problem):
    table = pa.table({"id": range(30_000), "x": [0.5] * 30_000, "_k": [1] * 30_000})
    with misused(problem):
        shardtool.convert(table, "out", partition_by=column)
    assert not Path("out").exists()


@each_format
def test_a_filter_opens_no_partition_that_cannot_match(format):
    shardtool.convert(days(), "out", partition_by="day", format=format)
    (other,) = Path("out/day=2024-06-01").iterdir()
    other.write_bytes(bytes(other.stat().st_size))
    where = "id between 10 and 20 and (day = '2024-06-02' or day > '2024-06-02')"
    dataset = shardtool.open("out", where=where, columns="id")
    expected = [n for start in (1, 2) for n in range(start, 60, 3) if 10 <= n <= 20]
    assert pickle.loads(pickle.dumps(dataset)).to_arrow().to_pydict() == {"id": expected}
    assert dataset[1] == {"id": expected[1]}
    assert len(shardtool.open("out", where="day = '2024-06-02'")) == 20
    assert read("out", where="day = '2030-01-01'") == days().slice(0, 0)
    if format == "parquet":
        assert len(run("cat", "out", "--where", where).stdout.splitlines()) == len(expected)


def test_pruning_never_changes_what_a_filter_gives():
    shardtool.convert(days(), "out", partition_by="day")
    shardtool.convert(days(), "flat")
    atoms = [
        "day = '2024-06-02'",
        "day between '2024-06-02' and '2024-06-03'",
        "not day > '2024-06-01'",
        "id not between 5 and 40",
        "kind = ' or '",
        "(id > 9) = (day > '2024-06-01')",
        "case when id > 30 or day = '2024-06-01' then true and id > 5 else false end",
    ]
    choose = random.Random(0).choice

    def condition(depth):
        if not depth:
            return choose(atoms)
        text = f"{condition(depth - 1)} {choose(['and', 'OR'])} {condition(choose([0, depth - 1]))}"
        return choose(["{}", "({})", "not ({})"]).format(text)

    for where in (condition(2) for _ in range(15)):
        assert rows(where=where) == rows("flat", where=where), where


def test_partitions_on_s3_and_after_an_interruption(bucket, monkeypatch):
    from shardtool._formats.parquet import Parquet

    parquet("in.parquet", days())
    shardtool.convert("in.parquet", "whole", partition_by="kind")
    encode, encoded = Parquet.encode, []

    def interrupted(self, block, first_row):
        encoded.append(first_row)
        if len(encoded) == 6:
            raise KeyboardInterrupt
        return encode(self, block, first_row)

    monkeypatch.setattr(Parquet, "encode", interrupted)
    with pytest.raises(KeyboardInterrupt):
        shardtool.convert("in.parquet", bucket / "out", partition_by="kind", workers=1)
    shardtool.convert("in.parquet", bucket / "out", partition_by="kind", workers=1)
    assert len(encoded) == len(AWKWARD) + 1
    assert bucket.files("out") == contents("whole")
    assert rows(bucket / "out") == days().to_pylist()
    assert shardtool.delete(bucket / "out", "kind = 'a/b'")["deleted_rows"] == 6
    assert not any("a%2Fb" in name for name in bucket.files("out"))
