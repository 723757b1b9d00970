import json
from pathlib import Path

import pytest
from helpers import columns, file, manifest, parquet, refused, run, shards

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
    with refused("t is an Iceberg table.*glob"):
        columns(named)


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/hoodie.properties"])
def test_a_partition_is_refused_and_a_glob_gets_a_notice(log, caplog):
    parts("t/day=1", "a.parquet", "b.parquet")
    file(f"t/{log}", "")
    with refused("deleted or replaced"):
        columns("t/day=1")
    assert columns("t/**/*.parquet")["id"] == [0, 1]
    assert caplog.text.count("deleted or replaced") == 1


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
    by_the_shell = run("cat", *shards()[1:]).stderr
    assert "only 2 of the files train-*-of-00003.parquet" in by_the_shell


def test_numbered_files_without_a_manifest(caplog):
    parts("t", *(f"x-0000{number}-of-00003.parquet" for number in range(3)))
    assert columns("t/x-0000[01]*") == {"id": [0, 1]} and not caplog.text
    Path("t/x-00002-of-00003.parquet").rename("t/x-00000-of-00001.parquet")
    assert columns("t/x-00001-of-00003.parquet") == {"id": [1]} and not caplog.text
    columns("t")
    assert "rows may be missing" in caplog.text and "rows may be doubled" in caplog.text
