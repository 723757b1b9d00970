"""Datasets that a release wrote. Every later one must open them: never write these again."""

from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_same, manifest, read, run, shards, tensor

import shardtool
from shardtool._core.version import FORMAT_VERSION
from shardtool._formats import FORMATS

DATASETS = sorted((Path(__file__).parents[1] / "released").glob("*.*.*/*"))
TABLE = pa.table(
    {
        "id": pa.array([0, 1, 2**64 - 1], "uint64"),
        "Score.raw": [0.1, float("nan"), None],
        "text": ["é", "", None],
        "image": [b"\x89PNG", None, b""],
        "price": pa.array([Decimal("1.50"), None, Decimal("-0.01")], pa.decimal128(5, 2)),
        "when": pa.array([datetime(2024, 1, 2, tzinfo=UTC), None, None], pa.timestamp("ms", "UTC")),
        "day": [date(2024, 1, 2), None, date(1, 1, 1)],
        "lists": [[[1, None], None], [], None],
        "point": [{"x": None}, None, {"x": True}],
        "tags": pa.array([[("a", b"\0")], [], None], pa.map_(pa.string(), pa.binary())),
        "pixels": tensor(np.arange(12, dtype="float32").reshape(3, 2, 2)),
    }
)
# From 0.2.0 on, the last row was appended with a new column. In 0.3.0, a row was then deleted from
# the first shard.
_APPENDED = TABLE.append_column("late", pa.array([None, None, 7]))
WHOLE = {"0.1.0": TABLE, "0.2.0": _APPENDED, "0.3.0": _APPENDED}


def test_there_is_one_of_each_version_and_format():
    found = {(manifest(folder)["format_version"], folder.name) for folder in DATASETS}
    assert found == set(product(range(1, FORMAT_VERSION + 1), FORMATS))


@pytest.mark.parametrize(
    "folder", DATASETS, ids=lambda folder: f"{folder.parent.name}-{folder.name}"
)
@pytest.mark.slow
def test_it_opens_whole(folder):
    assert_same(read(folder), WHOLE[folder.parent.name])
    assert shardtool.open(folder)[2]["id"] == 2**64 - 1
    Path("alone").write_bytes(shards(folder)[0].read_bytes())
    assert_same(read("alone").select(TABLE.schema.names), TABLE[:2])
    run("verify", folder)
