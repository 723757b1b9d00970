"""Every fix that `inspect` prints runs, and keeps each row in its split."""

import os
import random
from collections import Counter

import pytest
from helpers import FORMATS, file, manifest, mixed, parquet, read
from inspecting import report, run_fix

import shardtool


def rows_in(folder, split=None):
    """Null cells are left out, as a split that is older than a column need not have it."""
    rows = read(folder, split=split).to_pylist()
    return Counter(frozenset((k, v) for k, v in row.items() if v is not None) for row in rows)


@pytest.mark.parametrize("seed", range(9))
def test_on_appended_split_and_evolved_datasets(seed):
    draw, start = random.Random(seed), 0
    # The last has a name that starts like the shards of the other.
    split = [None, "train=0.7,test=0.3", "dev=0.5,dev-2=0.5"][seed // 3]
    for day, count in enumerate([60, 2500, 40, draw.randint(40, 90)]):
        table = {"id": range(start, start := start + count)}
        is_wider = day > 1 and FORMATS[seed % 3] != "tfrecord"  # TFRecord would refuse it.
        table["x"] = [draw.random() if is_wider else draw.randint(0, 9) for _ in range(count)]
        if day >= draw.randint(1, 3):
            table["late"] = [f"w{day}"] * count
        name = parquet(f"in/{day}.parquet", table)
        shardtool.convert(name, "out", append=True, split=split, format=FORMATS[seed % 3])
    splits = {name: rows_in("out", name) for name in manifest()["splits"] or [None]}

    (fix,) = {finding["fix"] for finding in report("out")["findings"]}
    whole = run_fix(fix)
    assert {name: rows_in(whole, name) for name in splits} == splits
    assert report(whole)["findings"] == []

    fixes = dict.fromkeys(finding["fix"] for finding in report("out", "--readers", 7)["findings"])
    parts = list(map(run_fix, fixes))
    assert list(map(rows_in, parts)) == list(splits.values())
    assert all(report(part, "--readers", 7)["findings"] == [] for part in parts)


def test_loose_splits_may_differ_in_size_and_stay_apart():
    table = mixed(9000)
    parquet("in/test.parquet", table[:500]), parquet("in/train.parquet", table[500:])
    assert report("in")["findings"] == []
    parquet("in/train.parquet", table[500:], row_group_size=100)
    (finding,) = report("in")["findings"]
    assert manifest(run_fix(finding["fix"]))["splits"] == {"train": 8500, "test": 500}


def test_a_file_beside_the_splits_is_a_table_of_its_own():
    for name in ("train", "test", "unlabelled"):
        parquet(f"in/{name}.parquet", mixed(100), row_group_size=10)
    outputs = [run_fix(finding["fix"]) for finding in report("in")["findings"]]
    assert [manifest(each)["splits"] for each in outputs] == [{"train": 100, "test": 100}, {}]


def test_a_dataset_stays_fit_for_its_reader():
    shardtool.convert(mixed(100), "out", for_="huggingface", row_group_size=10)
    (finding,) = report("out")["findings"]
    assert manifest(run_fix(finding["fix"]))["reader"] == "huggingface"


def test_an_unfinished_dataset_that_lacks_a_shard():
    shardtool.convert(mixed(30), "out", num_shards=3)
    os.remove("out/.manifest.json"), os.remove("out/part-00001-of-00003.parquet")
    (finding,) = report("out")["findings"]
    assert len(read(run_fix(finding["fix"]))) == 20


def series_with_a_gap():
    for number in (0, 2):
        parquet(f"in/part-0000{number}-of-00003.parquet", mixed(100), row_group_size=10)
    return "gaps", 200


def broken_rows():
    file("in/a.csv", "id,text,n\n1,a,2\n2,half\nof it,3\n4,b,5\n")
    return "broken-rows", 4


@pytest.mark.parametrize("make", [series_with_a_gap, broken_rows])
def test_an_input_that_convert_refuses_is_explained(make):
    risk, rows = make()
    found = report("in", "--stats", "--check", status=1)
    (refusal,) = (each for each in found["findings"] if each["code"] == "refused")
    assert f"--allow {risk}" in refusal["reason"] and found["errors"] == []
    assert found["rows"] == found["profiles"][0]["splits"]["all"] == rows
    assert not any(each["fix"] for each in found["findings"])
    for finding in report("in", "--allow", risk)["findings"]:
        assert len(read(run_fix(finding["fix"]))) == rows
