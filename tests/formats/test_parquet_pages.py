from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import parquet, shards

import shardtool
from shardtool._core.arrow import coded


def test_which_columns_get_a_dictionary():
    random, rows = np.random.default_rng(0), 600_000
    ids = (random.zipf(1.15, rows) - 1) % 2_000_000
    columns = {
        "few": ids % 3000,
        "unique": np.arange(rows),
        "dense ids": ids.astype("int32") - 7,
        "dense ids with nulls": pa.array(ids.astype("uint64"), mask=np.arange(rows) % 50 == 0),
        "hashed ids": ids * 0x1E3779B97F4A7C15,
        "floats": ids / 7,
    }
    source = parquet("in.parquet", columns)
    shardtool.convert(source, "out", row_group_size=rows)
    group = pq.read_metadata(shards()[0]).row_group(0)
    having = [name for at, name in enumerate(columns) if group.column(at).has_dictionary_page]
    assert having == ["few", "hashed ids", "floats"]
    assert pq.read_table(shards()[0]).equals(pq.read_table(source))


def words(count, rows, seed=0, width=1):
    random = np.random.default_rng(seed)
    entries = pa.array(["", *(f"é{number}" * width for number in range(1, count))])
    return entries.take(pa.array(random.integers(0, count, rows), mask=random.random(rows) < 0.1))


@pytest.mark.parametrize("kind", [pa.string(), pa.binary(), pa.large_string()])
def test_few_texts_give_the_bytes_that_pyarrow_makes_alone(kind, monkeypatch):
    rows = 250_000
    columns = {f"{n} of {w}": words(n, rows, n, w) for n in (1, 128, 129) for w in (1, 5)}
    columns |= {
        "nulls": pa.nulls(rows, pa.string()),
        "required": pa.array(["a", "b"] * (rows // 2)),
    }
    schema = pa.schema(pa.field(name, kind, name != "required") for name in columns)
    source = parquet("in.parquet", pa.table(columns).cast(schema))
    shardtool.convert(source, "coded")
    monkeypatch.setattr(coded, "LEAST_ROWS", 2**30)
    shardtool.convert(source, "plain")
    assert shards("coded")[0].read_bytes() == shards("plain")[0].read_bytes()
    assert pq.read_table(shards("coded")[0]).cast(schema).equals(pq.read_table(source))


def test_only_a_small_dictionary_that_holds_every_value_is_read_as_one(monkeypatch):
    rows, met = 60_000, set()
    late = pa.array([f"late {max(0, row - 30_000)}" for row in range(rows)])
    columns = {
        "string": words(3, rows),
        "large string": words(4, rows).cast(pa.large_string()),
        "large binary": words(5, rows).cast(pa.large_binary()),
        "category": words(6, rows).dictionary_encode(),
        "json": pa.array(["{}", "[]"] * (rows // 2), pa.json_()),
        "falls back": late,
    }
    table = pa.concat_tables([pa.table(columns), pa.table(columns | {"string": late})])
    pq.write_table(table, "in.parquet", row_group_size=rows, dictionary_pagesize_limit=1000)
    decoded = coded.decoded
    monkeypatch.setattr(coded, "decoded", lambda a: met.add(len(a.dictionary)) or decoded(a))
    shardtool.convert("in.parquet", "out", max_memory="512MB")
    assert met == {3, 4, 5, 6}
    assert pq.read_table(shards()[0]).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("entries", [(b"aaaa", b"bb\xff\xff"), (b"aaaa",)], ids=["text", "index"])
def test_a_damaged_dictionary_is_an_error(entries):
    table = pa.table({"word": ["aaaa", "bbbb"] * 50_000})
    pq.write_table(table, "in.parquet", compression="none", write_statistics=False)
    data = (path := Path("in.parquet")).read_bytes()
    # In Thrift, the header of a dictionary page with so many entries.
    data = data.replace(b"\x4c\x15\x04", b"\x4c\x15" + bytes([2 * len(entries)]), 1)
    path.write_bytes(data.replace(b"bbbb", entries[-1], 1))
    with pytest.raises(shardtool.ShardtoolError, match=r"in\.parquet"):
        shardtool.convert("in.parquet", "out")


def test_rounded_decimals_get_the_second_level_unless_one_is_given():
    source = parquet("in.parquet", {"x": np.random.default_rng(0).normal(size=70_000).round(5)})
    sizes = {}
    for level in (None, 1, 2):
        shardtool.convert(source, "out", compression_level=level, overwrite=True)
        sizes[level] = pq.read_metadata(shards()[0]).row_group(0).column(0).total_compressed_size
    assert sizes[None] == sizes[2] < 0.7 * sizes[1]


def test_a_text_column_does_not_make_the_others_larger():
    numbers = {"x": np.random.default_rng(0).normal(size=70_000).round(5)}
    sizes = []
    for columns in (numbers, numbers | {"text": [f"{row:300}" for row in range(70_000)]}):
        shardtool.convert(parquet("in.parquet", columns), "out", overwrite=True)
        sizes.append(pq.read_metadata(shards()[0]).row_group(0).column(0).total_compressed_size)
    assert sizes[0] == sizes[1]
