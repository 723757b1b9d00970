"""Stores other than S3. Stand-ins have the habits of those that cannot run on loopback."""

import errno
import http.server
import os
import random
import tarfile
import threading
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from helpers import (
    assert_same,
    columns,
    each_format,
    file,
    mixed,
    parquet,
    read,
    refused,
    run,
)
from servers import serving

import shardtool
from shardtool._core.storage import Place, disk, remote
from shardtool._dataset import lock
from shardtool._formats.tfrecord import TFRecord


class StandIn(MemoryFileSystem):
    """Its files have no stamp."""

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + path.rpartition("://")[2].strip("/")


class LateCopy(StandIn):
    """As Azure: the call returns once the copy has begun."""

    def cp_file(self, source, target, **options):
        def finish():
            self.pipe_file(target, self.cat_file(source))

        self.pipe_file(target, b"")
        threading.Timer(0.05, finish).start()


class NoCopy(StandIn):
    def cp_file(self, *paths, **options):
        raise NotImplementedError


class OnlyRename(NoCopy):
    """As SFTP, which renames only to a free name."""

    def mv(self, source, target, **options):
        if self.exists(target):
            raise OSError("Failure")
        self.pipe_file(target, self.cat_file(source))
        self.rm_file(source)


class ReadOnly(StandIn):
    def _open(self, *arguments, **options):
        raise NotImplementedError

    pipe_file = _open


class TwoStamps(StandIn):
    def ls(self, path, detail=True, **options):
        return [each | {"etag": "listed"} for each in super().ls(path, True)]

    def info(self, path, **options):
        return super().info(path) | {"mtime": 7}


def store(kind):
    name = f"x{uuid.uuid4().hex}"
    own = type(name, (kind,), {"protocol": name, "store": {}, "pseudo_dirs": [""]})
    fsspec.register_implementation(name, own)
    return Place.parse(f"{name}://top"), f"{name}://top"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [StandIn, LateCopy, NoCopy, OnlyRename])
def test_a_commit_an_overwrite_and_an_append(kind):
    place, url = store(kind)
    for rows in ("a\n9\n9\n", "a\n1\n2\n"):
        shardtool.convert(file("in/1.csv", rows), f"{url}/out", num_shards=2, overwrite=True)
    file("in/2.csv", "a\n3\n")
    shardtool.convert("in", f"{url}/out", num_shards=2, append=True)
    assert columns(f"{url}/out") == {"a": [1, 2, 3]}
    assert len((place / "out").children()) == 4


def test_a_store_that_cannot_be_written_is_refused_before_any_work():
    with refused("this kind of store cannot"):
        shardtool.convert(file("a.csv", "a\n1\n1,2\n"), store(ReadOnly)[1])


def test_an_input_with_no_stamp_is_never_taken_for_unchanged():
    place, url = store(StandIn)
    for value in (1, 2):
        (place / "a.csv").write(b"a\n%d\n" % value)
        shardtool.convert(f"{url}/a.csv", "out", overwrite=True)
        assert columns("out") == {"a": [value]}
    with refused("--overwrite"):
        shardtool.convert(f"{url}/a.csv", "out")
    shardtool.convert(f"{url}/a.csv", "growing", append=True)
    (place / "a.csv").write(b"a\n3\n")
    with refused("a.csv"):
        shardtool.convert(f"{url}/a.csv", "growing", append=True)


def test_a_listing_and_a_file_may_give_different_stamps():
    place, url = store(TwoStamps)
    (place / "a.parquet").write(Path(parquet("a.parquet", {"a": [1]})).read_bytes())
    assert shardtool.convert(url, "out") == shardtool.convert(url, "out")
    assert columns("out") == {"a": [1]}


@pytest.mark.slow
def test_a_member_of_a_zip_file_is_known_by_its_crc():
    for value in (1, 2):
        with zipfile.ZipFile("in.zip", "w") as archive:
            archive.writestr("a.csv", f"a\n{value}\n")
        run("convert", "zip://a.csv::in.zip", "-o", "out", "--overwrite")
        assert columns("out") == {"a": [value]}
    assert "up to date" in run("convert", "zip://a.csv::in.zip", "-o", "out").stderr


def test_a_mounted_bucket_that_cannot_rename_is_refused_before_any_work(monkeypatch):
    def rename(source, target):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, "replace", rename)
    monkeypatch.setattr(TFRecord, "encode", None)
    with refused("cannot rename"):
        shardtool.convert(file("a.csv", "a\n1\n"), "out", format="tfrecord")


@pytest.mark.parametrize("kind, is_counted", [("fuse.gcsfuse", False), ("ext4", True)])
def test_the_inodes_of_a_mounted_bucket_are_no_part_of_a_stamp(kind, is_counted, monkeypatch):
    found = os.stat(file("a.csv", "a\n1\n"))
    device = f"{os.major(found.st_dev)}:{os.minor(found.st_dev)}"
    monkeypatch.setattr(disk, "_MOUNTS", file("mounts", f"9 1 {device} / /m rw - {kind} b rw\n"))
    monkeypatch.setattr(disk, "_fuse_devices", disk._fuse_devices.__wrapped__)
    assert Place.parse("a.csv").stat().stamp.endswith(f"-{found.st_ino}") == is_counted


def failing(statuses):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(statuses.pop()) if statuses else super().send_head()

    return serving(Handler)


@pytest.mark.slow
@pytest.mark.parametrize(
    "status, message",
    [(403, "403 Forbidden"), (429, "429 Too Many"), (503, "503 Service"), (404, "no such file")],
)
def test_a_web_servers_refusal_is_named(status, message, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0,))
    with failing([status] * 99) as url, refused(message):
        read(f"{url}/a.csv")


def test_a_busy_web_server_is_asked_again(monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0,) * 9)
    file("a.csv", "a\n1\n")
    with failing([429, 503, 429, 503]) as url:
        assert columns(f"{url}/a.csv") == {"a": [1]}


@each_format
def test_another_fsspec_store(format):
    shardtool.convert(
        parquet("in.parquet", mixed(50)), f"memory://{format}/out", format=format, num_shards=2
    )
    assert_same(read(f"memory://{format}/out"), mixed(50))
    assert len(Place.parse(f"memory://{format}/out").children()) == 3


@pytest.mark.slow
def test_a_web_server_and_no_credential_in_its_errors(monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", ())
    parquet("www/a.parquet", mixed(50))
    with serving(partial(http.server.SimpleHTTPRequestHandler, directory="www")) as url:
        assert_same(read(f"{url}/a.parquet?signature=abc"), mixed(50))
        address = url.replace("://", "://user:hush-hush@") + "/gone.csv?token=hush-hush"
        message = run("convert", address, "-o", "out", status=1).stderr
    assert "gone.csv" in message and "hush-hush" not in message


def archive(name, members):
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as tar:
        for path, data in members.items():
            tar.add(file(f"packed/{path}", data), path)


@pytest.mark.parametrize("name", ["in.tar", "in.tar.gz"])
def test_threads_get_the_right_members_of_a_tar(name):
    members = {f"data/{n}.bin": random.Random(n).randbytes(30_000) for n in range(60)}
    archive(name, members)
    top = Place.parse(f"tar://data::{name}")
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda n: (top / f"{n}.bin").read_range(1, 30_000), range(60))
    assert list(found) == [data[1:] for data in members.values()]


def test_an_archive_that_was_replaced_is_opened_again():
    for members in ({"a.csv": "a\n1\n"}, {"first.csv": "b\n9\n", "a.csv": "a\n22\n33\n"}):
        archive("in.tar", members)
        assert columns("tar://a.csv::in.tar") == {"a": list(map(int, members["a.csv"].split()[1:]))}


class LooksFirst(StandIn):
    """Another job takes the lock just after we have seen that it is free."""

    def info(self, path, **options):
        try:
            return super().info(path, **options)
        except FileNotFoundError:
            if path.endswith("/lock"):
                self.pipe_file(path, b'{"token": "the other job"}')
            raise


def test_the_lock_is_created_only_if_it_is_absent():
    top, _ = store(LooksFirst)
    top.backend.create_new((top / "lock").path, b"ours")
    assert b"the other job" in (top / "lock").read()


def test_a_store_that_cannot_create_conditionally_and_an_empty_lock(monkeypatch):
    class Plain(StandIn):
        def _open(self, path, mode="rb", **options):
            if "x" in mode:
                raise ValueError("unknown mode")
            return super()._open(path, mode, **options)

    monkeypatch.setattr(lock, "LEASE", 0.1)
    top, url = store(Plain)
    (top / "out/.shardtool/lock").write(b"")
    shardtool.convert({"a": [1]}, f"{url}/out")
    assert columns(f"{url}/out") == {"a": [1]}
