"""Loaders, timed without their imports and set-up.

python bench_loaders.py FRAMEWORK TOOL DATASET
    One epoch over converted clicks. Every tool delivers all 40 columns in batches of 256.
python bench_loaders.py tokens [ROWS]
    Shuffled rows of tokens beside LitData and Hugging Face, and from S3 with the cache.
"""

import json
import os
import random
import sys
import time
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any

BATCH = 256
INTEGERS = ["label", *(f"i{n}" for n in range(1, 14))]
TEXTS = [f"c{n}" for n in range(1, 27)]


def tuned_tf_data(shards: list[str]) -> Iterable[Any]:
    """The fastest of five that were tried. `num_parallel_reads` halves its speed on two cores."""
    import tensorflow as tf

    spec = {name: tf.io.FixedLenFeature([], tf.int64, 0) for name in INTEGERS}
    spec |= {name: tf.io.FixedLenFeature([], tf.string, "") for name in TEXTS}
    auto = tf.data.AUTOTUNE
    records = tf.data.TFRecordDataset(shards, "GZIP", buffer_size=8 << 20)
    parsed = records.batch(32 * BATCH).map(lambda batch: tf.io.parse_example(batch, spec), auto)
    return parsed.rebatch(BATCH).prefetch(auto)


def tfrecord_package(shards: list[str]) -> Iterable[Any]:
    import torch
    from tfrecord.torch.dataset import TFRecordDataset

    def filled(row: dict[str, Any]) -> dict[str, Any]:
        integers = {name: int(row[name][0]) if name in row else 0 for name in INTEGERS}
        return integers | {name: row.get(name, b"") for name in TEXTS}

    parts = [TFRecordDataset(s, None, transform=filled, compression_type="gzip") for s in shards]
    return chain.from_iterable(torch.utils.data.DataLoader(part, BATCH) for part in parts)


def webdataset_package(shards: list[str]) -> Iterable[Any]:
    import torch
    import webdataset

    def filled(sample: dict[str, Any]) -> dict[str, Any]:
        row = json.loads(sample["json"])
        return {name: row[name] or 0 for name in INTEGERS} | {
            name: row[name] or "" for name in TEXTS
        }

    return torch.utils.data.DataLoader(
        webdataset.WebDataset(shards, shardshuffle=False).map(filled), BATCH
    )


def ours(framework: str, folder: Path) -> Iterable[Any]:
    import shardtool

    if framework == "tensorflow":
        return shardtool.open(folder).to_tensorflow(BATCH)
    import torch

    return torch.utils.data.DataLoader(shardtool.open(folder).to_torch(BATCH), batch_size=None)


def random_access(folder: Path) -> dict[str, float]:
    import shardtool

    dataset, times = shardtool.open(folder), []
    for index in random.Random(0).sample(range(len(dataset)), 200):
        start = time.perf_counter()
        dataset[index]
        times.append(1000 * (time.perf_counter() - start))
    return {"seconds": sum(times) / 1000, "median_ms": median(times), "slowest_ms": max(times)}


def shuffled(url: str) -> dict[str, float]:
    import torch  # noqa: F401 - not to be timed

    import shardtool

    start = time.perf_counter()
    dataset = shardtool.open(url)
    rows = sum(len(batch["label"]) for batch in dataset.to_torch(BATCH, shuffle=True))
    if rows != len(dataset):
        sys.exit(f"{url} delivered {rows:,} rows")
    return {"seconds": time.perf_counter() - start}


def main(framework: str, tool: str, dataset: str) -> dict[str, float]:
    if framework == "shuffled":
        return shuffled(dataset)
    folder = Path(dataset)
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if framework == "index":
        return random_access(folder)
    shards = sorted(map(str, folder.glob("part-*")))
    peers = {
        "tf.data": tuned_tf_data,
        "tfrecord": tfrecord_package,
        "webdataset": webdataset_package,
    }
    listed = json.loads((folder / ".manifest.json").read_text())
    # These two would take minutes over all shards, at a steady rate.
    count = 1 if tool in ("tfrecord", "webdataset") else len(shards)
    batches = ours(framework, folder) if tool == "shardtool" else peers[tool](shards[:count])
    start = time.perf_counter()
    rows = sum(batch["label"].shape[0] for batch in batches)
    rate = rows / (time.perf_counter() - start)
    if rows != sum(shard["rows"] for shard in listed["shards"][:count]):
        sys.exit(f"{tool} delivered {rows:,} rows")
    return {"seconds": listed["rows"] / rate, "rows_per_second": rate}


if __name__ == "__main__":
    if sys.argv[1] == "tokens":
        import bench_tokens

        bench_tokens.report(*map(int, sys.argv[2:]))
    else:
        print(json.dumps(main(*sys.argv[1:])))
