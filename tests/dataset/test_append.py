"""--append: the same command every day."""

import json
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from helpers import (
    by_split,
    columns,
    contents,
    each_format,
    file,
    manifest,
    misused,
    mixed,
    parquet,
    picture,
    read,
    refused,
    run,
    shards,
    tokenizer,
)

import shardtool
from shardtool._sources import held


def day(number, ids, name=None):
    return file(name or f"logs/{number}.csv", "id,user\n" + "".join(f"{i},u{i % 7}\n" for i in ids))


def append(inputs="logs/*.csv", **options):
    return shardtool.convert(inputs, "out", append=True, **options)


def ids():
    return columns("out")["id"]


@pytest.mark.slow
@each_format
def test_the_same_command_adds_only_what_is_new(format):
    command = ["convert", "logs/*.csv", "-o", "out", "-f", format, "--num-shards", 2, "--append"]
    day(1, range(5))
    assert "Wrote 5 rows" in run(*command).stderr
    old = {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in shards()}
    before = contents("out")
    assert "up to date" in run(*command).stderr and contents("out") == before
    os.remove("logs/1.csv")
    assert "up to date" in run(*command).stderr
    day(2, range(5, 8)), day(3, [8])
    assert "Appended 4 rows" in run(*command).stderr
    assert ids() == list(range(9))
    assert all((path.stat().st_ino, path.stat().st_mtime_ns) == was for path, was in old.items())
    assert shards()[2].name.startswith("part-a00001-00000-of-00002.")
    assert columns("out/part-*")["id"] == list(range(9))
    run("verify", "out")


def test_a_dataset_made_without_it_and_a_day_with_few_rows_or_none():
    shardtool.convert(day(1, range(5)), "out", num_shards=3)
    day(2, [5])
    assert len(append(num_shards=3)["shards"]) == 4
    day(3, [])
    assert append(num_shards=3)["appends"] == 2 == append(num_shards=3)["appends"]
    assert ids() == list(range(6))


def test_an_empty_first_day_fixes_no_type():
    day(1, [])
    append(allow_empty=True)
    day(2, [1])
    append(allow_empty=True)
    assert ids() == [1] and len(shards()) == 1


def test_a_changed_input_is_refused_and_a_touched_one_is_not():
    day(1, [1, 2])
    append()
    day(1, [1, 2]), day(2, [3])
    append()
    day(1, [1, 9]), day(3, [4])
    before = contents("out")
    with refused(r"logs/1.csv' changed .* --overwrite"):
        append()
    assert contents("out") == before and ids() == [1, 2, 3]


def test_moved_copied_and_rotated_files_are_not_added_twice(caplog):
    day(1, [1, 2], "logs/now.csv")
    append()
    os.rename("logs/now.csv", "logs/old.csv")
    day(1, [3, 4], "logs/now.csv")
    append()
    assert ids() == [1, 2, 3, 4] and "Not added again" in caplog.text
    shutil.copytree("logs", "elsewhere")
    day(1, [5], "elsewhere/next.csv")
    append("elsewhere")
    assert ids() == [1, 2, 3, 4, 5]
    shutil.copy("elsewhere/next.csv", "elsewhere/twin.csv")
    with refused("--allow copies"):
        append("elsewhere")


def test_a_copy_that_cannot_be_told_from_a_new_file_is_refused():
    shardtool.convert(day(1, [1, 2]), "out")
    shutil.copytree("logs", "elsewhere")
    with refused("may be a copy"):
        append("elsewhere")


def test_files_of_one_name_and_content_in_other_partitions_are_new():
    append(os.path.dirname(os.path.dirname(day(1, [1], "logs/day=1/a.csv"))))
    shutil.rmtree("logs/day=1")
    day(1, [1], "logs/day=2/a.csv")
    append("logs")
    assert columns("out")["day"] == [1, 2]


def test_a_path_that_was_never_there_is_an_error():
    with refused("no data files"):
        append()
    append([day(1, [1])])
    os.remove("logs/1.csv")
    append(["logs/1.csv", day(2, [2])])
    with refused("typo.csv: no such file"):
        append(["typo.csv"])


def test_other_options_are_named_but_for_those_of_spelling():
    day(1, [1])
    append(shuffle=True)
    with misused("other options: --format"):
        append(format="tfrecord")
    with misused("other steps: --step shuffle"):
        append(sort_by="id")
    file("logs/2.csv", "id|user\n2|a\n3|b|c\n")
    append(shuffle=True, delimiter="|", skip_bad_rows=True)
    assert ids() == [1, 2] and manifest()["dropped"]["bad"] == 1


@pytest.mark.parametrize("options", [{"overwrite": True}, {"limit": 1}, {"for_": "tfds"}])
def test_what_it_does_not_go_with(options):
    with misused("--append does not go with"):
        append(day(1, [1]), **options)


def test_datasets_with_no_record_of_inputs_are_refused(monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "released/0.1.0/parquet", "out")
    with misused("Release 0.1 did not record"):
        append(day(1, [1]))
    monkeypatch.setattr(held, "MOST_UNASKED", 0)
    shardtool.convert("logs", "out", overwrite=True)
    with misused("without --append"):
        append()


def test_a_damaged_dataset_is_not_appended_to():
    append(day(1, [1]))
    shards()[0].unlink()
    with refused("damaged"):
        append(day(2, [2]))


@pytest.mark.slow
def test_pipes_and_python_objects():
    for text in (b"id\n1\n", b"id\n2\n", b"id\n1\n"):
        run("convert", "-", "-o", "out", "--append", input=text)
    append([{"id": 3}])
    with shardtool.Writer("out", append=True) as writer:
        writer.write({"id": 4})
    assert ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("key", [None, "user"])
def test_splits_and_samples_are_those_of_one_run(key):
    options = {"split": "a=.5,b=.5", "split_key": key, "sample": 0.8, "where": "id % 5 > 0"}
    for number in range(3):
        day(number, range(number * 40, number * 40 + 40))
        append(**options)
    once = shardtool.convert("logs", "once", **options)
    assert by_split() == by_split(folder="once")
    assert all(manifest()[name] == once[name] for name in ("splits", "dropped", "rows_read"))


@pytest.mark.slow
@pytest.mark.parametrize("is_first_asked", [True, False])
def test_statistics_are_those_of_the_whole_dataset(is_first_asked, monkeypatch):
    options = {"stats": True, "split": "a=.5,b=.5"}
    table = mixed(6000).append_column("when", pa.array(range(6000), pa.timestamp("s")))
    for number in range(3):
        parquet(f"logs/{number}.parquet", table[number * 2000 :][:2000])
        if number == 2:
            monkeypatch.delattr(
                "shardtool._steps.planner.stored.StoredDataset.rows"
            )  # no old shard is read
        shardtool.convert("logs", "out", append=bool(number or is_first_asked), **options)
    for split, own in shardtool.convert("logs", "once", **options)["stats"].items():
        for name, expected in own.items():
            assert manifest()["stats"][split][name] == pytest.approx(expected)
    assert len(list(Path("out").glob(".stats-*"))) == 1
    run("verify", "out")


def test_what_was_fitted_is_reused():
    options = {"categorify": "user", "standardize": "id=float64"}
    file("logs/1.csv", "id,user\n0,a\n2,b\n")
    fitted = append(**options)["fitted"]
    file("logs/2.csv", "id,user\n11,b\n1,c\n")
    assert append(**options)["fitted"]["id"] == fitted["id"]
    assert columns("out") == {"id": [-1, 1, 10, 0], "user": [2, 3, 3, 4]}
    run("verify", "out")


@pytest.mark.slow
@each_format
@pytest.mark.parametrize(
    "options",
    [
        {"dedupe": "user"},
        {"dedupe": "user", "drop": "user"},
        {"dedupe": "user", "categorify": "user"},
    ],
)
def test_dedupe_drops_keys_that_are_there(format, options):
    for number, own in enumerate([[0, 1, 7], [8, 2, 9], [14, 16], [3, 15]]):
        day(number, own)
        append(format=format, **options)
    assert ids() == [0, 1, 2, 3] and manifest()["dropped"] == {"dedupe": 6}
    assert bool(list(Path("out").glob(".keys-*"))) == (len(options) > 1)


def test_dedupe_of_texts_that_were_packed_and_of_keys_that_are_lost():
    tokenizer()
    options = {
        "dedupe": "text",
        "tokenize": "text=tokenizer.json",
        "pack": 1,
        "pack_separator": "none",
    }
    append(file("logs/1.txt", "the\ndog\n"), **options)
    assert append(file("logs/2.txt", "dog\nlazy\n"), **options)["rows"] == 3
    shardtool.convert("logs/1.txt", "out", overwrite=True, **options)
    with misused("no list of the keys"):
        append("logs/2.txt", **options)


def test_default_sample_keys_stay_unique_and_ordering_is_told(caplog):
    for number in range(3):
        day(number, [2 * number, 2 * number + 1])
        append(format="webdataset", sort_by="id:desc")
    names = []
    for shard in shards():
        with tarfile.open(shard) as archive:
            names += archive.getnames()
    assert names == [f"{number:09}.json" for number in range(6)]
    assert ids() == [1, 0, 3, 2, 5, 4] and "in order by themselves" in caplog.text


@pytest.mark.slow
@each_format
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_late_column_is_null_in_the_older_shards(format, shuffle, caplog):
    options = {
        "split_by": "s",
        "drop": "s",
        "derive": "twice=2 * id",
        "shuffle": shuffle,
        "format": format,
    }
    file("logs/1.csv", "id,s,old\n1,a,x\n2,b,y\n")
    append(**options)
    file("logs/2.csv", "late,id,s\n0.5,3,a\n")
    assert append(**options)["before"] and "'late' is new" in caplog.text
    caplog.clear()
    assert read("out", split="a").to_pylist() == [
        {"id": 1, "old": "x", "twice": 2, "late": None},
        {"id": 3, "old": None, "twice": 6, "late": 0.5},
    ]
    assert columns("out", split="b", columns="late") == {"late": [None]} and not caplog.text
    assert manifest()["nulls"] == ["old", "late"]
    run("verify", "out"), run("inspect", "out")
    shardtool.convert("out", "again")
    assert read("again").sort_by("id") == read("out").sort_by("id")


def test_a_csv_is_read_as_the_earlier_ones_were():
    append(file("logs/1.csv", "code,x,n,junk\nA1,0.5,1,a\n"), drop="junk")
    append(file("logs/2.csv", "code,x,n\n1.50,2,\n"), drop="junk")
    assert columns("out") == {"code": ["A1", "1.50"], "x": [0.5, 2], "n": [1, None]}
    assert not any("schema" in change for change in manifest()["before"])


@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_a_type_widens_if_the_older_values_fit(format, caplog):
    append(file("logs/1.csv", f"x,big\n1,{2**60 + 1}\n"), format=format)
    append(file("logs/2.csv", "x,big\n0.5,1\n"), format=format)
    assert columns("out")["x"] == [1, 0.5] and "float64 from now on" in caplog.text
    with refused("need a wider type"):
        append(file("logs/3.csv", "x,big\n1,0.5\n"), format=format)
    if format == "parquet":
        found = duckdb.sql("from read_parquet('out/*.parquet', union_by_name=true)").fetchall()
        assert [row[0] for row in found] == [1, 0.5]


@pytest.mark.parametrize("format, value", [("parquet", "text"), ("tfrecord", "0.5")])
def test_types_that_do_not_unite_are_refused(format, value):
    append(file("logs/1.csv", "x\n1\n"), format=format)
    before = contents("out")
    with refused("'x' is int64 in out and .* Mend the new input"):
        append(file("logs/2.csv", f"x\n{value}\n"), format=format)
    assert contents("out") == before


def test_a_folder_of_images_grows_and_its_classes_keep_their_numbers():
    picture("photos/cat/1.png", 1), picture("photos/dog/1.png", 2)
    append("photos")
    shutil.rmtree("photos/cat")
    new = picture("photos/ant/1.png", 3), picture("photos/dog/2.png", 4)
    assert append("photos")["classes"] == {"label": ["cat", "dog", "ant"]}
    assert columns("out")["label"] == [0, 1, 2, 1] and tuple(columns("out")["image"][2:]) == new
    assert append("photos")["appends"] == 1
    picture("photos/dog/2.png", 5)
    with refused("dog/2.png' changed"):
        append("photos")


def test_images_with_a_metadata_file_that_grows():
    for count in (1, 2, 3):
        picture(f"photos/{count}.png", count)
        lines = "".join(f"{n},{n}.png\n" for n in range(1, count + 1))
        file("photos/metadata.csv", f"id,file_name\n{lines}")
        append("photos", shuffle=True)
    assert ids() == [1, 2, 3]


@each_format
def test_a_handle_keeps_the_rows_that_it_was_opened_with(format):
    handles, tables = [], []
    for text in ("id\n1\n2\n", "id,late\n3,a\n", "id,late\n,b\n"):
        append(file(f"logs/{len(handles)}.csv", text), format=format)
        handles.append(pickle.dumps(shardtool.open("out")))
        tables.append(read("out"))
    assert [pickle.loads(each).to_arrow() for each in handles] == tables
    assert [len(table) for table in tables] == [2, 3, 4]


@pytest.mark.slow
def test_an_epoch_in_fresh_workers_ends_on_the_rows_that_it_began_with():
    import torch

    append(parquet("logs/1.parquet", {"id": np.arange(100)}), shard_rows=10)
    batches = shardtool.open("out").to_torch(5, shuffle=True)
    loader = torch.utils.data.DataLoader(
        batches, None, num_workers=1, multiprocessing_context="spawn"
    )
    append(parquet("logs/2.parquet", {"id": [None, 100], "late": [1, 2]}), shard_rows=10)
    seen = list(loader)
    assert sorted(int(i) for batch in seen for i in batch["id"]) == list(range(100))
    assert all(list(batch) == ["id"] for batch in seen)


def test_a_dry_run_shows_the_new_shards_and_side_files_follow():
    options = {"for_": "wids", "shard_rows": 5}
    append(day(1, [1]), **options)
    before = contents("out")
    plan = append(day(2, [2, 3]), dry_run=True, **options)
    assert [(s["path"], s["rows"]) for s in plan["shards"]] == [
        ("part-a00001-00000-of-00001.tar", 2)
    ]
    assert contents("out") == before
    append(**options)
    listed = json.loads(Path("out/.wids.json").read_text())["shardlist"]
    assert [each["nsamples"] for each in listed] == [1, 2]
