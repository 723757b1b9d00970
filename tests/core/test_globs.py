"""Globs find what a shell finds, and fail where a folder cannot be listed."""

import errno
import glob
import os

import pytest
from helpers import columns, file, refused
from servers import proxy
from test_stores import StandIn, store

from shardtool._core.storage import Place, remote

FILES = [
    "a.csv",
    "b.txt",
    ".c.csv",
    "x/a.csv",
    "x/y/b.csv",
    "x/.h/a.csv",
    "z[1]/a.csv",
    "xx/ab.csv",
]
PATTERNS = [
    "*", "*.csv", ".*.csv", "*/a.csv", "x*/*", "**/*.csv", "x/**/?.csv", "**/y/*", "**/.h/*.csv",
    "*/y/b.csv", "z[[]1]/*", "[!a].*", "none/*", "a.csv/*", "*/**/b.csv",
]  # fmt: skip


def check_against_python(top):
    for name in FILES:
        file(f"in/{name}", "a\n1\n")
        (top / name).write(b"a\n1\n")
    for pattern in PATTERNS:
        found = {place.path.removeprefix(f"{top.path}/") for place in (top / pattern).glob()}
        assert found == set(glob.glob(pattern, root_dir="in", recursive=True)), pattern


def test_on_disk_and_in_any_store():
    check_against_python(Place.parse("in"))
    check_against_python(store(StandIn)[0])


def test_in_s3(bucket):
    check_against_python(Place.parse(bucket / "in"))


def test_a_link_back_to_a_folder_above_doubles_no_row():
    file("in/x/a.csv", "a\n1\n")
    os.symlink("..", "in/x/up")
    assert columns("in/**/*.csv") == {"a": [1]}


@pytest.mark.parametrize("pattern", ["in/*/*.csv", "in/**/*.csv", "in/**"])
def test_an_unreadable_folder_on_disk(pattern, monkeypatch):
    file("in/open/a.csv", "a\n1\n"), file("in/shut/a.csv", "a\n2\n")
    scan = os.scandir

    def scandir(path):
        """Permissions would not bind root, as which tests often run."""
        if str(path).endswith("shut"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scan(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with refused("Cannot list in/shut: Permission denied"):
        columns(pattern)
    assert columns("in/o*/*.csv") == {"a": [1]}


@pytest.mark.parametrize("pattern", ["*/*.csv", "**/*.csv"])
def test_an_unreadable_folder_in_a_store(pattern):
    class Guarded(StandIn):
        def ls(self, path, *arguments, **options):
            if path.endswith("shut"):
                raise PermissionError("Permission denied")
            return super().ls(path, *arguments, **options)

    top, url = store(Guarded)
    (top / "open/a.csv").write(b"a\n1\n"), (top / "shut/a.csv").write(b"a\n2\n")
    with refused("Cannot list .*shut: Permission denied"):
        columns(f"{url}/{pattern}")


@pytest.mark.parametrize("status", [403, 503])
def test_an_unreadable_folder_in_s3(bucket, status, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", ())
    bucket.put("in/open/a.csv", b"a\n1\n"), bucket.put("in/shut/a.csv", b"a\n2\n")
    faulty = proxy(bucket, [], lambda request: status if "shut" in request.path else None)
    with faulty as url, refused("Cannot list .*in/shut"):
        columns(bucket / "in/*/*.csv", storage_options={"endpoint_url": url})
