"""The Budget: memory, workers and scratch. Nothing here may change the output's bytes."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from shardtool._core.errors import UsageError
from shardtool._core.words import MB, counted, format_size, parse_size
from shardtool._options.spec import check_least

# Resident sizes before any data moves, as measured on Linux x86-64.
PROCESS_MEMORY = 115 * MB
HDF5_MEMORY = 20 * MB
REMOTE_MEMORY = 85 * MB  # the client, and the parts of one upload

LEAST_WORKING = 56 * MB
THREAD_MEMORY = 24 * MB
COLUMN_MEMORY = 26_000  # of its arrays and encoders, beside its values
# What the driver keeps of each.
_FILE_MEMORY, _SHARD_MEMORY = 2600, 4000
_SPARE = 22 * MB  # that PROCESS_MEMORY leaves for columns, and for those lists
# Allocators keep freed memory for a while, so only this share of the rest is planned with.
_USABLE = 0.8


@dataclass(frozen=True)
class Budget:
    memory: int
    workers: int
    overhead: int = PROCESS_MEMORY  # in each process
    files: int = 0
    shards: int = 0
    spare: int = _SPARE

    def with_columns(self, memory: int) -> "Budget":
        """Columns cost every process this much. The lists get what they leave of the spare."""
        covered = min(memory, self.spare)
        return replace(self, overhead=self.overhead + memory - covered, spare=self.spare - covered)

    @property
    def lists(self) -> int:
        """The memory that the driver needs to keep track of the files and the shards."""
        return max(0, self.files * _FILE_MEMORY + self.shards * _SHARD_MEMORY - self.spare)

    def working(self, processes: int = 1) -> int:
        """The memory that each process may fill with data."""
        each = (self.memory - self.lists) / processes - self.overhead
        return max(int(each * _USABLE), LEAST_WORKING)

    def require(self, working: int, reason: str) -> None:
        least = least_budget(max(working, LEAST_WORKING), self.overhead + self.lists)
        if self.memory < least:
            many = f"{counted(self.files, 'file')} and {counted(self.shards or 1, 'shard')}"
            reason += f", with {format_size(self.lists)} to list {many}" if self.lists else ""
            raise UsageError(
                f"--max-memory {format_size(self.memory)} is too little {reason}. "
                f"Use --max-memory {least // MB}MB or more."
            )


def budget_from(max_memory: int | str | None = None, workers: int | None = None) -> Budget:
    check_least(workers, 1, "--workers")
    memory = default_memory() if max_memory is None else parse_size(max_memory, "--max-memory")
    return Budget(memory, workers or default_workers())


def least_budget(working: int, overhead: int) -> int:
    return math.ceil((working / _USABLE + overhead) / (8 * MB)) * 8 * MB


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
