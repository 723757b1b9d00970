"""Times `join` beside DuckDB, and `dedupe near=` beside datatrove, with all sides on all cores.

    python scripts/bench_joins.py build/bench-joins --peers PYTHON [--scale 0.1]

PYTHON needs duckdb, datatrove, pyarrow, regex, spacy, tokenizers and xxhash<4. datatrove would
take many minutes for all the documents, so by default both sides are compared on a tenth of them.
"""

import argparse
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

CORES = len(os.sched_getaffinity(0))
MEMORY = "512MB"
ITEMS = {"250,000 items": 250_000, "10 million items": 10_000_000}
DOCUMENTS, WORDS = 200_000, 200
COPIES = 0.1  # This share of the documents repeats another, with one word changed.


def make_join(folder: Path, items: int, scale: float) -> None:
    """The events are the main benchmark's. For the larger table, their items are drawn evenly."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    import workloads

    rng, path = np.random.default_rng(0), folder / "events.parquet"
    workloads.events(path, scale, rng)
    if items > min(ITEMS.values()):
        items, events = int(items * scale), pq.read_table(path)
        ids = pa.array(rng.integers(0, items, len(events)))
        pq.write_table(events.set_column(1, "item_id", ids), path)
    columns = {
        "item_id": rng.permutation(items),
        "brand": pa.array([f"brand{n}" for n in range(1000)]).take(rng.integers(0, 1000, items)),
        "weight": rng.lognormal(0, 1, items).round(3),
    }
    pq.write_table(pa.table(columns), folder / "items.parquet")


def make_documents(folder: Path, count: int) -> None:
    """A file for each core, as datatrove gives each task whole files."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    rng, letters = np.random.default_rng(0), list("abcdefghijklmnopqrstuvwxyz")
    words = pa.array(["".join(rng.choice(letters, rng.integers(2, 11))) for _ in range(30_000)])
    picks = (rng.zipf(1.2, (count, WORDS)) - 1) % len(words)
    rows = rng.permutation(count)
    copies, originals = np.split(rows[: 2 * int(count * COPIES)], 2)
    picks[copies] = picks[originals]
    picks[copies, rng.integers(0, WORDS, len(copies))] = len(words) - 1
    for number, own in enumerate(np.array_split(picks, CORES)):
        lists = pa.ListArray.from_arrays(np.arange(len(own) + 1) * WORDS, words.take(own.ravel()))
        table = pa.table({"text": pc.binary_join(lists, " ")})
        pq.write_table(table, folder / f"{number}.parquet", row_group_size=10_000)


def duckdb_join(source: Path, output: Path) -> None:
    """It has all the memory that it wants."""
    import duckdb

    query = """
        SELECT e.* EXCLUDE file_row_number, i.* EXCLUDE item_id
        FROM read_parquet($events, file_row_number = true) e LEFT JOIN read_parquet($items) i
        USING (item_id) ORDER BY e.file_row_number
    """
    paths = {name: str(source / f"{name}.parquet") for name in ("events", "items")}
    output.mkdir()
    os.chdir(output)
    duckdb.execute(f"COPY ({query}) TO 'part.parquet' (COMPRESSION zstd)", paths)


def datatrove_minhash(source: Path, output: Path) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import ParquetReader
    from datatrove.pipeline.writers import ParquetWriter

    signatures, buckets, removed, logs = (str(output / name) for name in "sbrl")
    writer = ParquetWriter(str(output), compression="zstd")
    stages = [
        ([ParquetReader(str(source)), minhash.MinhashDedupSignature(signatures)], CORES),
        ([minhash.MinhashDedupBuckets(signatures, buckets)], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(buckets, removed)], 1),
        ([ParquetReader(str(source)), minhash.MinhashDedupFilter(removed), writer], CORES),
    ]
    for number, (stage, tasks) in enumerate(stages):
        executor = LocalPipelineExecutor(
            stage, tasks, min(tasks, CORES), f"{logs}/{number}", start_method="fork"
        )
        executor.run()


PEERS = {"DuckDB": duckdb_join, "datatrove": datatrove_minhash}


class Timed(NamedTuple):
    seconds: float  # This is the quickest run.
    peak: int
    rows: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak / 1e6:.0f} MB, {self.rows:,} rows written"


def timed(command: list, output: Path, runs: int) -> Timed:
    import pyarrow.parquet as pq
    from measure import measure

    found = []
    for _ in range(runs):
        shutil.rmtree(output, ignore_errors=True)
        found.append(measure([*command, output]))
        if found[-1].status:
            sys.exit(found[-1].messages)
    rows = sum(pq.read_metadata(path).num_rows for path in output.glob("*.parquet"))
    shutil.rmtree(output)
    return Timed(min(each.seconds for each in found), max(each.peak for each in found), rows)


def made(folder: Path, make, *arguments) -> Path:
    if not folder.exists():
        partial = folder.with_name(f".{folder.name}")
        partial.mkdir(parents=True, exist_ok=True)
        make(partial, *arguments)
        partial.rename(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dir", type=Path, help="for the inputs, which are kept, and the outputs")
    parser.add_argument("--peers", required=True, metavar="PYTHON")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--datatrove-share", type=float, default=0.1, metavar="FRACTION")
    parser.add_argument("--runs", type=int, default=2, help="of each side but datatrove")
    parser.add_argument("--only", default="", metavar="REGEX")
    args = parser.parse_args()
    folder, output = args.dir.resolve() / f"scale-{args.scale:g}", args.dir.resolve() / "out"

    def ours(source: Path, step: str) -> Timed:
        command = [sys.executable, "-m", "shardtool", "convert", source, "--step", step]
        return timed([*command, "--max-memory", MEMORY, "-o"], output, args.runs)

    def compare(job: str, floor: int, own: Timed, peer: str, source: Path, runs: int) -> None:
        other = timed([args.peers, __file__, peer, source], output, runs)
        print(f"{job}: {other.seconds / own.seconds:.2f}x {peer} (floor {floor}x)")
        print(f"  shardtool: {own}\n  {peer}: {other}", flush=True)

    for name, items in ITEMS.items():
        if re.search(args.only, job := f"events joined with {name}"):
            source = made(folder / f"join-{items}", make_join, items, args.scale)
            own = ours(source / "events.parquet", f"join '{source / 'items.parquet'}' on=item_id")
            compare(job, 1, own, "DuckDB", source, args.runs)
    if re.search(args.only, job := "near duplicates"):
        count, step = int(DOCUMENTS * args.scale), "dedupe text near=0.8"
        fewer = int(count * args.datatrove_share)
        every, part = (made(folder / f"documents-{n}", make_documents, n) for n in (count, fewer))
        compare(f"{job} among {fewer:,} documents", 5, ours(part, step), "datatrove", part, 1)
        if fewer < count:
            print(f"  shardtool, on all {count:,}: {ours(every, step)}")


if __name__ == "__main__":
    if len(sys.argv) == 4 and sys.argv[1] in PEERS:
        PEERS[sys.argv[1]](*map(Path, sys.argv[2:]))
    else:
        main()
