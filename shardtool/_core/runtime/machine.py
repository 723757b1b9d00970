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
    for words in _cgroup_files(root, "memory", ("memory.max", "memory.limit_in_bytes")):
        if words[0].isdigit():
            offered = min(offered, int(words[0]))
    return offered // 2


def default_workers(root: Path = Path("/")) -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for quota, period in _cgroup_files(root, "cpu", ("cpu.max",)):
        if quota.isdigit():
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _cgroup_files(root: Path, controller: str, names: tuple[str, ...]) -> Iterator[list[str]]:
    """The words of these files in our control group and its parents, any of which may bind."""
    groups = [("", "/"), (controller, "/")]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", controller):
                groups.append((controllers, path))
    for mount, path in groups:
        own = Path(path.lstrip("/"))
        for folder in (own, *own.parents):
            for name in names:
                with suppress(OSError):
                    yield (root / "sys/fs/cgroup" / mount / folder / name).read_text().split()
