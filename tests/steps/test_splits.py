"""The splits that people already have, or choose by more than a fraction."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    by_split,
    columns,
    converted,
    each_format,
    file,
    manifest,
    mixed,
    parquet,
    refused,
    run,
    shards,
)

import shardtool


@pytest.mark.parametrize(
    "names, splits",
    [
        (["train/a.csv", "val/a.csv"], ["train", "val"]),
        (["x/Training/1/a.csv", "x/TEST/a.csv"], ["training", "test"]),
        (["train2017/a.csv", "val_set/a.csv"], ["train", "val"]),
        (["split=old/a.csv", "split=young/a.csv"], ["old", "young"]),
        (["mnist_train.csv", "mnist_test.csv"], ["train", "test"]),
        (["train-00000-of-00001.csv", "unlabeled-00000-of-00001.csv"], ["train", "unlabeled"]),
        (["dev-clean/a.csv", "dev-other/a.csv"], ["dev-clean", "dev-other"]),
    ],
)
def test_splits_are_told_from_names(names, splits):
    for number, name in enumerate(names):
        file(f"in/{name}", f"id\n{number}\n")
    converted("in", keep_splits=True)
    assert list(by_split().items()) == [(name, [number]) for number, name in enumerate(splits)]
    assert columns("in", split=splits[1])["id"] == [1]


def test_the_names_that_tfds_gives():
    for name, ids in {"train": [1, 2], "unsupervised": [3]}.items():
        shardtool.convert({"id": ids}, name, format="tfrecord", compression="none")
        file(f"in/imdb-{name}.tfrecord-00000-of-00001", shards(name)[0].read_bytes())
    converted("in", keep_splits=True)
    assert by_split() == {"train": [1, 2], "unsupervised": [3]}


@pytest.mark.parametrize(
    "name, message",
    [
        ("extra.csv", "nothing says which split.*extra.csv"),
        ("train_test.csv", "may be in 'test', 'train'"),
        ("split=a b/x.csv", "cannot name files"),
    ],
)
def test_a_file_whose_split_is_unclear(name, message):
    file("in/train/a.csv", "id\n1\n"), file(f"in/{name}", "id\n2\n")
    with refused(message):
        converted("in", keep_splits=True)


@pytest.mark.slow
@each_format
def test_resharding_keeps_them_even_if_one_is_empty(format):
    shardtool.convert(mixed(500), "first", split="z=0.7,none=0,a=0.3", num_shards=5, format=format)
    converted("first", keep_splits=True, shard_rows=1000)
    assert list(by_split().items()) == list(by_split(folder="first").items())
    converted("first", keep_splits=True, shuffle=True)
    assert {n: sorted(ids) for n, ids in by_split().items()} == by_split(folder="first")
    converted("first")
    assert by_split() == by_split(folder="first")
    assert len(converted("first", merge_splits=True)) == 500 and not manifest()["splits"]


@pytest.mark.slow
def test_each_input_goes_to_the_split_that_it_is_given():
    for number in range(3):
        file(f"{number}.csv", f"id\n{number}\n")
    inputs = ["--split-input=b=2.csv", "--split-input=a=0.csv", "--split-input=b=1.csv"]
    run("convert", *inputs, "-o", "out")
    assert list(by_split().items()) == [("b", [2, 1]), ("a", [0])]
    assert "up to date" in run("convert", *inputs, "-o", "out").stderr
    swapped = ["--split-input=b=2.csv", "--split-input=a=0.csv", "--split-input=a=1.csv"]
    assert "--overwrite" in run("convert", *swapped, "-o", "out", status=2).stderr
    with refused("in two splits"):
        converted(None, split_input=["a=0.csv", "b=*.csv"])


def test_a_split_by_date(either_way):
    days = np.datetime64("2024-05-25") + np.arange(2000) % 10
    parquet("in.parquet", {"id": np.arange(2000), "time": days})
    converted("in.parquet", split_by="if(time < '2024-06-01', 'train', 'val')", drop="time")
    assert by_split() == {
        "train": [n for n in range(2000) if n % 10 < 7],
        "val": [n for n in range(2000) if n % 10 >= 7],
    }


@pytest.mark.parametrize(
    "name, message",
    [
        ("../up", "row 2.*cannot name files"),
        ("", "cannot name files"),
        (".hidden", "cannot name files"),
        ("x" * 65, "cannot name files"),
        (None, "row 2.*null"),
        ("Train", "twice"),
    ],
)
def test_a_name_from_the_data_is_checked(name, message):
    with refused(message):
        converted({"fold": ["train", name]}, split_by="fold")
    assert not list(Path().iterdir())


def test_too_many_splits():
    with refused("limit of 1,000"):
        converted(mixed(3000), split_by="id")


def test_each_class_is_divided_to_within_one_row(either_way):
    random = np.random.default_rng(0)
    sizes = [10] * 100 + [1, 2, 3, 1700]
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    fractions = {"train": 0.72, "val": 0.18, "test": 0.1}
    converted({"id": np.arange(len(labels)), "y": labels}, split=fractions, stratify="y")
    for name, found in by_split("y").items():
        counts = Counter(found)
        assert all(abs(counts[y] - size * fractions[name]) < 1 for y, size in enumerate(sizes))
        assert abs(len(found) - len(labels) * fractions[name]) < 15  # rounding favours none
    assert all(ids == sorted(ids) for ids in by_split().values())


@pytest.mark.parametrize("way", [{"split_key": "id"}, {"stratify": "y"}, {}])
def test_a_salt_gives_an_independent_split(way):
    table, halves = {"id": np.arange(4000), "y": np.arange(4000) % 2}, []
    for salt in ("", "again"):
        converted(table, split="a=0.5,b=0.5", split_salt=salt, **way)
        halves.append(set(by_split()["a"]))
    assert 900 < len(halves[0] & halves[1]) < 1100


def test_the_source_column():
    file("in/a/1.csv", "id\n1\n"), file("in/b/1.csv", "id\n2\n")
    assert converted("in", source_column="from")["from"].to_pylist() == ["a/1.csv", "b/1.csv"]
    converted("in", source_column="from", split_by='"from"[1]', drop="from")
    assert by_split() == {"a": [1], "b": [2]} and len(manifest()["schema"]["columns"]) == 1
    with refused("there is a column 'id' already"):
        converted("in", source_column="id")
