import codecs
import csv
import gzip
import io
import random
from datetime import date
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import contents, file, read_in_tiny_blocks, refused, shards

import shardtool
from shardtool._core.storage import scratch
from shardtool._pipeline import run as running
from shardtool._sources.csv import in_place

CELLS = {
    "id": lambda rng: str(rng.randrange(-50, 10 ** rng.randrange(1, 19))),
    "gaps": lambda rng: rng.choice(["", "7", "12", "NA"] if rng.random() < 0.05 else ["", "3"]),
    "price": lambda rng: "0.25" if rng.random() < 0.05 else str(rng.randrange(100)),
    "code": lambda rng: "x1" if rng.random() < 0.05 else str(rng.randrange(100)),
    "day": lambda rng: f"2024-03-{rng.randrange(10, 30)}",
    "text": lambda rng: rng.choice(["", "a", "Zoë", 'say "hi"', "a,b", "two\nlines"]),
}


@pytest.fixture
def reread(monkeypatch):
    """The extents that were read from their files."""
    seen, records = [], in_place.InPlace._records
    monkeypatch.setattr(
        in_place.InPlace, "_records", lambda self, e: seen.append(e) or records(self, e)
    )
    return seen


def untidy(rng):
    text = io.StringIO()
    writer = csv.writer(text, lineterminator=rng.choice(["\n", "\r\n"]))
    text.write(rng.choice(["", "Sales in March\n\n"]))
    writer.writerow(CELLS)
    for _ in range(150):
        row = [make(rng) for make in CELLS.values()]
        odd = [row[:4], [*row, "more"], list(CELLS), [], [""] * len(row)]
        writer.writerow(rng.choice(odd) if rng.random() < 0.03 else row)
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8", "utf-8-sig"]))


@pytest.mark.parametrize("seed", range(24))
def test_the_shards_are_those_of_a_file_that_is_staged(seed, monkeypatch, reread):
    rng = random.Random(seed)
    data = untidy(rng)
    options = [
        {},
        {"num_shards": 7},
        {"columns": ["text", "id", "day"]},
        {"cast": {"price": "float32", "code": "int32", "id": "string"}},
        {"cast": {"gaps": "float64", "price": "decimal(9,2)"}},
        {"sort_by": "day", "drop": ["day"]},
    ][seed % 6] | {"skip_bad_rows": True}
    read_in_tiny_blocks(monkeypatch, rng.randrange(200, 900))
    monkeypatch.setattr("shardtool._sources.csv.opening.SAMPLE_BYTES", 600)
    monkeypatch.setattr("shardtool._sources.files._SMALL", 0)
    shardtool.convert(file("in.csv.gz", gzip.compress(data)), "staged", **options)
    assert not reread
    shardtool.convert(file("in.csv", data), "out", **options)
    assert reread
    assert [p.read_bytes() for p in shards()] == [p.read_bytes() for p in shards("staged")]


def large(start=b"", word="word"):
    rows = "".join(f"{n},{word}{n}\n" for n in range(200_000))
    return file("in.csv", start + f"id,name\n{rows}".encode())


@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8, b"Sales in March\n\n"])
def test_a_plain_file_takes_next_to_no_scratch(start, monkeypatch):
    used, remove = [], scratch._remove
    monkeypatch.setattr(scratch, "_free_space", lambda path: 10_000)
    monkeypatch.setattr(
        scratch, "_remove", lambda path, *rest: used.append(contents(path)) or remove(path, *rest)
    )
    shardtool.convert(large(start), "out", num_shards=3)
    assert 0 < sum(len(each) for files in used for each in files.values()) < 10_000
    table = pq.read_table(shards())
    assert table["id"].to_pylist() == list(range(200_000))
    assert table["name"].to_pylist() == [f"word{n}" for n in range(200_000)]


def test_small_files_take_no_scratch(monkeypatch):
    used, remove = [], scratch._remove
    monkeypatch.setattr(
        scratch, "_remove", lambda path, *rest: used.append(contents(path)) or remove(path, *rest)
    )
    for number in range(5):
        file(f"in/{number}.csv", f"id,name\n{number},word\n")
    shardtool.convert("in", "out")
    assert pq.read_table(shards()).to_pydict() == {"id": [0, 1, 2, 3, 4], "name": ["word"] * 5}
    assert not any(data for files in used for data in files.values())


@pytest.mark.parametrize("header", ["a;b;c", "c;a;b"])
def test_spellings_that_the_kernel_must_not_convert(header):
    cells = {"a": ["1.234", "2.000"], "b": ["0,5", "1"], "c": ["2024-01-02", "NA"]}
    rows = zip(*(cells[name] for name in header.split(";")), strict=True)
    file("in.csv", "\n".join([header, *map(";".join, rows), ""]))
    shardtool.convert("in.csv", "out", cast="a=float64", columns="a,b,c")
    expected = {"a": [1234.0, 2000.0], "b": [0.5, 1.0], "c": [date(2024, 1, 2), None]}
    assert pq.read_table(shards()).to_pydict() == expected


def test_a_limit_ends_inside_a_chunk(reread):
    shardtool.convert(large(), "out", limit=150_001, num_shards=4)
    assert reread
    assert pq.read_table(shards())["id"].to_pylist() == list(range(150_001))


def test_a_small_part_of_the_columns_is_staged(reread):
    shardtool.convert(large(word="long" * 10), "out", columns=["id"])
    assert not reread
    assert pq.read_table(shards()).to_pydict() == {"id": list(range(200_000))}


def test_another_encoding_is_staged(reread):
    file("in.csv", Path(large(word="Zoë")).read_text("utf-8").encode("cp1252"))
    shardtool.convert("in.csv", "out", encoding="cp1252")
    assert not reread
    assert pq.read_table(shards())["name"].to_pylist() == [f"Zoë{n}" for n in range(200_000)]


@pytest.mark.parametrize("change", [lambda d: d.replace(b"word7", b"ward7"), lambda d: d[:1000]])
def test_a_change_between_the_readings_is_refused_though_the_stamp_hides_it(change, monkeypatch):
    def read_and_change(*arguments):
        source = read(*arguments)
        file("in.csv", change(Path("in.csv").read_bytes()))
        return source

    read = running.read
    monkeypatch.setattr(running, "read", read_and_change)
    monkeypatch.setattr("shardtool._sources.files.InputFile.is_unchanged", lambda self: True)
    with refused(r"in.csv changed while it was being read\. Run"):
        shardtool.convert(large(), "out")
    assert not list(Path().glob("out/part*"))


def test_an_opened_file_keeps_its_rows_when_it_is_replaced():
    rows = shardtool.open(large())
    assert len(rows) == 200_000
    file("in.csv", "id,name\n1,a\n")
    assert rows.to_arrow()["id"].to_pylist() == list(range(200_000))
