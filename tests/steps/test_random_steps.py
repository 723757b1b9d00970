"""Steps in random orders, against their plain versions."""

import random

import numpy as np
import pytest
from helpers import contents, manifest, parquet, read, shards, squeeze, tokenizer
from plain_steps import EVERY, SPLIT, Plain, drawn, format_for, rows_for, table_of

import shardtool


def roughly(value):
    if isinstance(value, list):
        return list(map(roughly, value))
    return pytest.approx(value, abs=1e-6) if isinstance(value, float) else value


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_random_steps(seed, monkeypatch):
    draw = random.Random(seed)
    rows = rows_for(draw)
    for number, part in enumerate(np.array_split(np.arange(len(rows)), 3)):
        parquet(f"in/{number}.parquet", table_of(rows).take(part), row_group_size=100)
    plain = Plain(rows, draw, tokenizer())
    steps = drawn(plain, EVERY, draw.choice([3, 7, 12]))
    output = {"allow_empty": True, "shard_rows": 150, "format": format_for(plain, draw)}
    shardtool.convert("in", "out", steps=steps, **output)

    assert list(manifest()["splits"]) == [name for name in plain.splits if name], steps
    for split in plain.splits:
        found, own = read("out", split=split), [r for r in plain.rows if r[SPLIT] == split]
        assert found.schema.names == list(plain.kinds), steps
        assert found.to_pylist() == [{n: roughly(r[n]) for n in plain.kinds} for r in own], steps
    counts = manifest()["step_rows"]
    assert len(counts) == len(steps) and (not steps or counts[-1][1] == len(plain.rows))

    shardtool.convert("in", "replayed", recipe="out", allow_empty=True)
    assert [each.read_bytes() for each in shards("replayed")] == [s.read_bytes() for s in shards()]
    squeeze(monkeypatch)
    shardtool.convert("in", "tight", steps=steps, **output, workers=1)
    assert contents("tight") == contents("out"), steps
