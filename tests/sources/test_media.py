"""Folders of images, audio and video."""

import json
import os
import pickle
import wave
from pathlib import Path

import pytest
from helpers import (
    by_split,
    columns,
    contents,
    converted,
    each_format,
    file,
    manifest,
    picture,
    refused,
    run,
    shards,
)

import shardtool

NAMES = ["cat/img 2.JPG", "cat/img 10.v1.png", "dog/deeper/ü.jpeg", "dog/z.PNG"]


def pets(folder="in"):
    return [picture(f"{folder}/{name}", 60 * number) for number, name in enumerate(NAMES)]


@each_format
def test_class_folders(format, caplog):
    images = pets()
    for name in ("cat/notes.txt", "dog/a.txt", "dog/a.wav", "cat/._img 2.JPG", ".DS_Store"):
        file(f"in/{name}", "other")
    found = converted("in", format=format).to_pydict()
    assert found == {"image": images, "path": NAMES, "label": [0, 0, 1, 1]}
    assert manifest()["classes"] == shardtool.open("out").classes == {"label": ["cat", "dog"]}
    assert "left out 3 files of other kinds: '.txt', '.wav'" in caplog.text
    shardtool.convert("out", "again", rename="label=y")
    assert manifest("again")["classes"] == {"y": ["cat", "dog"]}


@pytest.mark.slow
def test_stock_webdataset_decodes_them():
    import webdataset

    pets(), converted("in", format="webdataset")
    samples = list(webdataset.WebDataset(str(shards()[0]), shardshuffle=False).decode("rgb8"))
    images = [sample.get("image.jpg", sample.get("image.png")) for sample in samples]
    assert [image[0, 0, 0] for image in images] == [0, 60, 120, 180]
    assert [sample["json"]["label"] for sample in samples] == [0, 0, 1, 1]


def test_audio_video_and_any_other_files():
    Path("sounds").mkdir()
    with wave.open("sounds/a.WAV", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
    assert columns("sounds") == {"audio": [Path("sounds/a.WAV").read_bytes()], "path": ["a.WAV"]}
    assert columns(file("films/a.mp4", "not decoded"))["video"] == [b"not decoded"]
    file("any/a.csv", "a\n1\n"), file("any/b", "")
    assert columns("any", input_format="files") == {
        "data": [b"a\n1\n", b""],
        "path": ["a.csv", "b"],
    }


def test_a_plot_beside_a_table_is_not_the_data(caplog):
    file("in/a.csv", "a\n1\n"), picture("in/plot.png")
    assert columns("in") == {"a": [1]} and "plot.png" in caplog.text


def test_patterns_and_several_folders():
    pets()
    assert columns("in/*/*.[pP][nN][gG]", columns="path,label") == {
        "path": [NAMES[1], NAMES[3]],
        "label": [0, 1],
    }
    assert columns(["in/dog", "in/cat"])["label"] == [1, 1, 0, 0]


def test_split_folders_share_their_classes(caplog):
    pets("in/train"), picture("in/test/dog/1.png"), picture("in/test/loose.png")
    converted("in", keep_splits=True)
    assert by_split("label") == {"train": [0, 0, 1, 1], "test": [1, None]}
    assert "1 file outside the class folders" in caplog.text
    converted(None, split_input={"a": "in/test", "b": "in/train"}, shuffle=True)
    assert sorted(by_split("label")["b"]) == [0, 0, 1, 1] and 1 in by_split("label")["a"]


def test_train_may_be_a_class():
    for name in ("bus", "car", "train"):
        picture(f"in/{name}/1.png")
    assert shardtool.open("in").classes == {"label": ["bus", "car", "train"]}


@pytest.mark.parametrize(
    "name, text",
    [
        ("metadata.csv", "file_name,caption,score\ndog/z.PNG,a dog,1\n./cat/img 2.JPG,a cat,2\n"),
        ("Metadata.CSV", "File_Name;caption;score\ndog\\z.PNG;a dog;1\ncat/img 2.JPG ;a cat;2\n"),
        (
            "metadata.jsonl",
            '{"file_name": "dog/z.PNG", "caption": "a dog", "score": 1}\n'
            '{"file_name": "cat/img 2.JPG", "caption": "a cat", "score": 2}\n',
        ),
    ],
)
@pytest.mark.parametrize("order", [{}, {"sort_by": "score"}])
def test_a_metadata_file(name, text, order, caplog):
    images = pets()
    file(f"in/{name}", text)
    assert converted("in", **order).to_pydict() == {
        "image": [images[n] for n in (3, 0, 1, 2)],
        "path": [NAMES[n] for n in (3, 0, 1, 2)],
        "label": [1, 0, 0, 1],
        "caption": ["a dog", "a cat", None, None],
        "score": [1, 2, None, None],
    }
    assert "does not name 2 files" in caplog.text


def test_metadata_that_names_a_missing_file():
    picture("in/a.png"), picture("secret.png")
    file("in/metadata.csv", "file_name,label\na.png,x\n../secret.png,y\n")
    with refused("metadata.csv, row 2.*not among the folder's files"):
        converted("in")
    assert converted("in", skip_bad_rows=True)["label"].to_pylist() == ["x"]
    assert (manifest()["rows_read"], manifest()["dropped"]) == (2, {"bad": 1})


@pytest.mark.slow
def test_a_changed_folder_is_another_job():
    pets()
    run("convert", "in", "-o", "out")
    assert "up to date" in run("convert", "in", "-o", "out").stderr
    picture("in/dog/z.PNG", 1)
    assert "--overwrite" in run("convert", "in", "-o", "out", status=2).stderr


def test_a_link_that_leads_back_up():
    pets(), os.symlink("..", "in/cat/up")
    assert columns("in")["path"] == NAMES


@pytest.mark.slow
def test_the_other_commands_read_them():
    images = pets()
    report = json.loads(run("inspect", "in", "--json").stdout)
    assert (report["rows"], report["findings"]) == (4, [])
    assert "label" in run("inspect", "in").stdout and "image" in run("schema", "in").stdout
    assert json.loads(run("cat", "in", "-n", 1, "--columns", "path").stdout) == {"path": NAMES[0]}
    opened = shardtool.open("in")
    assert pickle.loads(pickle.dumps(opened))[2]["image"] == images[2]


def test_on_s3(bucket):
    for name, data in zip(NAMES, pets(), strict=True):
        bucket.put(f"in/{name}", data)
    for order in ({}, {"shuffle": True}):
        options = {"format": "webdataset", "overwrite": True, **order}
        shardtool.convert(bucket / "in", bucket / "out", **options)
        shardtool.convert("in", "out", **options)
        assert bucket.files("out")[shards()[0].name] == contents("out")[shards()[0].name]
