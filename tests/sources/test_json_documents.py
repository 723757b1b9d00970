import json
import random

import pytest
from helpers import columns, file, read, refused, run

import shardtool
from shardtool._core.runtime.context import Context
from shardtool._sources.text import decoding

LAYOUTS = {
    "array": json.dumps,
    "pretty array": lambda rows: json.dumps(rows, indent=1, ensure_ascii=False),
    "joined": lambda rows: "".join(map(json.dumps, rows)),
    "pretty": lambda rows: "\r\n".join(json.dumps(row, indent=2) for row in rows),
    "joined arrays": lambda rows: json.dumps(rows[:3]) + "[]\n" + json.dumps(rows[3:]),
    "joined files": lambda rows: "".join(json.dumps(r) + "\n" * (r["n"] != 5) for r in rows),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_any_layout_at_any_block_edge(layout, seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(Context, "batch_bytes", chance.choice([4, 28, 400, 10**6]))
    monkeypatch.setattr(decoding, "_FIRST_READ", 16)

    def text():
        return "".join(chance.choices('{}[]",\\\n é🙂', k=chance.randrange(6)))

    rows = [{"n": n, "t": text(), "in": {"l": [{"t": text()}] * (n % 3)}} for n in range(40)]
    assert read(file("a.json", LAYOUTS[layout](rows))).to_pylist() == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"a":1},\n{"a":2}', "line 3: .*array is never closed"),
        ('[\n{"a":1},\n{"a":', "line 3: .*never closed"),
        ('[\n{"a":1}\n{"a":2}]', "line 3: .*comma"),
        ('[\n{"a":1},\n7,\n{"a":2}]', "line 3: .*found '7"),
        ('[\n{"a":1},\n"{}"]', "line 3: .*found"),
        ('[\n{"a":1},\n{"a":"x\ny"}]', "line 3: .*string is not closed"),
        ('[\n{"a":1}\n}]', "line 3: .*closes nothing"),
        ('[\n{"a":1},\n{"a":1,\n"a":2}]', "line 3: the key 'a' is there twice"),
        ('[{"a":1}]\n\ntrailing', "line 3: .*found 'trailing'"),
    ],
)
def test_damage_names_its_line(content, message):
    with refused(f"a.json, {message}"):
        read(file("a.json", content))


def test_a_bad_object_can_be_skipped():
    file("a.json", '[{"a":1},{"a":nope},{"a":3}]')
    assert columns("a.json", skip_bad_rows=True) == {"a": [1, 3]}


def test_an_empty_array_has_no_rows():
    assert "no rows" in run("convert", file("a.json", "[ ]"), "-o", "out", status=1).stderr


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records", "values"])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("first", [0, 7])
def test_every_orient_of_pandas(orient, indent, first):
    import pandas

    table = {"n": list(range(1200)), "word": ["x", None, "é"] * 400, "kg": [0.5, 2.0] * 600}
    index = list(range(first, first + 1200))
    pandas.DataFrame(table, index).to_json("a.json", orient=orient, indent=indent)
    if orient == "values":
        table = {f"column_{n}": values for n, values in enumerate(table.values(), 1)}
    has_index = orient == "table" or (first and orient in ("columns", "index", "split"))
    assert columns("a.json") == ({"index": index} if has_index else {}) | table


def test_rows_with_names_as_pandas_saves_them():
    file("a.json", '{"kg":{"ann":60,"bob":70},"city":{"ann":"Rome","bob":"Oslo"}}')
    assert columns("a.json") == {"index": ["ann", "bob"], "kg": [60, 70], "city": ["Rome", "Oslo"]}


@pytest.mark.parametrize(
    ("name", "row", "count"),
    [
        ("a.json", {"from": {"x": 1, "y": 2}, "to": {"x": 3, "y": 4}}, 1),
        ("a.json", {"a": {"0": 1, "1": 2}}, 2),
        ("a.jsonl", {"a": {"0": 1, "1": 2}}, 1),
    ],
)
def test_nested_rows_are_no_tables(name, row, count):
    assert read(file(name, (json.dumps(row) + "\n") * count)).to_pylist() == [row] * count


def test_mixed_values_are_cast_as_they_are_and_not_as_json():
    file("a.jsonl", '{"t": "red", "n": "7", "l": [1, "x"]}\n{"t": 42, "n": 8, "l": null}\n')
    assert columns("a.jsonl")["t"] == ['"red"', "42"]
    shardtool.convert("a.jsonl", "out", cast="t=string,n=int8,l=string")
    assert columns("out") == {"t": ["red", "42"], "n": [7, 8], "l": [["1", "x"], None]}


def test_an_object_around_the_rows_gets_a_notice(caplog):
    assert len(read(file("a.json", json.dumps({"data": [{"a": 1}] * 2}, indent=1)))) == 1
    assert "one row" in caplog.text
