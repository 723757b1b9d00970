"""A group for each episode, or a file for each sample."""

import json
import re
import shlex

import h5py
import numpy as np
import pyarrow as pa
import pytest
from helpers import by_split, columns, converted, each_format, read, refused, run

import shardtool
from shardtool._core.runtime.context import Context

DEMOS = "data/demo_*"


def actions(number, steps):
    return np.arange(steps * 2, dtype="float32").reshape(steps, 2) + 100 * number


def episodes(lengths=(3, 1, 0, 2) * 3, name="in.h5"):
    with h5py.File(name, "w") as h5:
        h5.attrs["robot"], h5["mask/train"] = "arm", [b"demo_0"]
        h5.create_group("data").attrs["gains"] = [0.5, 2.0]
        for number, steps in enumerate(lengths):
            demo = h5.create_group(f"data/demo_{number}")
            demo.attrs.update(number=number, task=f"lift {number}", is_done=bool(number % 2))
            demo["actions"], demo["seed"] = actions(number, steps), 7 * number
            demo["obs/time"] = np.arange(steps)
    return name


@each_format
def test_rows_are_steps_in_natural_order(format):
    options = {"hdf5_attrs": "number,task,is_done,gains,robot", "source_column": "from"}
    found = converted(episodes(), hdf5_group=DEMOS, num_shards=5, **options, format=format)
    assert found.to_pylist() == [
        {
            "actions": actions(number, steps)[step].tolist(),
            "obs/time": step,
            "seed": 7 * number,
            "number": number,
            "task": f"lift {number}",
            "is_done": bool(number % 2),
            "gains": [0.5, 2.0],
            "robot": "arm",
            "from": f"in.h5:data/demo_{number}",
        }
        for number, steps in enumerate((3, 1, 0, 2) * 3)
        for step in range(steps)
    ]


@each_format
def test_rows_are_episodes(format):
    lengths = (3, 0, 2)
    found = converted(episodes(lengths), hdf5_group=DEMOS, hdf5_rows="group", format=format)
    assert found.to_pydict() == {
        "actions": [actions(*each).tolist() for each in enumerate(lengths)],
        "obs/time": [[0, 1, 2], [], [0, 1]],
        "seed": [0, 7, 14],
    }
    assert found["actions"].type == pa.list_(pa.fixed_shape_tensor(pa.float32(), [2]))


def test_a_file_for_each_sample():
    for number in range(3):
        with h5py.File(f"{number}.h5", "w") as h5:
            h5["image"] = np.full((4, 5), number, "uint8" if number else "int16")
            h5["mask"] = np.ones((2, number + 1), bool)
            h5["name"], h5["words"] = f"é{number}", ["a", "b"]
            h5.attrs.update({"size": np.arange(number + 1)} | ({"late": 1.5} if number else {}))
    with refused("--hdf5-rows group"):
        read("*.h5")
    found = read("*.h5", hdf5_rows="group", hdf5_attrs="*")
    assert found["image"].type == pa.fixed_shape_tensor(pa.int16(), [4, 5])
    assert found.to_pylist() == [
        {
            "image": [n] * 20,
            "mask": [[True] * (n + 1)] * 2,
            "name": f"é{n}",
            "words": ["a", "b"],
            "size": list(range(n + 1)),
            "late": 1.5 if n else None,
        }
        for n in range(3)
    ]
    assert converted("*.h5", hdf5_rows="group", cast="image=float16")[0].type.shape == [4, 5]


def test_a_pattern_may_match_datasets():
    with h5py.File("in.h5", "w") as h5:
        h5["b10"], h5["b9"] = [[1, 2]], [[3, 4], [5, 6]]
        h5["b9"].attrs["label"] = 1
    found = columns("in.h5", hdf5_group="b*", hdf5_attrs="label")
    assert found == {"data": [[3, 4], [5, 6], [1, 2]], "label": [1, 1, None]}


def test_only_attributes_are_chosen():
    found = columns(episodes((2, 1)), hdf5_group=DEMOS, hdf5_attrs="number", columns="number")
    assert found == {"number": [0, 0, 1]}


@pytest.mark.slow
def test_the_error_offers_a_pattern_that_works():
    message = run("convert", episodes(), "-o", "out", status=1).stderr
    flags = shlex.split(re.search(r"(--hdf5-group \S+) reads", " ".join(message.split()))[1])
    assert flags == ["--hdf5-group", DEMOS]
    run("convert", "in.h5", "-o", "out", *flags)
    assert json.loads(run("inspect", "in.h5", "--json", *flags).stdout)["rows"] == 18
    assert DEMOS in run("inspect", "in.h5").stdout


def test_episodes_of_one_length_get_a_notice(caplog):
    assert len(read(episodes((2, 2)))) == 2
    assert f"--hdf5-group '{DEMOS}' reads them in turn" in caplog.text


def test_groups_that_are_splits(caplog):
    with h5py.File("in.h5", "w") as h5:
        h5["train/id"], h5["test/id"], h5["classes"] = [1, 2, 3], [4, 5], ["a"]
    converted("in.h5")
    assert by_split() == {"train": [1, 2, 3], "test": [4, 5]} and "'/classes'" in caplog.text
    assert converted("in.h5", columns="test/*").to_pydict() == {"test/id": [4, 5]}
    assert sorted(converted("in.h5", merge_splits=True)["id"].to_pylist()) == [1, 2, 3, 4, 5]
    with h5py.File("in.h5", "a") as h5:
        h5["unlabelled/id"] = [6, 7]
    with refused("without '/unlabelled'.*--allow skipped-data"):
        converted("in.h5", keep_splits=True)
    assert len(converted("in.h5", keep_splits=True, allow="skipped-data")) == 5
    with h5py.File("deep.h5", "w") as h5:
        h5["val/run1/id"], h5["train/run1/id"], h5["train/run2/id"] = [1], [2], [3]
    converted("deep.h5", hdf5_group="*/run*", keep_splits=True)
    assert by_split() == {"train": [2, 3], "val": [1]}


def test_what_a_pattern_matches_is_not_left_out():
    with h5py.File("in.h5", "w") as h5:
        h5["a1/x"], h5["a2"], h5["b1/x"], h5["b2/x"] = [1, 2], [3, 4], [5, 6], 7
    for pattern, name in (("a*", "/a2"), ("b*", "/b2")):
        with refused(f"'{name}'.*--allow skipped-data"):
            read("in.h5", hdf5_group=pattern)
        assert len(read("in.h5", hdf5_group=pattern, allow="skipped-data")) == 2


def test_faults_name_their_group():
    with h5py.File(episodes(), "a") as h5:
        h5["data/demo_3/rewards"] = [1, 2, 3]
        h5["data/demo_[x]/actions"] = [1]
    with refused("group '/data/demo_3': its datasets differ in length"):
        read("in.h5", hdf5_group="data/demo_?")
    with refused("nothing matches.*'/data' has: 'demo_0'"):
        read("in.h5", hdf5_group="data/run*")
    with refused("no attribute matches 'tsak'. Did you mean 'task'"):
        read("in.h5", hdf5_group="data/demo_0", hdf5_attrs="tsak")
    assert columns("in.h5", hdf5_group="data/demo_[x]") == {"actions": [1]}
    with h5py.File("in.h5", "a") as h5:
        h5["data/demo_99"] = h5py.ExternalLink("gone.h5", "/")
    with refused("demo_99.*missing"):
        read("in.h5", hdf5_group="data/demo_??")


@pytest.mark.slow
def test_many_groups_open_the_file_a_few_times(monkeypatch):
    episodes((2,) * 600)
    opened, real = [], h5py.File.__init__
    monkeypatch.setattr(
        h5py.File, "__init__", lambda h5, *a, **k: opened.append(a[0]) or real(h5, *a, **k)
    )
    shardtool.convert("in.h5", "out", hdf5_group=DEMOS, num_shards=2)
    assert len(read("out")) == 1200 and sum(isinstance(each, str) for each in opened) < 10


def test_a_heavy_attribute_is_repeated_for_few_rows_at_a_time(monkeypatch):
    with h5py.File(episodes((500,)), "a") as h5:
        h5["data/demo_0"].attrs["model"] = "x" * 30_000
    monkeypatch.setattr(Context, "large_batch_bytes", 100_000)
    batches = list(shardtool.open("in.h5", hdf5_group=DEMOS, hdf5_attrs="model").batches())
    assert sum(map(len, batches)) == 500 and max(map(len, batches)) == 3


@pytest.mark.parametrize("rows", ["axis", "group"])
def test_on_s3(bucket, rows):
    with open(episodes(), "rb") as local:
        remote = bucket.put("in.h5", local.read())
    options = {"hdf5_group": DEMOS, "hdf5_rows": rows, "hdf5_attrs": "task", "source_column": "s"}
    assert read(remote, **options) == read("in.h5", **options)
