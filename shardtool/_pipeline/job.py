"""A job, from the options as users give them. The command and `shardtool.convert` share this."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.storage.paths import Paths, as_paths
from shardtool._formats import settle
from shardtool._options.command import command_for
from shardtool._options.declare import Given, parsed
from shardtool._options.output import DEFAULT_SHARD_SIZE, Sharding
from shardtool._options.reading import Access
from shardtool._options.running import Running
from shardtool._options.spec import Spec
from shardtool._steps import steps_for
from shardtool._steps.base import Step
from shardtool._steps.earlier import Earlier
from shardtool._targets import encoding_for, target_named

STANDARD_OUTPUT = "-"


@frozen
class Job:
    inputs: list[str] | None  # None where a Python caller gives the rows
    output: str
    spec: Spec
    running: Running
    storage_options: Mapping[str, Any] | None
    command: list[str]
    steps: list[Step]
    base: Earlier | None = None  # the dataset that it appends to

    @property
    def append(self) -> int:
        """Its number among the dataset's appends, or 0."""
        return self.base.manifest.appends + 1 if self.base else 0

    @property
    def may_be_empty(self) -> bool:
        return self.running.allow_empty or self.base is not None

    @property
    def must_look(self) -> bool:
        """Whether its rows must be read even if its dataset seems to be up to date."""
        return bool(self.spec.reading.embed or self.running.rejects)


def make_job(inputs: Paths | None, output: str | os.PathLike, given: Given) -> Job:
    """Wrong options are refused here."""
    paths, output = None if inputs is None else as_paths(inputs), os.fspath(output)
    spec, running = parsed(Spec, given), parsed(Running, given)
    if running.rejects is not None and not spec.reading.skip_bad_rows:
        raise UsageError("--rejects lists the rows that --skip-bad-rows drops, so it needs that.")
    if spec.order.split_input and paths != []:
        raise UsageError("With --split-input, every input needs a split. Give them all that way.")
    if running.append:
        _check_append(spec, running, output)
    is_seeded = spec.order.shuffle or spec.preparing.sample
    spec = replace(
        spec,
        order=spec.order if is_seeded else replace(spec.order, seed=0),
        sharding=_one_shard(spec, running) if output == STANDARD_OUTPUT else _sharding(spec),
        encoding=settle(encoding_for(spec.encoding, given.get("format") is not None)),
    )
    storage_options = parsed(Access, given).storage_options
    command = [] if paths is None else command_for(paths, given)
    paths = [path for _, path in spec.order.split_input] or paths
    steps = steps_for(spec, storage_options)
    return Job(paths, output, spec, running, storage_options, command, steps)


def _check_append(spec: Spec, running: Running, output: str) -> None:
    against = {
        "--overwrite, which replaces the dataset": running.overwrite,
        "--limit, which would take only a part of a file": spec.limit is not None,
        "-o -, which writes no manifest": output == STANDARD_OUTPUT,
        "--for tfds, as TFDS numbers a split's shards in one series": spec.encoding.reader
        == "tfds",
    }
    for reason in filter(against.get, against):
        raise UsageError(f"--append does not go with {reason}.")


def _sharding(spec: Spec) -> Sharding:
    return Sharding(size=DEFAULT_SHARD_SIZE) if spec.sharding == Sharding() else spec.sharding


def _one_shard(spec: Spec, running: Running) -> Sharding:
    is_one = spec.sharding in (Sharding(), Sharding(count=1))
    if (
        not is_one
        or spec.order.has_splits
        or spec.stats
        or spec.preparing.is_fitting
        or running.engine != "local"
    ):
        raise UsageError(
            "-o - streams one shard and no manifest, so it takes no --num-shards, "
            "--shard-rows, --shard-size, --split, --stats, --categorify, --standardize or --engine."
        )
    if spec.encoding.reader and target_named(spec.encoding.reader).index:
        raise UsageError(f"--for {spec.encoding.reader} needs side files, which -o - cannot write.")
    return Sharding(count=1)
