"""Loading from a real S3 server: the disk cache, and secrets."""

import errno
import multiprocessing
import os
import pickle
import shutil
import stat
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from helpers import each_format, file, misused, refused, tensor

import shardtool
from shardtool._core.storage.s3 import S3

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
ROWS = 300  # of 10 kB each


def upload(url, seed=0, **options):
    noise = np.random.default_rng(seed).integers(0, 256, (ROWS, 10_000), "u1")
    table = {"id": range(ROWS), "noise": [row.tobytes() for row in noise]}
    shardtool.convert(table, url, **{"num_shards": 2, "overwrite": True} | options)
    return table["noise"]


@pytest.fixture
def downloaded(monkeypatch):
    """Gives the bytes of shards that this process and its forks fetched since the last call."""
    real, log = S3.read_range, Path("downloads").absolute()

    def read_range(self, path, start, stop, *more):
        with log.open("a") as lines:
            print(stop - start, file=lines)
        return real(self, path, start, stop, *more)

    def since():
        total = sum(map(int, log.read_text().split()))
        log.write_text("")
        return total

    log.touch()
    monkeypatch.setattr(S3, "read_range", read_range)
    return since


def cached(url, size="1GB"):
    return shardtool.open(url, cache=size, cache_dir="cache")


def noise_of(dataset):
    return dataset.to_arrow()["noise"].to_pylist()


def parts():
    return sorted(Path("cache").glob("*/*/*"))


def used():
    return sum(path.stat().st_size for path in Path("cache").rglob("*") if path.is_file())


@each_format
def test_workers_and_ranks_fetch_each_part_once(bucket, downloaded, format):
    from torch.utils.data import DataLoader

    noise = upload(bucket / "d", format=format)
    stored = sum(len(data) for name, data in bucket.files("d").items() if name[0] != ".")
    downloaded()
    for epoch in range(2):
        loaders = [
            cached(bucket / "d").to_torch(16, shuffle=True, rank=rank, world_size=2)
            for rank in (0, 1)
        ]
        for loader in loaders:
            loader.set_epoch(epoch)
        steps = zip(*(DataLoader(loader, None, num_workers=2) for loader in loaders), strict=True)
        found = {
            number: data
            for step in steps
            for batch in step
            for number, data in zip(batch["id"].tolist(), batch["noise"], strict=True)
        }
        assert found == dict(enumerate(noise))
        assert downloaded() == (0 if epoch else stored)
    modes = {
        stat.S_IMODE(path.stat().st_mode) for path in [Path("cache"), *Path("cache").rglob("*")]
    }
    assert modes == {0o700, 0o600}


def test_a_small_cache_stays_small_and_helps(bucket, downloaded):
    noise, dataset = upload(bucket / "d", format="tfrecord"), cached(bucket / "d", "2MB")
    downloaded()
    for epoch in range(3):
        assert noise_of(dataset) == noise and 1e6 < used() <= 2e6
        assert downloaded() < (3.2e6 - used() if epoch else 3.2e6)
    other = upload(bucket / "other", 1, format="tfrecord")
    file("cache/mine.txt", "not the cache's")
    for epoch in range(2):
        assert noise_of(cached(bucket / "other", "2MB")) == other and used() <= 2e6
        assert (downloaded() < 2.1e6) == bool(epoch)
    cached(bucket / "other", "100kB")
    assert used() < 1e5 and Path("cache/mine.txt").exists()


@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_damage_costs_only_a_download(bucket, downloaded, format):
    noise, dataset = upload(bucket / "d", format=format), cached(bucket / "d")
    noise_of(dataset)
    first, second, third, _ = parts()
    flipped = bytearray(second.read_bytes())
    flipped[len(flipped) // 2] ^= 1
    shutil.copy(third, first), second.write_bytes(flipped), os.truncate(third, 1000)
    next(Path("cache").glob("*/total")).write_text("nonsense")
    downloaded()
    assert noise_of(dataset) == noise and downloaded()
    assert noise_of(dataset) == noise and not downloaded()
    shutil.rmtree("cache")
    assert noise_of(dataset) == noise


def test_a_full_disk_and_a_kill(bucket, downloaded, monkeypatch):
    noise, real = upload(bucket / "d", format="tfrecord"), os.writev

    def fill(file, buffers):
        real(file, [buffers[0][:1000]])
        raise OSError(errno.ENOSPC, "No space left on device")

    def die_while_writing():
        os.writev = lambda file, buffers: os._exit(real(file, [buffers[0][:5000]]) > 0)
        noise_of(cached(bucket / "d"))

    victim = multiprocessing.get_context("fork").Process(target=die_while_writing)
    victim.start(), victim.join()
    assert victim.exitcode == 1 and parts()
    with monkeypatch.context() as patch:
        patch.setattr(os, "writev", fill)
        assert noise_of(cached(bucket / "d")) == noise
    assert noise_of(cached(bucket / "d")) == noise and downloaded()
    assert noise_of(cached(bucket / "d")) == noise and not downloaded()


def test_a_replaced_dataset_is_never_read_from_the_cache(bucket):
    for seed in range(2):
        noise = upload(bucket / "d", seed, format="webdataset")
        assert noise_of(cached(bucket / "d")) == noise


def test_other_files_are_kept_too(bucket, downloaded):
    for first in (1, 2):
        url = bucket.put("a.csv", f"n\n{first}\n" + "5\n" * 100_000)
        assert cached(url)[0] == {"n": first} and downloaded() >= 200_000
    assert cached(url)[0] == {"n": 2} and downloaded() < 100_000


def test_wrong_settings():
    shardtool.convert({"x": tensor(np.ones((1, 2)))}, "out")
    assert len(cached("out")) == 1 and not os.path.exists("cache")
    for options in ({"cache_dir": "cache"}, {"cache": True}, {"cache": "much"}):
        with misused("cache"):
            shardtool.open("out", **options)


@each_format
def test_an_overwrite_is_not_called_damage(bucket, format):
    shardtool.convert({"id": range(100)}, bucket / "d", format=format)
    datasets = shardtool.open(bucket / "d"), cached(bucket / "d")
    shardtool.convert({"id": range(1, 101)}, bucket / "d", format=format, overwrite=True)
    for dataset in datasets:
        with refused("it was overwritten"):
            list(dataset.to_torch(8, shuffle=True))


def test_only_a_loaders_workers_get_its_secrets(bucket, monkeypatch):
    from torch.utils.data import DataLoader

    shardtool.convert({"id": range(10)}, bucket / "d")
    endpoint = {"endpoint_url": bucket.server.url, "aws_access_key_id": "testkey"}
    options = {"client_kwargs": endpoint | {"aws_secret_access_key": "testsecret"}}
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    dataset = shardtool.open(bucket / "d", storage_options=options)
    loader = deepcopy(dataset).to_torch(10)
    saved = pickle.dumps([dataset, loader, shardtool.mix(dataset.random_split([5, 5]))])
    assert b"testsecret" not in saved and b"testkey" not in saved
    assert len(pickle.loads(saved)[0]) == 10  # The environment has the keys too.
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    (batch,) = DataLoader(loader, None, num_workers=1, multiprocessing_context="spawn")
    assert batch["id"].tolist() == list(range(10))
