"""An append knows an input by its content, whatever became of the file."""

import bz2
import gzip
import json
import os
import random
import shutil
from pathlib import Path

import pytest
import s3fs
from helpers import columns, file, manifest, parquet, refused

import shardtool


def appended(inputs="in", **options):
    shardtool.convert(inputs, "out", append=True, **options)
    return next(iter(columns("out").values()))


@pytest.mark.parametrize("first", [bytes, gzip.compress])
def test_compressed_and_renamed(first):
    file("in/a.csv", first(b"id\n1\n")), appended(), os.remove("in/a.csv")
    file("in/old.csv.bz2", bz2.compress(b"id\n1\n")), file("in/a.csv", "id\n2\n")
    assert appended() == [1, 2]


@pytest.mark.parametrize(
    "name, old, more, rows",
    [
        ("a.csv", "id,n\n1,5\n", "2,6\n", [1, 2]),
        ("a.csv", "\ufeffA title\r\n\r\nid;n\r\n1;5\r\n3;5", "\r\n2;6\r\n", [1, 3, 2]),
        ("a.csv", "1,5\n3,4\n", "2,6\n7,8\n", [1, 3, 2, 7]),
        ("a.csv", "id,n\n", "2,6\n", [2]),
        ("a.jsonl", '{"id": 1}\n', '{"id": 1}\n', [1, 1]),
        ("a.log", "one", "\ntwo\n", ["one", "two"]),
        ("a.log", "", "two\n", ["two"]),
    ],
)
@pytest.mark.parametrize("is_rotated", [False, True])
def test_a_file_that_has_grown_adds_its_new_rows(name, old, more, rows, is_rotated):
    file(f"in/{name}", old)
    shardtool.convert("in", "out", append=True, allow_empty=True)
    content = (old + more).encode()
    if is_rotated:
        os.remove(f"in/{name}")
        name, content = f"old-{name}.gz", gzip.compress(content)
    file(f"in/{name}", content)
    assert appended() == rows == appended()


@pytest.mark.parametrize("name, message", [("a.csv", "changed after"), ("b.csv", "--allow copies")])
def test_a_last_row_that_was_half_written(name, message):
    file("in/a.csv", "id,n\n1,5"), appended(), os.remove("in/a.csv")
    file(f"in/{name}", "id,n\n1,55\n2,6\n")
    with refused(message):
        appended()


@pytest.mark.parametrize("more, rows", [("", [1, 1]), ("2\n", [1, 1, 2])])
def test_a_copy_beside_its_original(more, rows):
    file("in/a.csv", "id\n1\n"), appended(), file("in/b.csv", "id\n1\n" + more)
    with refused("b.csv' is, or starts with, a copy.*--allow copies"):
        appended()
    assert appended(allow="copies") == rows == appended()


def test_a_log_that_was_copied_and_went_on():
    file("in/a.csv", "id\n1\n"), appended()
    shutil.copy("in/a.csv", "in/backup.csv"), file("in/a.csv", "id\n1\n2\n")
    assert appended() == [1, 2] == appended()


def test_days_without_rows_are_no_copies():
    for day, rows in enumerate(["1\n", "", "", "2\n"]):
        file(f"in/{day}.csv", f"id\n{rows}")
        found = appended()
    assert found == [1, 2]


def test_a_dataset_that_was_made_without_append():
    shardtool.convert(file("in/a.csv", "id\n1\n"), "out"), os.remove("in/a.csv")
    file("in/a.csv.gz", gzip.compress(b"id\n1\n"))
    with refused("may be a copy"):
        appended()


def test_an_older_record_is_renewed_so_that_its_file_may_grow():
    shardtool.convert(file("in/a.csv", "id\n1\n"), "out")
    file("in/b.csv", "id\n2\n"), appended(), file("in/a.csv", "id\n1\n3\n")
    assert appended() == [1, 2, 3]


def test_a_record_without_extents():
    file("in/a.csv", "id\n1\n"), appended(), os.remove("in/a.csv")
    older = manifest() | {"inputs": manifest()["inputs"].partition(":")[0]}
    Path("out/.manifest.json").write_text(json.dumps(older))
    file("in/a.csv.gz", gzip.compress(b"id\n1\n")), file("in/b.csv", "id\n2\n")
    assert appended() == [1, 2]


def test_photos_that_were_renamed_or_copied():
    file("in/1.png", "one"), file("in/2.png", "two"), appended()
    (
        shutil.copytree("in", "new"),
        os.rename("new/1.png", "new/first.png"),
        file("new/3.png", "three"),
    )
    assert appended("new") == [b"one", b"two", b"three"]


@pytest.mark.parametrize("seed", range(3))
def test_a_log_that_is_rotated_at_random(seed):
    chance, written, live = random.Random(seed), 0, Path("in/app.csv")
    for day in range(8):
        count = chance.randrange(0 if day else 1, 3)
        old = live.read_text() if live.exists() else "id,n\n"
        file(live, old + "".join(f"{n},1\n" for n in range(written, written + count)))
        written += count
        if chance.random() < 0.4:
            file(f"in/app-{day}.csv.gz", gzip.compress(live.read_bytes())), file(live, "id,n\n")
        assert sorted(appended()) == list(range(written))


def test_a_copy_within_s3_that_has_another_etag(bucket):
    data = Path(parquet("a.parquet", {"id": [1]})).read_bytes()
    bucket.put("new/a.parquet", data)
    appended(bucket / "new")
    fs = s3fs.S3FileSystem(skip_instance_cache=True)
    where = {"Bucket": bucket.name, "Key": "done/b.parquet"}
    upload = fs.call_s3("create_multipart_upload", **where)["UploadId"]
    part = fs.call_s3("upload_part", Body=data, PartNumber=1, UploadId=upload, **where)
    parts = {"Parts": [{"PartNumber": 1, "ETag": part["ETag"]}]}
    done = fs.call_s3("complete_multipart_upload", MultipartUpload=parts, UploadId=upload, **where)
    assert done["ETag"].endswith('-1"')
    assert appended(bucket / "done") == [1]
