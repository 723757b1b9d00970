"""Run shardtool and its peers on the workloads, and check that each wrote every row.

Results gather in FOLDER/results.json, from which bench_report.py makes the tables and the chart.
"""

import argparse
import json
import re
import shutil
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
from isal import igzip
from measure import measure

SCRIPTS = Path(__file__).parent
SHARDTOOL = str(Path(sys.executable).with_name("shardtool"))
ROWS = {
    "clicks.csv": 1_000_000,
    "features.parquet": 200_000,
    "events.parquet": 13_700_000,
    "scenes.h5": 2_000,
    "images.parquet": 8_000,
    "corpus.txt": 10_000,
}
QUICK = 20  # seconds; what takes less is run three times, and its best time counts


@dataclass(frozen=True)
class Case:
    workload: str
    format: str
    peers: tuple[str, ...] = ()
    options: str = ""
    memory: str = "512MB"

    @property
    def name(self) -> str:
        return f"{self.workload} {self.format} {self.memory} {self.options}".strip()


def cases() -> Iterator[Case]:
    for workload in ROWS:
        has_peer, has_loop = workload != "corpus.txt", workload in ("clicks.csv", "images.parquet")
        yield Case(workload, "tfrecord", ("tfx-bsl",) * has_peer + ("Example loop",) * has_loop)
        is_table = workload.endswith((".csv", ".parquet"))
        yield Case(workload, "parquet", ("DuckDB", "Polars") * is_table)
        if workload != "events.parquet":  # 14 GB of tar headers and padding
            yield Case(workload, "webdataset", ("ShardWriter",) * has_loop)
        if workload != "images.parquet":  # its pages alone take 200 MB
            yield Case(workload, "tfrecord", memory="256MB")
    for options, order in (
        ("--shuffle", "random()"),
        ("--group-by user_id --num-shards 8", "user_id"),
        ("--sort-by price", "price"),
    ):
        yield Case("events.parquet", "parquet", (f"DuckDB ORDER BY {order}",), options)
    yield Case("events.parquet", "parquet", (), "--split train=0.9,test=0.1 --split-key user_id")
    yield Case("events.parquet", "parquet", (), "--stats")


def count_rows(path: Path) -> int:
    """Without shardtool's readers."""
    if path.suffix == ".parquet":
        return pq.read_metadata(path).num_rows
    rows = 0
    if path.suffix == ".gz":
        with igzip.open(path) as file:
            while head := file.read(12):
                file.read(struct.unpack_from("<Q", head)[0] + 4)
                rows += 1
        return rows
    with path.open("rb") as file:
        last_key = None
        while (header := file.read(512)).strip(b"\0"):
            file.seek(-(-int(header[124:135], 8) // 512) * 512, 1)
            if header[156:157] == b"0" and (key := header.partition(b".")[0]) != last_key:
                rows, last_key = rows + 1, key
    return rows


def run(command: list[str], output: Path, rows: int) -> dict[str, float]:
    runs = []
    while len(runs) < 3 and (not runs or runs[0].seconds < QUICK):
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir()
        runs.append(measure(command))
        if runs[-1].status:
            sys.exit(f"{command} failed:\n{runs[-1].messages}")
    files = [path for path in output.iterdir() if not path.name.startswith(".")]
    if (written := sum(map(count_rows, files))) != rows:
        sys.exit(f"{command} wrote {written:,} rows of {rows:,}")
    size = sum(path.stat().st_size for path in files)
    shutil.rmtree(output)
    return {
        "seconds": min(r.seconds for r in runs),
        "peak": max(r.peak for r in runs),
        "bytes": size,
    }


def resume(source: Path, output: Path) -> dict[str, float]:
    """Kill a run at 32 of 40 shards, and time the rerun."""
    command = [SHARDTOOL, "convert", str(source), "-o", str(output), "-f", "tfrecord", "-q"]
    command += ["--num-shards", "40", "--max-memory", "512MB"]
    whole = run(command, output, ROWS[source.name])["seconds"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and len(list(output.glob(".shardtool/*/*.receipt"))) < 32:
            time.sleep(0.005)
        process.kill()
    rerun = measure(command)
    rows = sum(map(count_rows, output.glob("part-*")))
    if process.returncode != -signal.SIGKILL or rerun.status or rows != ROWS[source.name]:
        sys.exit(f"The run was not killed, or its rerun failed:\n{rerun.messages}")
    shutil.rmtree(output)
    return {"whole": whole, "rerun": rerun.seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the workloads, outputs and results")
    parser.add_argument("--peers", required=True, help="the Python that has the peers installed")
    parser.add_argument("--only", default="", help="a regular expression for 'CASE: TOOL'")
    arguments = parser.parse_args()
    data, output = arguments.folder / "workloads", arguments.folder / "out"
    subprocess.run([sys.executable, SCRIPTS / "workloads.py", data], check=True)
    saved = arguments.folder / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}

    def record(case: str, tool: str, found: dict[str, float]) -> None:
        results.setdefault(case, {})[tool] = found
        saved.write_text(json.dumps(results, indent=1))
        shown = (
            f"{k} {v / 1e6:,.0f} MB" if k in ("peak", "bytes") else f"{k} {v:,.2f}"
            for k, v in found.items()
        )
        print(f"{case}: {tool}: {', '.join(shown)}", flush=True)

    def is_wanted(case: str, tool: str) -> bool:
        return bool(re.search(arguments.only, f"{case}: {tool}"))

    for case in cases():
        source = str(data / case.workload)
        ours = [SHARDTOOL, "convert", source, "-o", str(output), "-f", case.format]
        commands = {"shardtool": [*ours, "--max-memory", case.memory, *case.options.split()]}
        for peer in case.peers:
            commands[peer] = [arguments.peers, str(SCRIPTS / "peers.py"), peer, source, str(output)]
        for tool, command in commands.items():
            if is_wanted(case.name, tool):
                record(case.name, tool, run(command, output, ROWS[case.workload]))
    if is_wanted("resume", "shardtool"):
        record("resume", "shardtool", resume(data / "scenes.h5", output))
    for case, tools in (
        ("load tfrecord tensorflow", ("shardtool", "tf.data")),
        ("load tfrecord torch", ("shardtool", "tfrecord")),
        ("load webdataset torch", ("shardtool", "webdataset")),
        ("load tfrecord index", ("shardtool",)),
    ):
        for tool in (tool for tool in tools if is_wanted(case, tool)):
            _, format, framework = case.split()
            dataset = arguments.folder / f"clicks-{format}"
            shards = "1" if framework == "index" else "8"
            convert = [SHARDTOOL, "convert", data / "clicks.csv", "-o", dataset, "-f", format, "-q"]
            subprocess.run([*convert, "--num-shards", shards, "--overwrite"], check=True)
            load = [sys.executable, SCRIPTS / "bench_loaders.py", framework, tool, dataset]
            record(case, tool, json.loads(subprocess.check_output(load)))
    for dataset in arguments.folder.glob("clicks-*"):
        shutil.rmtree(dataset)


if __name__ == "__main__":
    main()
