"""The Ray driver's peak memory and tasks in flight, over many tiny files and shards.

python bench_driver.py csv 100000 200
"""

import argparse
import io
import os
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

from offline_ray import ray_environment

from shardtool._core.runtime.process import set_heaps, tune_process


def tiny_file(format: str) -> bytes:
    if format == "csv":
        return b"id,word\n1,a\n2,b\n"
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"id": [1, 2], "word": ["a", "b"]}), data := io.BytesIO())
    return data.getvalue()


def measure(folder: Path, format: str, files: int, shards: int, max_memory: str) -> None:
    import shardtool
    from shardtool._pipeline.engines.ray import RayEngine

    data = tiny_file(format)
    for number in range(files):
        path = folder / "in" / str(number // 1000) / f"file-{number}.{format}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    in_flight, start_task = [], RayEngine._start

    def counting(engine: RayEngine, *arguments: Any) -> int:
        in_flight.append(len(engine._in_flight) + 1)
        return start_task(engine, *arguments)

    RayEngine._start = counting
    start = time.perf_counter()
    options = {"format": "tfrecord", "num_shards": shards, "max_memory": max_memory}
    manifest = shardtool.convert(folder / "in", folder / "out", engine="ray", **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"{manifest['rows']:,} rows in {time.perf_counter() - start:.0f} s; driver's peak "
        f"{peak / 1e6:.0f} MB; {len(in_flight):,} tasks, at most {max(in_flight)} in flight"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=["csv", "parquet"])
    parser.add_argument("files", type=int)
    parser.add_argument("shards", type=int)
    parser.add_argument("--max-memory", default="512MB")
    arguments = parser.parse_args()
    tune_process()
    set_heaps(False)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("RAY_ADDRESS", None)
        os.environ.update(ray_environment(Path(folder)))
        measure(Path(folder), **vars(arguments))


if __name__ == "__main__":
    main()
