import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from helpers import parquet, shards

import shardtool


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
