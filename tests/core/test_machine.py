"""What a process learns of its machine and its libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import file

from shardtool._core.runtime.machine import default_workers


@pytest.mark.parametrize("mount", ["cpu,cpuacct/docker/1", "cpu/docker", "cpu"])
@pytest.mark.parametrize("quota, cores", [(250_000, 3), (50_000, 1), (-1, 8)])
def test_the_cpu_quota_of_the_first_control_groups(mount, quota, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))
    file("proc/self/cgroup", "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n3:cpuset:/\n")
    file(f"sys/fs/cgroup/{mount}/cpu.cfs_quota_us", f"{quota}\n")
    file(f"sys/fs/cgroup/{mount}/cpu.cfs_period_us", "100000\n")
    assert default_workers(Path.cwd()) == cores


def chosen_allocator():
    program = (
        "from shardtool._core.runtime.process import ENVIRONMENT\n"
        "print(ENVIRONMENT.get('ARROW_DEFAULT_MEMORY_POOL'))"
    )
    return subprocess.check_output([sys.executable, "-c", program], text=True).strip()


def test_jemalloc_is_chosen_only_where_pyarrow_has_it():
    assert (chosen_allocator() == "jemalloc") == ("jemalloc" in pa.supported_memory_backends())
    file("pyarrow/__init__.py", "")
    file("pyarrow/include/arrow/util/config.h", "/* #undef ARROW_JEMALLOC */\n")
    assert chosen_allocator() == "None"
