"""The time and peak memory of a command. The benchmark and the memory tests share this."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

# A child's peak starts at its parent's size, so a small process in between starts the command.
_LAUNCHER = """\
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_maxrss * 1024)
"""


@dataclass(frozen=True)
class Measured:
    status: int
    seconds: float
    peak: int  # bytes: RSS for one process, or the sum of PSS for several if that is more
    messages: str


def measure(command: list[str], time_limit: float = 1200) -> Measured:
    launcher = psutil.Popen(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    deadline, together = time.monotonic() + time_limit, 0
    while True:
        with suppress(subprocess.TimeoutExpired):
            report, messages = launcher.communicate(timeout=0.1)
            break
        with suppress(psutil.NoSuchProcess):
            family = launcher.children(recursive=True)
            if time.monotonic() > deadline:
                for process in family:
                    process.kill()
            elif len(family) > 1:
                together = max(together, sum(p.memory_full_info().pss for p in family))
    status, seconds, peak = report.split()
    return Measured(int(status), float(seconds), max(int(peak), together), messages)
