"""One changed bit gives every row or a clear error, in each format that we parse ourselves."""

import io
import random
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import columns, file, parquet, read, refused, shards

import shardtool
from shardtool._core.errors import Malformed
from shardtool._formats.parquet import thrift

# In a process of its own, because pyarrow may abort.
SWEEP = """
import glob, shardtool
from shardtool._cli.main import make_app
for name in sorted(glob.glob("flipped/*")):
    try:
        print("rows", shardtool.open(name).to_arrow().num_rows, flush=True)
    except shardtool.ShardtoolError:
        print("rows refused", flush=True)
    assert make_app("inspect")(["inspect", name, "--json"], standalone_mode=False) in (0, 1)
"""


def flips(data, start, count):
    for bit in random.Random(0).sample(range(8 * start, 8 * len(data)), count):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        yield bytes(damaged)


def three_groups():
    table = {
        "id": np.arange(3000),
        "word": ["a", None, "bc"] * 1000,
        "list": [[1], [], None] * 1000,
    }
    data = Path(parquet("a.parquet", table, row_group_size=1000, store_schema=False)).read_bytes()
    return data, len(data) - 8 - int.from_bytes(data[-8:-4], "little")


def archive(names):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = 2
            tar.addfile(member, io.BytesIO(b"ok"))
    return buffer.getvalue()


@pytest.mark.slow
def test_a_parquet_footer():
    for number, damaged in enumerate(flips(*three_groups(), 600)):
        file(f"flipped/{number}.parquet", damaged)
    done = subprocess.run([sys.executable, "-c", SWEEP], capture_output=True, text=True)
    assert done.returncode == 0 and "This is a bug" not in done.stderr, done.stderr[-2000:]
    outcomes = [line for line in done.stdout.splitlines() if line.startswith("rows ")]
    assert len(outcomes) == 600 and set(outcomes) == {"rows 3000", "rows refused"}


@pytest.mark.parametrize(("count", "which"), [(3000, 1), (1000, 1), (1000, 2), (1000, 4)])
def test_parquet_counts_that_disagree(count, which):
    """The counts of the file, of two columns and of their row group."""
    data, at = three_groups()
    for _ in range(which):
        at = data.index(b"\x16" + thrift.integer(count), at) + 1
    damaged = data[: at + 1] + bytes([data[at + 1] ^ 8]) + data[at + 2 :]
    with refused("gives [0-9,]+ rows, and"):
        read(file("b.parquet", damaged))


def test_parquet_files_joined_with_cat():
    files = [Path(parquet(f"{n}.parquet", {"id": [n]}, write_page_index=True)) for n in (1, 2)]
    joined = file("joined.parquet", b"".join(path.read_bytes() for path in files))
    assert pq.read_table(joined).num_rows == 1
    with refused("several Parquet files"):
        read(joined)


def test_thrift_ends_with_a_value_or_a_known_error():
    data, start = three_groups()
    assert thrift.Reader(data[start:]).struct()[3] == 3000
    for damaged in flips(data[start:], 0, 1000):
        with suppress(Malformed, IndexError):
            reader = thrift.Reader(damaged)
            reader.struct()
            assert reader.at <= len(damaged)


@pytest.mark.slow
def test_a_tar(caplog):
    data = archive(f"{'long/' * 25 * (n % 2)}{n}.bin" for n in range(6))
    counts = set()
    for number, damaged in enumerate(flips(data[: len(data.rstrip(b"\0")) + 1534], 0, 500)):
        with suppress(shardtool.ShardtoolError):
            caplog.clear()
            rows = len(read(file(f"{number}.tar", damaged)))
            counts.add(6 if "passed over 1 file" in caplog.text else rows)
    assert counts == {6}


@pytest.mark.slow
def test_a_tfrecord_file():
    shardtool.convert(parquet("a.parquet", {"id": range(30)}), "out", format="tfrecord")
    data = pa.input_stream(shards()[0], "gzip").read()
    assert columns(file("whole.tfrecord", data)) == {"id": list(range(30))}
    for number, damaged in enumerate(flips(data, 0, 500)):
        with refused("damaged"):
            read(file(f"{number}.tfrecord", damaged))
