import itertools
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    assert_same,
    columns,
    contents,
    converted,
    each_format,
    exact,
    file,
    mixed,
    refused,
    shards,
    tensor,
)
from random_tables import random_table

import shardtool
from shardtool._core.runtime.context import Context


@pytest.fixture(params=[1, 10**6], ids=["row by row", "together"])
def batching(request, monkeypatch):
    monkeypatch.setattr(Context, "batch_bytes", request.param)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_a_table_gives_the_shards_that_its_file_gives(seed):
    table = random_table(seed)
    options = {"format": ["parquet", "tfrecord"][seed % 2], "lossless": True, "shuffle": seed % 3}
    with pa.ipc.new_file("a.arrow", table.schema) as writer:
        writer.write_table(table)
    shardtool.convert("a.arrow", "from-file", **options)
    for given in (table, iter(table.to_batches(5)), shardtool.open("a.arrow")):
        found = converted(given, **options)
        assert [p.read_bytes() for p in shards()] == [p.read_bytes() for p in shards("from-file")]
    assert_same(found, table) if not seed % 3 else None


@each_format
def test_arrays_of_one_shape_become_tensors(format):
    images = np.arange(240, dtype="u1").reshape(20, 3, 4)
    expected = pa.table({"image": tensor(images), "label": range(20)})
    rows = [{"image": image, "label": number} for number, image in enumerate(images)]
    for given in ({"image": images, "label": range(20)}, iter(rows), pd.DataFrame(rows)):
        assert_same(converted(given, **exact(format)), expected)


def test_other_libraries(caplog):
    assert converted(duckdb.sql("select range as n from range(3)")).to_pydict() == {"n": [0, 1, 2]}
    frame = pd.DataFrame({0: [1.5, np.nan], "s": ["a", np.nan], "c": pd.Categorical(["x", "y"])})
    frame.index = pd.Index([7, 9], name="id")
    expected = {"id": [7, 9], "0": [1.5, None], "s": ["a", None], "c": ["x", "y"]}
    assert converted(frame).to_pydict() == expected
    converted(pd.DataFrame({"a": [1]}, index=["x"]))
    assert "index has no name" in caplog.text


@pytest.mark.parametrize(
    "given, expected",
    [
        ([None, 1, 2.5], [None, 1.0, 2.5]),
        ([np.int8(1), np.uint8(200)], [1, 200]),
        ([-1, 2**64 - 1], [Decimal(-1), Decimal(2**64 - 1)]),
        (
            [date(2024, 1, 2), datetime(2024, 1, 2, 3)],
            [datetime(2024, 1, 2), datetime(2024, 1, 2, 3)],
        ),
        ([[], [None], (1, 2)], [[], [None], [1, 2]]),
        ([{"a": 1}, None, {"b": "x"}], [{"a": 1, "b": None}, None, {"a": None, "b": "x"}]),
        ([np.ones((1, 2), "i1"), None, np.zeros((2, 1), "i1")], [[[1, 1]], None, [[0], [0]]]),
        ([np.arange(2), [0.5], np.arange(0)], [[0, 1], [0.5], []]),
        ([{"v": [np.ones(1)]}, {"v": [np.ones(2)]}], [{"v": [[1]]}, {"v": [[1, 1]]}]),
        ([np.ma.masked_array([1, 2], [0, 1])], [[1, None]]),
        ([pd.Timestamp(1000), pd.Timestamp(1)], [pd.Timestamp(1000), pd.Timestamp(1)]),
    ],
)
def test_unlike_values_are_united(given, expected, batching):
    assert converted({"v": value} for value in given)["v"].to_pylist() == expected


@pytest.mark.parametrize(
    "given, message",
    [
        ([1, 2, "3"], "int64 and string do not mix|string and int64"),
        ([1, 2, True], "do not mix"),
        ([0.5, 1, 2**60 + 1], "1152921504606846977"),
        ([datetime(2024, 1, 1), None, datetime(2024, 1, 1, tzinfo=UTC)], "do not mix"),
        ([[1], [2], [{1}]], "a set cannot be stored"),
        ([1, 2, 2**64], "too large"),
    ],
)
def test_a_value_that_does_not_fit_is_named(given, message, batching):
    with refused(f"row 3, column 'v'.*({message})"):
        converted({"v": value} for value in given)
    assert not Path("out").exists()


def test_missing_keys_are_null(batching, caplog):
    rows = [{"a": 1}, {"b": "x", "a": 2}, {"b": "y"}]
    assert converted(rows).to_pydict() == {"a": [1, 2, None], "b": [None, "x", "y"]}
    assert "only some rows have" in caplog.text


def test_a_buffer_that_the_caller_reuses():
    def rows():
        row = {"array": np.zeros(2), "list": [[0]], "bytes": bytearray(1)}
        for number in range(3):
            row["array"][:] = row["list"][0][0] = row["bytes"][0] = number
            yield row

    expected = {"array": [[n, n] for n in range(3)], "list": [[[n]] for n in range(3)]}
    assert converted(rows()).to_pydict() == expected | {"bytes": [b"\0", b"\1", b"\2"]}


@pytest.mark.parametrize("error", [ValueError("mine"), KeyboardInterrupt()])
def test_the_caller_s_exception_reaches_the_caller_and_publishes_nothing(error):
    def failing(item):
        yield item
        raise error

    converted(mixed(5))
    before, batch = contents("out"), mixed(3).to_batches()[0]
    reader = pa.RecordBatchReader.from_batches(batch.schema, failing(batch))
    for given in (failing({"a": 1}), failing(batch), reader):
        with pytest.raises(type(error)):
            converted(given)
    with pytest.raises(type(error)), shardtool.Writer("out", overwrite=True) as writer:
        writer.write({"a": 1})
        raise error
    assert contents("out") == before


def test_a_writer_takes_rows_and_batches():
    with shardtool.Writer("out", num_shards=2, drop="junk", cast={"n": "int8"}) as writer:
        writer.write({"n": 0, "junk": object()})
        writer.write_batch({"n": np.array([1, 2])})
        writer.write_batch(pa.table({"n": [3]}))
        writer.write({"n": 4})
        assert not shards()
    assert pq.read_table("out") == pa.table({"n": pa.array(range(5), "int8")})
    assert writer.close()["rows"] == 5
    with refused("closed"):
        writer.write({"n": 5})


def test_a_writer_that_has_failed_publishes_nothing():
    with refused("has failed"), shardtool.Writer("out") as writer:
        writer.write({"a": 1})
        with refused("must be a dict"):
            writer.write([2])
    assert not Path("out").exists()


def test_such_a_job_is_never_up_to_date():
    shardtool.convert({"a": [1]}, "out")
    with refused("--overwrite"):
        shardtool.Writer("out")
    assert converted({"a": [2]}).to_pydict() == {"a": [2]}


def test_a_limit_ends_an_endless_generator():
    rows = ({"n": number} for number in itertools.count())
    assert converted(rows, limit=3).to_pydict() == {"n": [0, 1, 2]}


def test_paths_are_still_paths():
    file("a.csv", "a\n1\n")
    for given in (Path().glob("*.csv"), np.array(["a.csv"]), pd.Series(["a.csv"])):
        assert converted(given).to_pydict() == {"a": [1]}
    assert columns("out") == {"a": [1]}


@pytest.mark.parametrize(
    "given, options, message",
    [
        ({"a": [1], "b": [1, 2]}, {}, r"a \(1\).*b \(2\)"),
        ({"a": 1}, {}, "not an array or a list"),
        ({"a": []}, {}, "no rows"),
        (3, {}, "no path, table or iterable"),
        ({"a": [1]}, {"delimiter": ";"}, "for reading files"),
        ({"a": [1]}, {"engine": "ray"}, "on this machine"),
    ],
)
def test_wrong_calls(given, options, message):
    with refused(message):
        converted(given, **options)


def test_to_s3(bucket):
    shardtool.convert(({"n": n} for n in range(9)), bucket / "out", split={"a": 0.5, "b": 0.5})
    assert sorted(columns(bucket / "out")["n"]) == list(range(9))


def test_a_polars_frame_with_categories():
    import polars as pl

    given = {"text": ["a", None], "kind": ["u", "v"], "items": [[1], [2, 3]]}
    frame = pl.DataFrame(given, schema_overrides={"kind": pl.Categorical})
    assert converted(frame).to_pydict() == converted(frame.iter_slices(1)).to_pydict() == given
