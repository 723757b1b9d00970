"""Rows read equal rows written plus rows dropped, and --rejects lists each."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import columns, converted, file, manifest, parquet, refused, run


def rejects():
    return [json.loads(line) for line in Path("bad.jsonl").read_text().splitlines()]


def test_malformed_rows_and_failed_casts(either_way):
    lines = [f"{n},{n % 100}" for n in range(1000)]
    lines[10], lines[500], lines[900] = "10,1,2", "500,n/a?", "900,300"
    file("in/a.csv", "\n".join(["id,small", *lines, ""]))
    file("in/b.jsonl", '{"id": 1000, "small": "7"}\n{"id": \n')
    found = converted("in", cast="small=int8", skip_bad_rows=True, rejects="bad.jsonl")
    assert found["id"].to_pylist() == [n for n in range(1001) if n not in (10, 500, 900)]
    assert (manifest()["rows_read"], manifest()["dropped"]) == (1002, {"bad": 4})
    assert [(Path(r["file"]).name, r["content"]) for r in rejects()] == [
        ("a.csv", "10,1,2"),
        ("b.jsonl", '{"id": '),
        ("a.csv", {"id": 500, "small": "n/a?"}),
        ("a.csv", {"id": 900, "small": "300"}),
    ]
    assert "cannot cast" in rejects()[2]["reason"] and rejects()[0]["line"] == 12


def test_a_pinned_schema():
    schema = pa.schema([pa.field("n", pa.uint8(), nullable=False)])
    source = parquet("in.parquet", {"n": [1, None, -1, 4]})
    with refused("row 2.*--skip-bad-rows"):
        converted(source, schema=schema)
    found = converted(source, schema=schema, max_bad_rows=2, rejects="bad.jsonl")
    assert found["n"].to_pylist() == [1, 4] and [each["row"] for each in rejects()] == [2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("bad", ["1,2,3", "1,x"])
def test_too_many_publish_nothing_but_are_listed(bad):
    file("in.csv", "a,b\n" + "1,2\n" * 20 + f"{bad}\n" * 3)
    command = ["convert", "in.csv", "-o", "out", "--cast", "b=int", "--rejects", "bad.jsonl"]
    assert "more than --max-bad-rows 2" in run(*command, "--max-bad-rows", 2, status=1).stderr
    assert not Path("out").exists() and len(rejects()) == 3
    run(*command, "--max-bad-rows", 3)
    Path("bad.jsonl").unlink()
    assert "up to date" in run(*command, "--max-bad-rows", 3).stderr and len(rejects()) == 3


def test_a_row_of_units(caplog):
    file("in.csv", "time,speed,place\ns,m/s,\n" + "1,2.5,here\n" * 30)
    assert columns("in.csv")["speed"][0] == "m/s"
    assert "units" in caplog.text and "--skip-bad-rows" in caplog.text
    found = converted("in.csv", skip_bad_rows=True, rejects="bad.jsonl")
    assert found.to_pylist() == [{"time": 1, "speed": 2.5, "place": "here"}] * 30
    assert manifest()["rows_read"] == 31 and rejects()[0]["content"] == "s,m/s,"


def test_the_list_cannot_become_an_input():
    file("in/a.csv", "a\n1\n")
    for place in ("in/bad.jsonl", "in/a.csv"):
        with refused("would be a part of the input"):
            converted("in", skip_bad_rows=True, rejects=place)
