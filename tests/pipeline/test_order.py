import itertools
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    columns,
    contents,
    each_format,
    file,
    manifest,
    mixed,
    parquet,
    read,
    refused,
    run,
    shards,
)
from random_tables import LEAVES, random_array

import shardtool
from shardtool._core.storage import scratch
from shardtool._rows import order
from shardtool._rows.order import hashing


@pytest.fixture(params=["in memory", "spilled"])
def either_way(request, monkeypatch):
    """Loads so small that there are many runs, and several passes to merge them."""
    if request.param == "spilled":
        monkeypatch.setattr("shardtool._core.memory.SORT_LOADS", (30_000, 30_000))
        monkeypatch.setattr(order, "_SPANS_IN_A_LOAD", 8)


def ids(folder="out", **options):
    return read(folder, **options)["id"].to_numpy()


def test_the_order_of_a_seed_is_fixed(either_way):
    shardtool.convert(parquet("in.parquet", mixed(3000)), "out", shuffle=True, seed=7, num_shards=3)
    assert ids()[:6].tolist() == [1326, 463, 2928, 2147, 441, 996]
    assert read("out").sort_by("id") == mixed(3000)


@pytest.mark.slow
def test_a_shuffle_is_a_permutation_without_a_pattern():
    rows = 3_000_000
    parquet("in.parquet", {"id": np.arange(rows)})
    run(
        "convert",
        "in.parquet",
        "-o",
        "out",
        "--shuffle",
        "--max-memory",
        "256MB",
        "--scratch",
        "scratch",
    )
    found = ids()
    assert (np.sort(found) == np.arange(rows)).all() and not os.listdir("scratch")
    assert abs(np.corrcoef(found[1:], found[:-1])[0, 1]) < 0.002
    assert abs(np.corrcoef(found, np.arange(rows))[0, 1]) < 0.002
    shardtool.convert("in.parquet", "roomy", shuffle=True, workers=1, max_memory="6GB")
    assert contents("out") == contents("roomy")
    shardtool.convert("in.parquet", "other", shuffle=True, seed=1)
    assert abs(np.corrcoef(found, ids("other"))[0, 1]) < 0.002


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_sorting_agrees_with_arrow(seed, either_way):
    random = np.random.default_rng(seed)
    kinds = [kind for kind in LEAVES if kind not in (pa.float16(), pa.null())]
    keys = {name: random_array(random, kinds[random.integers(len(kinds))], 1500) for name in "ab"}
    table = pa.table({**keys, "id": np.arange(1500)})
    shardtool.convert(parquet("in.parquet", table), "out", sort_by="a,b")
    assert (ids() == table.sort_by([("a", "ascending"), ("b", "ascending")])["id"].to_numpy()).all()


def test_descending_by_a_column_that_is_dropped():
    file("a.csv", "name,score\nx,1\ny,\nz,3\n")
    shardtool.convert("a.csv", "out", sort_by="score:desc", drop="score")
    assert columns("out") == {"name": ["z", "x", "y"]}


@pytest.mark.parametrize("keys", ["a,b:desc", "a:asc,b:desc", ["a:ASC", "b:DESC"]])
def test_ways_to_spell_a_direction(keys):
    shardtool.convert(file("a.csv", "a,b\n2,1\n1,2\n1,3\n"), "out", sort_by=keys)
    assert columns("out") == {"a": [1, 1, 2], "b": [3, 2, 1]}


@pytest.mark.slow
@each_format
@pytest.mark.parametrize(
    "sharding", [{"num_shards": 4}, {"shard_rows": 1000}, {"shard_size": "20kB"}]
)
def test_groups_stay_together_and_in_order(format, sharding, either_way):
    parquet("in.parquet", mixed(4000))
    shardtool.convert("in.parquet", "out", format=format, group_by="word", shuffle=True, **sharding)
    groups = [
        (word, [row["id"] for row in rows])
        for path in shards()
        for word, rows in itertools.groupby(read(path).to_pylist(), lambda row: row["word"])
    ]
    assert len(groups) == len(dict(groups)) == len(mixed(4000)["word"].unique())
    assert all(members == sorted(members) for _, members in groups)
    assert sorted(n for _, members in groups for n in members) == list(range(4000))
    if "num_shards" in sharding:
        rows = [shard["rows"] for shard in manifest()["shards"]]
        assert len(rows) == 4 and max(rows) < 1.05 * min(rows)


def test_null_and_nan_keys_form_groups_sorted_inside(either_way):
    keys = [None, float("nan"), 0.0, -0.0, -float("nan"), 1.0] * 500
    parquet("in.parquet", {"key": keys, "id": np.arange(3000)})
    shardtool.convert("in.parquet", "out", group_by="key", sort_by="id:desc", num_shards=4)
    found = [read(path)["id"].to_pylist() for path in shards()]
    assert sorted(sorted({n % 6 for n in each}) for each in found) == [[0], [1, 4], [2, 3], [5]]
    assert all(each == sorted(each, reverse=True) for each in found)


def test_keys_that_share_a_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(hashing, "hash_values", lambda column: np.zeros(len(column), "uint64"))
    shardtool.convert(
        parquet("in.parquet", {"key": list("abab")}), "out", group_by="key", num_shards=2
    )
    assert [columns(path)["key"] for path in shards()] == [["a", "a"], ["b", "b"]]


@pytest.mark.parametrize("key, way", [("text", "ascending"), ("text:desc", "descending")])
def test_long_texts_sort_as_short_ones_do(either_way, key, way):
    numbers = np.random.default_rng(0).integers(0, 300, 1000)
    texts = [None if n % 50 == 0 else "é" * (n % 3 * 150) + str(n) for n in numbers]
    source = parquet("in.parquet", {"id": np.arange(1000), "text": texts})
    shardtool.convert(source, "out", sort_by=key)
    assert read("out") == read(source).sort_by([("text", way)])


def test_one_huge_group(either_way, caplog):
    parquet("in.parquet", {"key": np.zeros(5000, int), "id": np.arange(5000)})
    shardtool.convert("in.parquet", "out", group_by="key", num_shards=3)
    assert (ids() == np.arange(5000)).all() and "too few groups" in caplog.text


def keys_in_test(keys, **options):
    shardtool.convert(
        parquet("in.parquet", {"k": keys}),
        "out",
        split="train=0.8,test=0.2",
        split_key="k",
        overwrite=True,
        **options,
    )
    return {int(key) for key in columns("out", split="test")["k"]}


def test_a_split_depends_on_the_key_alone():
    keys = pa.array(range(-1000, 4000))
    expected = keys_in_test(keys)
    assert 900 < len(expected) < 1100
    assert keys_in_test(keys[::-1], shuffle=True, seed=9) == expected
    for kind in ("int16", "float64", "string", pa.decimal128(25, 2)):
        assert keys_in_test(keys.cast(kind)) == expected
    assert keys_in_test(pa.array(range(-1000, 9000))) & set(range(-1000, 4000)) == expected


def test_the_hash_is_as_the_format_page_says():
    def mix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def hashed(data):
        words = [int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8)]
        return mix(sum(mix(w + n * 0x9E3779B97F4A7C15) for n, w in enumerate(words)) + len(data))

    assert mix(0) == 0xE220A8397B1DCDAF  # SplitMix64's first output
    texts = ["", "a", "12345678", "a longer text, with é"]
    assert hashing.hash_meanings(pa.array(texts)).tolist() == [
        hashed(text.encode()) for text in texts
    ]
    assert hashing.hash_meanings(pa.array([Decimal("1.50")])).tolist() == [hashed(b"1.5")]
    assert hashing.hash_meanings(pa.array([1500], pa.timestamp("ms"))).tolist() == [
        hashed(b"1:500000000")
    ]
    expected = {n for n in range(100) if (mix(hashed(b"%d" % n)) >> 11) / 2**53 >= 0.8}
    assert keys_in_test(range(100)) == expected


@pytest.mark.slow
@each_format
def test_splits_with_groups_and_an_empty_one(format):
    parquet("in.parquet", mixed(2000))
    found = shardtool.convert(
        "in.parquet",
        "out",
        format=format,
        group_by="word",
        split="train=0.75,val=0.25,test=0",
        num_shards=4,
        stats=True,
    )
    assert [shard["path"].split(".")[0] for shard in found["shards"]] == [
        *(f"train-0000{n}-of-00003" for n in range(3)),
        "val-00000-of-00001",
    ]
    train, val = (set(columns("out", split=name)["word"]) for name in ("train", "val"))
    assert train and val and not train & val and sum(found["splits"].values()) == 2000
    empty = shardtool.open("out", split="test")
    assert (
        len(empty) == 0
        and empty.to_arrow() == mixed(0)
        and not list(empty.to_torch(4, shuffle=True))
    )
    assert found["stats"]["test"]["x"]["count"] == 0
    with refused("Did you mean 'train'"):
        shardtool.open("out", split="trian")


def test_a_split_without_a_key_keeps_the_order_and_ignores_the_seed():
    parquet("in.parquet", mixed(1000))
    shardtool.convert("in.parquet", "out", split={"a": 0.5, "b": 0.5})
    shardtool.convert("in.parquet", "other", split={"a": 0.5, "b": 0.5}, shuffle=True, seed=3)
    assert ids(split="b").tolist() == sorted(ids("other", split="b"))
    assert pq.read_schema(shards()[0]).names == mixed(0).schema.names


def test_too_little_scratch_is_refused_early(monkeypatch):
    monkeypatch.setattr(scratch, "_free_space", lambda path: 1000)
    with refused("Not enough scratch space.*--scratch"):
        shardtool.convert(
            parquet("in.parquet", mixed(1000)), "out", shuffle=True, scratch="scratch"
        )
    assert not os.listdir("scratch") and not Path("out").exists()
