"""--for, its side files, and inspect --for."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import stock
from helpers import (
    columns,
    contents,
    converted,
    file,
    manifest,
    misused,
    mixed,
    parquet,
    picture,
    refused,
    run,
    shards,
    tensor,
)
from kinds import png

import shardtool

readers, slow = pytest.mark.readers, pytest.mark.slow
ODD = ['a: "b"', "yes", "x\n- y", "😀\x85", "{{7}}", "obs/time"]


@slow
@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_hugging_face_gets_every_split(format):
    names = ["val", "dev-clean", "dev_clean", "all", "2024", "train"]
    converted({"id": range(6), "fold": names}, split_by="fold", drop="fold", format=format)
    loaded = stock.loaded_by_hugging_face("out")
    found = {name: [row.get("json", row)["id"] for row in rows] for name, rows in loaded.items()}
    assert found == {
        "train": [5], "val": [0], "2024": [4], "all_2": [3], "dev_clean": [1], "dev_clean_2": [2]
    }  # fmt: skip


@slow
def test_odd_names_stay_text_in_the_card():
    for number, name in enumerate(ODD[:5]):
        picture(f"in/{name}/1.png", number)
    converted("in", derive=dict.fromkeys(ODD, "1"))
    loaded = stock.loaded_by_hugging_face("out")["train"]
    assert loaded.features["label"].names == sorted(ODD[:5]) and loaded.column_names[3:] == ODD
    assert loaded[0]["image"].size == (4, 3) and pq.read_table("out").num_rows == 5


@pytest.fixture
def featured():
    import datasets as hf

    tags = hf.List(hf.ClassLabel(names=["O", "PER"]))
    kinds = {"image": hf.Image(), "audio": hf.Audio(16_000, decode=False), "tags": tags}
    features = hf.Features(kinds | {"label": hf.ClassLabel(names=["no", "yes"])})
    rows = {
        "image": [{"bytes": png(n), "path": f"{n}.png"} for n in range(6)],
        "audio": [{"bytes": b"fLaC....", "path": None}] * 6,
        "tags": [[0, 1]] * 6,
        "label": [0, 1] * 3,
    }
    pq.write_table(pa.table(rows).cast(features.arrow_schema), "in.parquet")
    return features


@slow
def test_its_features_survive(featured):
    import datasets

    shardtool.convert("in.parquet", "first", shuffle=True, format="tfrecord")
    for source in ("in.parquet", "first"):
        shutil.rmtree("cache", ignore_errors=True)
        converted(source, num_shards=2, where="label >= 0")
        assert stock.loaded_by_hugging_face("out")["train"].features == featured
    assert datasets.Features.from_arrow_schema(pq.read_schema(shards()[0])) == featured
    assert shardtool.open("out").classes == {"tags": ["O", "PER"], "label": ["no", "yes"]}
    converted("in.parquet", derive="label=label + 1", cast="tags=string")
    assert manifest()["classes"] == {}


@slow
def test_its_media_become_members_that_decode(featured, caplog):
    import webdataset

    converted("in.parquet", format="webdataset")
    sample = list(webdataset.WebDataset(str(shards()[0]), shardshuffle=False).decode("rgb8"))[3]
    assert sample["image.png"][0, 0, 0] == 3 and sample["audio.flac"] == b"fLaC...."
    assert sample["json"]["image_path"] == "3.png" and "bytes alone" in caplog.text


@slow
@pytest.mark.parametrize("late", [[b"\xff\xd8\xff"] * 5 + [png(0)], [None] * 5 + [png(0)]])
def test_a_column_of_a_tar_that_comes_late(late, caplog):
    converted({"id": range(6), "v": late}, format="webdataset", num_shards=1)
    assert stock.loaded_by_hugging_face("out")["train"][5]["v.png"].size == (2, 1)
    assert "would lose" not in caplog.text and run(
        "inspect", "out", "--for", "huggingface", "--check"
    )
    assert "would lose 'v.png'" in mended("huggingface", shutil.copy(shards()[0], "loose.tar"))
    assert stock.huggingface("mended") == late


@slow
def test_tensors_get_their_shapes():
    import datasets

    converted({"v": tensor(np.ones((3, 2, 4), "float32"))}, for_="huggingface")
    features = stock.loaded_by_hugging_face("out")["train"].features
    assert features["v"] == datasets.Array2D((2, 4), "float32")
    assert next(iter(shardtool.open("out").to_torch(3)))["v"].shape == (3, 2, 4)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"for_": "spark", "format": "tfrecord"}, "cannot load --format tfrecord"),
        ({"for": "tfds", "compression": "gzip"}, "takes --compression none"),
        ({"for_": "wids", "format": "parquet"}, "cannot load --format parquet"),
        ({"for_": "spark", "compression": "brotli"}, "not brotli"),
        ({"for_": "spark", "cast": "x=float16"}, "cannot load float16, which is asked for 'x'"),
        ({"for_": "spark", "rename": "x=ID"}, "cannot tell 'ID'"),
        ({"for_": "sprak"}, "Did you mean 'spark'"),
    ],
)
def test_an_option_that_contradicts_it(options, message):
    with misused(message):
        converted(mixed(3), **options)


def test_it_changes_only_what_it_must_and_says_so(caplog):
    table = pa.table(
        {"h": pa.array([0.5], pa.float16()), "t": pa.array([1001], pa.timestamp("ns"))}
    )
    with refused("row 1, column 't'.*would change its value"):
        converted(table, for_="spark")
    assert converted(table, for_="spark", cast="t=int64").to_pylist() == [{"h": 0.5, "t": 1001}]
    assert "--for spark stores 'h' as float32." in caplog.text
    shardtool.convert(mixed(9), "a"), shardtool.convert(mixed(9), "b", for_="spark")
    assert manifest("a")["shards"] == manifest("b")["shards"]


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["tfds", "wids", "huggingface"])
def test_side_files_come_and_go_with_the_dataset(reader):
    picture("in/a/1.png"), picture("in/b/1.png"), file("out/notes.txt", "mine")
    converted("in", for_=reader, split="train=1")
    side = [Path("out", each["path"]) for each in manifest()["side_files"]]
    assert side and columns("out")["label"] == [0, 1] and run("verify", "out")
    side[0].write_text("{}")
    assert side[0].name in run("verify", "out", status=1).stdout
    run("convert", "in", "-o", "out", "--for", reader, "--split", "train=1"), run("verify", "out")
    converted(mixed(3))
    assert set(contents("out")) == {".manifest.json", "notes.txt", "part-00000-of-00001.parquet"}


def test_a_side_file_of_the_users_own_is_not_replaced():
    file("out/features.json", "mine")
    with misused("already has 'features.json'"):
        shardtool.convert(mixed(3), "out", for_="tfds")
    shardtool.convert(mixed(3), "out", overwrite=True)
    assert Path("out/features.json").read_text() == "mine"


@readers
def test_tfds_gets_splits_images_classes_and_odd_names():
    for number, name in enumerate(["cat", "dög 2", "x: y"]):
        picture(f"in/{name}/1.png", number)
    derived = dict.fromkeys(ODD, "7") | {"../label": "label"}
    converted("in", for_="tfds", split_by="if(label > 0, 'dev-clean', 'all')", derive=derived)
    builder = stock.tfds_builder("out")
    assert builder.info.features["label"].names == ["cat", "dög 2", "x: y"]
    assert {n: s.num_examples for n, s in builder.info.splits.items()} == {
        "all_2": 1,
        "dev-clean": 2,
    }
    rows = list(builder.as_dataset("dev-clean").as_numpy_iterator())
    assert [(row["image"][0, 0, 0], row["label"], row[ODD[-1]]) for row in rows] == [
        (1, 1, 7),
        (2, 2, 7),
    ]


def mended(reader, source):
    """The reason that `inspect` gives, after its fix has run and left nothing to find."""
    report = json.loads(run("inspect", source, "--for", reader, "--json").stdout)
    (finding,) = (each for each in report["findings"] if each["code"] == "reader")
    words = shlex.split(finding["fix"])
    run(*words[1:])
    shutil.move(words[words.index("-o") + 1], "mended")
    run("inspect", "mended", "--for", reader, "--check")
    return finding["reason"]


@readers
@pytest.mark.parametrize(
    "reader, reason",
    [
        ("spark", "'v' as float32.*cannot tell the columns 'V'"),
        ("huggingface", "'grid' as list"),
        ("tfds", "cannot load Parquet"),
        ("wids", "cannot load Parquet"),
    ],
)
def test_inspect_gives_a_fix_for_anyones_file(reader, reason):
    table = {"id": [0, 1], "v": pa.array([0.5, 2], pa.float16()), "V": ["a", "b"]}
    table |= {"t": pa.array([1, 2001], pa.timestamp("ns")), "grid": tensor(np.ones((2, 2, 2)))}
    assert re.search(reason, mended(reader, parquet("in.parquet", table)))
    assert getattr(stock, reader)("mended") == [0.5, 2]


@pytest.mark.slow
@pytest.mark.parametrize("reader, format", [("tfds", "tfrecord"), ("wids", "webdataset")])
def test_inspect_misses_an_index_and_keeps_the_splits(reader, format):
    converted(mixed(40), format=format, compression="gzip", split="a=0.5,b=0.5")
    reason = mended(reader, "out")
    assert "compressed with 'gzip'" in reason and "lists the shards" in reason
    assert manifest("mended")["splits"] == manifest()["splits"]


GUNZIP = """package main
import ("compress/gzip"; "io"; "os")
func main() {
    reader, fault := gzip.NewReader(os.Stdin)
    if fault == nil { _, fault = io.Copy(io.Discard, reader) }
    if fault != nil { os.Exit(1) }
}
"""


@readers
def test_go_reads_a_gzip_shard_unless_the_table_is_wide():
    offline = ["env", "GOTOOLCHAIN=local", "GOPROXY=off", "CGO_ENABLED=0"]
    subprocess.run([*offline, "go", "build", file("gunzip.go", GUNZIP)], check=True)
    for count, format, status in [
        (10, "tfrecord", 0),
        (300, "webdataset", 0),
        (300, "tfrecord", 1),
    ]:
        converted({f"c{n}": [n] for n in range(count)}, format=format, compression="gzip")
        assert subprocess.run("./gunzip", input=shards()[0].read_bytes()).returncode == status
