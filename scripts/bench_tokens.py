"""Shuffled rows of 1,024 tokens, in batches of 64. Run it as `bench_loaders.py tokens`.

Each side has a process of its own. It makes one epoch to warm up, and then timed ones, with no
workers and with one for each core. Its figure is the median of the better way. The S3 server is
MinIO where SHARDTOOL_TEST_MINIO names it.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from latency import delayed
from s3_server import Bucket, S3Server, stay_on_loopback

LENGTH, BATCH, VOCABULARY, EPOCHS, LATENCY = 1024, 64, 50_000, 7, 0.03
ENOUGH_SECONDS = 6  # A slow side makes fewer epochs.
# For each row of the table: our side, the other side, and the least ratio of their speeds.
COMPARED = {
    "From disk, beside LitData": ("disk", "litdata", 1.5),
    "From disk, beside Hugging Face datasets": ("disk", "huggingface", 3),
    "A later epoch from S3, beside ours from disk": ("cached", "disk", 0.9),
}


def write(folder: Path, rows: int) -> int:
    """Each tool's own format, with its defaults. Returns the sum of the rows' first tokens."""
    import datasets
    import torch
    from litdata.streaming import Cache, TokensLoader

    import shardtool

    chances = 1 / np.arange(1, VOCABULARY + 1)  # Words follow Zipf's law.
    random = np.random.default_rng(0)
    common = random.choice(VOCABULARY, 1 << 22, p=chances / chances.sum())
    ids = random.permutation(VOCABULARY).astype("int32")[common]
    tokens = ids[random.integers(0, len(ids), (rows, LENGTH), "int32")]
    shardtool.convert({"tokens": tokens}, folder / "ours")
    features = datasets.Features(tokens=datasets.List(datasets.Value("int32"), LENGTH))
    datasets.disable_progress_bars()
    datasets.Dataset.from_dict({"tokens": tokens}, features).save_to_disk(folder / "huggingface")
    (folder / "litdata").mkdir()
    chunks = Cache(str(folder / "litdata"), chunk_size=LENGTH * 16_000, item_loader=TokensLoader())
    for number, row in enumerate(tokens):
        chunks[number] = torch.from_numpy(row)
    chunks.done()
    chunks.merge()
    return int(tokens[:, 0].sum())


def loader_of(side: str, where: str, workers: int) -> Iterable[Any]:
    from torch.utils.data import DataLoader

    how = {"num_workers": workers, "persistent_workers": workers > 0}
    if side == "litdata":
        from litdata import StreamingDataLoader, StreamingDataset, TokensLoader

        rows = StreamingDataset(where, item_loader=TokensLoader(LENGTH), shuffle=True)
        return StreamingDataLoader(rows, batch_size=BATCH, **how)
    if side == "huggingface":
        import datasets

        rows = datasets.load_from_disk(where).with_format("torch")
        return DataLoader(rows, BATCH, shuffle=True, **how)
    import shardtool

    cache = {"cache": "2GB", "cache_dir": "cache"} if side == "cached" else {}
    return DataLoader(shardtool.open(where, **cache).to_torch(BATCH, shuffle=True), None, **how)


def measure(side: str, where: str, expected: int) -> dict[int, float]:
    """Seconds for an epoch, by the number of workers."""
    found = {}
    for workers in (0, len(os.sched_getaffinity(0))):
        loader, seconds = loader_of(side, where, workers), []
        while len(seconds) < 2 or (len(seconds) <= EPOCHS and sum(seconds) < ENOUGH_SECONDS):
            start, total = time.perf_counter(), 0
            for batch in loader:
                total += int((batch["tokens"] if isinstance(batch, dict) else batch)[:, 0].sum())
            seconds.append(time.perf_counter() - start)
            if total != expected:
                sys.exit(f"{side} delivered other rows than were written")
        found[workers] = median(seconds[1:])
        del loader
    return found


def report(rows: int = 60_000) -> None:
    stay_on_loopback()
    os.environ.update(HF_HUB_OFFLINE="1", LITDATA_DISABLE_VERSION_CHECK="1")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        expected = write(folder, rows)

        def side(name: str, where: object, **environment: str) -> float:
            command = [sys.executable, Path(__file__).absolute(), name, str(where), str(expected)]
            printed = subprocess.check_output(command, cwd=folder, env=os.environ | environment)
            found = json.loads(printed.splitlines()[-1])
            ways = ", ".join(f"{seconds:.2f} s with {n} workers" for n, seconds in found.items())
            print(f"{name}: {ways}", file=sys.stderr)
            return min(found.values())

        seconds = {name: side(name, folder / name) for name in ("litdata", "huggingface")}
        seconds["disk"] = side("disk", folder / "ours")
        (folder / "minio").mkdir()
        server = S3Server(folder / "minio")
        try:
            bucket = Bucket(server)
            for path in (folder / "ours").iterdir():
                bucket.client.upload_file(path, bucket.name, f"ours/{path.name}")
            with delayed(server.url, LATENCY) as slow:
                seconds["cached"] = side("cached", bucket / "ours", AWS_ENDPOINT_URL=slow)
        finally:
            server.stop()
    print("| Job | Seconds | The other's | Ratio | Floor |\n|---|--:|--:|--:|--:|")
    for job, (ours, other, floor) in COMPARED.items():
        ratio = seconds[other] / seconds[ours]
        print(f"| {job} | {seconds[ours]:.2f} | {seconds[other]:.2f} | {ratio:.2f}x | {floor}x |")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
