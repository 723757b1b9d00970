import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    assert_same,
    contents,
    each_format,
    file,
    manifest,
    mixed,
    parquet,
    read,
    run,
    shards,
)

import shardtool
from shardtool._pipeline.shards import size as sizing


def rows_of(found):
    return [shard["rows"] for shard in found["shards"]]


def group_rows(path):
    metadata = pq.read_metadata(path)
    return [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]


def test_the_main_job():
    for day in (1, 2, 10):
        file(f"logs/day{day}.csv", "day,n\n" + "".join(f"{day},{n}\n" for n in range(33)))
    done = run("convert", "logs/*.csv", "-o", "out", "-f", "tfrecord", "--num-shards", 8, "--json")
    assert [path.name for path in shards()] == [
        f"part-0000{n}-of-00008.tfrecord.gz" for n in range(8)
    ]
    assert json.loads(done.stdout) == manifest()
    assert sorted(set(rows_of(manifest()))) == [12, 13]
    assert read("out")["day"].to_pylist() == [1] * 33 + [2] * 33 + [10] * 33
    assert "99 rows in 8 tfrecord shards" in done.stderr
    assert str(Path.cwd()) not in done.stdout


def test_exact_multiples_leave_nothing_empty():
    parquet("in.parquet", mixed(1200), row_group_size=170)
    assert (
        rows_of(shardtool.convert("in.parquet", "out", shard_rows=400, row_group_size=200))
        == [400] * 3
    )
    assert [group_rows(path) for path in shards()] == [[200, 200]] * 3
    assert rows_of(shardtool.convert("in.parquet", "other", shard_rows=500)) == [500, 500, 200]


@pytest.mark.slow
def test_row_groups_are_cut_by_measured_bytes():
    random = np.random.default_rng(0)
    table = pa.table({"blob": [b"x"] * 5000 + [random.bytes(10**6) for _ in range(100)]})
    shardtool.convert(parquet("in.parquet", table), "out", row_group_size="8MB", num_shards=1)
    written = pq.ParquetFile(shards()[0])
    sizes = [written.read_row_group(n).nbytes for n in range(written.num_row_groups)]
    assert max(sizes) <= 8e6 and min(sizes[:-1]) >= 7e6
    assert written.read() == table


def drifting(kind):
    random = np.random.default_rng(1)
    if kind == "even":
        values = [random.bytes(700) for _ in range(9000)]
    elif kind == "growing":
        values = [random.bytes(10 + n // 4) for n in range(7000)]
    elif kind == "shrinking":
        values = [random.bytes(40_000) for _ in range(120)] + [
            random.bytes(50) for _ in range(9000)
        ]
    else:  # as large, but far easier to compress at first
        values = [bytes(2000)] * 4000 + [random.bytes(2000) for _ in range(3000)]
    return pa.table({"value": values})


@pytest.mark.slow
@each_format
@pytest.mark.parametrize("kind", ["even", "growing", "shrinking", "compressing"])
def test_shard_size_holds_as_rows_drift(format, kind):
    table = drifting(kind)
    shardtool.convert(parquet("in.parquet", table), "out", format=format, shard_size="1MB")
    sizes = [path.stat().st_size for path in shards()]
    assert len(sizes) > 4 and min(sizes[:-1]) >= 0.8e6 and max(sizes) <= 1.2e6
    assert read("out") == table


@pytest.mark.slow
def test_runs_of_shards_meet_without_a_small_one(monkeypatch):
    monkeypatch.setattr(sizing, "_LEAST_RUN", 0)
    monkeypatch.setattr(sizing, "_SHARDS_IN_A_RUN", 2)
    table = drifting("shrinking")
    shardtool.convert(parquet("in.parquet", table), "out", format="tfrecord", shard_size="500kB")
    assert all(0.4e6 <= path.stat().st_size <= 0.6e6 for path in shards()[:-1])
    assert read("out") == table


def test_rows_larger_than_the_shard_size(caplog):
    random = np.random.default_rng(0)
    parquet("in.parquet", {"blob": [random.bytes(300_000) for _ in range(4)]})
    assert rows_of(shardtool.convert("in.parquet", "out", shard_size="100kB")) == [1] * 4
    assert "too large for it" in caplog.text


@pytest.mark.slow
@each_format
def test_the_budget_never_changes_the_bytes(format):
    table = mixed(120_000)
    parquet("in/a.parquet", table, row_group_size=7001)
    file("in/b.csv", "id,word\n" + "".join(f"{n},w{n % 77}\n" for n in range(150_000)))
    budgets = (
        ["--workers", 1],
        ["--workers", 3, "--max-memory", "256MB", "--scratch", "elsewhere"],
    )
    for number, budget in enumerate(budgets):
        run(
            "convert",
            "in",
            "-o",
            f"out{number}",
            "-f",
            format,
            "--shard-size",
            "100MB" if format == "webdataset" else "700kB",
            *budget,
        )
    assert contents("out0") == contents("out1") and len(shards("out0")) > 1


@each_format
def test_the_inputs_batching_never_changes_the_bytes(format):
    table = mixed(30_000).append_column(
        "kind", pa.array(["a", "b", None] * 10_000).dictionary_encode()
    )
    for size in (999, 30_000):
        shardtool.convert(
            parquet("in.parquet", table, row_group_size=size), f"out{size}", format=format
        )
    assert shards("out999")[0].read_bytes() == shards("out30000")[0].read_bytes()


@pytest.mark.slow
@each_format
def test_one_shard_streams_to_standard_output(format):
    table = mixed(5000)
    shardtool.convert(parquet("in.parquet", table), "out", format=format)
    streamed = run("convert", "in.parquet", "-o", "-", "-f", format, binary=True).stdout
    assert streamed == shards()[0].read_bytes()
    run("convert", "-", "-o", "piped", input=streamed)
    assert_same(read("piped"), table)


def test_a_dry_run_shows_the_plan_and_writes_nothing():
    parquet("in.parquet", mixed(10))
    shown = run("convert", "in.parquet", "-o", "out", "--num-shards", 3, "--dry-run").stdout
    assert "part-00002-of-00003.parquet  3 rows from row 7" in shown and "x: float32" in shown
    assert rows_of(shardtool.convert("in.parquet", "out", dry_run=True)) == [10]
    assert not Path("out").exists()


@pytest.mark.slow
@each_format
def test_no_rows(format):
    parquet("in.parquet", mixed(0))
    assert (
        "--allow-empty" in run("convert", "in.parquet", "-o", "out", "-f", format, status=1).stderr
    )
    assert not Path("out").exists()
    shardtool.convert("in.parquet", "out", format=format, allow_empty=True)
    assert_same(read("out"), mixed(0))
    run("verify", "out")


@pytest.mark.parametrize("rows_in_a_group", [9000, 150_000])
def test_a_table_of_numbers_has_the_same_bytes_from_any_batches(rows_in_a_group):
    """Short row groups are encoded from slices of the batches, and long ones from copies."""
    random, rows = np.random.default_rng(0), 150_000
    values = {
        "unique": random.random(rows),
        "repeats_at_first": np.where(np.arange(rows) < 1500, 0, np.arange(rows)),
        "zeros": random.choice([0.0, -0.0, np.nan], rows).astype("float32"),
        "small": random.integers(-9, 9, rows, "int8"),
        "flag": random.random(rows) < 0.01,
    }
    table = pa.table(
        values | {f"{n}?": pa.array(v, mask=random.random(rows) < 0.3) for n, v in values.items()}
    )
    for batch in (1237, 40_001):
        source = parquet("in.parquet", table, row_group_size=batch)
        shardtool.convert(source, f"out{batch}", row_group_size=rows_in_a_group)
    one, other = ([path.read_bytes() for path in shards(f"out{n}")] for n in (1237, 40_001))
    assert one == other
