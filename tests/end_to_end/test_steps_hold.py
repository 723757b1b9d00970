"""The promises hold through the steps: in processes, on S3, after a kill, and within memory."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import contents, manifest, parquet, receipts, run, start, wait_until
from measure import measure
from step_jobs import JOBS, make_inputs

import shardtool
from shardtool._pipeline.engines import local


@pytest.mark.parametrize("job", JOBS)
def test_worker_processes_give_the_same_bytes(job, monkeypatch):
    make_inputs()
    shardtool.convert(output="one", **JOBS[job], workers=1)
    monkeypatch.setattr(local, "WORTH_PROCESSES", 0)
    shardtool.convert(output="many", **JOBS[job], workers=8, max_memory="4GB")
    assert contents("many") == contents("one") and manifest("one")["rows"]


def test_a_fitted_dataset_on_s3(bucket):
    make_inputs()
    shardtool.convert(output=bucket / "out", **JOBS["histories"], scratch=bucket / "scratch")
    shardtool.convert(output="out", **JOBS["histories"])
    assert bucket.files("out") == contents("out")
    run("verify", bucket / "out")
    shardtool.convert("in/table.parquet", "again", fitted=bucket / "out")
    assert manifest("again")["fitted"] == manifest()["fitted"]


def test_a_killed_job_resumes():
    make_inputs()
    flags = "--where n>5 --dedupe n --categorify word --split train=.8,b=.2 --stratify word"
    flags += " --shuffle"
    command = ["convert", "in/table.parquet", *flags.split(), "--num-shards", 300, "-o"]
    run(*command, "whole")
    with start(*command, "out") as process:
        wait_until(receipts, process)
        process.kill()
    assert "Resumed" in run(*command, "out").stderr
    assert contents("out") == contents("whole")


@pytest.mark.parametrize(("job", "rows"), [("joined", 20), ("chats", 2), ("resized", 1)])
def test_other_steps_resume_on_s3(job, rows, bucket):
    make_inputs()
    options = JOBS[job] | {"shard_rows": rows}
    shardtool.convert(output="whole", **options)
    code = f"import shardtool; shardtool.convert(output={bucket / 'out'!r}, **{options})"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        wait_until(lambda: any(key.endswith(".receipt") for key in bucket.keys("out")), process)
        process.kill()
    shardtool.convert(output=bucket / "out", **options)
    assert bucket.files("out") == contents("whole")


def within_budget(arguments, megabytes=256, status=0):
    shutil.rmtree("out", ignore_errors=True)
    done = measure(f"shardtool convert {arguments} -o out --max-memory {megabytes}MB".split())
    assert done.status == status and done.peak <= megabytes * 1e6, (done.peak, done.messages)
    return done.messages if status else pq.read_table("out")


@pytest.mark.memory
def test_keys_and_groups_that_would_not_fit_as_a_table():
    count, random = 6_000_000, np.random.default_rng(0)
    keys = random.integers(0, count, count)
    parquet("in.parquet", {"key": keys, "user": np.zeros(count, "int8"), "time": np.arange(count)})

    first = np.sort(np.unique(keys, return_index=True)[1])
    assert (within_budget("in.parquet --dedupe key")["time"].to_numpy() == first).all()
    ids = within_budget("in.parquet --categorify key")["key"]
    assert shardtool.open("out").vocabulary("key").take(ids) == pa.chunked_array([keys])
    last = within_budget("in.parquet --group-by user --collect key --last 3")
    assert last["key"].to_pylist() == [keys[-3:].tolist()]


@pytest.mark.memory
def test_long_texts_as_keys():
    random = np.random.default_rng(0)
    texts = [random.bytes(100_000).hex() for _ in range(1000)]
    Path("in.txt").write_text("\n".join(texts + texts[::10]))

    assert within_budget("in.txt --dedupe text")["text"].to_pylist() == texts
    refusal = re.search(r"too long.* (\d+)MB", within_budget("in.txt --sort-by text", status=1))
    found = within_budget("in.txt --sort-by text", int(refusal[1]))
    assert found["text"].to_pylist() == sorted(texts + texts[::10])
