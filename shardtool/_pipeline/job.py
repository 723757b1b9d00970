"""A job, from the options as users give them. The command and `shardtool.convert` share this."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from shardtool._core.errors import UsageError
from shardtool._core.storage.paths import Paths, as_paths
from shardtool._formats import settle
from shardtool._options.command import command_for
from shardtool._options.declare import Given, parsed
from shardtool._options.output import DEFAULT_SHARD_SIZE, Sharding
from shardtool._options.reading import Access
from shardtool._options.running import Running
from shardtool._options.spec import Spec

STANDARD_OUTPUT = "-"


@dataclass(frozen=True)
class Job:
    inputs: list[str] | None  # None where a Python caller gives the rows
    output: str
    spec: Spec
    running: Running
    storage_options: Mapping[str, Any] | None
    command: list[str]


def make_job(inputs: Paths | None, output: str | os.PathLike, given: Given) -> Job:
    """Wrong options are refused here."""
    paths, output = None if inputs is None else as_paths(inputs), os.fspath(output)
    spec, running = parsed(Spec, given), parsed(Running, given)
    spec = replace(
        spec,
        order=spec.order if spec.order.shuffle else replace(spec.order, seed=0),
        sharding=_one_shard(spec, running) if output == STANDARD_OUTPUT else _sharding(spec),
        encoding=settle(spec.encoding),
    )
    storage_options = parsed(Access, given).storage_options
    return Job(
        paths, output, spec, running, storage_options, command_for(paths, given) if paths else []
    )


def _sharding(spec: Spec) -> Sharding:
    return Sharding(size=DEFAULT_SHARD_SIZE) if spec.sharding == Sharding() else spec.sharding


def _one_shard(spec: Spec, running: Running) -> Sharding:
    is_one = spec.sharding in (Sharding(), Sharding(count=1))
    if not is_one or spec.order.splits or spec.stats or running.engine != "local":
        raise UsageError(
            "-o - streams one shard and no manifest, so it takes no --num-shards, "
            "--shard-rows, --shard-size, --split, --stats or --engine."
        )
    return Sharding(count=1)
