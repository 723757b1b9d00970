"""Every row reaches some rank once, ranks stay in step, and unshuffled rows come in order."""

import random
from collections import Counter
from itertools import chain, islice, zip_longest

import numpy as np
import pyarrow as pa
import pytest
from helpers import each_format, file, misused, tensor

import shardtool
from shardtool._loaders.epochs import Pass, Position
from shardtool._loaders.feed import Feed
from shardtool._loaders.sampling import Sampling

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
each_framework = pytest.mark.parametrize("framework", ["torch", "tensorflow"])
slow = pytest.mark.slow


def numbered(name, first, rows, **options):
    numbers = np.arange(first, first + rows)
    shardtool.convert({"id": numbers, "size": numbers * 7919 % 101}, name, **options)
    return shardtool.open(name)


def ids(batches):
    return [batch["id"].numpy().tolist() for batch in batches]


def flat(lists):
    return list(chain.from_iterable(lists))


def batches_of(source, size, rank, stages, workers, shuffle=False, bucket_by=None):
    """What a DataLoader would give, without the cost of its processes."""
    sampling = Sampling(size, shuffle, 0, None, None, False, "2kB", False, bucket_by)
    context, by_worker = source._feed.handles[0].context, []
    for worker in range(workers):
        left = Pass(source._feed, sampling, Position(0, 0, worker, workers, size, stages), rank)
        runs = (run["id"].to_pylist() for run in left.runs(lambda rows: rows.read(context)))
        by_worker.append([run[at : at + size] for run in runs for at in range(0, len(run), size)])
    return list(filter(None, flat(zip_longest(*by_worker))))


@pytest.mark.parametrize("seed", range(30))
def test_any_number_of_rows_ranks_and_workers(seed):
    draw = random.Random(seed)
    size, ranks, workers = draw.choice([2, 3, 8]), draw.randint(1, 4), draw.randint(1, 3)
    # Half of the time, the odd rows would make one more batch on some ranks.
    rows = ranks * size * draw.randint(1, 9) + draw.randrange(ranks * (size if seed % 2 else 1))
    dataset = numbered("out", 0, rows, row_group_size=draw.choice([3, 1000]))
    how = [{}, {"shuffle": True}, {"shuffle": True, "bucket_by": "size"}][seed % 3]
    by_rank = [batches_of(dataset, size, r, ((ranks, 0),), workers, **how) for r in range(ranks)]
    assert len(set(map(len, by_rank))) == 1 and max(map(len, flat(by_rank))) <= size
    found = flat(flat(by_rank))
    assert (sorted(found) if how else found) == list(range(rows))
    turns, rank = draw.randint(0, 4), draw.randrange(ranks)
    rest = batches_of(dataset, size, rank, ((ranks, turns * size),), workers, **how)
    assert rest == by_rank[rank][turns * workers :]
    stages = (ranks, turns * size), (3, 0)
    again = [batches_of(dataset, size, r, stages, workers, **how) for r in range(3)]
    found = flat(flat(own[: turns * workers] for own in by_rank)) + flat(flat(again))
    assert len(set(map(len, again))) == 1 and len(found) == len(set(found)) > rows - 3 * workers


@slow
@pytest.mark.parametrize("inner, outer", [(8, None), (None, 8), (None, None)])
def test_real_workers_keep_the_order(inner, outer):
    from torch.utils.data import DataLoader

    loader = numbered("out", 0, 103, num_shards=2).to_torch(inner)
    found = ids(DataLoader(loader, outer, num_workers=3))
    assert np.hstack(found).tolist() == list(range(103))


@slow
@each_framework
def test_an_odd_row_makes_no_batch_of_its_own(framework):
    load = getattr(numbered("out", 0, 33, format="tfrecord"), f"to_{framework}")
    loaders = [load(8, rank=rank, world_size=2) for rank in (0, 1)]
    assert [list(map(len, ids(loader))) for loader in loaders] == [[8, 5, 4], [8, 4, 4]]
    assert list(map(len, loaders)) == [3, 3]


@slow
def test_what_cannot_be_dealt_evenly_is_the_users_choice():
    dataset, first = numbered("out", 0, 5), {"rank": 0, "world_size": 2}
    for size, options in [(1, first), (None, first), (4, {"rank": 0, "world_size": 6})]:
        with misused("every_row=True.*leaves out"):
            list(dataset.to_torch(size, **options))
    ways = ["every_row", "drop_last", "shuffle"]
    assert [len(ids(dataset.to_torch(1, **first, **{way: True}))) for way in ways] == [3, 2, 2]


@pytest.mark.parametrize("seed", range(12))
def test_a_mix_is_exact_over_all_ranks_and_workers(seed):
    draw = random.Random(seed)
    sizes = [draw.randint(100, 400), draw.randint(1, 10), draw.randint(1, 60)]
    datasets = [numbered(f"d{n}", 1000 * n, rows) for n, rows in enumerate(sizes)]
    weights = [draw.random() for _ in sizes] if seed % 2 else sizes
    both = shardtool.mix(datasets, weights if seed % 2 else None)
    ranks, workers = draw.choice([2, 5, 16]), draw.randint(1, 3)
    by_rank = [batches_of(both, 4, r, ((ranks, 0),), workers, seed % 3 > 0) for r in range(ranks)]
    counts = Counter(flat(flat(by_rank)))
    assert len(set(map(len, by_rank))) == 1 and counts.total() == sum(sizes)
    for number, (size, weight) in enumerate(zip(sizes, weights, strict=True)):
        own = [counts[1000 * number + row] for row in range(size)]
        assert abs(sum(own) - sum(sizes) * weight / sum(weights)) < 1 and np.ptp(own) <= 1


@pytest.mark.parametrize("large", [10**9, 10**13 + 7])
def test_a_huge_mix_draws_each_row(large):
    handles = [numbered(name, 0, 1)._handle for name in "abc"]
    sizes = [large, 10, large // 3]
    feed = Feed.mixed(handles, sizes, sum(sizes))
    assert feed.draws_before(np.array([0, sum(sizes)])).tolist() == [[0, n] for n in sizes]
    steps = np.diff(feed.draws_before(np.arange(large, large + 1000)))
    assert steps.min() == 0 and (steps.sum(axis=0) == 1).all()


@slow
@pytest.mark.parametrize("format, options", [("tfrecord", {}), ("parquet", {"epoch": 3})])
def test_a_peek_is_harmless_when_tensorflow_shards(format, options):
    from tensorflow.python.data.experimental.ops.distribute import _AutoShardDataset

    dataset = numbered("out", 0, 103, format=format)
    wholes = [dataset.to_tensorflow(8, shuffle=True, **options) for _ in range(2)]
    next(iter(wholes[0])), list(wholes[0].map(lambda batch: batch).take(3))
    shares = [_AutoShardDataset(whole, 2, number) for number, whole in enumerate(wholes)]
    first, second = (flat(flat(map(ids, shares))) for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == list(range(103))


@slow
def test_passes_that_tensorflow_does_not_finish_still_differ():
    dataset = numbered("out", 0, 400)
    long, short = (dataset.to_tensorflow(size, shuffle=True) for size in (4, 100))
    assert ids(long.take(30)) != ids(long.take(30))
    assert ids(islice(short, 4)) != ids(islice(short, 4))
    resumed = dataset.to_tensorflow(100, shuffle=True, epoch=0, skip_batches=1)
    next(iter(resumed))
    assert [len(ids(resumed)) for _ in range(2)] == [3, 4]


def clips(rows):
    sizes = (np.random.default_rng(0).lognormal(0, 0.27, rows) * 100).astype(int)
    sound = pa.ListArray.from_arrays(np.append(0, sizes.cumsum()), np.ones(sizes.sum(), "f4"))
    return pa.table({"id": range(rows), "sound": sound, "seconds": sizes / 100})


@slow
@pytest.mark.parametrize("column", ["sound", "seconds"])
def test_buckets_cut_the_padding_and_stay_shuffled(column):
    shardtool.convert(clips(3001), "out", num_shards=3)
    dataset, options = shardtool.open("out"), {"shuffle": True, "shuffle_buffer": "50kB"}

    def padding(batches):
        return 1 - np.hstack([batch["sound_mask"].ravel() for batch in batches]).mean()

    loader = dataset.to_torch(32, bucket_by=column, **options)
    first, second = list(loader), list(loader)
    assert padding(dataset.to_torch(32, **options)) > 0.35 and padding(first) < 0.1
    assert sorted(flat(ids(first))) == list(range(3001)) and len(first) == len(loader)
    assert not set(map(frozenset, ids(first))) & set(map(frozenset, ids(second)))
    rises = np.diff([batch["sound"].shape[1] for batch in first]) > 0
    assert 0.35 < rises.mean() < 0.65
    batches, resumed = iter(loader), dataset.to_torch(32, bucket_by=column, **options)
    list(islice(batches, 37))
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == ids(batches)
    with misused("bucket_by="):
        dataset.to_torch(32, **options).load_state_dict(loader.state_dict())


@slow
def test_buckets_in_tensorflow_and_wrong_columns():
    shardtool.convert(clips(100).append_column("odd", pa.array([True] * 100)), "out")
    dataset = shardtool.open("out")
    seconds = [b["seconds"].numpy() for b in dataset.to_tensorflow(10, bucket_by="sound")]
    assert (np.diff(np.hstack(sorted(seconds, key=min))) >= 0).all()
    for column, message in [("sond", "Did you mean 'sound'"), ("odd", "is bool")]:
        with misused(message):
            dataset.to_torch(bucket_by=column)


@slow
@each_framework
def test_a_list_of_tensors_has_a_mask_for_each_step(framework):
    steps = pa.ListArray.from_arrays([0, 2, 3], tensor(np.ones((3, 4, 2), "u1")))
    shardtool.convert(pa.table({"steps": steps}), "out")
    (batch,) = getattr(shardtool.open("out"), f"to_{framework}")(2, pad_to=3)
    assert batch["steps"].shape == (2, 3, 4, 2)
    assert batch["steps_mask"].numpy().tolist() == [[True, True, False], [True, False, False]]


@slow
@each_format
def test_a_loader_needs_its_splits_named(format):
    splits = {"train": 0.6, "val": 0.2, "test": 0.2}
    dataset = numbered("out", 0, 100, format=format, split=splits)
    for whole in (dataset, dataset.random_split([0.5, 0.5])[0], shardtool.mix([dataset])):
        for load in (whole.to_torch, whole.to_tensorflow):
            with misused("has the splits.*split='train'"):
                load()
    val, train = (flat(ids(shardtool.open("out", split=n).to_torch())) for n in ("val", "train"))
    both = shardtool.open("out", split=["val", "train"])
    assert flat(ids(both.to_torch(7))) == val + train and len(dataset.to_arrow()) == 100
    file("loose/train.csv", "id\n1\n"), file("loose/test.csv", "id\n2\n")
    with misused("has the splits"):
        shardtool.open("loose").to_torch()
    assert ids(shardtool.open("loose", split=["train", "test"]).to_torch()) == [[1, 2]]
    for wrong in ([], ["val", "val"], ["val", "tset"]):
        with misused("split"):
            shardtool.open("out", split=wrong)
