"""The pages that the kernel writes, by value in each stock reader, and the filters that those
push down to its statistics.
"""

import operator
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import stock
from helpers import assert_same, needs_recent_pyarrow, parquet, shards
from page_tables import flat_columns, list_columns
from random_tables import random_table

import shardtool


def by_pyarrow(folder):
    return pq.read_table(folder, page_checksum_verification=True)


def by_duckdb(folder):
    import duckdb

    return duckdb.sql(f"FROM '{folder}/*.parquet'").to_arrow_table()


def by_polars(folder):
    import polars as pl

    return pl.read_parquet(f"{folder}/*.parquet").to_arrow()


def by_pandas(folder):
    import pandas as pd

    return pa.Table.from_pandas(pd.read_parquet(folder, dtype_backend="pyarrow"))


def by_fastparquet(folder):
    """Unless texts are asked for as objects, it loses the plain pages that follow a dictionary."""
    file = pytest.importorskip("fastparquet").ParquetFile(str(shards(folder)[0]))
    return pa.Table.from_pandas(file.to_pandas(dtypes=file.dtypes))


def by_hugging_face(folder):
    pytest.importorskip("datasets")
    return stock.loaded_by_hugging_face(folder)["train"].data.table


def by_spark(folder):
    reader = stock.spark_session().read.option("parquet.page.verify-checksum.enabled", "true")
    return reader.parquet(os.path.abspath(folder)).toArrow()


READERS = [
    by_pyarrow,
    by_duckdb,
    by_polars,
    by_pandas,
    by_fastparquet,
    pytest.param(by_hugging_face, marks=pytest.mark.slow),
    pytest.param(by_spark, marks=pytest.mark.readers),
]


def comparable(column):
    """Floats as their bits, so that NaN equals NaN, and -0.0 is not 0.0."""
    column = column.combine_chunks()
    if not pa.types.is_floating(column.type):
        return column
    return column.view(pa.int64() if column.type == pa.float64() else pa.int32())


def assert_read_by(reader, folder, table):
    found = reader(folder)
    for name in table.column_names:
        expected = table[name]
        if reader is by_fastparquet and pa.types.is_floating(expected.type):  # NaN is its null
            expected = pc.if_else(pc.is_nan(expected), None, expected)
        assert comparable(found[name].cast(expected.type)).equals(comparable(expected)), name


@pytest.fixture(scope="module", params=[flat_columns, list_columns])
def converted(request, tmp_path_factory):
    table, folder = pa.table(request.param()), tmp_path_factory.mktemp("pages") / "out"
    shardtool.convert(table, folder, row_group_size=len(table))
    return folder, table


@pytest.mark.parametrize("reader", READERS)
def test_every_value(reader, converted):
    assert_read_by(reader, *converted)


@pytest.mark.parametrize("compression", ["zstd", "snappy", "gzip", "lz4", "brotli", "none"])
@pytest.mark.parametrize("reader", [*READERS[:5], READERS[-1]])
def test_each_codec(reader, compression):
    if (reader, compression) == (by_spark, "brotli"):
        pytest.skip("Spark comes without brotli")
    table = pa.table(flat_columns(600) | list_columns(600))
    shardtool.convert(table, "out", compression=compression, row_group_size=250)
    stored = pq.read_metadata(shards()[0]).row_group(0).column(0).compression
    assert stored == {"none": "UNCOMPRESSED"}.get(compression, compression.upper())
    assert_read_by(reader, "out", table)


@pytest.mark.parametrize("reader", [by_duckdb, by_polars])
@needs_recent_pyarrow
def test_any_type_is_read_as_from_a_file_of_pyarrow(reader):
    """Each reader has types of its own, so its reading of another writer's file is the judge."""
    compared = 0
    for seed in range(30):
        table = random_table(seed, rows=300)
        shardtool.convert(table, "out", overwrite=True)
        parquet("other/part.parquet", table)
        try:
            expected = reader("other")
        except BaseException:  # Polars panics at some types, whoever wrote them
            continue
        assert_same(reader("out"), expected)
        compared += 1
    assert compared > 20


def test_fastparquet_reads_the_texts_of_a_short_last_row_group():
    words = flat_columns(4200)["word"]
    shardtool.convert(pa.table({"v": words}), "out", row_group_size=4100)
    file = pytest.importorskip("fastparquet").ParquetFile(str(shards()[0]))
    assert file.to_pandas()["v"].tolist() == words.to_pylist()


@pytest.mark.parametrize("reader", [by_pyarrow, READERS[-1]])
@pytest.mark.parametrize("values", [["marked", "b"] * 50, ["marked", *map(str, range(99))]])
def test_a_checksum_finds_a_changed_byte(reader, values):
    shardtool.convert(pa.table({"v": pa.array(values, pa.binary())}), "out", compression="none")
    path = Path(shards()[0])
    path.write_bytes(path.read_bytes().replace(b"marked", b"marred"))
    with pytest.raises(Exception, match="CRC checksum verification failed"):
        reader("out")


OPERATORS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
GROUP = 4  # rows


def sorted_columns():
    """Each row group has a range of its own, so that a wrong bound loses rows."""
    nan, inf = float("nan"), float("inf")
    floats = [
        -inf,
        -2,
        -1,
        -0.0,
        0.0,
        0.0,
        0.0,
        0.0,
        1,
        1,
        nan,
        1,
        nan,
        nan,
        nan,
        nan,
        2,
        3,
        4,
        inf,
    ]
    steps = range(-10, 10)
    columns = {
        "double": pa.array(floats, pa.float64()),
        "float": pa.array(floats, pa.float32()),
        "int8": pa.array([12 * n for n in steps], pa.int8()),
        "int64": [n << 59 for n in steps],
        "uint32": pa.array([2**31 + (n << 27) for n in steps], pa.uint32()),
        "uint64": pa.array([2**63 + (n << 59) for n in steps], pa.uint64()),
        "decimal": pc.multiply(
            pa.array(steps, pa.decimal128(4, 0)), pa.scalar(99, pa.decimal128(2))
        ),
        "date": pa.array([999 * n for n in steps], pa.date32()),
        "time": pa.array([10**8 * n for n in steps], pa.timestamp("s")),
        "flag": [n > 0 for n in steps],
        "text": sorted(
            a + b for a in ["", "a", "same start", "é", "🙂"] for b in ["", " ", "z", "é"]
        ),
        "gaps": [n if n < 0 or n > 6 else None for n in steps],
    }
    return pa.table(columns | {"id": np.arange(len(steps))})


@pytest.mark.parametrize("name", sorted_columns().column_names[:-1])
def test_filters_that_are_pushed_down_return_the_right_rows(name):
    import duckdb

    shardtool.convert(sorted_columns().select([name, "id"]), "out", row_group_size=GROUP)
    (path,), sql = shards(), duckdb.connect()
    whole = pq.read_table(path)
    assert pq.read_metadata(path).row_group(0).column(0).statistics.has_min_max
    sql.execute(f"CREATE TABLE whole AS FROM '{path}'")
    for value in whole[name].drop_null().unique():
        for sign, compare in OPERATORS.items():
            condition = compare(pc.field(name), value)
            ids = pq.read_table(path, filters=condition)["id"]
            assert ids == whole.filter(condition)["id"], (sign, value)
            found, expected = (
                sql.execute(f'SELECT id FROM {source} WHERE "{name}" {sign} ?', [value.as_py()])
                .fetchall()
                for source in (f"'{path}'", "whole")
            )  # fmt: skip
            assert found == expected, (sign, value)
    nulls = whole.filter(pc.field(name).is_null())["id"].to_pylist()
    assert pq.read_table(path, filters=pc.field(name).is_null())["id"].to_pylist() == nulls
    assert [
        *sql.sql(f"""SELECT id FROM '{path}' WHERE "{name}" IS NULL""").fetchnumpy()["id"]
    ] == nulls
