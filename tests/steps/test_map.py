"""What `map` makes of what a function returns."""

import datetime
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import by_split, columns, contents, file, misused, parquet, read, refused, run, tensor

import shardtool


def mapped(table, *steps, out="out", **options):
    parquet("in.parquet", table)
    options = {"workers": 1, "overwrite": True, "format": "parquet"} | options
    return shardtool.convert("in.parquet", out, steps=steps, **options)


def test_columns_that_are_handed_back_keep_their_types_and_classes():
    features = {"label": {"_type": "ClassLabel", "names": ["a", "b"]}, "jpg": {"_type": "Image"}}
    given = pa.table(
        {
            "label": pa.array([0, 1, None], pa.int8()),
            "jpg": [b"1", b"2", b"3"],
            "x": pa.array([0.1, float("nan"), None], pa.float32()),
            "at": pa.array([1, 2, None], pa.timestamp("ns", "Europe/Paris")),
            "ids": pa.array([[1, None], [], None], pa.list_(pa.int16())),
            "grid": tensor(np.arange(12, dtype="uint8").reshape(3, 2, 2)),
            "tags": [["a"], ["b"], []],
            "word": pa.array(["p", "q", "p"]).dictionary_encode(),
        },
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )

    def touch(row):
        row["tags"].append("new")
        row["sum"] = row["grid"].sum(dtype="int32")
        return row

    plain, made = mapped(given, out="plain"), mapped(given, touch)
    assert made["classes"] == plain["classes"] == {"label": ["a", "b"]}
    assert made["media"] == plain["media"] != {}
    assert made["schema"]["columns"][:-1] == plain["schema"]["columns"]
    same = ["label", "jpg", "at", "ids", "grid", "word"]
    assert read("out").select(same).equals(read("plain").select(same))
    assert read("out")["tags"].to_pylist() == [["a", "new"], ["b", "new"], ["new"]]
    assert read("out")["sum"].combine_chunks() == pa.array([6, 22, 38], pa.int32())
    assert made["recipe"]["steps"] == ["map <touch>"]


def varied(row):
    """It drops, repeats and changes rows, with types that only late rows show."""
    n = row["n"]
    if n % 7 == 3:
        return None
    rows = [{"copy": copy, "wide": n if n < 2500 else n / 2} for copy in range(1 + n % 3)]
    for each in rows:
        each |= {"small": 1000} if n % 5 == 0 else {}
        each |= {"late": np.ones(n % 2 + 1, "float32")} if n > 2900 else {}
    return rows


def test_types_are_united_over_all_rows_and_the_bytes_do_not_depend_on_the_workers():
    given = pa.table({"n": range(3000), "small": pa.array([n % 100 for n in range(3000)], "int8")})
    step = shardtool.Map(varied, reads="n")
    made = mapped(given, step, shard_rows=1000)
    expected = [row | new for row in given.to_pylist() for new in varied(row) or ()]
    expected = [row | {"late": list(row["late"]) if "late" in row else None} for row in expected]
    assert read("out").to_pylist() == expected
    assert read("out").schema.types[1:] == ["int64", "int64", "double", pa.list_(pa.float32())]
    assert made["dropped"]["map"] == len(range(3, 3000, 7))
    shardtool.convert(
        "in.parquet", "other", steps=step, shard_rows=1000, workers=3, max_memory="1GB"
    )
    assert contents("out") == contents("other")


def test_it_may_return_what_pandas_and_pillow_make():
    def make(row):
        import pandas as pd
        from PIL import Image

        day = pd.Timestamp(row["day"]) + pd.Timedelta(1, "ns")
        return {"day": day, "picture": Image.new("L", (row["n"], 1))}

    def frames(batch):
        import pandas as pd

        return pd.DataFrame({"kind": pd.Categorical(map(str, batch["n"])), "none": [pd.NA] * 2})

    given = {"n": [1, 2], "day": ["2024-01-01", "2024-01-02"]}
    made = mapped(given, make, shardtool.Map(frames, batch=2, reads=["n"]))
    assert made["media"] == {"picture": {"kind": "image"}}
    assert read("out")["day"].cast("int64")[0].as_py() == 1704067200 * 10**9 + 1
    assert read("out")["kind"].to_pylist() == ["1", "2"]


def test_batches_are_fixed_and_never_span_two_splits():
    def batched(batch):
        assert batch["grid"].shape == (len(batch["id"]), 2)
        return {"first": [batch["id"][0]] * len(batch["id"]), "twice": 2 * batch["grid"]}

    given = {"id": range(500), "grid": tensor(np.ones((500, 2), "float32"))}
    mapped(given, "split-by if(id % 3 = 0, 'val', 'train')", shardtool.Map(batched, batch=64))
    for split, ids in by_split().items():
        assert by_split("first")[split] == [ids[at - at % 64] for at in range(len(ids))]
    assert read("out", split="val")["twice"][0].as_py() == [2, 2]


def test_a_batch_of_another_length_leaves_only_what_it_returns():
    def evens(table: pa.Table):
        kept = [n < 8 or n % 2 == 0 for n in table["id"].to_pylist()]
        return table.select(["id"]).filter(pa.array(kept))

    given = {"id": pa.array(range(14), "int16"), "other": list("abcdefghijklmn")}
    mapped(given, shardtool.Map(evens, batch=4))
    assert read("out") == pa.table({"id": pa.array([*range(8), 8, 10, 12], "int16")})


def test_windows_stay_in_their_groups_and_splits():
    def windows(episode):
        for at in range(len(episode["x"]) - 1):
            yield {"x": episode["x"][at : at + 2]}

    given = {"id": [n // 4 for n in range(40)], "x": range(40)}
    steps = ["split a=0.5,b=0.5 by=id", "collect x by=id order=x"]
    mapped(given, *steps, out="whole")
    mapped(given, *steps, "group id", windows, "collect x by=id")
    assert by_split() == by_split(folder="whole")
    for row in read("out", split=["a", "b"]).to_pylist():
        assert row["x"] == [[x, x + 1] for x in range(4 * row["id"], 4 * row["id"] + 3)]


FUNCTIONS = """\
import os, time

def helper(n):
    return 10 // (n - 5)

def divide(row):
    print("printed")
    return {"q": helper(row["n"])}

def divide_all(batch):
    return {"q": [helper(n) for n in batch["n"]]}

def troubled(row):
    if row["n"] == 2:
        os.abort()
    if row["n"] == 7:
        time.sleep(60)
    return {"q": {1} if row["n"] == 8 else helper(row["n"])}

def greedy(row):
    greedy.held = b"x" * 300_000_000
    return {}
"""


@pytest.mark.parametrize("step", ["divide", "divide_all batch=4"])
def test_an_exception_shows_its_frames_its_file_and_its_row(step):
    file("f.py", FUNCTIONS)
    with refused(r"in.parquet, row 6: divide\w* raised ZeroDivisionError") as caught:
        mapped({"n": range(9)}, "where n > 0", f"map f.py:{step}")
    assert "line 4, in helper\n    return 10 // (n - 5)" in str(caught.value)
    assert "calling.py" not in str(caught.value)
    mapped({"n": range(9)}, "where n > 0", f"map f.py:{step}", skip_bad_rows=True)
    assert columns("out")["n"] == [1, 2, 3, 4, 6, 7, 8]


def test_the_frames_of_a_lambda_have_their_source():
    with refused(r"test_map.py\", line \d+, in <lambda>\n.*row\[.gone.\]"):
        mapped({"n": [1]}, lambda row: row["gone"])


def test_nanoseconds_survive_a_function_that_never_names_pandas():
    file("f.py", "def f(row): return {'copy': row['at']}")
    mapped({"at": pa.array([1, 1000], pa.timestamp("ns", "Asia/Tokyo"))}, "map f.py:f")
    assert read("out")["copy"] == read("out")["at"]


def test_rows_that_fail_hang_or_kill_their_worker_go_to_the_rejects():
    file("f.py", FUNCTIONS)
    step = "map f.py:troubled timeout=1"
    mapped({"n": range(10)}, step, skip_bad_rows=True, rejects="bad.jsonl")
    assert columns("out")["n"] == [0, 1, 3, 4, 6, 9]
    listed = [json.loads(line) for line in Path("bad.jsonl").read_text().splitlines()]
    assert [(each["row"], each["content"]["n"]) for each in listed] == [
        (n + 1, n) for n in (2, 5, 7, 8)
    ]
    for each, said in zip(listed, ["killed", "f.py, line 4", "timeout=1", "a set"], strict=True):
        assert said in each["reason"]


def test_memory_enters_the_sum_and_a_greedy_worker_ends_the_job():
    file("f.py", FUNCTIONS)
    with misused(r"--max-memory 1\d\d\dMB or more"):
        mapped({"n": [1]}, "map f.py:greedy memory=1GB", max_memory="900MB")
    with misused(r"Give the step memory=[1-4]\d0MB or more"):
        mapped({"n": [1]}, "map f.py:greedy memory=10MB")


def test_types_that_do_not_mix_are_refused_by_row():
    with refused(r"in.parquet, row \d+"):
        mapped({"n": range(30)}, lambda row: {"x": "text" if row["n"] == 20 else 1})


def test_what_it_prints_stays_out_of_the_data():
    file("f.py", FUNCTIONS), parquet("in.parquet", {"n": [6, 7]})
    arguments = ["in.parquet", "-o", "-", "-f", "parquet", "--step", "map f.py:divide"]
    done = run("convert", *arguments, "--workers", 1, binary=True)
    Path("streamed.parquet").write_bytes(done.stdout)
    assert columns("streamed.parquet")["q"] == [10, 5] and "printed" in done.stderr


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("map f.py", "FILE.py:NAME"),
        ("map gone.py:f", "no file gone.py"),
        ("map f.py:divid", "divide"),
        ("map no_such_module:f", "No module named 'no_such_module'"),
        ("map f.py:divide timeout=0", "above zero"),
        ("map <lambda>", "Pass the function again"),
    ],
)
def test_a_step_that_names_no_function_is_refused(step, said):
    file("f.py", FUNCTIONS)
    with misused(said):
        mapped({"n": [1]}, step)


def test_a_dataset_runs_its_function_only_if_that_is_allowed():
    source = "def parts(row):\n    return [{'w': w, 'n': len(w) or None} for w in row['t'].split()]"
    file("f.py", source)
    given = {"t": ["a bb", "ccc"], "label": [0, 1], "day": [datetime.date(2024, 1, 1)] * 2}
    made = mapped(given, f"map {Path('f.py').absolute()}:parts", "derive m=n + 1", "drop t")
    assert made["recipe"]["steps"][0] == "map f.py:parts"
    with misused("--allow code"):
        shardtool.open("out").prepare({"t": "x"})
    prepare = shardtool.open("out", allow="code").prepare
    assert prepare(pa.table(given)) == read("out")
    assert prepare({"t": "dd e"}).to_pydict() == {"w": ["dd", "e"], "n": [2, 1], "m": [3, 2]}
    assert not len(prepare({"t": ""}))
    parquet("more.parquet", given | {"t": ["", "dddd"]})
    with misused("--allow code"):
        shardtool.convert("more.parquet", "out", append=True)
    shardtool.convert("more.parquet", "out", append=True, allow="code", workers=1)
    assert columns("out")["m"] == [2, 3, 4, 5]
