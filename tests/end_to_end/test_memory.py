"""Small versions of the cases that run other tools out of memory, through the real program."""

import json
import re
import shutil
import sys
from pathlib import Path

import awkward_shapes
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import workloads
from helpers import FORMATS, each_format, file, manifest, mixed, parquet, run, tensor
from measure import measure

from shardtool._core.runtime.machine import default_memory, default_workers

pytestmark = pytest.mark.memory


def peak(source, megabytes, *options, rows=None):
    shutil.rmtree("out", ignore_errors=True)
    done = measure(
        ["shardtool", "convert", source, "-o", "out", "--max-memory", f"{megabytes}MB", *options]
    )
    assert done.status == 0, done.messages
    assert done.peak <= megabytes * 1e6
    assert rows in (None, manifest()["rows"])
    return done.peak


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_the_workloads(name, tmp_path):
    workloads.WORKLOADS[name](tmp_path / name, 0.1, np.random.default_rng(0))
    for format in FORMATS:
        if (name, format) != ("events.parquet", "webdataset"):
            is_roomy = format == "parquet" or name == "images.parquet"
            peak(name, 384 if is_roomy else 256, "-f", format, "--workers", 16)


def test_ten_times_the_rows():
    line = b"12345,0.25,some words in a row\n"
    small, large = (
        peak(file("a.csv", b"a,b,c\n" + line * rows), 256, "-f", "tfrecord", rows=rows)
        for rows in (800_000, 8_000_000)
    )
    assert large <= 1.2 * small


def test_a_wide_row_group():
    random = np.random.default_rng(0)
    parquet("in.parquet", {f"f{n}": random.random(60_000, "float32") for n in range(800)})
    peak("in.parquet", 300, rows=60_000)
    assert pq.read_table("out", columns=["f0", "f799"]) == pq.read_table(
        "in.parquet", columns=["f0", "f799"]
    )


@each_format
def test_a_dictionary_that_decodes_to_far_more(format):
    picks = np.concatenate([np.zeros(20_000, "int32"), np.ones(3000, "int32")])
    parquet(
        "in.parquet",
        {"v": pa.DictionaryArray.from_arrays(picks, ["a", "b" * 200_000])},
        store_schema=False,
    )
    peak("in.parquet", 300, "-f", format, "--compression", "gzip", rows=23_000)


def test_lists_that_grow_and_tensors_of_bytes():
    sizes = np.concatenate([np.zeros(200_000, int), np.full(1500, 50_000)])
    lists = pa.ListArray.from_arrays(
        np.concatenate([[0], np.cumsum(sizes)]), np.zeros(sizes.sum(), "float32")
    )
    peak(parquet("lists.parquet", {"v": lists}), 400, rows=201_500)
    parquet(
        "pixels.parquet", {"v": tensor(np.full((600, 300, 300), 200, "uint8"))}, row_group_size=100
    )
    for format in FORMATS:
        peak("pixels.parquet", 400, "-f", format, rows=600)


def test_a_matrix_chunked_by_column():
    with h5py.File("in.h5", "w") as h5:
        matrix = h5.create_dataset(
            "x", (200_000, 400), "f4", chunks=(200_000, 1), compression="lzf"
        )
        for column in range(400):
            matrix[:, column] = column
    peak("in.h5", 256, "-f", "tfrecord", rows=200_000)


@pytest.mark.parametrize("storage", [{}, {"chunks": (1000,), "compression": "gzip"}])
def test_a_run_of_huge_values_of_variable_length(storage):
    with h5py.File("in.h5", "w") as h5:
        texts = h5.create_dataset("text", (5300,), h5py.string_dtype(), **storage)
        texts[:5000] = ["a"] * 5000
        for row in range(5000, 5300):
            texts[row] = "b" * 10**6
    peak("in.h5", 256, "-f", "tfrecord", rows=5300)


def test_a_run_of_huge_strings_that_share_a_prefix():
    values = ["a"] * 5000 + [f"{'b' * 2 * 10**6}{n}" for n in range(200)]
    parquet("in.parquet", {"v": values}, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    peak("in.parquet", 256, "-f", "tfrecord", rows=5200)


def test_thousands_of_inputs_and_shards():
    for number in range(2000):
        file(f"in/{number}.csv", f"a,b\n{number},x\n")
    peak("in", 256, "-f", "tfrecord", "--num-shards", 2000, rows=2000)


def test_a_tiny_file_costs_a_few_kilobytes():
    data = Path(parquet("a.parquet", {f"c{n}": [n] for n in range(20)})).read_bytes()
    for number in range(3300):
        file(f"in/{'few' if number < 300 else 'many'}/{number}.parquet", data)
    options = ["-f", "tfrecord", "--num-shards", 1]
    few, many = (peak(source, 256, *options) for source in ("in/few", "in"))
    assert many - few < 3000 * 5000


def test_finished_shards_leave_no_buffers_behind(bucket):
    random = np.random.default_rng(0)
    parquet("in.parquet", {"v": [random.bytes(10**6) for _ in range(200)]}, row_group_size=2)
    options = ["-f", "webdataset", "--shard-rows", 4, "--max-memory", "300MB"]
    done = measure(["shardtool", "convert", "in.parquet", "-o", bucket / "out", *options])
    assert (done.status, len(bucket.keys())) == (0, 51) and done.peak <= 300e6


def test_the_list_of_shards_counts_against_the_budget():
    parquet("in.parquet", {"a": np.arange(10**6)})
    options = ["--shard-rows", 1, "--max-memory", "1GB"]
    message = run("convert", "in.parquet", "-o", "out", *options, status=2).stderr
    assert "to list 1 file and 1,000,000 shards. Use --max-memory 4224MB" in message


def test_columns_and_shards_count_together():
    def least(columns, shards):
        parquet("in.parquet", {f"c{n}": np.zeros(5000, "int8") for n in range(columns)})
        options = ["--num-shards", shards, "--max-memory", "100MB"]
        message = run("convert", "in.parquet", "-o", "out", *options, status=2).stderr
        return int(re.search(r"Use --max-memory (\d+)MB", message)[1])

    assert least(800, 1) == least(1, 5000) <= least(800, 5000) - 16


def test_ordering_and_statistics():
    parquet("in.parquet", {"key": np.zeros(12_000_000, "int64"), "id": np.arange(12_000_000)})
    peak("in.parquet", 256, "--group-by", "key", "--stats", "-f", "parquet", rows=12_000_000)


@pytest.mark.parametrize(
    "options", ["--where length(text)>0", "--derive n=length(text)", "--dedupe text"]
)
def test_a_long_column_that_only_a_step_reads_is_not_held(options):
    with pa.ipc.new_file("in.arrow", pa.schema({"id": pa.int64(), "text": pa.string()})) as writer:
        for ids in np.arange(200_000).reshape(-1, 1000):
            writer.write(pa.record_batch({"id": ids, "text": [f"{n:08}" * 250 for n in ids]}))
    peak("in.arrow", 320, *options.split(), "--drop", "text", rows=200_000)


def test_several_processes_together():
    random = np.random.default_rng(0)
    parquet("in.parquet", {"a": random.random(12_000_000), "b": np.arange(12_000_000)})
    peak("in.parquet", 1200, "--workers", 16, "--shuffle", "--num-shards", 8, rows=12_000_000)


@pytest.mark.parametrize(
    "rows, options",
    [
        (mixed(50_000), "--max-memory 20MB"),
        (pa.table({"v": [bytes(40_000_000)] * 3}), "--max-memory 200MB -f tfrecord"),
    ],
    ids=["small rows", "large rows"],
)
def test_a_refusal_gives_a_figure_that_works(rows, options):
    parquet("in.parquet", rows, row_group_size=len(rows) // 3, use_dictionary=False)
    message = run("convert", "in.parquet", "-o", "out", *options.split(), status=2).stderr
    peak(
        "in.parquet", int(re.search(r"Use --max-memory (\d+)MB", message)[1]), *options.split()[2:]
    )


def tiny_objects():
    return file("in.jsonl", ('{"a":[' + ",".join(['{"x":1}'] * 500_000) + "]}\n") * 3)


def thousands_of_columns():
    random = np.random.default_rng(0)
    table = {f"c{n}": random.random(4500) for n in range(2000)}
    return parquet("in.parquet", table, row_group_size=1500)


@pytest.mark.parametrize(
    "make, options", [(tiny_objects, []), (thousands_of_columns, ["--shuffle"])]
)
def test_what_costs_more_than_its_bytes_gets_a_figure_that_works(make, options):
    arguments = [make(), "-o", "out", "--max-memory", "256MB", *options]
    refusal = measure(["shardtool", "convert", *arguments])
    assert refusal.status and refusal.peak <= 256e6
    peak(arguments[0], int(re.search(r"--max-memory (\d+)MB or", refusal.messages)[1]), *options)


@pytest.mark.parametrize(
    "group, limit",
    [
        ("0::/pod/job", "sys/fs/cgroup/pod/memory.max"),
        ("4:memory:/job", "sys/fs/cgroup/memory/job/memory.limit_in_bytes"),
    ],
)
def test_the_default_respects_a_container(tmp_path, group, limit):
    file("proc/self/cgroup", group)
    file("sys/fs/cgroup/pod/job/memory.max", "max")
    file(limit, "1000000000\n")
    file("sys/fs/cgroup/cpu.max", "50000 100000")
    assert (default_memory(tmp_path), default_workers(tmp_path)) == (500_000_000, 1)


@pytest.mark.parametrize("seed", range(len(awkward_shapes.SHAPES)))
def test_awkward_shapes(seed, tmp_path):
    has_held, story = awkward_shapes.check(seed, tmp_path / "shape")
    assert has_held, story


def test_a_dry_run_shows_the_sum_that_admits_the_job():
    parquet("in.parquet", {f"c{n}": [n] for n in range(2000)})
    arguments = ["convert", "in.parquet", "-o", "out", "--dry-run", "--max-memory"]
    least = json.loads(run(*arguments, "1GB", "--json").stdout)["memory"]["least"]
    assert "for the columns" in run(*arguments, least).stdout
    assert f"Use --max-memory {least // 10**6}MB" in run(*arguments, least - 1, status=2).stderr


@pytest.mark.parametrize("kind", ["fortran", "npz", "feather"])
def test_arrays_that_are_larger_than_the_budget(kind):
    values = np.zeros((3000, 100_000), "u1", "F" if kind == "fortran" else "C")
    if kind == "feather":  # one compressed batch
        table = pa.table({"v": pa.array(map(bytes, values), pa.binary())}).combine_chunks()
        how = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_file(name := "in.feather", table.schema, options=how) as writer:
            writer.write_table(table)
    else:
        name = "in.npz" if kind == "npz" else "in.npy"
        (np.savez_compressed if kind == "npz" else np.save)(name, values)
    peak(name, 220, "-f", "tfrecord", rows=3000)


def test_a_generator_that_is_larger_than_the_budget():
    program = """
import numpy as np, shardtool
rows = ({"x": np.full((100, 100), n, "f4"), "name": str(n)} for n in range(15_000))
shardtool.convert(rows, "out", format="tfrecord", max_memory="300MB")
"""
    done = measure([sys.executable, "-c", program])
    assert (done.status, manifest()["rows"]) == (0, 15_000) and done.peak <= 300e6
