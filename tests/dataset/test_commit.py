"""The commit protocol and resume, with a fault at every storage operation, on disk and on S3."""

import itertools
import json
import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, file, manifest, mixed, parquet, read, refused, run, shards

import shardtool
from shardtool._core.storage import disk, s3
from shardtool._dataset import lock
from shardtool._formats.tfrecord import TFRecord

NEW = {"format": "tfrecord", "num_shards": 2, "overwrite": True, "workers": 1}
WRITES = ("create", "move", "remove", "remove_tree", "make_folder", "sync_folder")


class Killed(BaseException):
    pass


@contextmanager
def killed_at(count, monkeypatch, targets):
    """From operation number `count` on, all fail, clean-up too, as if the process were dead."""
    counter = itertools.count()

    def guarded(original):
        def operation(*arguments, **options):
            if next(counter) >= count:
                raise Killed
            return original(*arguments, **options)

        return operation

    with monkeypatch.context() as patch:
        for owner, name in targets:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        yield


def check_every_fault(output, files, restore, targets, monkeypatch):
    parquet("in.parquet", mixed(60))
    shardtool.convert(
        "in.parquet", output, format="tfrecord", num_shards=2, limit=9, split="part=0.5,b=0.5"
    )
    old = files()
    shardtool.convert("in.parquet", output, **NEW)
    new, seen = files(), set()
    assert new["notes.txt"] == b"mine" and len(new) == 4
    for count in itertools.count():
        restore(old)
        with suppress(Killed), killed_at(count, monkeypatch, targets):
            shardtool.convert("in.parquet", output, **NEW)
            break
        left = {name: data for name, data in files().items() if not name.startswith(".shardtool")}
        assert ".manifest.json" not in left or left in (old, new)
        seen.add("old" if left == old else "new" if left == new else "none")
        shardtool.convert("in.parquet", output, **NEW)
        assert files() == new
    assert seen == {"old", "none", "new"}


def check_every_fault_of_an_append(output, files, restore, targets, monkeypatch):
    options = {"append": True, "stats": True, "dedupe": "id", "drop": "id", "workers": 1}
    file("in/1.csv", "id,a\n1,1\n2,2\n")
    shardtool.convert("in", output, **options)
    old = files()
    file("in/2.csv", "id,a,late\n2,2,x\n3,3,y\n")
    shardtool.convert("in", output, **options)
    new, seen = files(), set()
    for count in itertools.count():
        restore(old)
        with suppress(Killed), killed_at(count, monkeypatch, targets):
            shardtool.convert("in", output, **options)
            break
        left = files()
        whole = old if left[".manifest.json"] == old[".manifest.json"] else new
        assert whole.items() <= left.items()
        seen.add(tuple(read(output)["a"].to_pylist()))
        shardtool.convert("in", output, **options)
        assert files() == new
    assert seen == {(1, 2), (1, 2, 3)}


def check_every_fault_of_a_deletion(output, files, restore, targets, monkeypatch):
    """The next job is another one, which must leave the old dataset or the new one, and no more."""
    table = {"k": [1, 2, 2, 3], "a": list("wxyz")}
    shardtool.convert(table, output, partition_by="k", categorify="a", workers=1)
    old = files()
    shardtool.delete(output, "k = 1 or a = 3", workers=1)
    new, seen = files(), set()
    for count in itertools.count():
        restore(old)
        with suppress(Killed), killed_at(count, monkeypatch, targets):
            shardtool.delete(output, "k = 1 or a = 3", workers=1)
            break
        seen.add(tuple(read(output)["a"].to_pylist()))
        assert tuple(read(f"{output}/*/*.parquet")["a"].to_pylist()) in seen
        shardtool.compact(output)
        assert files() in (old, new)
    assert seen == {(2, 3, 4, 5), (4, 5)}


each_job = pytest.mark.parametrize(
    "check", [check_every_fault, check_every_fault_of_an_append, check_every_fault_of_a_deletion]
)


@pytest.mark.parametrize(
    "moves, lost, said, rows",
    [
        (0, None, "before it changed the dataset. It is undone", [1, 4]),
        (3, None, "append here was cut off during its commit. It is finished now", [1, 2, 3, 4]),
        (3, ".shardtool/*/*.staged", "Some of its files are gone, so it is undone", [1, 4]),
        (3, ".shardtool/intent", "left 'part-a00001-00000-of-00002.parquet'. It is undone", [1, 4]),
    ],
)
def test_another_append_says_what_became_of_one_that_was_killed(
    moves, lost, said, rows, monkeypatch, caplog
):
    shardtool.convert(file("1.csv", "a\n1\n"), "out", append=True, shard_rows=1)
    targets = [(disk.Disk, name) for name in ("move", "remove", "remove_tree")]
    with suppress(Killed), killed_at(moves, monkeypatch, targets):
        shardtool.convert(file("2.csv", "a\n2\n3\n"), "out", append=True)
    for path in Path("out").glob(lost) if lost else ():
        path.unlink()
    shardtool.convert(file("3.csv", "a\n4\n"), "out", append=True)
    assert said in caplog.text and "starting anew" not in caplog.text
    assert read("out")["a"].to_pylist() == rows and len(shards()) == len(rows)


@pytest.mark.slow
@each_job
def test_a_fault_at_every_operation_on_disk(check, monkeypatch):
    def restore(files):
        shutil.rmtree("out")
        for name, data in files.items():
            file(f"out/{name}", data)

    file("out/notes.txt", "mine")
    targets = [(disk.Disk, name) for name in WRITES]
    targets += [(disk._DiskSink, name) for name in ("write", "keep", "drop")]
    check("out", lambda: contents("out"), restore, targets, monkeypatch)
    assert not Path("out/.shardtool").exists()


@each_job
def test_a_fault_at_every_operation_on_s3(check, bucket, monkeypatch):
    def restore(files):
        for key in bucket.keys(""):
            bucket.client.delete_object(Bucket=bucket.name, Key=key)
        for name, data in files.items():
            bucket.put(f"out/{name}", data)

    bucket.put("out/notes.txt", b"mine")
    monkeypatch.setattr(lock, "_is_running", lambda process: False)
    targets = [(s3.S3, "call")]
    check(bucket / "out", lambda: bucket.files("out"), restore, targets, monkeypatch)


@pytest.fixture
def encoded(monkeypatch):
    """Counts the rows that are encoded, and interrupts at the row in `stop`."""
    state, original = {"rows": 0, "stop": None}, TFRecord.encode

    def encode(self, block, first_row):
        if state["stop"] is not None and first_row >= state["stop"]:
            state.update(rows=0, stop=None)
            raise KeyboardInterrupt
        state["rows"] += block.rows
        return original(self, block, first_row)

    monkeypatch.setattr(TFRecord, "encode", encode)
    return state


def interrupted(encoded, row, **options):
    encoded["stop"] = row
    with pytest.raises(KeyboardInterrupt):
        shardtool.convert("in.parquet", "out", format="tfrecord", workers=1, **options)
    assert not shards()


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "stats": True}])
def test_a_rerun_writes_only_what_is_missing(encoded, options):
    parquet("in.parquet", mixed(4000))
    shardtool.convert("in.parquet", "whole", format="tfrecord", num_shards=40, **options)
    interrupted(encoded, 3200, num_shards=40, **options)
    shardtool.convert("in.parquet", "out", format="tfrecord", num_shards=40, **options)
    assert encoded["rows"] == 800
    assert contents("out") == contents("whole")


@pytest.mark.slow
def test_a_rerun_cuts_by_size_as_a_whole_run_does(encoded):
    random = np.random.default_rng(0)
    parquet("in.parquet", {"v": [random.bytes(10 + n // 8) for n in range(6000)]})
    shardtool.convert("in.parquet", "whole", format="tfrecord", shard_size="100kB")
    interrupted(encoded, 4000, shard_size="100kB")
    assert (
        "Resumed"
        in run(
            "convert", "in.parquet", "-o", "out", "-f", "tfrecord", "--shard-size", "100kB"
        ).stderr
    )
    assert contents("out") == contents("whole")


def test_a_rerun_trusts_neither_a_changed_input_nor_a_damaged_shard(encoded, caplog):
    parquet("in.parquet", mixed(400))
    interrupted(encoded, 300, num_shards=4)
    parquet("in.parquet", mixed(400, seed=1))
    interrupted(encoded, 300, num_shards=4)
    assert "starting anew" in caplog.text
    staged = next(Path("out").rglob("*.staged"))
    staged.write_bytes(bytes(staged.stat().st_size))
    shardtool.convert("in.parquet", "out", format="tfrecord", num_shards=4)
    assert encoded["rows"] == 200 and read("out") == mixed(400, seed=1)


def test_a_finished_job_does_no_work_and_touches_its_manifest(encoded):
    parquet("in.parquet", mixed(100))
    first = shardtool.convert("in.parquet", "out", format="tfrecord", num_shards=2)
    for path in Path("out").iterdir():
        os.utime(path, (1, 1))
    encoded["rows"] = 0
    assert (
        shardtool.convert("in.parquet", "out", format="tfrecord", num_shards=2, workers=1) == first
    )
    assert encoded["rows"] == 0 and Path("out/.manifest.json").stat().st_mtime > 1
    shards()[1].unlink()
    shardtool.convert("in.parquet", "out", format="tfrecord", num_shards=2)
    assert read("out") == mixed(100)


def test_another_job_needs_overwrite():
    file("in.csv", "a\n1\n2\n")
    shardtool.convert("in.csv", "out")
    before, stat = contents("out"), os.stat("in.csv")
    with refused("--overwrite"):
        shardtool.convert("in.csv", "out", num_shards=2)
    file("in.csv", "a\n3\n4\n")
    os.utime("in.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with refused("--overwrite"):
        shardtool.convert("in.csv", "out")
    for content, message in (("a\n", "--allow-empty"), ("a\n1\n1,2\n", "line 3")):
        with refused(message):
            shardtool.convert(file("in.csv", content), "out", overwrite=True)
    assert contents("out") == before


def test_only_our_own_files_are_ever_deleted():
    parquet("in.parquet", mixed(10))
    theirs = Path(parquet("out/train-00000-of-00001.parquet", mixed(3))).read_bytes()
    shardtool.convert("in.parquet", "out", num_shards=3)
    os.remove("out/.manifest.json")
    with refused("--overwrite"):
        shardtool.convert("in.parquet", "out")
    shardtool.convert("in.parquet", "out", overwrite=True)
    assert [path.name for path in shards()] == [
        "part-00000-of-00001.parquet",
        "train-00000-of-00001.parquet",
    ]
    assert shards()[1].read_bytes() == theirs
    tampered = manifest()
    tampered["shards"][0]["path"] = "../in.parquet"
    file("out/.manifest.json", json.dumps(tampered))
    shardtool.convert("in.parquet", "out", num_shards=2, overwrite=True)
    assert Path("in.parquet").exists()


@pytest.mark.parametrize(
    "source, output",
    [
        ("data", "data"),
        ("data", "data/out"),
        ("data/a.parquet", "data"),
        ("data/**/*.parquet", "data/out"),
        ("data", "link/out"),
    ],
)
def test_an_output_may_not_overlap_an_input(source, output):
    parquet("data/a.parquet", mixed(3))
    Path("link").symlink_to("data")
    with refused("overlaps"):
        shardtool.convert(source, output, overwrite=True)
    assert os.listdir("data") == ["a.parquet"]


@pytest.mark.slow
@pytest.mark.parametrize("on_s3", [False, pytest.param(True, marks=pytest.mark.s3)])
def test_a_second_job_is_turned_away(on_s3, request, monkeypatch):
    output = request.getfixturevalue("bucket") / "out" if on_s3 else "out"
    parquet("in.parquet", mixed(10))
    original, refusals = TFRecord.encode, []

    def encode(*arguments):
        refusals.append(run("convert", "in.parquet", "-o", output, "--overwrite", status=1).stderr)
        return original(*arguments)

    monkeypatch.setattr(TFRecord, "encode", encode)
    shardtool.convert("in.parquet", output, format="tfrecord", num_shards=1)
    assert "Another shardtool job" in refusals[0]
    run("verify", output)


def test_an_input_that_changes_during_the_run(monkeypatch):
    file("in.csv", "a\n1\n2\n")
    original = TFRecord.encode
    monkeypatch.setattr(
        TFRecord, "encode", lambda *given: file("in.csv", "a\n1\n2\n3\n") and original(*given)
    )
    with refused("in.csv changed while"):
        shardtool.convert("in.csv", "out", format="tfrecord")
    assert not Path("out").exists()


def test_shards_reach_the_disk_before_the_manifest_names_them(monkeypatch):
    events, sync, rename = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: events.append(os.fstat(fd).st_ino) or sync(fd))
    monkeypatch.setattr(os, "replace", lambda a, b: events.append(Path(b).name) or rename(a, b))
    shardtool.convert(parquet("in.parquet", mixed(10)), "out", num_shards=2)
    for path in Path("out").iterdir():
        assert events.index(path.stat().st_ino) < events.index(path.name)
    folder = Path("out").stat().st_ino
    assert events[-3:] == [folder, ".manifest.json", folder]


def test_twin_inputs_are_told_apart():
    first, second = file("a/in.csv", "x\n1\n"), file("b/in.csv", "x\n2\n")
    for source, value in ((first, 1), (second, 2)):
        shardtool.convert(source, "out", overwrite=True)
        assert read("out")["x"].to_pylist() == [value]
