"""The layouts of media that people download: their classes, splits and partners."""

import io

import numpy as np
import pytest
from helpers import by_split, columns, converted, file, read, refused

import shardtool


def folder(paths, ending=".png"):
    """Each file holds its own path."""
    for path in paths.split():
        file(f"in/{path}{ending}", path + ending)
    return "in"


@pytest.mark.parametrize(
    "layout",
    [
        "train/train/cat/1=cat train/train/dog/2=dog test/test/cat/3=cat",
        "train/cat/1=cat train/dog/2=dog test/test/3= val/images/4=",
        "train/cat/1=cat train/dog/2=dog test/unknown/3= val/bird/4=bird",
        "x_train/x_train/a/1=a x_train/x_train/b/1=b x_test/x_test/b/1=b x_pred/x_pred/1=",
        "tiny/train/n01/images/1=n01 tiny/train/n02/images/1=n02 tiny/test/images/1=",
        "train/train/1=train train/bus/1=bus test/train/1=train",
        "train/train/1=train test/train/1=train test/bus/1=bus",
        "train/cat/1=cat test/dog/1=dog",
        "train/cat/1=cat train/dog/1=dog unlabeled/1=",
        "cat/train/1=cat cat/test/1=cat dog/train/1=dog",
        "part_1/cat/1=cat part_1/dog/1=dog part_2/cat/2=cat",
        "train/1=train plane/1=plane",
        "bullet_train/1=bullet_train steam_train/1=steam_train",
        "mask/1=mask no_mask/1=no_mask",
        "photos/1=photos drawings/1=drawings",
        "cat/1=cat text/1=text",
        "19/198/1=19 19/227/1=19 26/495/1=26",
    ],
)
def test_labels(layout):
    expected = dict(each.split("=") for each in layout.split())
    opened = shardtool.open(folder(" ".join(expected)))
    names, rows = opened.classes["label"], opened.to_arrow().to_pylist()
    found = {r["path"][:-4]: "" if r["label"] is None else names[r["label"]] for r in rows}
    assert found == expected


@pytest.mark.parametrize(
    "paths",
    [
        "train/train/1 test/test/1",
        "train_images/1 test_images/1",
        "images/train2017/1 images/val2017/1",
        "images_001/images/1 images_002/images/2",
        "audio/fold1/1 audio/fold2/2",
        "pets/train/pets/1 pets/test/pets/1",
    ],
)
def test_layouts_without_classes(paths):
    assert list(columns(folder(paths))) == ["image", "path"]


@pytest.mark.parametrize(
    "paths",
    [
        "color/cat/1 color/dog/1 grey/cat/1 grey/dog/1",
        "images/cat/1 images/dog/1 docs/figure",
        "masks/1 no_masks/1",
        "images/21_training masks/21_manual",
        "train/cat/1 train/dog/1 test/Cat/1 test/Dog/1",
    ],
)
def test_the_job_asks_where_the_classes_are_in_doubt(paths):
    with refused("--drop label.*--allow labels"):
        read(folder(paths))
    assert len(converted("in", drop="label")) == len(read("in", allow="labels"))


def test_splits_with_a_prefix():
    converted(folder("x_train/a/1 x_train/b/1 x_test/b/1"), keep_splits=True)
    assert by_split("label") == {"train": [0, 1], "test": [1]}


def test_classes_named_by_number():
    assert columns(folder(" ".join(f"{n}/a" for n in range(12))))["label"] == list(range(12))


def test_captions(caplog):
    folder("1 2 3 4")
    file("in/1.txt", "\ufeffa böx\r\n"), file("in/2.png.txt", "two\nlines".encode("utf-16"))
    file("in/3.TXT", "")
    for name in ("classes", "notes", "more"):
        file(f"in/{name}.txt", "no caption")
    assert columns("in")["text"] == ["a böx", "two\nlines", "", None]
    assert "In 1 row, a file is missing" in caplog.text and "left out 3 files" in caplog.text
    file("in/4.txt", "café".encode("cp1252"))
    with refused("4.txt is not UTF-8.*--encoding"):
        read("in")


@pytest.mark.parametrize(
    "image, partner, name",
    [
        ("images/#.jpg", "masks/#.png", "mask"),
        ("train/images/#.png", "train/masks/#.png", "mask"),
        ("images/val/#.png", "labels/val/#.png", "label"),
        ("train/#.jpg", "train_masks/#_mask.gif", "mask"),
        ("JPEGImages/#.jpg", "SegmentationClass/#.png", "segmentation"),
        ("images/#.jpg", "annotations/trimaps/#.png", "trimap"),
        ("images/#.png", "edges/#.png", "edge"),
        ("#.png", "#_mask.png", "mask"),
        ("#.jpg", "#.png", "png"),
        ("#.jpg", "#.wav", "audio"),
        ("images/#.jpg", "captions/#.txt", "caption"),
        ("#.jpg", "#.json", "json"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"shuffle": True}])
def test_partners(image, partner, name, options):
    pairs = {image.replace("#", n): partner.replace("#", n) for n in "abc"}
    folder(" ".join([*pairs, *pairs.values()]), ending="")
    found = converted("in", **options).to_pydict()
    assert list(found) == ["image", name, "path"]
    assert found["image"] == [path.encode() for path in found["path"]]
    partners = [each.decode() if isinstance(each, bytes) else each for each in found[name]]
    assert dict(zip(found["path"], partners, strict=True)) == pairs


@pytest.mark.parametrize("options", [{}, {"sort_by": "path"}])
def test_missing_partners_on_either_side(options, caplog):
    folder("images/1 images/2 images/3 masks/1 masks/3 masks/4 depth/1 depth/4")
    found = converted("in", **options).to_pydict()
    stems = {
        name: [v and int(v[-5:-4]) for v in found[name]] for name in ("image", "mask", "depth")
    }
    assert sorted(zip(*stems.values(), strict=True), key=str) == [
        (1, 1, 1),
        (2, None, None),
        (3, 3, None),
        (None, 4, 4),
    ]
    assert "In 3 rows, a file is missing" in caplog.text


def test_masks_inside_class_folders():
    found = columns(folder("flu/images/1 flu/masks/1 ok/images/1 ok/masks/1"))
    assert found["mask"] == [b"flu/masks/1.png", b"ok/masks/1.png"] and found["label"] == [0, 1]


def test_a_caption_that_comes_after_its_image_was_appended():
    shardtool.convert(folder("1 2"), "out", append=True)
    file("in/1.txt", "late")
    with refused("1.png' changed"):
        shardtool.convert("in", "out", append=True)


def test_embed_does_not_change_how_a_folder_is_read():
    folder("1 2"), file("in/x.bin", "more")
    file("in/metadata.csv", "file_name,extra\n1.png,x.bin\n2.png,\n")
    found = converted("in", embed="extra").to_pydict()
    assert (found["image"], found["extra"]) == ([b"1.png", b"2.png"], [b"more", None])


def test_many_files_of_other_media_are_not_left_out():
    folder("1 2 3"), folder("4 5", ".mp4")
    with refused("2 files of other media.*--allow skipped-data"):
        read("in")
    assert len(read("in/**/*.mp4")) == 2


def test_plots_do_not_hide_a_large_table():
    folder("1 2 3"), file("in/a.csv", "id\n" + "1\n" * 600_000)
    with refused("would be left out.*--allow skipped-data"):
        read("in")


def npy(path, values):
    np.save(buffer := io.BytesIO(), values)
    file(f"in/{path}.npy", buffer.getvalue())
    return values


@pytest.mark.parametrize("shapes", [[(2, 3)] * 3, [(2,), (0,), (5,)], [(2, 3), (1, 3), (4, 3)]])
def test_an_array_for_each_sample(shapes):
    saved = [
        npy(path, np.asfortranarray(np.arange(np.prod(shape), dtype=">f4").reshape(shape)))
        for path, shape in zip(["cat/1", "cat/2", "dog/1"], shapes, strict=True)
    ]
    found = converted("in", shuffle=True).sort_by("path").to_pydict()
    assert [np.ravel(each).tolist() for each in found["array"]] == [
        s.ravel().tolist() for s in saved
    ]
    assert found["label"] == [0, 0, 1]


def test_arrays_beside_images():
    folder("1 2 3"), npy("1", np.arange(2)), npy("3", np.arange(2) + 5)
    assert columns("in")["array"] == [[0, 1], None, [5, 6]]
    npy("3", np.zeros(2))
    with refused("3.npy is damaged, or differs"):
        read("in")


@pytest.mark.parametrize(
    "paths", ["0 1", "day=1/0 day=2/0", "a/part0 b/part0", "a/x b/x", "train/0 test/0"]
)
def test_arrays_that_are_parts_of_a_table(paths):
    for path in paths.split():
        npy(path, np.arange(3))
    assert columns("in")["data"] == [0, 1, 2] * 2
