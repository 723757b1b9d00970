import numpy as np
import pyarrow as pa
import pytest
from helpers import mixed, parquet, run, tensor
from random_tables import random_table

import shardtool


def stats(table, **options):
    return shardtool.convert(
        parquet("in.parquet", table), "out", stats=True, overwrite=True, **options
    )["stats"]["all"]


def test_each_kind_of_column():
    found = stats(
        {
            "n": [1, 3, None, 3],
            "x": [1e308, -1e308, float("nan"), float("inf")],
            "text": ["é", "", "abc", None],
            "list": [[1, 2], [], None, [6]],
            "pixels": tensor(np.arange(8, dtype="uint8").reshape(4, 2)),
            "day": pa.array([0, 365, 1, 1], pa.date32()),
        }
    )
    assert found["n"] == {
        "count": 3,
        "nulls": 1,
        "min": 1,
        "max": 3,
        "mean": 7 / 3,
        "std": pytest.approx(np.std([1, 3, 3])),
        "distinct": 2,
        "min_length": None,
        "max_length": None,
    }
    assert [found["x"][key] for key in ("non_finite", "mean", "std")] == [
        2,
        0,
        pytest.approx(1e308),
    ]
    assert [found["text"][key] for key in ("min", "max", "min_length", "max_length")] == [
        "",
        "é",
        0,
        3,
    ]
    assert [found["list"][key] for key in ("min_length", "max_length", "mean")] == [0, 2, 3]
    assert (found["pixels"]["mean"], found["day"]["max"]) == (3.5, "1971-01-01")
    assert "Statistics: all" in run("inspect", "out").stdout


def test_large_values_that_differ_by_one():
    steps = np.arange(1_000_000) % 2
    found = stats({"float": 1e9 + steps, "int": 2**62 + steps}, num_shards=7)
    assert found["float"]["std"] == found["int"]["std"] == pytest.approx(0.5, rel=1e-12)
    assert (found["float"]["mean"], found["int"]["max"]) == (1e9 + 0.5, 2**62 + 1)


@pytest.mark.slow
def test_distinct_values_are_within_two_percent():
    counts = [1, 50, 513, 5000, 100_000, 200_000, 600_000]
    numbers = {str(count): np.arange(600_000) % count for count in counts}
    found = stats(
        numbers
        | {f"text {name}": pa.array(values).cast("string") for name, values in numbers.items()}
    )
    for name, column in found.items():
        assert column["distinct"] == pytest.approx(int(name.split()[-1]), rel=0.02)


@pytest.mark.slow
def test_the_budget_changes_nothing():
    table = mixed(900_000)
    assert stats(table, workers=1, num_shards=3) == stats(
        table, workers=4, max_memory="300MB", num_shards=3
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_any_schema(seed):
    table = random_table(seed)
    assert {name: each["nulls"] for name, each in stats(table).items()} == {
        name: table[name].null_count for name in table.schema.names
    }
