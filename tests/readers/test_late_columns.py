"""The hints of docs/updating.md, for a column that an append brought."""

import glob
import os

import pyarrow.parquet as pq
import pytest
import stock

import shardtool

pytestmark = [pytest.mark.readers, pytest.mark.filterwarnings("ignore")]


def newest_shard():
    return max(glob.glob("out/*.parquet"), key=os.path.getmtime)


def pyarrow():
    return pq.read_table("out", schema=pq.read_schema(newest_shard())).to_pylist()


def pandas():
    import pandas as pd

    frame = pd.read_parquet("out", schema=pq.read_schema(newest_shard()))
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def polars():
    import polars as pl

    schema = pl.read_parquet_schema(newest_shard())
    return pl.read_parquet("out/*.parquet", schema=schema, missing_columns="insert").to_dicts()


def duckdb():
    import duckdb

    query = "FROM read_parquet('out/*.parquet', union_by_name = true)"
    return duckdb.sql(query).to_arrow_table().to_pylist()


def spark():
    reader = stock.spark_session().read.option("mergeSchema", True)
    return [row.asDict() for row in reader.parquet(os.path.abspath("out")).collect()]


def huggingface():
    return list(stock.loaded_by_hugging_face("out")["train"])


@pytest.mark.parametrize("load", [pyarrow, pandas, polars, duckdb, spark, huggingface])
def test_the_older_rows_are_null_in_it(load):
    shardtool.convert({"id": [1]}, "out", append=True)
    shardtool.convert({"id": [2], "late": ["x"]}, "out", append=True)
    rows = sorted(load(), key=lambda row: row["id"])
    assert rows == [{"id": 1, "late": None}, {"id": 2, "late": "x"}]
