"""A job, from the options as users give them. The command and `shardtool.convert` share this."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.schema import schema_to_json
from shardtool._core.arrow.typetext import format_type
from shardtool._core.errors import UsageError
from shardtool._core.memory import Budget, budget_from
from shardtool._core.storage.secrets import public_url
from shardtool._core.words import parse_size
from shardtool._formats import settle
from shardtool._options.command import command_for
from shardtool._options.spec import (
    DEFAULT_SHARD_SIZE,
    Columns,
    Encoding,
    Order,
    Sharding,
    Spec,
    as_names,
    as_pairs,
    check_choice,
    check_least,
)
from shardtool._sources.discovery.inputs import Paths, as_paths
from shardtool._sources.options import reading_from


@dataclass(frozen=True)
class Job:
    inputs: list[str]
    output: str
    spec: Spec
    budget: Budget
    storage_options: Mapping[str, Any]
    scratch: str | None
    engine: str
    overwrite: bool
    allow_empty: bool
    dry_run: bool
    command: list[str]


def make_job(inputs: Paths, output: str | os.PathLike, options: Mapping[str, Any]) -> Job:
    """`options` are the keywords of `shardtool.convert`. Wrong ones are refused here."""
    options = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    get = options.get
    check_choice(get("engine"), ("local", "ray"), "--engine")
    paths = as_paths(inputs)
    job = Job(
        paths,
        os.fspath(output),
        _spec(options),
        budget_from(get("max_memory"), get("workers")),
        get("storage_options") or {},
        None if get("scratch") is None else os.fspath(options["scratch"]),
        get("engine") or "local",
        bool(get("overwrite")),
        bool(get("allow_empty")),
        bool(get("dry_run")),
        command_for(paths, options),
    )
    if job.output == "-":
        is_one_shard = get("num_shards") in (None, 1) and not (
            get("shard_rows") or get("shard_size")
        )
        if not is_one_shard or job.spec.order.splits or job.spec.stats or job.engine != "local":
            raise UsageError(
                "-o - streams one shard and no manifest, so it takes no --num-shards, "
                "--shard-rows, --shard-size, --split, --stats or --engine."
            )
        return replace(job, spec=replace(job.spec, sharding=Sharding(count=1)))
    return job


def _spec(options: Mapping[str, Any]) -> Spec:
    get = options.get
    size = None if get("shard_size") is None else parse_size(options["shard_size"], "--shard-size")
    sharding = Sharding(get("num_shards"), get("shard_rows"), size)
    columns = Columns(
        as_names(get("columns")),
        as_names(get("drop")),
        as_pairs(get("rename"), "--rename", "OLD=NEW"),
        as_pairs(_type_names(get("cast")), "--cast", "COLUMNS=TYPE"),
        _schema_text(get("schema")),
    )
    order = Order(
        bool(get("shuffle")),
        get("seed") or 0,
        as_names(get("group_by")),
        as_names(get("sort_by")),
        _splits(get("split")),
        as_names(get("split_key")),
    )
    encoding = Encoding(
        get("format") or "parquet",
        get("compression"),
        get("compression_level"),
        bool(get("lossless")),
        get("key"),
        as_pairs(get("member"), "--member", "COLUMN=EXTENSION"),
        *_row_group_size(get("row_group_size")),
    )
    return Spec(
        reading_from(options),
        columns,
        order if order.shuffle else replace(order, seed=0),
        Sharding(size=DEFAULT_SHARD_SIZE) if sharding == Sharding() else sharding,
        settle(encoding),
        get("limit"),
        bool(get("stats")),
    )


def _type_names(cast: Any) -> Any:
    if not isinstance(cast, Mapping):
        return cast
    return {name: format_type(t) if isinstance(t, pa.DataType) else t for name, t in cast.items()}


def _splits(given: Any) -> tuple[tuple[str, float], ...]:
    shape = "names and fractions, such as train=0.9,test=0.1"
    try:
        return tuple(
            (name.strip(), float(part)) for name, part in as_pairs(given, "--split", shape)
        )
    except ValueError:
        raise UsageError(f"--split takes {shape}, not {given!r}.") from None


def _row_group_size(given: int | str | None) -> tuple[int | None, int | None]:
    if given is None:
        return None, None
    if re.fullmatch(r"-?\d[\d_]*", str(given).strip()):
        check_least(rows := int(str(given).replace("_", "")), 1, "--row-group-size")
        return rows, None
    return None, parse_size(given, "--row-group-size")


def _schema_text(given: Any) -> str | None:
    if given is None:
        return None
    if isinstance(given, pa.Schema | Mapping):
        return json.dumps(given if isinstance(given, Mapping) else schema_to_json(given))
    try:
        return Path(given).read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)  # which has no path
        raise UsageError(f"--schema: cannot read {public_url(str(given))}: {reason}") from None
