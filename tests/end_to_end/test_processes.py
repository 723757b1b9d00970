"""Real processes: kills, signals, workers, pipes and a full disk."""

import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pytest
from helpers import (
    contents,
    file,
    manifest,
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


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Large enough for worker processes."""
    rows = 600_000
    noise = pa.Array.from_buffers(
        pa.binary(90), rows, [None, pa.py_buffer(np.random.default_rng(0).bytes(90 * rows))]
    )
    path = tmp_path_factory.mktemp("large") / "large.parquet"
    return parquet(path, mixed(rows).append_column("noise", noise), row_group_size=50_000)


def command(source, *more):
    return [
        "convert",
        source,
        "-o",
        "out",
        "-f",
        "tfrecord",
        "--num-shards",
        30,
        "--scratch",
        "scratch",
        *more,
    ]


def test_kill_9_at_many_moments_of_an_overwrite():
    parquet("in.parquet", mixed(60_000))
    arguments = command("in.parquet", "--overwrite", "--shuffle")
    run(*arguments)
    new = contents("out")
    moments = [lambda n=n: receipts() >= n for n in (1, 15, 30)]
    moments += [
        lambda: list(Path("scratch").iterdir()),
        lambda: not Path("out/.manifest.json").exists(),
    ]
    for is_time in moments:
        shardtool.convert("in.parquet", "out", num_shards=300, limit=300, overwrite=True)
        old = contents("out")
        with start(*arguments) as process:
            while process.poll() is None and not is_time():
                pass
            process.kill()
        left = {name: data for name, data in contents("out").items() if ".shardtool" not in name}
        assert ".manifest.json" not in left or left in (old, new)
        run(*arguments)
        assert contents("out") == new and not os.listdir("scratch")


@pytest.mark.parametrize("number, status", [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize("workers", [2, 8])
def test_a_signal_ends_the_job_and_all_its_processes(large, number, status, workers):
    with start(*command(large, "--workers", workers, "--shuffle")) as process:
        wait_until(receipts, process)
        family = psutil.Process(process.pid).children()
        process.send_signal(number)
        assert process.wait(30) == status
        assert process.stderr.read().startswith("error: Interrupted")
    assert len(family) == (2 if workers == 8 else 0) and not any(p.is_running() for p in family)
    assert not os.listdir("scratch") and not shards() and receipts()


def test_a_signal_ends_a_job_that_is_stuck_in_a_library():
    with h5py.File("in.h5", "w") as h5:
        h5["words"] = [f"word{n}" for n in range(20)]
    data = bytearray(Path("in.h5").read_bytes())
    first_object = data.index(b"GCOL") + 16
    data[first_object : first_object + 16] = bytes(16)  # of size 0, which HDF5 never gets past
    file("in.h5", data)
    with start("convert", "in.h5", "-o", "out") as process:
        try:
            wait_until(lambda: process.poll() or psutil.Process(process.pid).cpu_times().user > 3)
            if process.poll():
                pytest.skip("this HDF5 library notices the damage")
            process.terminate()
            assert process.wait(60) == 143
        finally:
            process.kill()
        assert process.stderr.read().startswith("error: Interrupted by SIGTERM")
    run("convert", parquet("in.parquet", mixed(10)), "-o", "out")
    assert sorted(os.listdir("out")) == [".manifest.json", shards()[0].name]


def test_a_dead_worker_is_reported_and_nothing_is_lost(large):
    with start(*command(large, "--workers", 8)) as process:
        wait_until(receipts, process)
        family = psutil.Process(process.pid).children()
        family[0].kill()
        assert process.wait(30) == 1
        assert "worker process was killed by SIGKILL" in process.stderr.read()
    assert not any(p.is_running() for p in family)
    assert "Resumed" in run(*command(large, "--workers", 8)).stderr
    shardtool.convert(large, "threads", format="tfrecord", num_shards=30)
    assert contents("out") == contents("threads")


def test_workers_do_not_outlive_a_killed_driver(large):
    with start(*command(large, "--workers", 8)) as process:
        wait_until(receipts, process)
        family = psutil.Process(process.pid).children()
        process.kill()

    def is_gone(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert family
    wait_until(lambda: all(map(is_gone, family)))


def test_processes_and_threads_give_the_same_bytes(large):
    options = [
        "--group-by",
        "word",
        "--shuffle",
        "--split",
        "a=0.7,b=0.3",
        "--stats",
        "--shard-size",
        "10MB",
    ]
    for workers in (1, 8):
        run("convert", large, "-o", f"out{workers}", *options, "--workers", workers)
    assert contents("out1") == contents("out8")


def test_a_full_disk_keeps_the_old_dataset(large):
    shardtool.convert(large, "out", limit=5)
    before = contents("out")
    done = run(
        *command(large, "--overwrite"),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
    )
    assert "disk is full" in done.stderr and contents("out") == before
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            ["shardtool", "convert", large, "-o", "-"], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 1 and b"No space left" in done.stderr


def test_endless_input_with_a_limit_or_a_head():
    for pipeline in (
        "shardtool convert - -o out --limit 3 -q; shardtool cat out",
        "shardtool cat - | head -3",
    ):
        done = subprocess.run(
            f"(echo a,b; yes 1,x) | ({pipeline})", shell=True, capture_output=True, timeout=120
        )
        assert (done.stdout, done.stderr) == (b'{"a":1,"b":"x"}\n' * 3, b"")


def test_ctrl_c_while_waiting_for_input():
    with start("convert", "-", "-o", "out", "--limit", 10**9, stdin=subprocess.PIPE) as process:
        wait_until(Path("out/.shardtool/command").exists, process)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert not Path("out").exists()


def test_a_named_pipe_is_an_input():
    file("a.csv", "a\n1\n2\n")
    subprocess.run(["bash", "-c", "shardtool convert <(gzip < a.csv) -o out"], check=True)
    assert read("out")["a"].to_pylist() == [1, 2]


def test_a_terminal_gets_a_progress_bar(large):
    reader, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen(
        ["shardtool", *map(str, command(large))],
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    ):
        os.close(terminal)
        while b"Wrote" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    assert (
        b"Writing" in shown
        and b" rows " in shown
        and b"B/s" in shown
        and manifest()["rows"] == 600_000
    )


@pytest.mark.parametrize(
    "arguments, absent",
    [
        ("--help", "pyarrow h5py numpy"),
        ("convert --help", "pyarrow h5py"),
        ("convert a.csv -o out -f tfrecord", "tensorflow h5py pandas fsspec"),
        ("convert a.csv -o out", "numpy.ma duckdb"),
    ],
)
def test_heavy_imports_wait_until_they_are_needed(arguments, absent):
    file("a.csv", "a\n1\n")
    command = [sys.executable, "-X", "importtime", "-m", "shardtool", *arguments.split()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("| ")[2].strip() for line in lines}
    assert "typer" in imported
    parts = (*(f"{name}." for name in absent.split()), "pyarrow.compute")
    assert not [name for name in imported if name.startswith(parts)]
