import json
import random
from decimal import Decimal

import pytest
from helpers import columns, each_format, file, read, refused

import shardtool
from shardtool._core.runtime.context import Context
from shardtool._sources.text import decoding

IDS = ["135217135789158401.0", "135217135789158402.0"]


@pytest.fixture(params=["csv", "jsonl"])
def saved(request, monkeypatch):
    """After enough plain rows that the last ones meet the fast path."""
    monkeypatch.setattr(Context, "batch_bytes", 4000)
    monkeypatch.setattr(decoding, "_FIRST_READ", 16)

    def save(cells):
        cells = ["1.5"] * 3000 + cells
        if request.param == "csv":
            return file("a.csv", "\n".join(["v", *cells]))
        return file("a.jsonl", "".join(f'{{"v":{cell}}}\n' for cell in cells))

    return save


@pytest.mark.parametrize(
    "cells", [IDS, ["-9007199254740993.00"], ["1e-400"], ["0." + "0" * 400 + "1"]]
)
def test_what_a_float_would_lose_stays_text(cells, saved, caplog):
    assert columns(saved(cells))["v"][3000:] == cells
    assert "JSON text" in caplog.text or f"'v' has '{cells[0][:20]}" in caplog.text


@pytest.mark.parametrize("amount", ["99999999999999.99", "-1700000000.123456789"])
def test_an_amount_that_a_float_would_change_keeps_its_digits(amount, saved):
    name = saved([amount])
    assert columns(name)["v"][-2:] == ["1.5", amount]
    shardtool.convert(name, "floats", cast="v=float64")
    assert columns("floats")["v"][-2:] == [1.5, float(amount)]
    shardtool.convert(name, "out", cast="v=decimal(38,9)")
    assert columns("out")["v"][-2:] == [Decimal("1.5"), Decimal(amount)]


@each_format
@pytest.mark.parametrize("line", ["{}", '{{"v": {}}}'])
@pytest.mark.parametrize("digits", [23, 38, 39, 5000])
def test_an_integer_of_many_digits(digits, line, format):
    numbers = ["1234567890" * 500, "-" + "9" * 5000]
    numbers = [numbers[0][:digits], numbers[1][: digits + 1]]
    name, header = ("a.csv", "v\n") if line == "{}" else ("a.jsonl", "")
    file(name, header + "".join(line.format(number) + "\n" for number in numbers))
    if digits == 5000 and not header:
        with refused("line 1: .*digits"):
            read(name)
        return
    shardtool.convert(name, "out", format=format, stats=True)
    assert list(map(str, columns("out")["v"])) == numbers


def test_measurements_stay_floats_however_they_are_printed(saved, caplog):
    chance = random.Random(0)
    values = [chance.uniform(-1, 1) * 10 ** chance.randrange(-20, 15) for _ in range(500)]
    forms = ["{!r}", "{:.17g}", "{:.18e}", "{:.9f}", "{:.2f}", "{:.30f}"]
    cells = [form.format(value) for form in forms for value in values]
    cells += ["3.14159265358979323846264", "602214076000000000000000.0", f"{1e25:.1f}", "0.0e-400"]
    assert columns(saved(cells))["v"][3000:] == list(map(float, cells)) and not caplog.text


def test_digits_inside_json_text_are_kept():
    line = f'{{"a": [{IDS[0]}, "x"], "b": 99999999999999.99}}'
    assert columns(file("a.jsonl", f'{{"v": {line}}}\n{{"v": 1}}\n'))["v"] == [line, "1"]
    nested = read(file("b.jsonl", f'{{"v": {{"id": {IDS[0]}}}}}\n')).to_pylist()
    assert json.dumps(nested) == f'[{{"v": {{"id": "{IDS[0]}"}}}}]'


@pytest.mark.parametrize(
    ("cells", "are_codes"),
    [
        (["12E3", "1204", "7E1"], True),
        (["1204", "123e45"], True),
        (["12E3", "0.5"], False),
        (["1e3", "5e6", "200"], False),
        (["1E+05", "12E3"], False),
    ],
)
def test_codes_that_look_like_exponents(cells, are_codes, caplog):
    for number, cell in enumerate(cells):
        file(f"in/{number}.csv", f"v\n{cell}\n")
    assert columns("in")["v"] == (cells if are_codes else list(map(float, cells)))
    assert ("may be codes" in caplog.text) == are_codes
