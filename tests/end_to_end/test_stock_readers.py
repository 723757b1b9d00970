"""Other people's readers, with no help from shardtool."""

import json
import subprocess
import tarfile
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest
from helpers import assert_same, mixed, parquet, run, shards, tensor

import shardtool

PIXELS = np.arange(18, dtype="uint8").reshape(3, 2, 3) * 14
JPEG, PNG = b"\xff\xd8\xff\xe0jpeg", b"\x89PNG\r\n\x1a\npng"


def test_tensorflow_parses_every_kind_of_feature():
    import tensorflow as tf

    table = {
        "n": [-1, None, 2**40],
        "u": pa.array([2**64 - 1, 0, 1], "uint64"),
        "x": [0.1, 1e300, float("-inf")],
        "text": ["é" * 100, "", None],
        "words": [["a", "bc"], [], None],
        "nested": [[[1, 2], [300]], [], [[]]],
        "point": [{"a": 1, "b": "x"}, None, {"a": 3, "b": "z"}],
        "pixels": tensor(PIXELS),
    }
    shardtool.convert(parquet("in.parquet", table), "out", format="tfrecord", lossless=True)
    fixed, ragged = tf.io.FixedLenFeature, tf.io.RaggedFeature
    spec = {
        "n": fixed([], tf.int64, 99),
        "u": fixed([], tf.int64),
        "x": fixed([], tf.string),
        "text": fixed([], tf.string, "absent"),
        "words": ragged(tf.string),
        "nested": ragged(tf.int64, partitions=[ragged.RowLengths("nested/row_lengths_1")]),
        "point/a": fixed([], tf.int64, 99),
        "pixels": fixed([2, 3], tf.int64),
    }
    (records,) = tf.data.TFRecordDataset(list(map(str, shards())), "GZIP").batch(10)
    found = tf.io.parse_example(records, spec)
    assert found["n"].numpy().tolist() == [-1, 99, 2**40]
    assert tf.bitcast(found["u"], tf.uint64).numpy().tolist() == [2**64 - 1, 0, 1]
    assert tf.io.decode_raw(found["x"], tf.float64).numpy().ravel().tolist() == table["x"]
    assert found["text"].numpy().tolist() == ["é".encode() * 100, b"", b"absent"]
    assert found["words"].to_list() == [[b"a", b"bc"], [], []]
    assert found["nested"].to_list() == table["nested"]
    assert found["point/a"].numpy().tolist() == [1, 99, 3]
    assert (found["pixels"].numpy() == PIXELS).all()
    examples = [tf.train.Example.FromString(record).features.feature for record in records.numpy()]
    assert ["words" in each for each in examples] == [True, True, False]
    assert examples[0]["n"].int64_list.value == [-1]


@pytest.mark.parametrize("compression", ["gzip", "none"])
def test_tensorflow_reads_shards_of_many_blocks(compression):
    import tensorflow as tf

    table = mixed(150_000)
    for n in range(4):
        table = table.append_column(f"f{n}", pa.array(np.arange(150_000, dtype="float32") + n))
    parquet("in.parquet", table)
    run(
        "convert",
        "in.parquet",
        "-o",
        "out",
        "-f",
        "tfrecord",
        "--num-shards",
        2,
        "--compression",
        compression,
    )
    records = tf.data.TFRecordDataset(list(map(str, shards())), "GZIP" * (compression == "gzip"))
    kinds = {"id": tf.int64, "x": tf.float32, "word": tf.string, "f0": tf.float32, "f3": tf.float32}
    (batch,) = records.batch(200_000)
    found = tf.io.parse_example(batch, {n: tf.io.FixedLenFeature([], t) for n, t in kinds.items()})
    for name, values in found.items():
        assert pa.array(values.numpy()).cast(table[name].type) == table[name].combine_chunks()


@pytest.mark.parametrize("compression", ["gzip", "none"])
def test_webdataset_decodes_samples(compression):
    import webdataset

    table = {
        "x": [1.0, float("nan"), -0.0],
        "when": pa.array(
            [datetime(2024, 1, 2, 3, tzinfo=UTC), None, None], pa.timestamp("ms", "UTC")
        ),
        "tags": [["a"], [], None],
        "Image.Raw": [JPEG, PNG, None],
        "id": tensor(PIXELS),
        "pkl": [b"1", b"2", b"3"],
    }
    shardtool.convert(
        parquet("in.parquet", table),
        "out",
        format="webdataset",
        num_shards=2,
        compression=compression,
    )
    samples = list(webdataset.WebDataset(list(map(str, shards())), shardshuffle=False).decode())
    assert [sample["__key__"] for sample in samples] == ["000000000", "000000001", "000000002"]
    assert samples[0]["json"] == {"x": 1.0, "when": "2024-01-02T03:00:00.000Z", "tags": ["a"]}
    assert [repr(sample["json"]["x"]) for sample in samples] == ["1.0", "nan", "-0.0"]
    assert (samples[0]["image_raw.jpg"], samples[1]["image_raw.png"]) == (JPEG, PNG)
    assert not [name for name in samples[2] if name.startswith("image")]
    assert (np.stack([sample["id.npy"] for sample in samples]) == PIXELS).all()
    assert samples[2]["pkl.bin"] == b"3"


def test_keys_and_members():
    import webdataset

    table = pa.table(
        {"name": ["cat/1", "dog/2"], "image": [JPEG, JPEG], "label": [3, 4], "caption": ["é", ""]}
    )
    members = ["--member", "image=jpg", "--member", "label=cls,caption=txt"]
    run(
        "convert",
        parquet("in.parquet", table),
        "-o",
        "out",
        "-f",
        "webdataset",
        "--key",
        "name",
        *members,
    )
    samples = webdataset.WebDataset(str(shards()[0]), shardshuffle=False).decode()
    found = [(s["__key__"], s["jpg"], s["cls"], s["txt"]) for s in samples]
    assert found == [("cat/1", JPEG, 3, "é"), ("dog/2", JPEG, 4, "")]
    assert_same(shardtool.open("out").to_arrow(), table)
    listing = subprocess.run(["tar", "tf", shards()[0]], capture_output=True, text=True, check=True)
    assert listing.stdout.split()[:4] == ["cat/1.json", "cat/1.jpg", "cat/1.cls", "cat/1.txt"]
    assert not listing.stderr
    with tarfile.open(shards()[0]) as archive:
        assert json.load(archive.extractfile("dog/2.json")) == {"name": "dog/2"}


def test_duckdb_and_pyarrow_read_joined_row_groups():
    import duckdb

    extremes = np.random.default_rng(0).integers(-(2**31), 2**31, 20_000, "int32")
    table = mixed(20_000).append_column("wide", pa.array(extremes))
    table = table.append_column("u", pa.array(extremes.astype("uint64")))
    table = table.append_column("list", pa.array([[n, None] for n in range(20_000)]))
    shardtool.convert(parquet("in.parquet", table), "out", num_shards=3, row_group_size=400)
    assert_same(pyarrow.dataset.dataset("out").to_table(), table)
    assert (
        duckdb.sql("SELECT * FROM 'out/*.parquet'").to_arrow_table().to_pydict()
        == table.to_pydict()
    )
    assert duckdb.sql("SELECT word FROM 'out/*.parquet' WHERE id = 12345").fetchall() == [
        (table["word"][12345].as_py(),)
    ]


@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_hugging_face_finds_the_splits(format, tmp_path):
    import datasets

    table = mixed(200)
    shardtool.convert(
        parquet("in.parquet", table), "out", format=format, split="train=0.8,test=0.2"
    )
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert set(loaded) == {"train", "test"}
    rows = [row.get("json", row) for split in loaded.values() for row in split]
    assert sorted(rows, key=lambda row: row["id"]) == table.to_pylist()
