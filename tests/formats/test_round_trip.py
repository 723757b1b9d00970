import gzip
import shutil
import uuid
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    assert_same,
    each_format,
    mixed,
    parquet,
    read,
    refused,
    shards,
    tensor,
)
from random_tables import random_table

import shardtool
from shardtool._core.arrow.releases import KNOWS_NULL_TENSORS


def lone_shard(format, **options):
    shardtool.convert("in.parquet", "out", format=format, **options)
    return read(shutil.copy(shards()[0], "copied-away"))


@pytest.mark.slow
@each_format
@pytest.mark.parametrize("seed", range(60))
def test_random_schemas(format, seed):
    table = random_table(seed)
    parquet("in.parquet", table, row_group_size=50)
    assert_same(lone_shard(format), table)
    assert_same(read("out"), table)


@each_format
def test_values_at_the_edges(format):
    table = pa.table(
        {
            "U64": pa.array([2**64 - 1, 0, None], pa.uint64()),
            "i.8": pa.array([-128, 127, None], pa.int8()),
            "float": [float("inf"), float("nan"), -0.0],
            "zoned": pa.array([0, 1_700_000_000_123_456, None], pa.timestamp("us", "Europe/Oslo")),
            "text": ["", None, "x"],
            "list": [[], None, [1, None]],
            "bytes": [b"", None, b"\0\xff"],
            "struct": [{"a": None}, None, {"a": 1}],
            "tensor": tensor(np.arange(18, dtype="float32").reshape(3, 2, 3)),
            "category": pa.array(["b", "a", None]).dictionary_encode(),
            "uuid": pa.array([uuid.UUID(int=7).bytes, None, bytes(16)], pa.uuid()),
            "": [1, 2, 3],
        }
    )
    parquet("in.parquet", table)
    assert_same(lone_shard(format), table)


@each_format
@pytest.mark.parametrize("last", [5e-324, float("nan"), float("-inf")])
def test_a_flat_table_of_floats(format, last):
    table = pa.table({"x": [-0.0, 1e300, *np.random.default_rng(0).standard_normal(999), last]})
    parquet("in.parquet", table)
    assert_same(lone_shard(format), table)


@each_format
def test_types_that_parquet_lacks(format):
    parquet("in.parquet", {"t": [1, 2], "d": [0, 86_400_000], "c": pa.array([1, 2], "int32")})
    found = lone_shard(format, cast="t=timestamp[s],d=date64,c=time32[s]")
    assert found.schema.types == [pa.timestamp("s"), pa.date64(), pa.time32("s")]
    assert found["t"].cast("int64").to_pylist() == [1, 2]


@pytest.mark.parametrize(
    "format, compression, level",
    [
        *(("parquet", codec, None) for codec in ("snappy", "gzip", "lz4", "brotli", "none")),
        ("parquet", "zstd", 9),
        ("tfrecord", "none", None),
        ("tfrecord", "gzip", 6),
        ("webdataset", "gzip", 1),
    ],
)
def test_codecs(format, compression, level):
    table = mixed(3000)
    parquet("in.parquet", table)
    shardtool.convert(
        "in.parquet", "out", format=format, compression=compression, compression_level=level
    )
    assert_same(read("out"), table)
    assert_same(read(shards()[0]), table)
    if format == "parquet":
        found = pq.read_metadata(shards()[0]).row_group(0).column(0).compression.lower()
        assert found == compression.replace("none", "uncompressed")


def test_a_gzip_shard_of_many_blocks_is_one_member():
    parquet("in.parquet", mixed(200_000))
    shardtool.convert("in.parquet", "out", format="tfrecord")
    data, inflater = shards()[0].read_bytes(), zlib.decompressobj(31)
    assert len(inflater.decompress(data)) == len(gzip.decompress(data)) > 12_000_000
    assert inflater.eof and not inflater.unused_data


@pytest.mark.slow
@each_format
def test_thousands_of_columns(format):
    table = pa.table(
        {f"column_{n}": pa.array([n, None], "float32" if n % 2 else "int32") for n in range(3000)}
    )
    parquet("in.parquet", table)
    assert_same(lone_shard(format), table)


def test_what_a_format_cannot_hold_is_refused_by_name():
    parquet("in.parquet", {"a/b": [1], "a": [{"b": 2}]})
    with refused("'a/b' and 'a' would both.*--rename"):
        shardtool.convert("in.parquet", "out", format="tfrecord")
    holes = pa.array([[1, None]], pa.list_(pa.int8(), 2))
    parquet("in.parquet", {"t": pa.fixed_shape_tensor(pa.int8(), [2]).wrap_array(holes)})
    with refused("column 't'.*--cast t=json"):
        shardtool.convert("in.parquet", "out", format="webdataset")


@pytest.mark.parametrize(
    "keys, fault",
    [
        (["a.b", "c"], "dot"),
        (["a", "a"], "repeated"),
        (["a", None], "null"),
        (["../a", "b"], "relative"),
        (["a" * 99, "b"], "100 bytes"),
    ],
)
def test_keys_that_readers_would_misread(keys, fault):
    parquet("in.parquet", {"k": keys})
    with refused(fault):
        shardtool.convert("in.parquet", "out", format="webdataset", key="k")


def test_a_key_repeated_across_two_blocks():
    keys = np.arange(5000)
    keys[3126] = keys[3125]  # a block of these samples has 3,126 rows
    parquet("in.parquet", {"k": keys})
    with refused("^--key: the key '3125' is repeated"):
        shardtool.convert("in.parquet", "out", format="webdataset", key="k")


@pytest.mark.skipif(KNOWS_NULL_TENSORS, reason="only an old pyarrow has this limit")
def test_an_old_pyarrow_names_the_release_that_knows_null_tensors():
    pairs = pa.table({"v": pa.array([[1, 2], None], pa.list_(pa.int32(), 2))})
    with refused("Upgrade to pyarrow 26"):
        shardtool.convert(pairs, "out")
        read("out")
    shardtool.convert(pairs, "records", format="tfrecord")
    assert read("records") == pairs
