from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import parquet, shards

import shardtool
from shardtool._core.arrow import coded


def words(count, rows, seed=0, width=1):
    random = np.random.default_rng(seed)
    entries = pa.array(["", *(f"é{number}" * width for number in range(1, count))])
    return entries.take(pa.array(random.integers(0, count, rows), mask=random.random(rows) < 0.1))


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
