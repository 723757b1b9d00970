"""compact and delete. test_commit.py cuts them off at every step."""

import json
import pickle
import shutil
import tarfile
from pathlib import Path

import pytest
from helpers import (
    FORMATS,
    columns,
    contents,
    each_format,
    file,
    manifest,
    misused,
    read,
    refused,
    run,
)

import shardtool
from shardtool._core.runtime.context import Log
from shardtool._core.storage import Place
from shardtool._diagnose.verify import verify

RELEASED = Path(__file__).parents[1] / "released"


def day(number, **options):
    """Twelve rows, whose users are the same each day."""
    ids = range(12 * number, 12 * number + 12)
    lines = (f"{n},{number},user-{n % 4}-name,mail-{n}-box,{n / 8}\n" for n in ids)
    file(f"logs/{number}.csv", "id,day,user,mail,x\n" + "".join(lines))
    return shardtool.convert("logs", "out", append=True, **options)


def days(count, **options):
    return [day(number, **options) for number in range(count)][-1]


def is_whole(folder="out"):
    return verify(Place.parse(folder), 1, Log())["ok"]


def everything(folder="out"):
    return b"".join(name.encode() + data for name, data in contents(folder).items())


@each_format
def test_compact_keeps_rows_splits_and_facts(format):
    before = days(4, format=format, split="train=0.6,val=0.4", stats=True, categorify="user")
    rows = {split: read("out", split=split) for split in before["splits"]}
    files = contents("out")
    planned = shardtool.compact("out", dry_run=True)
    assert contents("out") == files
    assert shardtool.compact("out") == planned | {"dry_run": False}
    assert (planned["shards"], planned["removed_shards"]) == (2, 8) and is_whole()
    assert {split: read("out", split=split) for split in rows} == rows
    for key in ("splits", "stats", "fitted", "recipe", "inputs", "step_rows"):
        assert manifest()[key] == before[key]
    assert shardtool.compact("out")["removed_shards"] == 0
    assert day(4)["rows"] == 60 and is_whole()


def test_compact_leaves_full_shards_and_the_order_alone():
    day(0), day(1)
    file(
        "logs/big.csv", "id,day,user,mail,x\n" + "".join(f"{n},9,u,{n**7},1\n" for n in range(999))
    )
    shardtool.convert("logs", "out", append=True)
    day(2), day(3)
    rows, big = read("out"), manifest()["shards"][2]
    shardtool.compact("out", shard_size=big["bytes"])
    assert [shard["rows"] for shard in manifest()["shards"]] == [24, 999, 24]
    assert manifest()["shards"][1] == big and read("out") == rows


@each_format
def test_deleted_rows_are_gone_and_stay_gone(format):
    steps = ["dedupe mail", "where id <> 2", "categorify user", "rename mail=address"]
    days(3, format=format, compression="none", steps=steps, stats=True)
    vocabulary = shardtool.open("out").vocabulary("user").to_pylist()
    user = vocabulary.index("user-1-name")
    assert b"user-1-name" in everything() and b"mail-9-box" in everything()
    expected = [row for row in read("out").to_pylist() if row["user"] != user]
    assert shardtool.delete("out", f"user = {user} or address = 'secret'")["deleted_rows"] == 9
    assert read("out").to_pylist() == expected and is_whole()
    for trace in (b"user-1-name", b"mail-9-box", b"mail-33-box", b"secret"):
        assert trace not in everything()
    vocabulary[user] = None
    assert shardtool.open("out").vocabulary("user").to_pylist() == vocabulary
    for name, stats in shardtool.convert("out", "fresh", stats=True)["stats"]["all"].items():
        assert manifest()["stats"]["all"][name] == pytest.approx(stats)
    assert shardtool.convert("logs", "out", append=True)["rows"] == len(expected)
    file("logs/again.csv", "id,day,user,mail,x\n90,9,u,mail-0-box,1\n91,9,user-1-name,new,1\n")
    shardtool.convert("logs", "out", append=True)
    assert columns("out", where="day = 9", columns="id,user") == {"id": [91], "user": [6]}


def test_only_shards_with_a_match_are_written_and_a_null_is_no_match():
    file("logs/0.csv", "id,n\n1,\n2,5\n"), file("logs/1.csv", "id,n\n3,1\n")
    before = shardtool.convert("logs", "out", shard_rows=1)
    assert shardtool.delete("out", "n > 2")["written_shards"] == 0
    assert manifest()["shards"] == before["shards"][::2] and manifest()["nulls"] == ["n"]
    assert columns("out/*.parquet")["id"] == [1, 3]
    shardtool.delete("out", "n is null")
    assert manifest()["nulls"] == []
    assert shardtool.convert("logs", "out", shard_rows=1)["rows"] == 1
    Path("out", manifest()["shards"][0]["path"]).unlink()
    with misused("would bring back the rows"):
        shardtool.convert("logs", "out", shard_rows=1)


def test_the_first_command_is_up_to_date_though_it_checks_its_rows():
    options = {"skip_bad_rows": True, "rejects": "bad.jsonl"}
    shardtool.convert(file("in.csv", "id\n1\n2\n"), "out", **options)
    shardtool.delete("out", "id = 1")
    assert shardtool.convert("in.csv", "out", **options)["rows"] == 1


@each_format
def test_dropping_a_partition_reads_nothing(format, monkeypatch):
    days(3, partition_by="day", format=format)
    for shard in Path("out").glob("day=*/*"):
        if shard.parent.name != "day=2":
            shard.write_bytes(bytes(shard.stat().st_size))
    Path("out/.manifest.json").touch()
    assert shardtool.delete("out", "day < 1")["deleted_rows"] == 12
    assert not Path("out/day=0").exists()
    assert shardtool.delete("out", "day = 1 or (day = 2 and id = 25)")["deleted_rows"] == 13
    assert columns("out")["id"] == [24, *range(26, 36)] and is_whole()


@pytest.mark.parametrize("options", [{}, {"partition_by": "day"}, {"format": "webdataset"}])
def test_an_emptied_dataset_still_knows_its_inputs(options):
    days(2, stats=True, steps=["dedupe mail", "where id >= 0", "categorify user"], **options)
    schema = read("out").schema
    assert shardtool.delete("out", "true")["shards"] == 1
    assert read("out") == schema.empty_table() and is_whole()
    assert len(day(2)["shards"]) == 1 and columns("out")["id"] == list(range(24, 36))
    assert is_whole() and manifest()["stats"]["all"]["id"]["min"] == 24


def test_the_keys_of_a_tar_stay_unique():
    days(3, format="webdataset")
    shardtool.delete("out", "id in (3, 30)")
    day(3)
    names = [name for tar in Path("out").glob("*.tar") for name in tarfile.open(tar).getnames()]  # noqa: SIM115
    assert len(set(names)) == len(names) == 46


@pytest.mark.parametrize("later", ["stack both=day,user", "collect user by=day", "cast user=int16"])
def test_a_vocabulary_forgets_through_later_steps(later):
    file("in.csv", "day,user\n2,keep-me\n3,forget-me\n3,keep-me\n")
    shardtool.convert("in.csv", "out", steps=["categorify user", "derive d=day", later])
    shardtool.delete("out", "d = 3")
    assert shardtool.open("out").vocabulary("user").to_pylist() == [None, None, "keep-me", None]


def test_keys_that_the_shards_lack_become_digests(caplog):
    days(3, steps=["dedupe mail", "drop mail"])
    shardtool.compact("out")
    assert len(list(Path("out").glob(".keys-*"))) == 1
    for number in (3, 4):
        shardtool.delete("out", f"id = {number}")
        assert "now has only hashes" in caplog.text and b"-box" not in everything()
        lines = f"90,9,u,mail-0-box,1\n91,9,u,mail-3-box,1\n9{number},9,u,new-{number}-box,1\n"
        file(f"logs/more-{number}.csv", "id,day,user,mail,x\n" + lines)
        shardtool.convert("logs", "out", append=True)
    assert columns("out", where="day = 9")["id"] == [93, 94] and is_whole()


def test_sketches_of_deleted_texts_go():
    text = "one two three four five six seven"
    file("logs/1.csv", f"id,text\n1,{text}\n2,something else\n")
    shardtool.convert("logs", "out", append=True, steps=["dedupe text near=0.8", "where id > 0"])
    shardtool.delete("out", "id = 1")
    file("logs/2.csv", f"id,text\n3,{text}\n4,something else\n")
    shardtool.convert("logs", "out", append=True)
    assert columns("out")["id"] == [2, 3]


@each_format
def test_a_reader_that_is_overtaken_says_so(format):
    days(3, format=format)
    dataset = shardtool.open("out")
    saved = pickle.dumps(dataset)
    shardtool.delete("out", "id = 30")
    for opened in (dataset, pickle.loads(saved)):
        with refused("has changed since it was opened"):
            opened.to_arrow()


def test_other_writers_are_locked_out():
    days(2)
    with shardtool.Writer("out", append=True), refused("Another shardtool job"):
        shardtool.compact("out")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("format", FORMATS)
def test_released_datasets_can_be_rewritten(release, format):
    shutil.copytree(RELEASED / release / format, "out")
    before = read("out")
    assert shardtool.compact("out")["shards"] == 1
    assert repr(read("out").to_pylist()) == repr(before.to_pylist()) and is_whole()
    shutil.copytree(RELEASED / release / format, "other")
    name, value = before.column_names[0], before[0][0].as_py()
    assert shardtool.delete("other", f'"{name}" = {value!r}')["deleted_rows"] == 1
    assert repr(read("other").to_pylist()) == repr(before[1:].to_pylist()) and is_whole("other")


def test_the_commands():
    days(3)
    assert "Would delete 2 rows" in run("delete", "out", "--where", "id<2", "--dry-run").stderr
    done = run("delete", "out", "--where", "id < 2 or id > 30", "--where", "day = 0", "--json")
    assert json.loads(done.stdout)["rows"] == 34
    assert "Joined 3 shards into 1" in run("compact", "out").stderr
    with misused("needs true or false"):
        shardtool.delete("out", "id")
    with refused("not a dataset"):
        shardtool.compact("logs")
    assert sorted(path.name for path in Path("logs").iterdir()) == ["0.csv", "1.csv", "2.csv"]
