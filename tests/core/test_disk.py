"""Syncs that run behind the writing, and the lock on scratch."""

import errno
import fcntl
import os
import stat
import threading
from pathlib import Path

import pytest
from helpers import file, manifest, mixed, parquet, refused

import shardtool
from shardtool._core.errors import StorageError
from shardtool._core.storage import Place, disk
from shardtool._core.storage.scratch import Scratch


def write_large_file(megabytes):
    with disk.Disk().create("large", durable=True, expected_size=0) as sink:
        for _ in range(megabytes):
            sink.write(bytes(10**6))


def fail_once_behind(monkeypatch):
    """As Linux does: it reports a lost write to one fsync, and the next one passes."""
    sync, failures = os.fsync, iter([OSError(errno.EIO, "Input/output error")])

    def fsync(descriptor):
        is_behind = threading.current_thread() != threading.main_thread()
        if is_behind and (failure := next(failures, None)):
            raise failure
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("megabytes", [25, 80])
def test_a_write_that_is_lost_before_the_last_sync_fails_the_file(monkeypatch, megabytes):
    fail_once_behind(monkeypatch)
    with pytest.raises(StorageError, match="Cannot write large: Input/output error"):
        write_large_file(megabytes)
    assert not Path("large").exists()


@pytest.mark.parametrize(("is_fuse", "expected"), [(False, 2), (True, 1)])
def test_a_mounted_bucket_is_synced_only_at_the_end(monkeypatch, is_fuse, expected):
    syncs = []
    monkeypatch.setattr(os, "fsync", syncs.append)
    monkeypatch.setattr(disk, "_fuse_devices", lambda: {os.stat(".").st_dev} if is_fuse else set())
    write_large_file(30)
    assert len(syncs) == expected


def test_a_shard_that_fails_to_close_fails_the_job(monkeypatch):
    source = parquet("in.parquet", mixed(100))
    fail_once_behind(monkeypatch)
    with refused(r"Cannot write .*\.staged: Input/output error"):
        shardtool.convert(source, "out", num_shards=20)
    assert not list(Path("out").glob("part-*"))
    shardtool.convert(source, "out", num_shards=20)
    assert sum(shard["rows"] for shard in manifest("out")["shards"]) == 100


def test_scratch_is_guarded_where_a_folder_cannot_be_locked(monkeypatch):
    lock = fcntl.flock

    def flock(descriptor, how):
        """As another machine sees it on NFS, where the lock of a folder is private."""
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            lock(descriptor, how)

    monkeypatch.setattr(fcntl, "flock", flock)
    running = Scratch(Place.parse("scratch"))
    (kept := running.new_file()).write(b"rows")
    dead = Path(file("scratch/shardtool-tmp-dead/rows", "x")).parent
    os.symlink(Path(file("mine/notes", "x")).parent.absolute(), "scratch/shardtool-tmp-link")
    Scratch(Place.parse("scratch")).sweep()
    assert kept.read() == b"rows" and not dead.exists() and os.listdir("mine") == ["notes"]
    running.close()
    assert os.listdir("scratch") == ["shardtool-tmp-link"]
