"""Spark reads our Hive folders by value, and TFDS a dataset that was deleted from."""

import os

import pytest
import stock

import shardtool

pytestmark = pytest.mark.readers


def test_spark_takes_awkward_values_from_the_folders():
    values = ["007", "7", "a/b", None, "é x", "%2F", "a=b", "NULL", "it's"]
    shardtool.convert({"id": list(range(len(values))), "v": values}, "out", partition_by="v")
    assert stock.spark("out") == values
    chosen = stock.spark_session().read.parquet(os.path.abspath("out")).where("v = 'a/b'")
    assert [row["id"] for row in chosen.collect()] == [2]


def test_tfds_loads_what_a_deletion_leaves():
    table = {"id": list(range(9)), "v": list(range(9))}
    shardtool.convert(table, "out", for_="tfds", shard_rows=3)
    shardtool.delete("out", "id < 4")
    assert stock.tfds("out") == [4, 5, 6, 7, 8]
