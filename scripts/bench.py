"""Run shardtool and its peers on the workloads, and check that each wrote every row.

Results gather in FOLDER/results.json, from which bench_report.py makes the tables and the chart.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import pyarrow.parquet as pq
from bench_cases import LIMIT, REFERENCE, ROWS, Case, cases
from isal import igzip
from latency import delayed
from measure import measure
from s3_server import Bucket, S3Server, stay_on_loopback

SCRIPTS = Path(__file__).parent
SHARDTOOL = str(Path(sys.executable).with_name("shardtool"))
LATENCY, DELAYED = 0.03, "30 ms away"
OURS = "shardtool"
ROUNDS = 3
CLOSE_ROUNDS = 5  # against the fastest peers margins are narrow, and three can be a sixth off
QUICK = 25  # seconds; a side that takes longer runs in the first round only
IN_OUR_ENVIRONMENT = ("tokenizers",)  # Both sides must have the same release of it.
Found = dict[str, Any]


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


def run(command: list[Any], output: Path, counts_rows: bool = False) -> Found:
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    done = measure(command)
    if done.status:
        sys.exit(f"{command} failed:\n{done.messages}")
    files = [path for path in output.iterdir() if not path.name.startswith(".")]
    size = sum(path.stat().st_size for path in files)
    found = {"seconds": done.seconds, "peak": done.peak, "bytes": size}
    if counts_rows and files:  # the limit and `tokenizers` write nothing
        found["rows"] = sum(map(count_rows, files))
    shutil.rmtree(output)
    return found


def in_turn(sides: dict[str, Callable[[bool], Found]], rounds: int = ROUNDS) -> dict[str, Found]:
    """Medians. A side's speed is that of its time over ours in the same round.

    A side is told whether this is its first run.
    """
    runs: dict[str, list[Found]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            if not runs[name] or runs[name][0]["seconds"] < QUICK:
                runs[name].append(side(not runs[name]))
    return {
        name: {
            key: (max if key == "peak" else median)(each[key] for each in own if key in each)
            for key in own[0]
        }
        | {
            "speed": median(
                r["seconds"] / o["seconds"] for r, o in zip(own, runs[OURS], strict=False)
            )
        }
        for name, own in runs.items()
    }


def check_rows(case: Case, found: dict[str, Found], rows: int) -> None:
    """`rows` is what every side must have written."""
    for name, each in found.items():
        if each.get("rows", rows) != rows:
            sys.exit(f"{case.name}: {name} wrote {each['rows']:,} rows, and not {rows:,}")


def read_through(source: Path) -> None:
    """So that the first side finds it in the page cache, as the others do."""
    for path in (source, *source.rglob("*")):
        if path.is_file():
            with path.open("rb") as file:
                hashlib.file_digest(file, "sha1")


def resume(source: Path, output: Path, all_rows: int) -> dict[str, float]:
    """Kill a run at 32 of 40 shards, and time the rerun."""
    command = [SHARDTOOL, "convert", str(source), "-o", str(output), "-f", "tfrecord", "-q"]
    command += ["--num-shards", "40", "--max-memory", "512MB"]
    whole = run(command, output)["seconds"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and len(list(output.glob(".shardtool/*/*.receipt"))) < 32:
            time.sleep(0.005)
        process.kill()
    rerun = measure(command)
    rows = sum(map(count_rows, output.glob("part-*")))
    if process.returncode != -signal.SIGKILL or rerun.status or rows != all_rows:
        sys.exit(f"The run was not killed, or its rerun failed:\n{rerun.messages}")
    shutil.rmtree(output)
    return {"whole": whole, "rerun": rerun.seconds}


class Bench:
    def __init__(self, folder: Path, peers: Path, scale: float, close_rounds: int) -> None:
        self.folder, self.peers, self.scale, self.close_rounds = folder, peers, scale, close_rounds
        self.output = folder / "out"

    def source(self, workload: str) -> Path:
        """It is made at its first use, and kept."""
        data = self.folder / "workloads"
        if not (data / workload).exists():
            make = [SCRIPTS / "workloads.py", data, workload, "--scale", str(self.scale)]
            subprocess.run([sys.executable, *make], check=True)
        return data / workload

    def rows(self, workload: str) -> int:
        return ROWS[workload] if workload == "wide.csv" else int(ROWS[workload] * self.scale)

    def _arguments(self, case: Case, output: Path) -> list[Any]:
        how = ["-f", case.format, "--max-memory", case.memory, *shlex.split(case.options)]
        return ["convert", self.source(case.workload), "-o", output, "-q", *how]

    def convert(self, case: Case) -> dict[str, Found]:
        source, plain = self.source(case.workload), self.folder / "plain"
        commands = {OURS: [SHARDTOOL, *self._arguments(case, self.output)]}
        for peer in case.peers:
            python = sys.executable if peer in IN_OUR_ENVIRONMENT else self.peers
            commands[peer] = [python, SCRIPTS / "peers.py", peer, source, self.output]
        if LIMIT in commands:
            how = ["--compression", "none", "--num-shards", "1", "--overwrite"]
            subprocess.run([SHARDTOOL, *self._arguments(case, plain), *how], check=True)
            (encoded,) = plain.glob("part-*")
            read_through(encoded)
            commands[LIMIT] = [sys.executable, SCRIPTS / "limit.py", source, encoded]
        read_through(source)
        sides = {name: partial(run, command, self.output) for name, command in commands.items()}
        rounds = self.close_rounds if case.section == "fastest" else ROUNDS if case.peers else 1
        found = in_turn(sides, rounds)
        check_rows(
            case, found, self.rows(case.workload) if case.keeps_rows else found[OURS]["rows"]
        )
        shutil.rmtree(plain, ignore_errors=True)
        return found

    def gil(self, case: Case) -> dict[str, Found]:
        return in_turn({OURS: lambda is_first: self._gil_once(case)}, 5)

    def _gil_once(self, case: Case) -> Found:
        """py-spy counts the moments at which a thread holds the GIL, without stopping any."""
        samples, rate = self.folder / "samples.txt", 100
        unseen = 0.1  # seconds until there is an interpreter to look at; they are spent on imports
        ours = [sys.executable, "-m", "shardtool", *self._arguments(case, self.output)]
        with psutil.Popen(ours) as process:
            spy = ["record", "--gil", "--nonblocking", "-f", "raw", "-r", rate, "-o", samples]
            spy = [self.peers.with_name("py-spy"), *map(str, spy), "--pid", str(process.pid)]
            time.sleep(unseen)
            spying = subprocess.Popen(spy, stdout=subprocess.DEVNULL)
            usage = os.wait4(process.pid, 0)[2]
            spying.wait()
        shutil.rmtree(self.output)
        # A name that changed while it was read can hold any bytes, line ends too.
        stacks = re.findall(rb"(.*?) (\d+)\n", samples.read_bytes(), re.S)
        held = unseen + sum(int(count) for _, count in stacks) / rate
        imports = unseen + sum(int(n) for stack, n in stacks if b"_find_and_load" in stack) / rate
        used = usage.ru_utime + usage.ru_stime
        return {"share": (held - imports) / (used - imports), "seconds": used}

    def start_up(self) -> dict[str, Found]:
        (source := self.folder / "two-lines.csv").write_text("id,name\n1,a\n")
        commands = {
            OURS: [SHARDTOOL, "convert", source, "-o", self.output],
            "pyarrow": [sys.executable, "-c", "import pyarrow.parquet"],
        }
        sides = {n: lambda _, c=command: run(c, self.output) for n, command in commands.items()}
        return in_turn(sides, 21)

    def resume(self) -> dict[str, Found]:
        return {OURS: resume(self.source("scenes.h5"), self.output, self.rows("scenes.h5"))}

    def load(self, format: str, framework: str, peers: tuple[str, ...]) -> dict[str, Found]:
        dataset = self.folder / "loaded"
        shards = f"--num-shards {1 if framework == 'index' else 8} --overwrite"
        case = Case("load", "clicks.csv", format, (), shards)
        subprocess.run([SHARDTOOL, *self._arguments(case, dataset)], check=True)

        def side(name: str, is_first: bool) -> Found:
            load = [sys.executable, SCRIPTS / "bench_loaders.py", framework, name, dataset]
            return json.loads(subprocess.check_output(load))

        found = in_turn(
            {name: partial(side, name) for name in (OURS, *peers)}, ROUNDS if peers else 1
        )
        shutil.rmtree(dataset)
        return found

    def on_s3(self, job: str, format: str) -> dict[str, Found]:
        """From MinIO to MinIO or to PyTorch: directly, and through a proxy that adds latency."""
        with ExitStack() as stack:
            (store := self.folder / "minio").mkdir()
            stack.callback(shutil.rmtree, store)
            stack.callback((server := S3Server(store)).stop)
            bucket, slow = Bucket(server), stack.enter_context(delayed(server.url, LATENCY))
            rows = self._fill(bucket, job, format)

            def side(url: str, is_first: bool) -> Found:
                there = ["env", f"AWS_ENDPOINT_URL={url}"]
                if job == "loading":
                    load = [SCRIPTS / "bench_loaders.py", "shuffled", OURS, bucket / "in"]
                    return json.loads(subprocess.check_output([*there, sys.executable, *load]))
                how = ["-o", bucket / "out", "-f", format, "--max-memory", "512MB"]
                found = run([*there, SHARDTOOL, "convert", bucket / "in", *how], self.output)
                for key in bucket.keys("out/"):
                    if is_first and key.startswith("out/part"):
                        bucket.client.download_file(bucket.name, key, self.folder / Path(key).name)
                    bucket.client.delete_object(Bucket=bucket.name, Key=key)
                copies = list(self.folder.glob("part-*"))
                if is_first and sum(map(count_rows, copies)) != rows:
                    sys.exit(f"{job} lost rows on S3")
                for each in copies:
                    each.unlink()
                return found

            return in_turn({OURS: partial(side, server.url), DELAYED: partial(side, slow)})

    def _fill(self, bucket: Bucket, job: str, format: str) -> int:
        """Puts a job's input under `in`, and returns its rows."""
        if job in ROWS:
            bucket.client.upload_file(self.source(job), bucket.name, f"in/{job}")
            return self.rows(job)
        if job == "loading":
            options = "--num-shards 8"
        else:
            options, format = "--num-shards 1000 --limit 100000", "parquet"
        plain = self.folder / "plain"
        case = Case("s3", "clicks.csv", format, (), options)
        subprocess.run([SHARDTOOL, *self._arguments(case, plain)], check=True)
        for path in plain.glob("*" if job == "loading" else "part-*"):
            bucket.put(f"in/{path.name.replace('-of-01000', '')}", path.read_bytes())
        shutil.rmtree(plain)
        return min(100_000, self.rows(case.workload))

    def jobs(self) -> Iterator[tuple[str, Callable[[], dict[str, Found]]]]:
        yield "start-up", self.start_up
        for case in cases():
            yield case.name, partial(self.convert, case)
        for workload in REFERENCE:
            yield f"gil {workload}", partial(self.gil, Case("gil", workload, "tfrecord"))
        yield "resume", self.resume
        for format, framework, peers in (
            ("tfrecord", "torch", ("tfrecord",)),
            ("tfrecord", "tensorflow", ("tf.data",)),
            ("webdataset", "torch", ("webdataset",)),
            ("tfrecord", "index", ()),
        ):
            yield f"load {format} {framework}", partial(self.load, format, framework, peers)
        for job, format in (
            ("clicks.csv", "tfrecord"),
            ("events.parquet", "parquet"),
            ("scenes.h5", "tfrecord"),
            ("small-files", "parquet"),
            ("loading", "tfrecord"),
            ("loading", "parquet"),
        ):
            yield f"s3 {job} {format}", partial(self.on_s3, job, format)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the workloads, outputs and results")
    parser.add_argument("--peers", required=True, type=Path, help="the Python that has the peers")
    parser.add_argument("--only", default="", help="a regular expression for the names of cases")
    parser.add_argument(
        "--rounds", type=int, default=CLOSE_ROUNDS, help="against the fastest peers"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="of the workloads in a new folder")
    arguments = parser.parse_args()
    stay_on_loopback()
    bench = Bench(arguments.folder.absolute(), arguments.peers, arguments.scale, arguments.rounds)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    saved = arguments.folder / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for name, job in bench.jobs():
        if re.search(arguments.only, name):
            results[name] = job()
            saved.write_text(json.dumps(results, indent=1))
            for tool, found in results[name].items():
                shown = (f"{k} {v / 1e6 if v > 1e6 else v:,.2f}" for k, v in found.items())
                print(f"{name}: {tool}: {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
