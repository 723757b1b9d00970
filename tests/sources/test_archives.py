"""Zip and tar archives as folders, and other tools' WebDataset shards."""

import io
import os
import pickle
import random
import shutil
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import by_split, columns, contents, converted, file, parquet, picture, read, refused

import shardtool
from shardtool._core.storage import Place
from shardtool._core.storage.scratch import Scratch
from shardtool._sources.discovery.inputs import Inputs

each_archive = pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])


def packed(name, members, method=zipfile.ZIP_DEFLATED):
    """Members are a dict or pairs of names and bytes."""
    pairs = members.items() if isinstance(members, dict) else members
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith("zip"):
        with zipfile.ZipFile(name, "w", method) as archive:
            for path, data in pairs:
                archive.writestr(path, data)
        return name
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as archive:
        for path, data in pairs:
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return name


def photos():
    for number in range(12):
        stem = f"in/photos/{'train' if number % 3 else 'test'}/{'cat' if number % 2 else 'dög'}"
        picture(f"{stem}/a.{number}.png", number), file(f"{stem}/a.{number}.txt", f"n{number}")
    return contents("in")


@each_archive
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "format": "webdataset"}])
def test_photos_give_what_their_folder_would(name, options):
    members = list(photos().items())
    random.Random(0).shuffle(members)
    packed(name, [*members, ("__MACOSX/photos/._a.png", b"junk")])
    expected = converted("in", keep_splits=True, **options)
    assert expected.column_names == ["image", "text", "path", "label"] and len(expected) == 12
    assert converted(name, keep_splits=True, **options) == expected
    assert shardtool.open("out").classes == {"label": ["cat", "dög"]}
    assert pickle.loads(pickle.dumps(shardtool.open(name))).to_arrow() == read("in")


@each_archive
def test_tables_give_what_their_folder_would(name):
    file("in/day=1/a.csv", "id\n" + "".join(f"{n}\n" for n in range(100_000)))
    parquet("in/day=2/b.parquet", {"id": range(100_000)}), file("in/README.md", "Words.")
    file("in/day=3/c.jsonl", '{"id": -1}\n')
    packed(name, contents("in"))
    assert converted(name, source_column="from") == read("in", source_column="from")
    assert columns(f"{name}/day=3") == columns(f"{name}/**/*.jsonl", columns="id") == {"id": [-1]}


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_the_other_methods_of_zip(method):
    members = {"a/0.png": b"", "a/1.png": random.Random(0).randbytes(1000) * 3000}
    assert columns(packed("a.zip", members, method))["image"] == list(members.values())


def test_zip64(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 3)
    members = {f"{n}.png": b"%d" % n * 50 for n in range(3)}
    assert columns(packed("a.zip", members))["image"] == list(members.values())


@each_archive
def test_a_table_may_embed_the_files_beside_it(name):
    packed(name, {"t.csv": b"p\nx/1.bin\n", "x/1.bin": b"one"})
    assert converted(f"{name}/t.csv", embed="p")["p"].to_pylist() == [b"one"]


def test_archives_inside_a_folder_and_inside_each_other():
    for split in ("train", "test"):
        packed(f"in/{split}.zip", {f"{kind}/1.png": split.encode() for kind in ("cat", "dog")})
    for named in ("in", packed("all.tar.gz", contents("in")), ["in/train.zip", "in/test.zip"]):
        converted(named, keep_splits=True)
        assert by_split("image") == {"train": [b"train"] * 2, "test": [b"test"] * 2}
        assert by_split("label") == {"train": [0, 1], "test": [0, 1]}


def test_an_archive_beside_what_it_was_unpacked_to():
    file("in/a.csv", "id\n1\n"), file("in/b.csv", "id\n2\n")
    packed("in/archive.zip", contents("in"))
    with refused("seems to be a copy.*--allow copies"):
        read("in")


def test_one_download_in_two_kinds_of_archive():
    members = {"cat/1.png": b"1", "dog/1.png": b"2"}
    packed("in/a.zip", members), packed("in/a.tgz", members)
    with refused("holds the same files.*--allow copies"):
        read("in")


@each_archive
def test_names_never_lead_out(name, tmp_path):
    outside = tmp_path / "outside"
    packed(name, {"../../a/1.png": b"1", f"{outside}/2.png": b"2", "./a/3.png": b"3"})
    table = converted(name, drop="label", merge_splits=True)
    assert sorted(table["image"].to_pylist()) == [b"1", b"2", b"3"]
    assert sorted(os.listdir()) == [name, "out"]


def test_links_in_a_tar():
    picture("in/cat/1.png"), picture("secret.png", 9), os.mkdir("in/dog")
    os.link("in/cat/1.png", "in/dog/2.png"), os.symlink("../cat/1.png", "in/dog/3.png")
    assert read(shutil.make_archive("a", "tar", "in")) == read("in")
    os.symlink(Path("secret.png").absolute(), "in/dog/4.png")
    with refused("links to no file in the archive: 'dog/4.png'.*--allow skipped-data"):
        read(shutil.make_archive("a", "tar", "in"))


def test_a_name_that_comes_twice():
    packed("a.tar", [("a/1.png", b"old"), ("b/1.png", b"b"), ("a/1.png", b"new")])
    with refused("come twice.*--allow skipped-data"):
        read("a.tar")
    assert columns("a.tar", allow="skipped-data")["image"] == [b"new", b"b"]


@pytest.mark.parametrize("members", [("a/1.png", "b/1.png"), ("a.csv", "b.csv")])
def test_damage_to_a_zip(members):
    packed("a.zip", dict.fromkeys(members, b"id\n" + b"7\n" * 200_000), zipfile.ZIP_STORED)
    data = Path("a.zip").read_bytes()
    with refused("fails its checksum"):
        read(file("a.zip", data.replace(b"7\n7", b"8\n7", 1)))
    with refused("ends before its list of members"):
        read(file("a.zip", data[:-100]))


def test_members_that_inflate_too_far():
    data = Path(packed("a.zip", {"1.png": bytes(5_000_000), "2.png": b""})).read_bytes()
    stated = (5_000_000).to_bytes(4, "little")
    with refused("inflates past the 100 bytes"):
        read(file("a.zip", data.replace(stated, (100).to_bytes(4, "little"))))
    with refused("limit for a row"):
        converted(file("a.zip", data.replace(stated, (3 * 10**9).to_bytes(4, "little"))))
    member = tarfile.TarInfo("a/1.png")
    member.size = 5 * 10**9
    with refused("limit for a row"):
        read(file("a.tar", member.tobuf()))


@pytest.mark.slow
def test_several_processes_write_the_same_bytes(monkeypatch):
    members = {f"{kind}/{n}.png": b"%d" % n for kind in "ab" for n in range(40)}
    named = [packed("1.zip", members), packed("2.tar.gz", members | {"a/0.png": b"other"})]
    shardtool.convert(named, "one", num_shards=4, workers=1)
    monkeypatch.setattr("shardtool._pipeline.engines.local.WORTH_PROCESSES", 0)
    shardtool.convert(named, "two", num_shards=4, workers=8, max_memory="2GB")
    assert contents("one") == contents("two") and len(read("two")) == 160


@each_archive
def test_appending_an_archive_that_has_grown(name):
    members = {"p/cat/1.png": b"1", "p/dog/1.png": b"2"}
    for _ in range(2):
        shardtool.convert(packed(name, members), "out", append=True)
        members = {"p/ant/1.png": b"3", **members}
    assert columns("out")["label"] == [0, 1, 2]


@pytest.mark.slow
@each_archive
def test_on_s3(name, bucket):
    bucket.put(name, Path(packed(name, photos())).read_bytes())
    options = {"shuffle": True}
    assert converted(bucket / name, scratch=bucket / "scratch", **options) == converted(
        "in", **options
    )


@each_archive
def test_another_machine_reads_members_through_shared_scratch(name):
    packed(name, {"a.csv": b"id\n" + b"1\n" * 200_000, "b.csv": b"id\n2\n"})
    inputs = Inputs(name, None, Scratch(folder=Place.parse("out/.shardtool/scratch")))
    assert not os.path.exists("out")
    os.makedirs("out/.shardtool/scratch")
    inputs.identify(None)
    place = inputs.files[0].place
    elsewhere = replace(place, archive=replace(place.archive, own="/nowhere/"))
    assert pickle.loads(pickle.dumps(elsewhere)).read_range(1, 7) == b"d\n1\n1\n"


@pytest.mark.parametrize(
    "name, members, is_webdataset",
    [
        ("a.tar", "1.jpg 1.txt 2.jpg 2.txt", True),
        ("a.tar", "1.jpg 2.jpg", True),
        ("a.tar", "n01/1.jpg n01/1.cls n02/1.jpg n02/1.cls", True),
        ("a.tar", "d/1.left.png d/1.right.png d/2.left.png d/2.right.png", True),
        ("shard-000.tar", "a/1.jpg a/1.json b/2.jpg b/2.json", True),
        ("a.tar", "cat/1.jpg cat/1.txt dog/2.jpg dog/2.txt", False),
        ("a.tar", "cat.1.jpg cat.2.jpg dog.1.jpg", False),
        ("a.tar", "1.jpg 2.jpg 3.jpg 1.txt 2.txt 3.txt", False),
        ("a.tar", "photos/1.jpg photos/2.jpg", False),
    ],
)
def test_a_webdataset_is_told_from_a_folder(name, members, is_webdataset):
    packed(name, dict.fromkeys(members.split(), b"1"))
    assert ("__key__" in columns(name)) == is_webdataset
    assert "image" in columns(f"{name}/")


def test_extensions_in_capitals_are_one_column():
    packed("a.tar", {"a.JPG": b"a", "a.CLS": b"0", "b.jpg": b"b", "b.cls": b"1"})
    assert columns("a.tar") == {"__key__": ["a", "b"], "jpg": [b"a", b"b"], "cls": [0, 1]}


@pytest.mark.parametrize(
    "members, risk",
    [
        ("1.5.png 1.5.cls 1.7.png 1.7.cls", "merged-samples"),
        ("x.a.png x.a.cls x.b.png x.b.cls", "merged-samples"),
        (" ".join(f"{n}.{end}" for end in ("png", "cls") for n in range(1500)), "merged-samples"),
        ("1.png 1.cls labels", "skipped-data"),
    ],
    ids=["numbers", "words", "scattered", "stray"],
)
def test_samples_that_may_be_wrong(members, risk):
    packed("a.tar", dict.fromkeys(members.split(), b"1"))
    with refused(f"--allow {risk}"):
        read("a.tar", input_format="webdataset")
    assert len(read("a.tar", input_format="webdataset", allow=risk))


def test_optional_views_and_repeated_keys_are_ordinary():
    members = "1.jpg 1.seg.jpg 1.cls 2.jpg 2.cls 1.jpg 1.cls README"
    packed("a.tar", [(name, b"1") for name in members.split()])
    assert columns("a.tar")["__key__"] == ["1", "2", "1"]


@pytest.mark.parametrize("ending", ["cls", "png"])
@pytest.mark.parametrize("stop", [45_056, None])
def test_zeros_in_place_of_members(ending, stop):
    whole = Path(packed("a.tar", {f"d/{n}.{ending}": b"1" for n in range(80)})).read_bytes()
    data = bytearray(whole)
    data[40_960:stop] = bytes(len(data[40_960:stop]))
    with refused("may have lost members.*--allow cut"):
        read(file("a.tar", bytes(data)))
    assert len(read("a.tar", allow="cut")) == (76 if stop else 40)
    assert len(read(file("joined.tar", whole * 2), input_format="webdataset", allow="cut")) == 160


def test_a_folder_from_img2dataset():
    packed("in/00000.tar", {"0.jpg": b"1", "0.txt": b"a box"})
    parquet("in/00000.parquet", {"key": ["0", "failed"]}), file("in/00000_stats.json", "{}")
    assert columns("in") == {"__key__": ["0"], "jpg": [b"1"], "txt": ["a box"]}
