"""The findings that need the rows: leak, drift, missing-class and bad-media."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from helpers import by_split, each_format, file, mixed, parquet, read, squeeze, tensor
from inspecting import findings, image, report, run_fix, sound

import shardtool
from shardtool._diagnose.contents import leaks


def splits(**tables):
    for name, table in tables.items():
        parquet(f"in/{name}.parquet", table)
    return "in"


def mended(finding, *flags):
    output = run_fix(finding["fix"])
    assert findings(output, *flags) == {}
    return output


def people(rows, seed=0):
    random = np.random.default_rng(seed)
    return pa.table(
        {
            "id": np.arange(rows),
            "age": random.integers(18, 90, rows),
            "income": pa.array(random.lognormal(10, 1, rows), mask=random.random(rows) < 0.2),
            "town": [f"town{n}" for n in random.zipf(1.5, rows) % 80],
            "visits": [[1] * n for n in random.poisson(3, rows)],
            "label": random.choice(3, rows, p=[0.7, 0.25, 0.05]),
        }
    )


@pytest.mark.parametrize("rows", [3, 10, 30, 100, 1000, 110_000])
def test_a_clean_random_split_gets_no_finding(rows):
    for seed in range(1 if rows > 1000 else 3):
        table, split = people(rows, seed), "train=0.8,val=0.1,test=0.1"
        shardtool.convert(table, "out", split=split, split_salt=str(seed), overwrite=True)
        assert findings("out", "--key", "id") == {}


def test_a_clean_split_by_key_gets_no_finding():
    random = np.random.default_rng(0)
    users = random.integers(0, 40, 20_000)
    table = {"user": users, "height": random.normal(170, 9, 40)[users], "x": random.random(20_000)}
    shardtool.convert(table, "out", split="train=0.8,test=0.2", split_key="user")
    assert findings("out") == findings("out", "--key", "user") == {}


@each_format
def test_rows_in_two_splits(format):
    table = mixed(1000).append_column("v", tensor(np.ones((1000, 2, 2), "float32")))
    splits(train=table[:800], test=pa.concat_tables([table[800:], table[100:150]]))
    shardtool.convert("in", "out", format=format)
    assert report("out", "--check")["findings"] == []
    (finding,) = report("out", "--stats", "--check", status=1)["findings"]
    assert finding["code"] == "leak" and "train has a copy of 50 rows of test" in finding["reason"]
    kept = by_split(folder=mended(finding))
    assert kept == {"train": list(range(800)), "test": list(range(800, 1000))}


@pytest.mark.parametrize("seed", range(3))
def test_leaks_are_counted_exactly_though_hashes_collide_and_sorts_spill(seed, monkeypatch):
    squeeze(monkeypatch)
    real = leaks._hashes
    monkeypatch.setattr(leaks, "_hashes", lambda column: real(column) % np.uint64(4))
    random = np.random.default_rng(seed)
    train, test = (random.integers(0, 900, rows).tolist() for rows in (1500, 400))

    def table(numbers):
        keys = [n // 3 if n % 5 else None for n in numbers]
        return {"k": pa.array(keys, "int64"), "v": [[n, None] for n in numbers]}

    splits(train=table(train), test=table(test))
    by_key, by_row = (f for f in report("in", "--key", "k")["findings"] if f["code"] == "leak")
    assert f"a copy of {sum(n in train for n in test)} rows of test" in by_row["reason"]
    known = set(table(train)["k"].to_pylist()) - {None}
    shared = Counter(key for key in table(test)["k"].to_pylist() if key in known)
    assert f"has {len(shared)} values of 'k'" in by_key["reason"]
    assert f"the key of {shared.total()} rows of test" in by_key["reason"]


def test_a_withheld_label_and_the_name_of_the_split_hide_no_copy():
    texts = [f"review {number}" for number in range(130)]
    train = {"text": texts[:100], "part": ["train"] * 100, "label": [0, 1] * 50}
    splits(train=train, test={"text": texts[97:], "part": ["test"] * 33})
    finding = findings("in")["leak"]
    assert "3 rows of test" in finding["reason"] and len(read(mended(finding))) == 130


def test_keys_in_two_splits():
    table = people(2000).append_column("user, id", pa.array(np.arange(2000) // 4))
    shardtool.convert(table, "out", split="train=0.8,test=0.2")
    assert findings("out") == {}
    (finding,) = findings("out", "--key", "user, id").values()
    assert read(mended(finding, "--key", "user, id")).sort_by("id") == table


def test_rows_that_are_equal_by_chance_are_no_leak():
    answers = np.random.default_rng(0).integers(0, 3, (4, 2000))
    shardtool.convert(dict(zip("abcd", answers, strict=True)), "out", split="train=0.8,test=0.2")
    found = report("out", "--stats")
    assert found["findings"] == [] and "chance" in found["profiles"][0]["notices"][0]


def test_a_picture_under_another_name_is_a_leak():
    for number in range(6):
        file(f"photos/{'train' if number < 4 else 'test'}/cat/{number}.jpg", image(number % 5))
    reason = (finding := findings("photos")["leak"])["reason"]
    assert "test/cat/5.jpg" in reason and "train/cat/0.jpg" in reason
    assert len(read(mended(finding))) == 5


def test_different_rows_that_share_a_picture_are_moved_and_not_dropped():
    table = {"picture": [image(n // 3) for n in range(60)], "question": list(map(str, range(60)))}
    shardtool.convert(table, "out", split="train=0.7,test=0.3")
    assert len(read(mended(findings("out")["leak"]))) == 60


@pytest.mark.parametrize(
    "column, change, words",
    [
        ("income", lambda value: value and value * 2, "'income' lies mostly from"),
        ("income", lambda value: None, "of rows in train and 100% of rows in test"),
        ("town", lambda value: "town2", "'town' is 'town2' for"),
        ("visits", lambda value: value * 3, "'visits' has its length mostly"),
        ("label", lambda value: 2 - value, "'label' is"),
    ],
)
def test_drift(column, change, words):
    table = people(3000)
    test = table[2400:].to_pydict()
    test[column] = list(map(change, test[column]))
    splits(train=table[:2400], test=pa.table(test, table.schema))
    (finding,) = findings("in").values()
    assert finding["code"] == "drift" and words in finding["reason"]
    assert "'id'" not in finding["reason"] and len(read(mended(finding))) == 3000


def test_withheld_labels_and_later_times_are_no_drift():
    table = people(2000).append_column("time", pa.array(np.arange(2000), pa.timestamp("s")))
    assert findings(splits(train=table[:1500], test=table[1500:].drop_columns("label"))).keys() == {
        "schema-mismatch"
    }


def test_a_rare_class_that_a_random_split_left_out_is_only_a_notice():
    table = {"id": range(1000), "label": ["a"] * 980 + [f"rare{n}" for n in range(20)]}
    shardtool.convert(table, "out", split="train=0.5,test=0.5")
    found = report("out", "--stats")
    assert found["findings"] == [] and "train has no row" in found["profiles"][0]["notices"][0]


def test_a_class_that_train_lacks():
    for number, folder in enumerate(["train/cat", "train/dog"] * 6 + ["test/cat", "test/fox"] * 3):
        file(f"photos/{folder}/{number}.jpg", image(number))
    (finding,) = findings("photos").values()
    assert finding["code"] == "missing-class" and "'fox' (3 rows)" in finding["reason"]
    assert set(read(mended(finding), split="train")["label"].to_pylist()) == {0, 1, 2}


@pytest.mark.parametrize("name, rows, is_found", [("label", 1, 1), ("kind", 1, 0), ("kind", 15, 1)])
def test_other_columns_than_labels_must_lack_more_than_chance_would(name, rows, is_found):
    def table(values, start):
        return {"id": range(start, start + len(values)), name: values}

    splits(train=table(["a", "b"] * 400, 0), test=table(["a", "b"] * 100 + ["c"] * rows, 800))
    assert list(findings("in")) == ["missing-class"] * is_found


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "WAV", "FLAC"])
def test_media_that_do_not_decode(format):
    make = sound if format in ("WAV", "FLAC") else image
    whole = [make(number, format=format) for number in range(5)]
    for number, data in enumerate([*whole, whole[0][: len(whole[0]) * 3 // 4], b"<html>404"]):
        file(f"media/{number}.{format.lower()}", data)
    (finding,) = findings("media").values()
    assert finding["code"] == "bad-media" and finding["reason"].startswith("2 files")
    assert f"'5.{format.lower()}'" in finding["reason"]
    assert read(mended(finding)).column(0).to_pylist() == whole


@pytest.mark.parametrize(
    "wrap",
    [lambda d: d, lambda d: [image(9), d], lambda d: {"bytes": d, "path": "a"}, lambda d: {"x": d}],
)
def test_bad_media_in_a_column_that_nothing_declares(wrap):
    values = [wrap(image(0)), None, wrap(image(1)[:300]), wrap(image(2))]
    parquet("in.parquet", {"id": range(4), 'a "b"': values, "noise": [b"\x01\x02"] * 4})
    (finding,) = findings("in.parquet").values()
    assert "row 3 of" in finding["reason"] and read(mended(finding))["id"].to_pylist() == [0, 1, 3]
