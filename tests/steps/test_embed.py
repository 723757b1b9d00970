import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    columns,
    contents,
    converted,
    each_format,
    file,
    manifest,
    parquet,
    refused,
    run,
)

import shardtool
from shardtool._rows import staged


@each_format
def test_paths_become_bytes(either_way, format):
    file("in/files/a b.bin", b"\0one"), file("in/files/empty", b""), file("in/more/2.bin", b"two")
    paths = ["files/a b.bin", None, "./files/../more/2.bin", os.path.abspath("in/files/empty")]
    parquet("in/t.parquet", {"one": paths, "many": [paths[:3], [], None, paths[2:]]})
    assert converted("in/t.parquet", embed="one,many", format=format).to_pydict() == {
        "one": [b"\0one", None, b"two", b""],
        "many": [[b"\0one", None, b"two"], [], None, [b"two", b""]],
    }


def test_paths_start_beside_each_file_or_at_the_root():
    for name in "ab":
        file(f"in/{name}/t.csv", "id,path\n1,x\n"), file(f"in/{name}/x", name)
    assert columns("in/*/t.csv", embed="path")["path"] == [b"a", b"b"]
    assert columns("in/*/t.csv", embed="path", embed_root="in/b")["path"] == [b"b", b"b"]
    made = converted("in/a/t.csv", derive="image='b/' || path", embed="image", embed_root="in")
    assert made.to_pylist() == [{"id": 1, "path": "x", "image": b"b"}]
    assert converted({"p": ["in/a/x"]}, embed="p")["p"].to_pylist() == [b"a"]


@pytest.mark.parametrize(
    "path",
    [
        "../secret",
        "files/../../secret",
        "{here}/secret",
        "file://{here}/secret",
        "../in-too/secret",
        "link",
        "linked/secret",
        "linked/../in/../secret",
        "..",
        "s3://bucket/secret",
        "http://127.0.0.1:1/secret",
    ],
)
def test_nothing_leads_out_of_the_root(path):
    file("secret", "!"), file("in-too/secret", "!"), file("in/files/a", "a")
    os.symlink("../secret", "in/link"), os.symlink("../in-too", "in/linked")
    parquet("in/t.parquet", {"path": ["files/a", path.format(here=os.getcwd())]})
    with refused("t.parquet, row 2, column 'path'.*leads out of.*--embed-root"):
        converted("in/t.parquet", embed="path")


@pytest.mark.parametrize("path", ["gone", "files", "", "a\0b", "x" * 300, "files/a/b", "pipe"])
def test_what_is_no_file_names_its_row_or_is_dropped(path):
    file("files/a", "a"), os.mkfifo("pipe")
    parquet("t.parquet", {"id": [1, 2, 3], "path": ["gone too", "files/a", path]})
    with refused("t.parquet, row 3, column 'path'"):
        converted("t.parquet", embed="path", where="id > 1")
    found = converted("t.parquet", embed="path", skip_bad_rows=True, rejects="bad.jsonl")
    assert found.to_pydict() == {"id": [2], "path": [b"a"]} and manifest()["dropped"] == {"bad": 2}
    last = json.loads(Path("bad.jsonl").read_text().splitlines()[1])
    assert (last["row"], last["content"]) == (3, {"id": 3, "path": path})


@pytest.mark.parametrize("given", [{"inputs": "t.parquet", "embed": "image"}, {"inputs": "in"}])
def test_a_shuffle_moves_paths_and_not_bytes(given, monkeypatch):
    random, sizes = np.random.default_rng(0), []
    paths = [file(f"in/{n}.jpg", random.bytes(50_000)) for n in range(60)]
    parquet("t.parquet", {"image": paths, "path": [path[3:] for path in paths]})
    monkeypatch.setattr(staged, "Span", lambda *a: sizes.append(len(a[2])) or a)
    shardtool.convert(**given, output="out", shuffle=True, split="a=0.5,b=0.5")
    assert 0 < sum(sizes) < 100_000
    found = columns("out")
    assert found["image"] == [Path("in", path).read_bytes() for path in found["path"]]
    assert len(set(found["path"])) == 60


@pytest.mark.slow
def test_a_changed_file_is_noticed():
    file("a", "one"), file("t.csv", "id,path\n1,a\n")
    command = ["convert", "t.csv", "-o", "out", "--embed", "path"]
    run(*command)
    before = contents("out")
    assert "up to date" in run(*command).stderr
    file("a", "two")
    assert "--overwrite" in run(*command, status=2).stderr and contents("out") == before
    run(*command, "--overwrite")
    assert columns("out")["path"] == [b"two"]
    opened = shardtool.open("t.csv", embed="path")
    file("a", "three")
    with refused("changed while it was being read"):
        opened[0]


def test_on_s3(bucket):
    bucket.put("in/files/a 1", b"one"), bucket.put("secret", b"!")
    table = bucket.put("in/t.csv", f"id,path\n1,files/a 1\n2,{bucket / 'in/files/a 1'}\n".encode())
    shardtool.convert(table, bucket / "out", embed="path")
    assert columns(bucket / "out")["path"] == [b"one", b"one"]
    for path in ("../secret", bucket / "secret", "/etc/hostname"):
        with refused("leads out of"):
            converted({"path": [path]}, embed="path", embed_root=bucket / "in")
