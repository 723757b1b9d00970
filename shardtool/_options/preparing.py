"""A job's steps, and the options that go with steps and flags alike."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._options import panels
from shardtool._options.declare import Option, flag, names, option, path
from shardtool._options.splits import split_name_fault
from shardtool._options.values import as_definitions


def _steps(given: Any, declared: Option) -> tuple[Any, ...]:
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    return (given,) if is_one else tuple(given)


def _schema_text(given: Any, declared: Option) -> str:
    from shardtool._core.arrow.schema import schema_to_json
    from shardtool._core.storage.secrets import public_url

    if not isinstance(given, str | os.PathLike):
        return json.dumps(given if isinstance(given, Mapping) else schema_to_json(given))
    try:
        return Path(given).read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)  # The whole error would repeat the path.
        raise UsageError(f"--schema: cannot read {public_url(str(given))}: {reason}") from None


def _split_inputs(given: Any, declared: Option) -> tuple[tuple[str, str], ...]:
    found = as_definitions(given, declared.flag, "NAME=PATH")
    if fault := split_name_fault(list(dict(found))):
        raise UsageError(f"{declared.flag}: {fault}")
    return found


@frozen
class Preparing:
    PANEL = panels.STEPS

    steps: tuple[Any, ...] = option(
        "A step, such as `'where price > 10'`. Steps run in the order given. "
        "`shardtool steps` lists them.",
        "STEP",
        default=(),
        flag="--step",
        parse=_steps,
        is_common=True,
    )
    recipe: str | None = path(
        "Run the job in this TOML file, or the one that made this dataset.",
        "FILE|DATASET",
        is_common=True,
    )
    fitted: str | None = path("Reuse what this dataset learnt.", "DATASET", is_common=True)
    seed: int = option(
        "For shuffles and samples. Default: 0.", "N", default=0, least=0, is_common=True
    )
    pinned: str | None = option(
        "Pin the input's types, from `shardtool schema`.",
        "FILE",
        keyword="schema",
        parse=_schema_text,
        is_path=True,
        panel=panels.READING,
    )
    keep_splits: bool = flag("Refuse an input that is in no split.", panel=panels.SPLITS)
    merge_splits: bool = flag("Read the splits that the input has as one.", panel=panels.SPLITS)
    split_input: tuple[tuple[str, str], ...] = option(
        "An input, and its split.",
        "NAME=PATH",
        default=(),
        parse=_split_inputs,
        is_path=True,
        panel=panels.SPLITS,
    )
    partition_by: tuple[str, ...] = names(
        "Write Hive folders, such as day=2024-06-01/.", panel=panels.OUTPUT
    )
    stats: bool = flag("Put statistics in the manifest.", panel=panels.OUTPUT)
