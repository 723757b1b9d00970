"""Each stock reader, as the manual says to call it. It gives the values of the column `v`."""

import glob
import os
import subprocess
from functools import cache, partial


def pyarrow(folder):
    import pyarrow.parquet as pq

    values = pq.read_table(folder)["v"].combine_chunks()
    return values.to_numpy_ndarray() if hasattr(values.type, "shape") else values.to_pylist()


def pandas(folder, **options):
    import pandas as pd

    values = pd.read_parquet(folder, **options)["v"]
    return [None if is_null else v for v, is_null in zip(values, values.isna(), strict=True)]


def fastparquet(folder):
    return pandas(sorted(glob.glob(f"{folder}/*.parquet")), engine="fastparquet")


def polars(folder):
    import polars as pl

    return pl.read_parquet(f"{folder}/*.parquet")["v"].to_list()


def duckdb(folder):
    import duckdb

    return duckdb.sql(f"SELECT v FROM '{folder}/*.parquet'").to_arrow_table()["v"].to_pylist()


@cache
def spark_session():
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.session.timeZone": "UTC",
    }
    return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


def spark(folder):
    rows = spark_session().read.parquet(os.path.abspath(folder)).orderBy("id").collect()
    return [row["v"] for row in rows]


def loaded_by_hugging_face(folder):
    import datasets

    return datasets.load_dataset(os.path.abspath(folder), cache_dir=os.path.abspath("cache"))


def huggingface(folder):
    return [row["v"] for row in loaded_by_hugging_face(folder)["train"]]


def tensorflow(folder):
    import tensorflow as tf

    code = subprocess.check_output(["shardtool", "schema", folder, "--to", "tensorflow"])
    exec(code, found := {})
    records = tf.data.TFRecordDataset(sorted(glob.glob(f"{folder}/*.gz")), "GZIP")
    stock_parse = partial(tf.io.parse_single_example, features=found["feature_spec"])
    rows = list(map(found.get("parse", stock_parse), records))
    values = [
        {
            n: v.to_list() if hasattr(v, "to_list") else v.numpy()
            for n, v in row.items()
            if n != "id"
        }
        for row in rows
    ]
    return [row.get("v", {name[2:]: v for name, v in row.items()}) for row in values]


def tfds_builder(folder):
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets.builder_from_directory(folder)


def tfds(folder):
    rows = tfds_builder(folder).as_dataset("train").as_numpy_iterator()
    return [row["v"] for row in sorted(rows, key=lambda row: row["id"])]


def _of_sample(sample):
    members = {name.lstrip("."): value for name, value in sample.items()}
    own = [value for name, value in members.items() if name.startswith("v.")]
    return (
        own[0].read()
        if own and hasattr(own[0], "getvalue")
        else [*own, members["json"].get("v")][0]
    )


def webdataset(folder):
    import webdataset

    shards = sorted(glob.glob(f"{folder}/*.tar"))
    return list(map(_of_sample, webdataset.WebDataset(shards, shardshuffle=False).decode("pil")))


def wids(folder):
    import wids

    samples = wids.ShardListDataset(os.path.abspath(f"{folder}/.wids.json"))
    return [_of_sample(samples[number]) for number in range(len(samples))]
