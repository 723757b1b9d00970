"""Work that a function has done is not done again, and is not used once the function changes."""

import functools
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import columns, file, misused, parquet, refused, start, wait_until

import shardtool
from shardtool._core.user_code.fingerprint import fingerprint_of

COUNTED = """\
import os, time

class Paid:
    def __init__(self):
        self.log = open("calls", "a", buffering=1)
        print(os.getpid(), file=open("workers", "a"))

    def __call__(self, row):
        print(row["n"], file=self.log)
        time.sleep(float(os.environ.get("PAUSE", 0)))
        if os.path.exists("outage") and row["n"] == 150:
            raise ConnectionError
        return {"y": row["n"] * 2}
"""
STEP = "map paid.py:Paid"


@pytest.fixture(autouse=True)
def inputs(in_empty_folder):
    file("paid.py", COUNTED), parquet("in.parquet", {"n": range(200)})


def logged(name="calls"):
    return list(map(int, Path(name).read_text().split())) if os.path.exists(name) else []


def convert(*steps, out="out", **options):
    return shardtool.convert("in.parquet", out, steps=steps, **{"workers": 1} | options)


def test_after_a_kill_no_worker_is_left_and_little_is_repeated():
    parquet("in.parquet", {"n": range(600)})
    arguments = ["in.parquet", "-o", "out", "--step", STEP, "--workers", 2]
    with start("convert", *arguments, env=os.environ | {"PAUSE": "0.01"}) as process:
        wait_until(lambda: len(logged()) > 300, process)
        workers = [psutil.Process(number) for number in logged("workers")]
        process.kill()
    alive = psutil.wait_procs(workers, 0.5)[1]
    wait_until(lambda: not any(w.is_running() and w.status() != "zombie" for w in alive))
    convert(STEP, "where y >= 0", num_shards=3)
    assert columns("out")["y"] == list(range(0, 1200, 2))
    assert len(logged()) < 660 and not os.path.exists("out/.shardtool")


def test_each_row_is_called_once_through_mistakes_in_later_steps():
    with misused("If only other rows have a column"):
        convert(STEP, "sort why")
    assert len(logged()) == 16
    file("outage", "")
    with refused("row 151: Paid raised ConnectionError"):
        convert(STEP, "sort y")
    os.remove("outage")
    with refused("cannot cast"):
        convert(f"{STEP} memory=50MB", "cast y=int8")
    convert(STEP, "split train=0.5,val=0.5", "standardize y", "shuffle", stats=True, seed=3)
    assert [n for n in range(150) if logged().count(n) != 1] == []
    assert logged().count(150) == 2 and len(logged("workers")) == 3


def test_results_are_kept_on_s3(bucket):
    with refused("cannot cast"):
        convert(STEP, "cast y=int8", out=bucket / "out")
    convert(STEP, out=bucket / "out")
    assert sorted(logged()) == list(range(200))
    assert columns(bucket / "out")["y"] == list(range(0, 400, 2))


def test_a_damaged_result_or_a_changed_input_is_not_used():
    with refused("cannot cast"):
        convert(STEP, "cast y=int8")
    (first,) = Path("out/.shardtool/results").glob("*/0-1")
    first.write_bytes(first.read_bytes()[:-8] + bytes(range(8)))
    with refused("cannot cast"):
        convert(STEP, "cast y=int8")
    assert logged()[200:] == [0]
    parquet("in.parquet", {"n": range(1, 201)})
    convert(STEP)
    assert columns("out")["y"] == list(range(2, 402, 2))


def test_a_finished_job_is_not_run_again_to_list_its_rejects():
    file("outage", "")
    for _ in range(2):
        convert(STEP, skip_bad_rows=True, rejects="bad.jsonl")
    assert len(logged()) == 200 and Path("bad.jsonl").read_text().count("\n") == 1


def test_a_dry_run_tries_a_few_rows():
    plan = convert("where n > 100", STEP, "derive z=y / 2", dry_run=True)
    assert [each["name"] for each in plan["schema"]["columns"]] == ["n", "y", "z"]
    assert sorted(logged()) == list(range(101, 117)) and not os.path.exists("out")


def test_an_edit_to_a_helper_makes_the_job_new():
    file("f.py", "def f(row):\n    from tools.late import K\n    return {'y': K}")
    file("tools/late.py", "K = 1")
    first = convert("map f.py:f")
    file("f.py", Path("f.py").read_text() + "  # a remark\ndef other(): pass")
    assert convert("map f.py:f")["job"] == first["job"]
    file("tools/late.py", "K = 2")
    with misused("--overwrite"):
        convert("map f.py:f")
    convert("map f.py:f", overwrite=True)
    assert set(columns("out")["y"]) == {2}


SCRIPT = """\
import dataclasses, functools, logging, re, threading
import numpy as np
WORDS, LOCK, LOG = {"a", "b", "c", "d"}, threading.Lock(), logging.getLogger("x")
PATTERN, WEIGHTS = re.compile("a+"), np.arange(3)

@functools.cache
def helper(n, offset=10):
    return n + offset

@dataclasses.dataclass
class Scaler:
    factor: int
    @property
    def shift(self):
        return 20
    def __call__(self, row):
        return [helper(w) for w in WORDS], LOCK, LOG, PATTERN, WEIGHTS, self.factor + self.shift

def closed(limit):
    return lambda row: Scaler(30)(row) or limit

function = functools.partial(closed(40), row=50)
unrelated = 60
"""


def fingerprint(script):
    space = {"__name__": "__main__"}
    exec(script, space)
    return fingerprint_of(space["function"])[0]


@pytest.mark.parametrize(
    "old", ['"d"', "a+", "arange(3)", "10", "n + offset", "20", "30", "40", "50"]
)
def test_all_that_a_function_uses_is_in_its_fingerprint(old):
    new = {'"d"': '"e"', "a+": "b+", "arange(3)": "ones(3)", "n + offset": "n"}.get(old, "7")
    assert fingerprint(SCRIPT.replace(old, new)) not in (None, fingerprint(SCRIPT))


def test_a_fingerprint_is_the_same_in_every_process_and_ignores_the_rest_of_a_script():
    ending = f"from {fingerprint_of.__module__} import *\nprint(fingerprint_of(function)[0])"
    printed = {
        subprocess.check_output(
            [sys.executable, file("script.py", script + ending)],
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed, script in (("1", SCRIPT), ("2", "\n\n" + SCRIPT.replace("60", "61")))
    }
    assert len(printed) == 1 and re.fullmatch(rb"\w{64}\n", printed.pop())


def test_code_that_is_imported_by_name_cannot_be_vouched_for():
    assert fingerprint_of(lambda row: importlib.import_module(row["name"]))[0] is None
    assert fingerprint_of(functools.partial(len))[0]
