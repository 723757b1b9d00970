"""Real trainers in two processes on loopback. Run with `make test-trainers`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import shardtool

pytestmark = pytest.mark.trainers
ROWS = 420
# Neither can be halved. In batches of 16 or 48, the odd row of the second would be alone.
ODD = {"odd": 103, "tight": 97}


def train(framework, *ways):
    """For each way, what each rank saw in each epoch."""
    shardtool.convert({"id": range(ROWS)}, "out", num_shards=3)
    for name, rows in ODD.items():
        shardtool.convert({"id": range(rows)}, name, num_shards=2)
    settings = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "KERAS_BACKEND": "torch",
    }
    script = [sys.executable, Path(__file__).with_name("train.py"), framework]
    ranks = [
        subprocess.Popen([*script, rank, json.dumps(ways)], env=os.environ | settings)
        for rank in "01"
    ]
    try:
        assert [rank.wait(400) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return list(zip(*(json.loads(Path(f"{r}.json").read_text()) for r in "01"), strict=True))


def assert_exact(result, deals_anew=True):
    (first, second), (others_first, others_second) = result
    assert sorted(first + others_first) == sorted(second + others_second) == list(range(ROWS))
    assert first != second and len(first) == len(second) == ROWS // 2
    assert set(first) != set(second) or not deals_anew


def assert_refused(result):
    assert all("world_size=1" in message for message in result)


@pytest.mark.parametrize("framework", ["ddp", "accelerate", "trainer", "lightning", "keras"])
def test_odd_rows_are_predicted_in_order_and_trained_on(framework):
    gathers = framework in ("accelerate", "trainer")
    ways = [{"dataset": "odd", "workers": 2}, {"dataset": "tight", "workers": 2}]
    ways += [{"dataset": "tight", "workers": None if framework == "keras" else 0}]
    results = train(framework, *(way | {"predicts": True} for way in ways), *ways)
    for way, predicted, trained in zip(ways, results[:3], results[3:], strict=True):
        rows = list(range(ODD[way["dataset"]]))
        (first, validated), (second, others_validated) = predicted
        assert first == second == rows if gathers else first + second == rows
        assert framework != "lightning" or validated + others_validated == rows
        for own, others in zip(*trained, strict=True):
            # accelerate fills the last step up with rows that it has given before.
            assert sorted({*own, *others} if gathers else own + others) == rows


def test_ddp():
    for result in train("ddp", {"workers": 0}, {"workers": 2}):
        assert_exact(result)


def test_accelerate():
    right = [{"workers": 0}, {"workers": 2}, {"workers": 2, "dispatch": False}]
    results = train("accelerate", *right, *(way | {"world_size": None} for way in right))
    for exact, refused in zip(results[:3], results[3:], strict=True):
        assert_exact(exact), assert_refused(refused)


def test_hugging_faces_trainer():
    *right, wrong = train(
        "trainer", {"workers": 0}, {"workers": 2}, {"workers": 2, "world_size": None}
    )
    assert_exact(right[0]), assert_exact(right[1]), assert_refused(wrong)


@pytest.mark.parametrize("way", [{"workers": None}, {"workers": 2, "lasts": True}, {"workers": 3}])
def test_lightning_and_its_checkpoints(way):
    # An epoch has five steps, of which the fifth is short.
    rows_done = {"step=2": 96, "step=5": 210, "epoch=0": 210, "step=8": 354}
    whole, *resumed = train("lightning", way, *(way | {"resume_at": name} for name in rows_done))
    assert_exact(whole)
    for done, result in zip(rows_done.values(), resumed, strict=True):
        for (first, second), rest in zip(whole, result, strict=True):
            assert rest[0] + rest[1] == (first + second)[done:]
            assert rest[1] == second[max(0, done - 210) :]


def test_keras():
    ways = [{"workers": 0}, {"workers": 2}, {"workers": None}]
    ways += [{"workers": None, "shards_too": answer} for answer in (False, True)]
    *right, wrong = train("keras", *ways)
    for result in right:
        assert_exact(result, deals_anew=False)
    assert all("auto_shard_dataset=False" in message for message in wrong)
