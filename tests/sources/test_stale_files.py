import bz2
import gzip
import json
import os
from pathlib import Path

import pytest
from helpers import columns, file, manifest, parquet, refused, shards

import shardtool


def parts(folder, *names):
    for number, name in enumerate(names):
        parquet(f"{folder}/{name}", {"id": [number]})


def batch(*names):
    entries = ({"path": f"s3a://old/place/{name}", "action": "add"} for name in names)
    return "\n".join(["v1", *map(json.dumps, entries)])


@pytest.mark.parametrize("log", ["metadata/00002-a.metadata.json", "metadata/v2.metadata.json"])
@pytest.mark.parametrize("named", [".", "t", "t/data", "t/data/day=1"])
def test_iceberg_is_refused(log, named):
    parts("t/data/day=1", "a.parquet")
    file(f"t/{log}", "{}")
    with refused("t is an Iceberg table.*--allow stale-files"):
        columns(named)
    assert columns(named, allow="stale-files")["id"] == [0]


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/hoodie.properties"])
@pytest.mark.parametrize(
    "named", ["t/day=1", "t/**/*.parquet", ["t/day=1/a.parquet", "t/day=1/b.parquet"]]
)
def test_a_table_with_a_log_is_refused_however_it_is_named(log, named):
    parts("t/day=1", "a.parquet", "b.parquet")
    file(f"t/{log}", "")
    with refused("deleted or replaced.*--allow stale-files"):
        columns(named)
    assert columns(named, allow="stale-files")["id"] == [0, 1]


def test_folders_that_only_share_icebergs_names():
    parts("t/data", "a.parquet")
    file("t/metadata/notes.json", "{}")
    assert columns("t/data") == {"id": [0]}


@pytest.mark.parametrize("named", ["t", "t/day=1", "t/*/*.parquet"])
def test_a_spark_stream_gives_its_live_rows(named, caplog):
    parts("t/day=1", "a.parquet", "b b.parquet", "c.parquet", "d.parquet")
    file("t/_spark_metadata/8", batch("day=1/a.parquet"))
    file("t/_spark_metadata/9.compact", batch("day=1/b%20b.parquet"))
    file("t/_spark_metadata/10", batch("day=1/d.parquet"))
    assert columns(named)["id"] == [1, 3]
    assert "2 files that its log does not list as live: 'a.parquet', 'c.parquet'" in caplog.text


def test_a_spark_stream_that_lost_a_file():
    parts("t", "a.parquet")
    file("t/_spark_metadata/0", batch("a.parquet", "b.parquet"))
    with refused("b.parquet is missing"):
        columns("t")


def test_databricks_output_gives_its_committed_rows():
    names = [f"part-0-tid-{job}-c000.parquet" for job in (1, 2, 3)]
    parts("t", *names)
    for job in (1, 2, 3):
        file(f"t/_started_{job}", "")
    file("t/_committed_1", json.dumps({"added": names[:1], "removed": []}))
    file("t/_committed_2", json.dumps({"added": names[1:2], "removed": names[:1]}))
    assert columns("t") == {"id": [1]}
    with refused("does not list part-0-tid-1.*--allow stale-files"):
        columns([f"t/{name}" for name in names])


@pytest.mark.parametrize("ending", ["._COPYING_", ".crdownload", ".part", ".tmp", ".bak", "~"])
@pytest.mark.parametrize("named", ["t", "t/*"])
def test_half_copied_files_are_passed_over(ending, named, caplog):
    parts("t", "a.parquet", f"b.parquet{ending}")
    assert columns(named) == {"id": [0]}
    assert f"half-copied files or backups: 'b.parquet{ending}'" in caplog.text
    assert columns(f"t/*{ending}") == columns(f"t/b.parquet{ending}") == {"id": [1]}


def test_part_may_be_a_files_only_ending():
    parts("t", "0.part", "1.part")
    assert columns("t") == {"id": [0, 1]}


def test_a_glob_over_a_dataset_that_lost_a_shard():
    source = parquet("a.parquet", {"id": list(range(100))})
    shardtool.convert(source, "out", split="train=0.8,test=0.2", shard_rows=30)
    Path("out/train-00001-of-00003.parquet").unlink()
    with refused("train-00001-of-00003.parquet is missing"):
        columns("out/train-*")
    assert len(columns("out/test-*")["id"]) == manifest()["splits"]["test"]
    with refused(r"only 2 of the files train-\*-of-00003.parquet"):
        columns(shards()[1:])


def test_numbered_files_without_a_manifest(caplog):
    parts("t", *(f"x-0000{number}-of-00003.parquet" for number in range(3)))
    assert columns("t/x-0000[01]*") == {"id": [0, 1]} and not caplog.text
    Path("t/x-00002-of-00003.parquet").rename("t/x-00000-of-00001.parquet")
    assert columns("t/x-00001-of-00003.parquet") == {"id": [1]} and not caplog.text
    with refused("parts of different wholes.*--allow copies"):
        columns("t")
    with refused("only 2 of the files.*--allow gaps"):
        columns("t", allow="copies")
    assert len(columns("t", allow=["copies", "gaps"])["id"]) == 3


def test_two_uploads_to_the_hub():
    parts("t", *(f"train-00000-of-00001-{digit * 16}.parquet" for digit in "ab"))
    with refused("parts of different wholes"):
        columns("t")


def test_a_series_that_is_partly_compressed_is_whole():
    file("t/x-1-of-2.csv", "id\n1\n"), file("t/x-2-of-2.csv.gz", gzip.compress(b"id\n2\n"))
    assert columns("t") == {"id": [1, 2]}


@pytest.mark.parametrize("named", ["t", "t/*", ["t/a.csv.bz2", "t/a.csv", "t/a.csv.gz"]])
def test_a_file_beside_its_compressed_copies_is_read_once(named, caplog):
    text = b"id\n1\n"
    file("t/a.csv", text), file("t/a.csv.gz", gzip.compress(text))
    file("t/a.csv.bz2", bz2.compress(text))
    assert columns(named) == {"id": [1]} and "Read once" in caplog.text


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv.gz", gzip.compress(b"id\n2\n", mtime=0)),
        ("a (1).csv", "id\n1\n"),
        ("a - Copy.csv", "id\n1\n"),
        ("a.csv.bak", "id\n2\n"),
    ],
)
def test_what_seems_to_be_a_copy_is_refused(name, content):
    named = [file("t/a.csv", "id\n1\n"), file(f"t/{name}", content)]
    with refused("copy of t/a.csv.*--allow copies"):
        columns(named)
    assert len(columns(named, allow="copies")["id"]) == 2


def test_a_link_to_the_latest_day_is_read_once():
    parts("t/2024-06-01", "a.parquet", "b.parquet"), os.symlink("2024-06-01", "t/now")
    assert columns("t", source_column="from")["from"] == [
        "2024-06-01/a.parquet",
        "2024-06-01/b.parquet",
    ]


def test_a_second_download_with_other_rows_is_no_copy():
    file("t/a.csv", "id\n1\n"), file("t/a (1).csv", "id\n2\n")
    assert sorted(columns("t")["id"]) == [1, 2]


def test_a_pipe_in_a_folder_is_never_opened():
    file("t/a.csv", "id\n1\n"), os.mkfifo("t/control")
    assert columns("t") == columns("t/*") == {"id": [1]}
    os.mkfifo("t/b.csv")
    with refused("b.csv is a pipe.*--allow skipped-data"):
        columns("t")
    assert columns("t", allow="skipped-data") == {"id": [1]}


@pytest.mark.parametrize(
    "name", [b"t/caf\xe9.csv", b"t/caf\xe9/a.csv", b"t/k=\xe9/a.csv", b"t/\xe9.png"]
)
def test_a_name_that_is_not_utf8(name):
    file(os.fsdecode(name), "id\n1\n")
    with refused("is not UTF-8.* Rename"):
        shardtool.convert("t", "out", source_column="from")
