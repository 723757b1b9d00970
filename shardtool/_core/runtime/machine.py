"""What this machine, or the container that we run in, offers."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shardtool._core.memory import Budget
from shardtool._core.words import parse_size


def budget_from(max_memory: int | str | None = None, workers: int | None = None) -> Budget:
    memory = default_memory() if max_memory is None else parse_size(max_memory, "--max-memory")
    return Budget(memory, workers or default_workers())


def default_memory(root: Path = Path("/")) -> int:
    """Half of what the machine or the container offers."""
    offered = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for group in _control_groups(root, "memory"):
        words = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if words and words[0].isdigit():
            offered = min(offered, int(words[0]))
    return offered // 2


def default_workers(root: Path = Path("/")) -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for group in _control_groups(root, "cpu"):
        # The first version of control groups keeps the quota and its period in two files.
        words = _words(group / "cpu.max") or [
            *_words(group / "cpu.cfs_quota_us"),
            *_words(group / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdigit():
            cores = min(cores, math.ceil(int(words[0]) / int(words[1])))
    return cores


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of our control group and its parents, any of which may set a limit."""
    groups = [("", "/"), (controller, "/")]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                groups += [(controllers, path), (controller, path)] if controllers else [("", path)]
    for mount, path in groups:
        own = Path(path.lstrip("/"))
        for folder in (own, *own.parents):
            yield root / "sys/fs/cgroup" / mount / folder


def _words(file: Path) -> list[str]:
    with suppress(OSError):
        return file.read_text().split()
    return []
