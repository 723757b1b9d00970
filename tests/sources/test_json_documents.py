import json
import random

import pytest
from helpers import columns, file, read, refused, run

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


def test_an_object_around_the_rows_gets_a_notice(caplog):
    assert len(read(file("a.json", json.dumps({"data": [{"a": 1}] * 2}, indent=1)))) == 1
    assert "one row" in caplog.text
