"""Reading and compressing alone: python limit.py INPUT UNCOMPRESSED_OUTPUT

The input is decoded by its stock reader and dropped. An output that was encoded beforehand is
compressed with the default codec, and dropped. Two threads share that work.
"""

import mmap
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

BLOCK = 4_000_000


def read(path: Path) -> None:
    if path.suffix == ".parquet":
        import pyarrow.parquet as pq

        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
        rows = file.metadata.num_rows * BLOCK // path.stat().st_size + 1
        deque(file.iter_batches(rows, use_threads=False), 0)
    elif path.suffix == ".csv":
        import pyarrow.csv as arrow_csv

        deque(arrow_csv.open_csv(path, arrow_csv.ReadOptions(use_threads=False)), 0)
    elif path.suffix == ".h5":
        import h5py

        with h5py.File(path) as file:
            for dataset in file.values():
                rows = BLOCK * len(dataset) // dataset.nbytes + 1
                deque((dataset[at : at + rows] for at in range(0, len(dataset), rows)), 0)
    else:
        path.read_bytes().count(b"\n")


def main(source: Path, encoded: Path) -> None:
    from isal import isal_zlib

    with encoded.open("rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def compress(at: int) -> int:
        block = data[at : at + BLOCK]
        is_parquet = encoded.suffix == ".parquet"
        return len(pa.compress(block, "zstd") if is_parquet else isal_zlib.compress(block, 1))

    with ThreadPoolExecutor(2) as pool:
        reading = pool.submit(read, source)
        deque(pool.map(compress, range(0, len(data), BLOCK)), 0)
        reading.result()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
