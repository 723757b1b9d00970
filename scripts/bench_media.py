"""Resizing photos and loading them, in turn with the peers: python bench_media.py FOLDER [COUNT]

Every side has all cores. Conversions are timed as whole commands, and loaders without imports.
"""

import io
import os
import shutil
import subprocess
import sys
import time
from multiprocessing import Pool
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

CORES = len(os.sched_getaffinity(0))
SHORT, QUALITY, BATCH = 256, 90, 64
FLOORS = {"litdata": 2.5, "pool": 0.8, "webdataset": 1.3}


def make_photos(folder: Path, count: int) -> None:
    """JPEGs of 1024x768, with shapes of many sizes and a little noise, as photos have."""
    random = np.random.default_rng(0)
    layers = [
        np.asarray(Image.fromarray(noise).resize((2048, 1536), Image.Resampling.BICUBIC), "int16")
        for side in (6, 40, 300, 1536)
        for noise in [random.integers(0, 256, (side, side * 4 // 3, 3), "uint8")]
    ]
    whole = Image.fromarray(np.average(layers, 0, [8, 4, 2, 1]).astype("uint8"))
    for number, (x, y) in enumerate(random.integers(0, (1024, 768), (count, 2)).tolist()):
        (own := folder / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
        whole.crop((x, y, x + 1024, y + 768)).save(own / f"{number}.jpg", quality=QUALITY)


def resized(path: Path, drafts: bool = False) -> bytes:
    image = Image.open(path)
    size = tuple(round(side * SHORT / min(image.size)) for side in image.size)
    if drafts:
        image.draft("RGB", size)
    image.convert("RGB").resize(size).save(data := io.BytesIO(), "jpeg", quality=QUALITY)
    return data.getvalue()


def drafted_size(path: Path) -> int:
    return len(resized(path, drafts=True))


def sample_of(path: Path) -> dict:
    return {"image": resized(path), "label": int(path.parent.name[-1])}


def with_pool(photos: Path, output: Path) -> None:
    with Pool(CORES) as pool:
        sum(pool.imap(drafted_size, sorted(photos.glob("*/*.jpg")), 16))


def with_litdata(photos: Path, output: Path) -> None:
    from litdata import optimize

    inputs = sorted(photos.glob("*/*.jpg"))
    optimize(sample_of, inputs, str(output), chunk_bytes="64MB", num_workers=CORES)


def tensors_of(sample: dict) -> tuple:
    import torch

    pixels = np.array(sample["image.jpg"].convert("RGB"))
    return torch.from_numpy(pixels).permute(2, 0, 1), sample["json"]["label"]


def seconds_to_load(tool: str, dataset: Path) -> float:
    import torch
    import webdataset

    import shardtool

    start = time.perf_counter()
    if tool == "ours":
        rows = shardtool.open(dataset, columns=["image", "label"])
        batches = rows.to_torch(BATCH, shuffle=True, decode=True)
    else:
        shards = list(map(str, sorted(dataset.glob("*.tar"))))
        samples = webdataset.WebDataset(shards, shardshuffle=len(shards)).shuffle(1000)
        batches = samples.decode("pil").map(tensors_of).batched(BATCH)
    loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=CORES)
    count = sum(len(batch["image"] if tool == "ours" else batch[0]) for batch in loader)
    assert count == len(shardtool.open(dataset))
    return time.perf_counter() - start


def seconds_to_convert(tool: str, photos: Path, output: Path) -> float:
    shutil.rmtree(output, ignore_errors=True)
    command = [sys.executable, __file__, "--peer", tool, photos, output]
    if tool == "ours":
        command = ["shardtool", "convert", photos, "-o", output, "-f", "webdataset"]
        command += ["--num-shards", "8", "--step", f"image image short={SHORT}"]
        command += ["--max-memory", "512MB"]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main(folder: Path, count: int = 2400) -> None:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    if not (photos := folder / f"photos-{count}").exists():
        make_photos(photos, count)
    times: dict[str, list[float]] = {}
    for tool in ("ours", "pool", "litdata", "ours", "pool", "ours", "pool"):
        times.setdefault(tool, []).append(seconds_to_convert(tool, photos, folder / tool))
    for tool in ("ours", "webdataset") * 3:
        times.setdefault(f"load {tool}", []).append(seconds_to_load(tool, folder / "ours"))
    for peer, floor in FLOORS.items():
        prefix = "load " if peer == "webdataset" else ""
        ours, theirs = (median(times[prefix + name]) for name in ("ours", peer))
        ratio = f"{theirs / ours:.2f}x (floor {floor})"
        print(f"{prefix}{peer}: {theirs:.1f} s, ours {ours:.1f} s: {ratio}")
    for tool in ("ours", "litdata"):
        shutil.rmtree(folder / tool)


if __name__ == "__main__":
    if sys.argv[1] == "--peer":
        {"pool": with_pool, "litdata": with_litdata}[sys.argv[2]](*map(Path, sys.argv[3:]))
    else:
        main(Path(sys.argv[1]).absolute(), *map(int, sys.argv[2:]))
