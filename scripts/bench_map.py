"""The step `map` beside its peers, with all sides on all cores. Each run is a whole process.

python bench_map.py [--scale 1.0] [--runs 1]
    It prints how many times as fast as each peer shardtool is, and fails below a floor.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
SLOW_SECONDS = 10  # Each core computes for so long.

FUNCTIONS = """\
import time

def slow(row):
    # It spends 5 ms of its own processor time, which no waiting can overlap.
    end = time.thread_time() + 0.005
    while time.thread_time() < end:
        pass
    return {"twice": 2 * row["n"]}

def clean(row):
    return {"text": " ".join(row["text"].lower().replace(",", "").split())}
"""
POOL = """\
import multiprocessing, sys
import pyarrow.parquet as pq
from functions import slow
rows = pq.ParquetFile("numbers.parquet").read().to_pylist()
with multiprocessing.Pool(int(sys.argv[1])) as pool:
    assert len(pool.map(slow, rows)) == len(rows)
"""
HUGGING_FACE = """\
import sys
import datasets
from functions import clean
datasets.disable_progress_bars()
rows = datasets.Dataset.from_csv("reviews.csv", cache_dir=sys.argv[2] + "/cache")
rows.map(clean, num_proc=int(sys.argv[1])).to_parquet(sys.argv[2] + "/part.parquet")
"""
# Each has its name, its input, its function, the peer's name and program, and the floor.
CASES = [
    ("5 ms a row", "numbers.parquet", "slow", "multiprocessing.Pool", POOL, 0.85),
    ("reviews, a text cleaner", "reviews.csv", "clean", "Hugging Face", HUGGING_FACE, 2.0),
]


def make_inputs(folder: Path, scale: float) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    import workloads

    (folder / "functions.py").write_text(FUNCTIONS)
    rows = int(scale * CORES * SLOW_SECONDS / 0.005)
    pq.write_table(pa.table({"n": np.arange(rows)}), folder / "numbers.parquet")
    workloads.reviews(folder / "reviews.csv", scale, np.random.default_rng(0))


def timed(command: list[str], folder: Path) -> tuple[float, list[str]]:
    """Its seconds, and the texts that it wrote, if any. The output's folder is its last word."""
    import pyarrow.parquet as pq

    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "home")}
    with tempfile.TemporaryDirectory(dir=folder) as out:
        began = time.perf_counter()
        subprocess.run([*command, out], cwd=folder, env=environment, check=True)
        seconds = time.perf_counter() - began
        tables = [pq.read_table(path) for path in sorted(Path(out).glob("*.parquet"))]
    texts = [table["text"].to_pylist() for table in tables if "text" in table.schema.names]
    return seconds, [text for each in texts for text in each]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--runs", type=int, default=1, help="the fastest counts")
    options, is_met = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as name:
        make_inputs(folder := Path(name), options.scale)
        for title, source, function, peer, program, floor in CASES:
            step = f"map functions.py:{function}"
            ours = ["-m", "shardtool", "convert", source, "-q", "-f", "parquet", "--step", step]
            commands = [sys.executable, *ours, "-o"], [sys.executable, "-c", program, str(CORES)]
            (own, written), (other, expected) = (
                min(timed(command, folder) for _ in range(options.runs)) for command in commands
            )
            if written != expected:
                raise SystemExit(f"{title}: shardtool and {peer} wrote different texts.")
            is_met &= other / own >= floor
            print(
                f"{title}, {CORES} cores: shardtool {own:.2f} s, {peer} {other:.2f} s: "
                f"{other / own:.2f}x (floor {floor}x)"
            )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
