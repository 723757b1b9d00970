"""A daily --append goes on working on a dataset that release 0.2.0 began.

That release wrote tests/released/daily from days 1 and 2, with these very options.
"""

import shutil
from pathlib import Path

import pytest
from helpers import by_split, columns, file, manifest, misused

import shardtool

OPTIONS = {
    "format": "tfrecord",
    "shard_rows": 100,
    "null_values": "-",
    "drop": "id,tmp_*",
    "rename": "cost=price",
    "cast": "price=float32",
    "derive": "twice=n * 2",
    "where": "n % 10 > 0",
    "sample": 0.9,
    "seed": 3,
    "dedupe": "id",
    "split": "train=0.6,val=0.4",
    "categorify": "kind",
    "standardize": "price=float16",
    "sort_by": "n",
    "stats": True,
}


def day(number):
    rows = (f"{n % 70},{n},k{n % 3},{n / 4},x\n" for n in range(30 * number - 30, 30 * number))
    return file(f"logs/{number}.csv", "id,n,kind,cost,tmp_a\n" + "".join(rows))


@pytest.fixture(autouse=True)
def begun(in_empty_folder):
    shutil.copytree(Path(__file__).parents[1] / "released" / "daily", "out")
    day(1), day(2), day(3)


def test_the_old_flags_append_once_and_then_none_are_needed():
    learnt = manifest()["fitted"]
    with misused("other options: --sample. It is older than recipes"):
        shardtool.convert("logs", "out", append=True, **OPTIONS | {"sample": 0.8})
    shardtool.convert("logs", "out", append=True, **OPTIONS)
    day(4)
    shardtool.convert("logs", "out", append=True)
    day(5)
    shardtool.convert("logs", "out", append=True, **OPTIONS)

    shardtool.convert("logs", "at-once", **OPTIONS)
    assert by_split("n") == by_split("n", "at-once")
    assert manifest()["step_rows"] == manifest("at-once")["step_rows"]
    assert manifest()["fitted"] == learnt
    row = {"n": 1, "kind": "k1", "cost": 0.25}
    first = {name: values[columns("out")["n"].index(1)] for name, values in columns("out").items()}
    assert shardtool.open("out").prepare(row).to_pylist() == [first]


def test_making_it_again_needs_overwrite_once():
    with misused("0.2.0 made it and kept no recipe, so even the same job needs --overwrite once"):
        shardtool.convert("logs", "out", **OPTIONS)
    with misused("has no recipe"):
        shardtool.convert("logs", "again", recipe="out")
    assert shardtool.open("out").recipe == {}


def test_it_is_compacted_and_deleted_from_and_still_takes_its_append():
    shardtool.compact("out")
    assert shardtool.delete("out", "n < 20")["deleted_rows"]
    shardtool.convert("logs", "out", append=True, **OPTIONS)
    shardtool.convert("logs", "at-once", **OPTIONS)
    expected = {
        split: [n for n in own if n >= 20] for split, own in by_split("n", "at-once").items()
    }
    assert by_split("n") == expected
