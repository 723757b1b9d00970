import duckdb
import numpy as np
import pyarrow as pa
import pytest
from helpers import by_split, converted, manifest, mixed, parquet

from shardtool._rows.order import hashing


def test_a_sample_follows_its_seed_and_not_the_split():
    table = pa.table({"id": np.arange(40_000)})
    one, again, other = (set(converted(table, sample=0.1, seed=s)["id"]) for s in (1, 1, 2))
    assert one == again and 3800 < len(one) < 4200 and 300 < len(one & other) < 500
    assert one < set(converted(table, sample=0.2, seed=1)["id"])
    converted(table, sample=0.1, split="a=0.5,b=0.5", split_key="id")
    assert all(1800 < len(ids) < 2200 for ids in by_split().values())


def test_a_sample_of_groups_takes_them_whole(either_way):
    found = converted({"user": np.arange(6000) % 1000}, sample=0.3, group_by="user")
    counts = np.unique(found["user"], return_counts=True)[1]
    assert set(counts) == {6} and 250 < len(counts) < 350
    assert manifest()["dropped"] == {"sample": 6000 - len(found)}


@pytest.mark.slow
@pytest.mark.parametrize("key", ["word", "word,small", "small,half"])
def test_dedupe_agrees_with_duckdb(either_way, key):
    table = mixed(4000)
    table = table.append_column(
        "small", pa.array(np.arange(4000) % 7, mask=table["x"].to_numpy() > 1)
    )
    table = table.append_column("half", pa.array(np.round(table["x"].to_numpy())))
    found = converted(parquet("in.parquet", table, row_group_size=900), dedupe=key)
    first = f"qualify row_number() over (partition by {key} order by id) = 1 order by id"
    assert found == duckdb.sql(f"from 'in.parquet' {first}").to_arrow_table()
    assert manifest()["dropped"] == {"dedupe": 4000 - len(found)}


def with_one_hash(monkeypatch):
    def zeros(values):
        return np.zeros(len(values), np.uint64)

    monkeypatch.setattr(hashing, "hash_values", zeros)
    monkeypatch.setattr("shardtool._steps.shared.dedupe_exact._hashes", zeros)


def test_equal_hashes_do_not_prove_equal_keys(either_way, monkeypatch):
    expected = converted(mixed(2000), dedupe="word")
    with_one_hash(monkeypatch)
    assert converted(mixed(2000), dedupe="word") == expected


def test_long_keys_that_share_a_hash(either_way, monkeypatch):
    with_one_hash(monkeypatch)
    numbers = np.random.default_rng(0).integers(0, 900, 3000)
    texts = [None if n == 7 else "é" * (n % 60) + str(n) for n in numbers]
    assert converted({"text": texts}, dedupe="text")["text"].to_pylist() == [*dict.fromkeys(texts)]


def test_whole_rows_with_nulls_nan_and_nested_values():
    rows = [
        (np.nan, [1, 2], None),
        (None, [1, 2], None),
        (-np.nan, [1, 2], None),
        (0.0, [1], {"a": "1"}),
        (-0.0, [1], {"a": "1"}),
        (0.0, [1, None], {"a": "1"}),
        (0.0, [1], {"a": None}),
        (0.0, [], None),
        (0.0, None, None),
        (None, [1, 2], None),
    ]
    table = pa.table(dict(zip("xyz", map(pa.array, zip(*rows, strict=True)), strict=True)))
    table = table.append_column("id", pa.array(range(10)))
    assert converted(table, dedupe="x,y,z")["id"].to_pylist() == [0, 1, 3, 5, 6, 7, 8]
    assert len(converted(table, dedupe="*")) == 10
    assert len(converted(table, dedupe="*", drop="id")) == 7
