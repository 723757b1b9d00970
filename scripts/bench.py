"""Run shardtool and its peers on the workloads, and check that each wrote every row.

Results gather in FOLDER/results.json, from which bench_report.py makes the tables and the chart.
"""

import argparse
import compileall
import hashlib
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import pyarrow.parquet as pq
from isal import igzip
from latency import delayed
from measure import measure
from s3_server import Bucket, S3Server, stay_on_loopback

SCRIPTS = Path(__file__).parent
SHARDTOOL = str(Path(sys.executable).with_name("shardtool"))
ROWS = {
    "clicks.csv": 1_000_000,
    "features.parquet": 200_000,
    "events.parquet": 13_700_000,
    "scenes.h5": 2_000,
    "images.parquet": 8_000,
    "corpus.txt": 10_000,
    "reviews.csv": 400_000,
    "sessions.parquet": 500_000,
    "wide.csv": 600,
}
STEPS = [
    (
        "events.parquet", "filter, encode, last 50 for each user", "DuckDB, histories", 228_333,
        "--where event='view' --categorify item_id --group-by user_id --sort-by time "
        "--collect item_id --last 50 --columns user_id,item_id",
    ),
    (
        "features.parquet", "split, standardise, stack", "pandas and scikit-learn", 200_000,
        "--split train=0.9,val=0.1 --standardize f_*=float16 --stack x=f_*",
    ),
    ("events.parquet", "dedupe", "DuckDB, first rows", 9_070_010, "--dedupe user_id,item_id"),
    (
        "corpus.txt", "tokenise, pack", "tokenizers", 179_821,
        "--tokenize text=openai-community/gpt2 --pack 1024 --pack-separator <|endoftext|>",
    ),
]  # fmt: skip
REFERENCE = list(ROWS)[:5]  # which every peer can read
LATENCY, DELAYED = 0.03, "30 ms away"
OURS, RELEASE, LIMIT = "shardtool", "Release 0.1", "Limit"
RELEASE_COMMIT = "f04e9e1"
ROUNDS = 3
# Against these the margins are narrow, and three rounds can be a sixth off.
CLOSE, CLOSE_ROUNDS = (RELEASE, "Polars"), 9
QUICK = 25  # seconds; a side that takes longer runs in the first round only
Found = dict[str, Any]


@dataclass(frozen=True)
class Case:
    workload: str
    format: str
    peers: tuple[str, ...] = ()
    options: str = ""
    memory: str = "512MB"
    title: str = ""  # for a job with steps, in place of its options
    rows: int | None = None  # of the output, where steps change their number

    @property
    def name(self) -> str:
        return f"{self.workload} {self.format} {self.memory} {self.title or self.options}".strip()


def cases() -> Iterator[Case]:
    for workload in ROWS:
        is_reference, has_loop = workload in REFERENCE, workload in ("clicks.csv", "images.parquet")
        others = (LIMIT, "tfx-bsl") * is_reference + ("Example loop",) * has_loop
        yield Case(workload, "tfrecord", (RELEASE, *others))
        if is_reference and workload != "scenes.h5":
            yield Case(workload, "parquet", ("Polars", "DuckDB", LIMIT))
        if workload in ("reviews.csv", "sessions.parquet", "wide.csv"):
            yield Case(workload, "parquet", (RELEASE, "Polars"))
        if workload in ("clicks.csv", "features.parquet", "images.parquet"):
            yield Case(workload, "webdataset", (RELEASE,) + ("ShardWriter",) * has_loop)
        if is_reference and workload != "images.parquet":  # its pages alone take 200 MB
            yield Case(workload, "tfrecord", memory="256MB")
    for options, order in (
        ("--shuffle", "random()"),
        ("--group-by user_id --num-shards 8", "user_id"),
        ("--sort-by price", "price"),
    ):
        yield Case("events.parquet", "parquet", (f"DuckDB ORDER BY {order}",), options)
    yield Case("events.parquet", "parquet", (), "--split train=0.9,test=0.1 --split-key user_id")
    yield Case("events.parquet", "parquet", (), "--stats")
    yield Case("photos", "webdataset", ("ShardWriter, files",), rows=100_000)
    for workload, title, peer, rows, options in STEPS:
        yield Case(workload, "parquet", (peer,), options, title=f"steps: {title}", rows=rows)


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


def run(command: list[Any], output: Path, rows: int | None) -> Found:
    """`rows` is what the output must hold, where that is to be checked."""
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    done = measure(command)
    if done.status:
        sys.exit(f"{command} failed:\n{done.messages}")
    files = [path for path in output.iterdir() if not path.name.startswith(".")]
    if rows is not None and (written := sum(map(count_rows, files))) != rows:
        sys.exit(f"{command} wrote {written:,} rows of {rows:,}")
    size = sum(path.stat().st_size for path in files)
    shutil.rmtree(output)
    return {"seconds": done.seconds, "peak": done.peak, "bytes": size}


def in_turn(
    sides: dict[str, Callable[[bool], Found]], rounds: int = ROUNDS, close: tuple[str, ...] = ()
) -> dict[str, Found]:
    """Medians. A side's speed is that of its time over ours in the same round.

    A side is told whether this is its first run. Those that are `close` go on for more rounds.
    """
    runs: dict[str, list[Found]] = {name: [] for name in sides}
    for number in range(CLOSE_ROUNDS if close else rounds):
        for name, side in sides.items():
            is_due = number < rounds or name in (OURS, *close)
            if is_due and (not runs[name] or runs[name][0]["seconds"] < QUICK):
                runs[name].append(side(not runs[name]))
    return {
        name: {key: (max if key == "peak" else median)(r[key] for r in own) for key in own[0]}
        | {
            "speed": median(
                r["seconds"] / o["seconds"] for r, o in zip(own, runs[OURS], strict=False)
            )
        }
        for name, own in runs.items()
    }


def resume(source: Path, output: Path) -> dict[str, float]:
    """Kill a run at 32 of 40 shards, and time the rerun."""
    command = [SHARDTOOL, "convert", str(source), "-o", str(output), "-f", "tfrecord", "-q"]
    command += ["--num-shards", "40", "--max-memory", "512MB"]
    whole = run(command, output, None)["seconds"]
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


class Bench:
    def __init__(self, folder: Path, peers: Path) -> None:
        self.folder, self.peers = folder, peers
        self.data, self.output, release = folder / "workloads", folder / "out", folder / "release"
        subprocess.run([sys.executable, SCRIPTS / "workloads.py", self.data], check=True)
        release.mkdir(exist_ok=True)
        archive = ["git", "-C", SCRIPTS.parent, "archive", RELEASE_COMMIT, "shardtool"]
        subprocess.run(["tar", "-xC", release], input=subprocess.check_output(archive), check=True)
        compileall.compile_dir(release, quiet=1)
        self.release_python = ["env", f"PYTHONPATH={release}", sys.executable, "-P"]

    def _arguments(self, case: Case, output: Path) -> list[Any]:
        how = ["-f", case.format, "--max-memory", case.memory, *case.options.split()]
        return ["convert", self.data / case.workload, "-o", output, "-q", *how]

    def convert(self, case: Case) -> dict[str, Found]:
        source, plain = self.data / case.workload, self.folder / "plain"
        arguments = self._arguments(case, self.output)
        commands = {OURS: [SHARDTOOL, *arguments]}
        for peer in case.peers:
            commands[peer] = [self.peers, SCRIPTS / "peers.py", peer, source, self.output]
        if "tokenizers" in commands:  # both sides must have the same release of it
            commands["tokenizers"][0] = sys.executable
        if RELEASE in commands:
            commands[RELEASE] = [*self.release_python, "-m", "shardtool", *arguments]
        if LIMIT in commands:
            how = ["--compression", "none", "--num-shards", "1", "--overwrite"]
            subprocess.run([SHARDTOOL, *self._arguments(case, plain), *how], check=True)
            (encoded,) = plain.glob("part-*")
            with encoded.open("rb") as file:  # into the page cache, as the inputs are
                hashlib.file_digest(file, "md5")
            commands[LIMIT] = [sys.executable, SCRIPTS / "limit.py", source, encoded]

        def side(name: str, is_first: bool) -> Found:
            is_counted = is_first and name not in (LIMIT, "tokenizers")  # those write nothing
            rows = (case.rows or ROWS[case.workload]) if is_counted else None
            return run(commands[name], self.output, rows)

        close = tuple(name for name in CLOSE if name in commands and case.workload in REFERENCE)
        sides = {name: partial(side, name) for name in commands}
        found = in_turn(sides, ROUNDS if case.peers else 1, close)
        shutil.rmtree(plain, ignore_errors=True)
        return found

    def gil(self, case: Case) -> dict[str, Found]:
        return in_turn({OURS: lambda is_first: self._gil_once(case)}, 5)

    def _gil_once(self, case: Case) -> Found:
        """py-spy counts the moments at which a thread holds the GIL, without stopping any."""
        samples, rate = self.folder / "samples.txt", 100
        unseen = 0.1  # seconds until there is an interpreter to look at; they count as held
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
        shares = {"share": held / used, "past_imports": (held - imports) / (used - imports)}
        return shares | {"seconds": used}

    def start_up(self) -> dict[str, Found]:
        (source := self.folder / "two-lines.csv").write_text("id,name\n1,a\n")
        commands = {
            OURS: [SHARDTOOL, "convert", source, "-o", self.output],
            "pyarrow": [sys.executable, "-c", "import pyarrow.parquet"],
        }
        sides = {
            n: lambda _, c=command: run(c, self.output, None) for n, command in commands.items()
        }
        return in_turn(sides, 21)

    def load(self, format: str, framework: str, peers: tuple[str, ...]) -> dict[str, Found]:
        dataset = self.folder / "loaded"
        shards = f"--num-shards {1 if framework == 'index' else 8} --overwrite"
        subprocess.run(
            [SHARDTOOL, *self._arguments(Case("clicks.csv", format, (), shards), dataset)],
            check=True,
        )

        def side(name: str, is_first: bool) -> Found:
            python, tool = (
                (self.release_python, OURS) if name == RELEASE else ([sys.executable], name)
            )
            load = [*python, SCRIPTS / "bench_loaders.py", framework, tool, dataset]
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
                found = run([*there, SHARDTOOL, "convert", bucket / "in", *how], self.output, None)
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
            bucket.client.upload_file(self.data / job, bucket.name, f"in/{job}")
            return ROWS[job]
        if job == "loading":
            options = "--num-shards 8"
        else:
            options, format = "--num-shards 1000 --limit 100000", "parquet"
        plain = self.folder / "plain"
        case = Case("clicks.csv", format, (), options)
        subprocess.run([SHARDTOOL, *self._arguments(case, plain)], check=True)
        for path in plain.glob("*" if job == "loading" else "part-*"):
            bucket.put(f"in/{path.name.replace('-of-01000', '')}", path.read_bytes())
        shutil.rmtree(plain)
        return 100_000

    def jobs(self) -> Iterator[tuple[str, Callable[[], dict[str, Found]]]]:
        yield "start-up", self.start_up
        for case in cases():
            yield case.name, partial(self.convert, case)
        for workload in REFERENCE:
            yield f"gil {workload}", partial(self.gil, Case(workload, "tfrecord"))
        yield "resume", lambda: {OURS: resume(self.data / "scenes.h5", self.output)}
        for format, framework, peers in (
            ("tfrecord", "torch", (RELEASE, "tfrecord")),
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
    arguments = parser.parse_args()
    stay_on_loopback()
    bench = Bench(arguments.folder.absolute(), arguments.peers)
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
