import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import each_format, misused, mixed, parquet, refused

import shardtool

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def numbered(name, first, rows, **options):
    shardtool.convert({"id": np.arange(first, first + rows)}, name, num_shards=3, **options)
    return shardtool.open(name)


def ids(batches):
    return np.concatenate([np.zeros(0, int), *(batch["id"].numpy() for batch in batches)])


@pytest.fixture
def three():
    large = numbered("a", 0, 9000, format="tfrecord")
    return [large, numbered("b", 10_000, 47, cast="id=int32"), numbered("c", 20_000, 700)]


@slow
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_weights_hold_and_a_small_dataset_repeats_evenly(three, shuffle, framework):
    both = shardtool.mix(three, [6, 3, 1], rows=5003)
    loader = getattr(both, f"to_{framework}")(64, shuffle=shuffle)
    found = np.concatenate([ids(loader) for _ in range(3)])
    assert len(both) == 5003 and len(found) == 3 * 5003
    for source, (weight, size) in enumerate([(0.6, 9000), (0.3, 47), (0.1, 700)]):
        is_own = found // 10_000 == source
        assert np.abs(np.convolve(is_own, np.ones(300), "valid") / 300 - weight).max() < 0.01
        own = found[is_own]
        laps = own[: len(own) // size * size].reshape(-1, size)
        assert (np.sort(laps) == np.arange(size) + source * 10_000).all()
        assert len(laps) == 1 or (laps[0] != laps[1]).any() == shuffle


@slow
def test_a_mix_over_ranks_and_workers(three):
    from torch.utils.data import DataLoader

    both, counts = shardtool.mix(three, [0.5, 0.3, 0.2], rows=4001), Counter()
    for epoch in range(2):
        for rank in range(3):
            loader = both.to_torch(32, shuffle=True, rank=rank, world_size=3)
            loader.set_epoch(epoch)
            found = ids(DataLoader(pickle.loads(pickle.dumps(loader)), None, num_workers=2))
            assert len(found) == 1333 + (rank < 2)
            counts.update(found.tolist())
        for first, size in [(0, 9000), (10_000, 47), (20_000, 700)]:
            assert np.ptp([counts[first + n] for n in range(size)]) == 1


@slow
def test_a_mix_resumes_on_any_number_of_ranks(three):
    both = shardtool.mix(three, [0.5, 0.3, 0.2], rows=2400)

    def loaders(ranks):
        return [both.to_torch(10, shuffle=True, rank=r, world_size=ranks) for r in range(ranks)]

    whole, before = list(map(ids, loaders(4))), loaders(4)
    seen = [ids(islice(iter(loader), 21)) for loader in before]
    same, fewer = loaders(4)[2], loaders(3)
    for loader in (same, *fewer):
        loader.load_state_dict(before[0].state_dict())
    assert (ids(same) == whole[2][210:]).all()
    assert sorted(np.concatenate([*seen, *map(ids, fewer)])) == sorted(np.concatenate(whole))


def test_what_does_not_mix_is_named(three):
    shardtool.convert({"id": ["x"]}, "text"), shardtool.convert({"id": [1], "y": [1]}, "wide")
    for name, values in {"one": [1, 2], "two": [2, 3]}.items():
        shardtool.convert({"id": values}, name, categorify="id")
    for datasets, weights, message in [
        (["a", "text"], None, "'id' is string in text, and int64 in a"),
        (["a", "wide"], None, "only one of a and wide has 'y'"),
        (["one", "two"], None, "stand for other things"),
        (["a", "b"], [1], "a weight for each"),
        (["a", "b"], [1, -1], "0 or more"),
        (["a", "b"], [1, float("nan")], "0 or more"),
    ]:
        with misused(message):
            shardtool.mix(map(shardtool.open, datasets), weights)
    assert len(shardtool.mix(three)) == 9747


@pytest.mark.slow
@each_format
def test_random_parts_are_disjoint_and_cover_all(format):
    dataset = numbered("out", 0, 10_001, format=format)
    parts = dataset.random_split([0.7, 0.2, 0, 0.1], seed=1)
    assert list(map(len, parts)) == [7001, 2000, 0, 1000]
    assert max(len(pickle.dumps(part)) for part in parts) < 2000
    found = [pickle.loads(pickle.dumps(part)).to_arrow()["id"].to_pylist() for part in parts]
    assert sorted(n for own in found for n in own) == list(range(10_001))
    assert [parts[1][at]["id"] for at in (0, 777, -1)] == [found[1][at] for at in (0, 777, -1)]
    assert [row["id"] for row in parts[3][[900, 5]]] == [found[3][900], found[3][5]]
    other = dataset.random_split([0.7, 0.2, 0, 0.1], seed=2)[1].to_arrow()["id"].to_pylist()
    assert 300 < len(set(other) & set(found[1])) < 500 and len(set(np.diff(other))) > 15
    inner = [part.to_arrow()["id"].to_pylist() for part in parts[1].random_split([1999, 1])]
    assert sorted(inner[0] + inner[1]) == found[1]
    with refused("add up to 1"):
        dataset.random_split([0.5, 0.4])


def test_every_row_may_be_the_one_that_is_held_out():
    dataset = shardtool.open(parquet("in.parquet", mixed(600)))
    held_out = [dataset.random_split([599, 1], seed)[1][0]["id"] for seed in range(90)]
    assert len(set(held_out)) > 70 and {n // 100 for n in held_out} == set(range(6))


@slow
@each_format
@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_random_part_loads(format, framework):
    part = numbered("out", 0, 3000, format=format).random_split([0.4, 0.6])[1]
    options = {"shuffle": True, "shuffle_buffer": "5kB", "world_size": 2}
    found = [ids(getattr(part, f"to_{framework}")(50, rank=rank, **options)) for rank in (0, 1)]
    assert sorted(np.concatenate(found)) == part.to_arrow()["id"].to_pylist()
