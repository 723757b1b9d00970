"""inspect --stats, against NumPy's exact figures."""

import os
import sys
from collections import Counter
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from helpers import each_format, file, mixed, parquet, run, tensor
from inspecting import command, findings, image, profile, report, sound
from measure import measure
from random_tables import random_table

import shardtool
from shardtool._core.storage import Place
from shardtool._diagnose import media

FRACTIONS = {"p1": 0.01, "p25": 0.25, "p50": 0.5, "p75": 0.75, "p99": 0.99}


def of(column, measure="value", split="all"):
    return column["measures"][measure]["splits"][split]


def commonest(column, split="all"):
    found = column["measures"]["value"]["commonest"]
    return {each["value"]: each["counts"][split] for each in found}


@each_format
def test_small_inputs_get_exact_figures_by_split(format):
    shardtool.convert(mixed(3000), "out", format=format, split="train=0.8,test=0.2")
    found = profile("out")
    for split in ("train", "test"):
        table = shardtool.open("out", split=split).to_arrow()
        values, own = table["n"].drop_null().to_numpy(), of(found["n"], split=split)
        assert found["n"]["splits"][split]["nulls"] == table["n"].null_count
        assert found["n"]["splits"][split]["distinct"] == len(set(values))
        assert not own["estimated"] and (own["min"], own["max"]) == (values.min(), values.max())
        for name, fraction in FRACTIONS.items():
            assert own[name] == np.quantile(values, fraction, method="inverted_cdf")
        edges = found["n"]["measures"]["value"]["edges"]
        assert own["histogram"] == np.histogram(values, edges)[0].tolist()
        words = Counter(table["word"].to_pylist())
        shown = commonest(found["word"], split)
        assert len(shown) == 10 and shown == {word: words[word] for word in shown}
        assert of(found["word"], "length", split)["max"] == max(map(len, words))


def test_estimates_are_marked_and_near_the_truth():
    random, rows = np.random.default_rng(0), 400_000
    table = {
        "price": np.sort(random.lognormal(3, 1, rows)),
        "item": random.zipf(1.3, rows),
        "rating": random.integers(1, 6, rows),
    }
    found = profile(parquet("in.parquet", table))
    assert profile("in.parquet") == found
    price, summary = of(found["price"]), found["price"]["splits"]["all"]
    assert price["estimated"] and price["max"] == table["price"].max()
    for name, fraction in FRACTIONS.items():
        assert (table["price"] <= price[name]).mean() == pytest.approx(fraction, abs=0.005)
    inner = found["price"]["measures"]["value"]["edges"][1:-1]
    exact = np.histogram(table["price"], [0, *inner, np.inf])[0]
    assert price["histogram"] == pytest.approx(exact, abs=0.005 * rows)
    assert summary["distinct_estimated"] and summary["distinct"] == pytest.approx(rows, rel=0.02)
    assert commonest(found["item"]) == pytest.approx(
        dict(Counter(table["item"].tolist()).most_common(10)), rel=0.1
    )
    assert not of(found["rating"])["estimated"]
    assert commonest(found["rating"]) == Counter(table["rating"].tolist())
    text = command("inspect", "in.parquet", "--stats")
    assert "~" in text.split("price (float64)")[1] and "~" not in text.split("rating (int64)")[1]


def test_nested_and_unusual_values():
    long = "x" * 500
    table = {
        "tokens": [[1, 2, 3], None, [], [7]],
        "grid": tensor(np.arange(16, dtype="float32").reshape(4, 2, 2)),
        "user": [{"age": 3, "name": "é"}, None, {"age": 5, "name": None}, {"age": 9, "name": ""}],
        "huge": [1.7e308, -1.7e308, float("nan"), float("inf")],
        "big": pa.array([2**64 - 1, 2**64 - 2, 0, 0], "uint64"),
        "money": [Decimal("1.5"), Decimal("2.5"), None, None],
        "day": [date(2024, 1, day) for day in (1, 2, 3, 31)],
        "text": [long + "a", long + "b", long + "a", "é" * 80],
        "nothing": pa.nulls(4),
    }
    found = profile(parquet("in.parquet", table))
    assert [of(found["tokens"], "length")[key] for key in ("count", "min", "max")] == [3, 0, 3]
    assert (of(found["grid"])["count"], of(found["grid"])["p50"]) == (16, 7)
    assert found["user.name"]["splits"]["all"]["nulls"] == 2 and of(found["user.age"])["p50"] == 5
    assert found["huge"]["splits"]["all"]["non_finite"] == 2 == sum(of(found["huge"])["histogram"])
    assert of(found["big"])["p75"] == 2**64 - 2 and of(found["money"])["max"] == 2.5
    assert of(found["day"])["p50"] == "2024-01-02"
    texts = found["text"]["measures"]["value"]["commonest"]
    assert [each["counts"]["all"] for each in texts] == [2, 1, 1] and texts[2]["value"] == "é" * 80
    assert found["nothing"]["measures"] == {}


@pytest.mark.parametrize("seed", range(6))
def test_any_table_can_be_shown(seed):
    table = random_table(seed)
    shardtool.convert(table, "out", split="train=0.6,test=0.4", allow_empty=True)
    command("inspect", "out", "--stats", "--html", "page.html")
    for column in profile("out").values():
        assert sum(own["count"] + own["nulls"] for own in column["splits"].values()) == len(table)


def test_classes_by_name_and_the_sizes_of_media():
    for number in range(5):
        file(f"photos/{'cat' if number else 'dog'}/{number}.jpg", image(number, (10 + number, 8)))
        file(f"sounds/{number}.wav", sound(number, 0.25 * (1 + number)))
    found = profile("photos")
    assert commonest(found["label"]) == {"cat": 4, "dog": 1}
    assert found["label"]["splits"]["all"]["mean"] is None
    assert [of(found["image"], "width")[key] for key in ("min", "p50", "max")] == [10, 12, 14]
    audio = profile("sounds")["audio"]
    assert (of(audio, "seconds")["max"], of(audio, "rate")["min"]) == (1.25, 8000)
    file("list.csv", "file\nphotos/dog/0.jpg\n")
    assert of(profile("list.csv", "--embed", "file")["file"], "height")["max"] == 8


def test_without_a_decoder_it_says_what_it_could_not_check(monkeypatch):
    file("photos/a.jpg", image(0)[:200])
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    monkeypatch.setattr(media, "_library", media._library.__wrapped__)
    (notice,) = report("photos", "--html", "page.html")["profiles"][0]["notices"]
    assert "1 file in 'image'" in notice and "shardtool[media]" in notice
    assert findings("photos") == {}


def test_each_table_of_a_folder_has_its_own_profile():
    file("db/users.csv", "user,age\n1,30\n"), parquet("db/orders.parquet", {"sum": [1.5, 2]})
    found = report("db", "--stats")["profiles"]
    assert [[c["name"] for c in each["columns"]] for each in found] == [["sum"], ["user", "age"]]
    assert "Did you mean 'user'" in command("inspect", "db", "--key", "usr", status=2)
    assert "Use --max-memory" in command(
        "inspect", "db", "--stats", "--max-memory", "9MB", status=2
    )


@pytest.mark.slow
def test_a_stream_on_a_narrow_terminal_and_values_stay_text():
    rows = "".join(f"{n}.5,\x1b[31m[/b]\n" for n in range(50))
    shown = run(
        "inspect", "-", "--stats", input=f"x,y\n{rows}".encode(), env=os.environ | {"COLUMNS": "80"}
    ).stdout
    assert r"\x1b[31m[/b]: 50 (100%)" in shown and "0.5 | 12.5  24.5  37.5 | 49.5" in shown
    assert "\x1b" not in shown and max(map(len, shown.splitlines())) <= 80


@pytest.mark.memory
def test_the_bound_holds_while_leaks_are_sought():
    table = mixed(5_000_000)
    parquet("in/train.parquet", table, row_group_size=len(table))
    parquet("in/test.parquet", table[:1_000_000])
    words = ["in", "--html", "page.html", "--key", "n", "--max-memory", "256MB"]
    done = measure(["shardtool", "inspect", *words])
    assert done.status == 0 and done.peak <= 256e6 and "1,000,000 rows of test" in done.messages


def test_a_dataset_in_s3_and_its_page(bucket):
    url = f"s3://{bucket.name}"
    shardtool.convert(mixed(500), f"{url}/out", format="tfrecord", split="train=0.8,test=0.2")
    found = report(f"{url}/out", "--key", "word", "--html", f"{url}/page.html")
    assert sum(found["profiles"][0]["splits"].values()) == 500
    assert [each["code"] for each in found["findings"]] == ["leak"]
    assert Place.parse(f"{url}/page.html").read().startswith(b"<!doctype html>")


def test_a_column_that_cannot_be_read_hides_no_other():
    choice = pa.UnionArray.from_sparse(pa.array([0, 0], "int8"), [pa.array([1, 2])])
    table = pa.table({"x": [1.5, 2.5], "choice": choice})
    with pa.ipc.new_file("in.arrow", table.schema) as writer:
        writer.write_table(table)
    assert list(profile("in.arrow")) == ["x"]
