import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import each_format, file, mixed, parquet, refused, tensor
from measure import measure
from random_tables import random_table

import shardtool

each_framework = pytest.mark.parametrize("framework", ["torch", "tensorflow"])
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def converted(table, format="tfrecord", **options):
    shardtool.convert(parquet("in.parquet", table), "out", format=format, **options)
    return shardtool.open("out")


def ids(batches):
    return [batch["id"].numpy().tolist() for batch in batches]


def in_workers(loader, **options):
    import torch

    return torch.utils.data.DataLoader(loader, batch_size=None, num_workers=2, **options)


@each_format
@each_framework
@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_agree(format, framework, shuffle):
    dataset = converted(mixed(10_007), format, num_shards=3)
    loaders = [
        getattr(dataset, f"to_{framework}")(100, shuffle=shuffle, rank=rank, world_size=4)
        for rank in range(4)
    ]
    if framework == "torch":
        loaders = list(map(in_workers, loaders))
    next(iter(loaders[0]))  # a rank that peeks must not fall out of step
    by_rank = list(map(ids, loaders))
    assert {len(batches) for batches in by_rank} == {26} == {len(loaders[0])}
    seen = [n for batches in by_rank for batch in batches for n in batch]
    assert len(seen) == len(set(seen)) == 10_007


@each_framework
def test_the_shuffle_is_seeded_and_differs_by_epoch(framework):
    dataset = converted(mixed(3000), num_shards=5)

    def two_epochs(seed):
        loader = getattr(dataset, f"to_{framework}")(
            64, shuffle=True, seed=seed, shuffle_buffer="50kB"
        )
        loader = in_workers(loader) if framework == "torch" else loader
        return [np.concatenate(ids(loader)).tolist() for _ in range(2)]

    first, second = two_epochs(1)
    assert [first, second] == two_epochs(1) != two_epochs(2)
    assert first != second and sorted(first) == sorted(second) == list(range(3000))
    assert (np.abs(np.diff(first)) == 1).mean() < 0.05


def test_set_epoch_reaches_spawned_and_lasting_workers():
    loader = converted(mixed(400), num_shards=4).to_torch(
        10, shuffle=True, rank=0, world_size=2, drop_last=True
    )
    batches, epochs = (
        in_workers(loader, multiprocessing_context="spawn", persistent_workers=True),
        [],
    )
    for epoch in (0, 1, 0):
        loader.set_epoch(epoch)
        epochs.append(np.concatenate(ids(batches)).tolist())
    assert epochs[0] == epochs[2] and set(epochs[0]) != set(epochs[1])


def test_random_split():
    import torch

    dataset = converted(mixed(100).drop_columns("n"))
    parts = torch.utils.data.random_split(dataset, [0.8, 0.2])
    seen = [
        n
        for part in parts
        for batch in torch.utils.data.DataLoader(part, 16, num_workers=1)
        for n in batch["id"].tolist()
    ]
    assert sorted(seen) == list(range(100))


FLAT = {
    "small": pa.array([-1, 2], "int8"),
    "big": pa.array([2**64 - 1, 0], "uint64"),
    "gap": [None, 0],
    "half": pa.array([None, float("nan")], "float32"),
    "double": [0.1, None],
    "flag": [True, None],
    "text": [None, ""],
    "pixels": tensor(np.arange(12, dtype="uint8").reshape(2, 2, 3)),
    "exact": tensor(np.full((2, 2, 2), 0.1)),
    "point": [{"x": 1}, {"x": 2}],
}


@each_format
@each_framework
def test_types_arrive_and_nulls_are_masked(format, framework):
    (batch,) = getattr(converted(FLAT, format), f"to_{framework}")(2)
    found = {name: np.asarray(values) for name, values in batch.items()}
    for name, dtype in {
        "small": "int8",
        "big": "uint64",
        "pixels": "uint8",
        "half": "float32",
        "double": "float64",
        "flag": "bool",
    }.items():
        assert found[name].dtype == dtype
    assert found["big"][0] == 2**64 - 1 and found["point/x"].tolist() == [1, 2]
    assert (
        found["pixels"].tolist() == np.arange(12).reshape(2, 2, 3).tolist()
        and (found["exact"] == 0.1).all()
    )
    assert found["gap"].tolist() == [0, 0] and repr(found["double"].tolist()) == "[0.1, nan]"
    masks = {
        name.removesuffix("_mask"): mask.tolist()
        for name, mask in found.items()
        if name.endswith("_mask")
    }
    if framework == "torch":
        assert batch["text"].tolist() == [None, ""]
    else:
        assert found["text"].tolist() == [b"", b""]
    assert masks == {
        "text": [False, True],
        "gap": [False, True],
        "half": [False, True],
        "double": [True, False],
        "flag": [True, False],
    }


def test_lists_are_padded_or_ragged():
    dataset = converted(
        {"tokens": [[1, 2, 3], [4]], "holes": [[[None, 5]], None], "words": [["a"], []]}
    )
    (padded,), (ragged,) = dataset.to_torch(2), dataset.to_tensorflow(2)
    assert padded["tokens"].tolist() == [[1, 2, 3], [4, 0, 0]] and padded["words"] == [["a"], []]
    assert padded["tokens_mask"].tolist() == [[True, True, True], [True, False, False]]
    assert padded["holes_mask"].tolist() == [[[False, True]], [[False, False]]]
    assert ragged["tokens"].to_list() == [[1, 2, 3], [4]] and ragged["holes_mask"].to_list() == [
        [[False, True]],
        [],
    ]


@each_framework
@pytest.mark.parametrize("seed", range(20))
def test_any_schema(framework, seed):
    batches = list(getattr(converted(random_table(seed, rows=10)), f"to_{framework}")(4))
    sizes = [
        {len(v) if isinstance(v, list) else v.shape[0] for v in batch.values()} for batch in batches
    ]
    assert sizes == [{4}, {4}, {2}]


@each_framework
def test_lists_of_a_fixed_length(framework):
    dataset = converted({"a": [[1, 2], None], "b": [[{"x": 0.5}], []], "words": [["a"], []]})
    load = getattr(dataset, f"to_{framework}")
    (batch,) = load(2, pad_to=3)
    assert batch["a"].numpy().tolist() == [[1, 2, 0], [0, 0, 0]] and batch["b/x"].shape == (2, 3)
    assert batch["a_mask"].numpy().sum(axis=1).tolist() == [2, 0]
    assert next(iter(load(2, pad_to={"b": 5})))["b/x_mask"].shape == (2, 5)
    with pytest.raises(Exception, match="'a' has 2 items, more than pad_to=1"):
        list(load(2, pad_to=1))
    with refused("no list of numbers matches 'words'"):
        load(pad_to={"words": 2})


def test_a_transform_runs_in_the_workers():
    loader = converted(mixed(100)).to_torch(10, transform=lambda batch: (os.getpid(), batch["id"]))
    processes, batches = zip(*in_workers(loader), strict=True)
    assert len(set(processes) - {os.getpid()}) == 2 and sum(map(len, batches)) == 100


def test_tensors_of_any_size_and_type_leave_a_worker():
    import torch

    def transform(batch):
        return batch | {"half": batch["x"].bfloat16(), "large": torch.ones(2**19), "n": 3}

    loader = converted(mixed(20)).to_torch(10, transform=transform)
    for sent, own in zip(in_workers(loader), loader, strict=True):
        assert type(sent) is dict and list(sent) == list(own) and sent.pop("n") == 3
        assert sent.pop("word").tolist() == own["word"].tolist()
        assert all(v.equal(own[n]) and v.dtype == own[n].dtype for n, v in sent.items())
        sent["id"] += 1


def test_single_rows_for_a_collator():
    import torch

    table = {"id": range(130), "items": [[n] * (n % 3) for n in range(130)], "word": ["a"] * 130}
    dataset = converted(table | {"grid": tensor(np.ones((130, 2, 3), "f4"))})
    row = list(dataset.to_torch(None))[5]
    assert list(row) == ["id", "items", "word", "grid"] and row["grid"].shape == (2, 3)
    assert (row["id"].item(), row["items"].tolist(), row["word"]) == (5, [5, 5], "a")
    # Trainers stop at the DataLoader's length, so only one batch may be short.
    rows = dataset.to_torch(None, pad_to=2, shuffle=True)
    batches = torch.utils.data.DataLoader(rows, batch_size=30, num_workers=2)
    assert sorted(len(batch["items_mask"]) for batch in batches) == [10, 30, 30, 30, 30]


@each_framework
def test_evaluation_can_see_every_row(framework):
    load = getattr(converted(mixed(103)), f"to_{framework}")
    loaders = [load(25, rank=rank, world_size=4, every_row=True) for rank in range(4)]
    assert list(map(len, loaders)) == [2, 2, 2, 1]
    assert [n for loader in loaders for batch in ids(loader) for n in batch] == list(range(103))


def test_wrong_calls():
    dataset = converted({"a": [None, 1], "a_mask": [1, 2]})
    with refused("'a_mask' twice"):
        dataset.to_torch()
    with refused("rank=2 is not among"):
        dataset.to_torch(rank=2, world_size=2)


def learnable(format):
    x = np.random.default_rng(0).standard_normal((2000, 3), "float32")
    return converted(
        {"x": tensor(x), "y": x @ np.array([1, -2, 3], "float32")}, format, num_shards=3
    )


def test_keras_learns():
    import keras

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.02), "mse")
    batches = (
        learnable("tfrecord")
        .to_tensorflow(50, shuffle=True)
        .map(lambda batch: (batch["x"], batch["y"]))
    )
    losses = model.fit(batches, epochs=3, verbose=0, shuffle=False).history["loss"]
    assert losses[-1] < losses[0] / 10


TRAINING = """
import json, sys, torch, shardtool
meeting, rank = sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
optimizer, losses, seen = torch.optim.SGD(model.parameters(), 0.1), [], []
for batch in shardtool.open("out").to_torch(32, shuffle=True):
    loss = ((model(batch["x"])[:, 0] - batch["y"]) ** 2).mean()
    optimizer.zero_grad(); loss.backward(); optimizer.step()
    losses.append(loss.item()); seen += batch["y"].tolist()
torch.distributed.barrier()
print(json.dumps([losses, seen]), flush=True)
torch.distributed.destroy_process_group()
"""


def test_pytorch_learns_in_two_processes():
    learnable("webdataset")
    command = [sys.executable, "-c", TRAINING, Path("meeting").absolute().as_uri()]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([*command, rank], stdout=subprocess.PIPE, env=loopback) for rank in "01"
    ]
    try:
        (losses, first), (_, second) = (
            json.loads(rank.communicate(timeout=120)[0]) for rank in ranks
        )
    finally:
        for rank in ranks:
            rank.kill()
    assert (
        losses[-1] < losses[0] / 10
        and len(first) == len(second) == 1000
        and not set(first) & set(second)
    )


EPOCHS = """
import sys, shardtool
loader = shardtool.open(sys.argv[1]).to_torch(16, shuffle=True, shuffle_buffer="16MB")
print([sum(len(batch["text"]) for batch in loader) for _ in range(3)])
"""


@pytest.mark.memory
def test_memory_is_flat():
    peaks = []
    for copies in (1, 4):
        text = file("a.txt", ("some words " * 3000 + "\n") * 2500 * copies)
        shardtool.convert(text, f"out{copies}", format="tfrecord", num_shards=4)
        done = measure([sys.executable, "-c", EPOCHS, f"out{copies}"])
        assert str([2500 * copies] * 3) in done.messages
        peaks.append(done.peak)
    assert peaks[1] < 1.15 * peaks[0]
