"""Times a daily append to a new dataset, and to one that has had a year of them.

    python scripts/bench_appends.py [--days 365] [--profile] [CONVERT OPTIONS AS JSON]

The year is made in this process. The timed appends run the real command, with all the earlier
inputs still in their folder.
"""

import argparse
import cProfile
import json
import logging
import os
import pstats
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import shardtool

ROWS, REPEATS = 1000, 5
USUAL = {"split": "train=0.9,val=0.1", "split_key": "user", "stats": True}


def write_day(day: int) -> None:
    ids = range(day * ROWS, (day + 1) * ROWS)
    lines = (f"{n},{day},u{n % 997},{n % 100 / 4}\n" for n in ids)
    Path(f"logs/{day:04}.csv").write_text("id,day,user,price\n" + "".join(lines))


def fastest_append(days: range) -> float:
    seconds = []
    for day in days:
        write_day(day)
        started = time.perf_counter()
        command = [sys.executable, "-m", "shardtool", "convert", "logs", "-o", "out", "--append"]
        subprocess.run([*command, "-q"], check=True)
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def measure(days: int, options: dict, is_profiled: bool) -> None:
    Path("logs").mkdir()
    write_day(0)
    shardtool.convert("logs", "out", append=True, **options)
    first = fastest_append(range(1, 1 + REPEATS))
    for day in range(1 + REPEATS, days + 1):
        write_day(day)
        shardtool.convert("logs", "out", append=True)
    later = fastest_append(range(days + 1, days + 1 + REPEATS))
    print(f"first: {first:.2f} s; after {days}: {later:.2f} s; ratio: {later / first:.2f}")
    if is_profiled:
        write_day(days + 1 + REPEATS)
        with cProfile.Profile(time.process_time) as profile:
            shardtool.convert("logs", "out", append=True)
        pstats.Stats(profile).sort_stats("cumulative").print_stats(60)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("options", nargs="?", type=json.loads, default=USUAL)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("shardtool").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measure(arguments.days, arguments.options, arguments.profile)


if __name__ == "__main__":
    main()
