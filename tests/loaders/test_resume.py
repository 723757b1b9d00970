"""After load_state_dict, the batches are the very ones that would have followed."""

import json
import pickle
import random
import subprocess
import sys
from itertools import islice

import pytest
from helpers import FORMATS, each_format, file, misused, mixed, parquet

import shardtool
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This DataLoader will create")]
SHUFFLED = {"shuffle": True, "shuffle_buffer": "20kB", "seed": 3}


def opened(rows=3001, format="parquet"):
    groups = {"row_group_size": 170} if format == "parquet" else {}
    shardtool.convert(mixed(rows), "out", format=format, num_shards=4, **groups)
    return shardtool.open("out", columns="id,word")


def ids(batches):
    return [batch["id"].numpy().tolist() for batch in batches]


def flat(batches):
    return [number for batch in batches for number in batch]


def saved(loader):
    text = json.dumps(loader.state_dict())
    assert len(text) < 2000
    return json.loads(text)


@each_format
@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "world_size": 2}])
@pytest.mark.parametrize("sets_epoch", [True, False])
def test_from_any_batch_of_any_epoch(format, ranks, sets_epoch):
    dataset = opened(1001, format)

    def run(loader, first_epoch):
        for epoch in range(first_epoch, 3):
            if sets_epoch:
                loader.set_epoch(epoch)
            for batch in loader:
                yield batch["id"].tolist(), (epoch, saved(loader))
            yield None, (epoch + 1, saved(loader))

    batches, states = zip(*run(dataset.to_torch(128, **SHUFFLED, **ranks), 0), strict=True)
    for number, (epoch, state) in enumerate(states):
        loader = dataset.to_torch(128, **SHUFFLED, **ranks)
        loader.load_state_dict(state)
        assert saved(loader) == state
        assert tuple(batch for batch, _ in run(loader, epoch)) == batches[number + 1 :]


@pytest.mark.parametrize("source", [*FORMATS, "csv", "one large group"])
def test_in_a_new_process_with_other_memory(source, monkeypatch):
    if source == "csv":
        path = file("in.csv", "id,word\n" + "".join(f"{n},w{n}\n" for n in range(3001)))
    else:
        path = "out" if source in FORMATS and opened(format=source) else parquet("a", mixed(3001))
    monkeypatch.setattr(Context, "batch_bytes", 1000)
    loader = shardtool.open(path, columns="id,word").to_torch(50, **SHUFFLED)
    loader.set_epoch(2)
    batches = iter(loader)
    list(islice(batches, 23))
    code = f"""if True:
        import shardtool
        dataset = shardtool.open({path!r}, columns="id,word", max_memory="250MB")
        loader = dataset.to_torch(50, **{SHUFFLED})
        loader.load_state_dict({saved(loader)})
        print([batch["id"].tolist() for batch in loader])
    """
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == ids(batches)


def test_resuming_reads_about_one_buffer(monkeypatch):
    shardtool.convert(mixed(40_000), "out", format="tfrecord", compression="none", num_shards=100)
    loader = shardtool.open("out").to_torch(100, shuffle=True, shuffle_buffer="150kB")
    list(islice(iter(loader), 300))
    loader.load_state_dict(saved(loader))
    sizes, real = [], Place.read_range
    monkeypatch.setattr(Place, "read_range", lambda p, a, b: sizes.append(b - a) or real(p, a, b))
    next(iter(loader))
    assert 0 < sum(sizes) < 3 * 150_000  # of more than 2 MB that came before


@pytest.mark.parametrize("seed", range(25))
def test_on_other_numbers_of_ranks(seed):
    draw, dataset = random.Random(seed), opened(1003)
    options = {"shuffle": draw.random() < 0.8, "shuffle_buffer": "9kB", "every_row": seed % 5 == 0}
    size, history = draw.choice([1, 2, 16, 50]), [4, 3, *draw.sample(range(1, 7), seed % 3)]
    options["shuffle"] |= size == 1
    seen, state = [], None
    for stage, ranks in enumerate(history, 1):
        loaders = [
            dataset.to_torch(size, rank=r, world_size=ranks, **options) for r in range(ranks)
        ]
        for loader in loaders:
            loader.load_state_dict(state) if state else loader.set_epoch(1)
        steps = None if stage == len(history) else draw.randrange(200 // ranks // size + 1)
        by_rank = [ids(islice(iter(loader), steps)) for loader in loaders]
        assert len(set(map(len, by_rank))) == 1 or options["every_row"]
        seen, state = seen + flat(flat(by_rank)), saved(draw.choice(loaders))
    assert len(seen) == len(set(seen))
    assert 1003 - len(seen) <= (0 if options["every_row"] else sum(history) - len(history))


def stateful(dataset, size=50, lasts=False, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = dataset.to_torch(size, **SHUFFLED, **options)
    outer = {"batch_size": None if size else 50, "num_workers": 2, "persistent_workers": lasts}
    return loader, StatefulDataLoader(loader, **outer)


@pytest.mark.parametrize("size, lasts, sets_epoch", [(50, 0, 1), (50, 1, 0), (None, 1, 1)])
def test_under_torchdata_with_workers(size, lasts, sets_epoch):
    dataset = opened(230)

    def run(first_epoch, state):
        loader, batches = stateful(dataset, size, bool(lasts))
        batches.load_state_dict(state)
        for epoch in range(first_epoch, 3):
            if sets_epoch:
                loader.set_epoch(epoch)
            for batch in batches:
                yield batch["id"].tolist(), (epoch, pickle.dumps(batches.state_dict()))
            yield None, (epoch + 1, pickle.dumps(batches.state_dict()))

    batches, states = zip(*run(0, {}), strict=True)
    assert sorted(flat(batches[6:11])) == list(range(230))
    for number, (epoch, state) in list(enumerate(states))[5:12]:
        assert tuple(b for b, _ in run(epoch, pickle.loads(state))) == batches[number + 1 :]


def test_on_fewer_ranks_with_workers():
    dataset, seen = opened(), []
    for rank in range(4):
        batches = stateful(dataset, rank=rank, world_size=4)[1]
        seen += flat(ids(islice(batches, 5)))
    state, counts = batches.state_dict(), set()
    for rank in range(3):
        batches = stateful(dataset, rank=rank, world_size=3)[1]
        batches.load_state_dict(pickle.loads(pickle.dumps(state)))
        counts.add(len(rest := ids(batches)))
        seen += flat(rest)
    assert len(counts) == 1 and len(seen) == len(set(seen)) > 3001 - 7


def test_a_state_that_does_not_fit_is_refused():
    from torch.utils.data import DataLoader

    dataset = opened()
    loader = dataset.to_torch(50, **SHUFFLED)
    next(iter(loader))
    state = saved(loader)
    for other, message in [
        (dataset.to_torch(51, **SHUFFLED), "batch_size=50, and this loader has batch_size=51"),
        (dataset.to_torch(50, **SHUFFLED | {"seed": 4}), "seed=3"),
        (dataset.to_torch(50, shuffle=True, seed=3), "shuffle_buffer=20000"),
        (dataset.random_split([1, 0])[0].to_torch(50, **SHUFFLED), "another dataset"),
        (shardtool.open("out").to_torch(50, **SHUFFLED), "choice of columns"),
    ]:
        with misused(message):
            other.load_state_dict(state)
    with misused("not a state"):
        loader.load_state_dict({"epoch": 1})
    list(DataLoader(loader, batch_size=None, num_workers=2))
    with misused("StatefulDataLoader"):
        loader.state_dict()
    loader.load_state_dict(state)
    with misused("StatefulDataLoader"):
        list(DataLoader(loader, batch_size=None, num_workers=1))


@each_format
@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "world_size": 2, "epoch": 0}])
def test_tensorflow_starts_at_an_epoch_and_a_batch(format, ranks):
    dataset = opened(format=format)
    whole = dataset.to_tensorflow(100, **SHUFFLED, **ranks)
    epochs = [ids(whole) for _ in range(3)]
    resumed = dataset.to_tensorflow(100, **SHUFFLED, **ranks | {"epoch": 1}, skip_batches=7)
    assert [ids(resumed), ids(resumed)] == [epochs[1][7:], epochs[2]]
    assert not ranks or set(flat(epochs[0])) != set(flat(epochs[1]))


def test_keras_cannot_cut_later_epochs_short():
    import keras

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    rest = opened(500).to_tensorflow(100, epoch=0, skip_batches=3)
    pairs = rest.map(lambda batch: (batch["id"][:, None], batch["id"]))
    with pytest.raises(Exception, match="Fit that epoch alone"):
        model.fit(pairs, epochs=2, verbose=0, shuffle=False)
