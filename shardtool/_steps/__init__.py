"""What is done to rows between reading and writing. Each step is a file, and a line below."""

import importlib
import re
import shlex
from collections.abc import Iterable
from typing import Any

from shardtool._core.errors import UsageError
from shardtool._core.names import unknown
from shardtool._steps.planner.base import Step
from shardtool._steps.planner.spelling import built

# The module and the class of each step. `shardtool steps` lists them in this order.
STEPS = {
    "columns": "columns.Columns",
    "drop": "columns.Drop",
    "rename": "rename.Rename",
    "cast": "cast.Cast",
    "derive": "derive.Derive",
    "map": "map.Map",
    "join": "join.Join",
    "limit": "limit.Limit",
    "where": "where.Where",
    "sample": "sample.Sample",
    "dedupe": "dedupe.Dedupe",
    "split": "split.Split",
    "split-by": "split_by.SplitBy",
    "fill": "fill.Fill",
    "labels": "labels.Labels",
    "categorify": "categorify.Categorify",
    "standardize": "standardize.Standardize",
    "shuffle": "ordering.Shuffle",
    "sort": "ordering.Sort",
    "group": "ordering.Group",
    "collect": "collect.Collect",
    "embed": "embed.Embed",
    "image": "image.Image",
    "audio": "audio.Audio",
    "tokenize": "tokenize.Tokenize",
    "chat": "chat.Chat",
    "pack": "pack.Pack",
    "stack": "stack.Stack",
}


def step_named(name: str, label: str = "--step") -> Any:
    """Its class. A job imports only the steps that it has, which shortens its start."""
    if name not in STEPS:
        raise unknown(name, list(STEPS), label, "step")
    module, _, kind = STEPS[name].partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), kind)


def parse_step(given: Any) -> Step:
    """Raises UsageError."""
    if isinstance(given, Step):
        return given
    if callable(given):
        return step_named("map")(given)
    if not isinstance(given, str) or not given.strip():
        raise UsageError(
            f"A step is a text such as 'where x > 1', or a function, and not {given!r}."
        )
    name, *rest = given.split(maxsplit=1)
    return built(step_named(name.lower().replace("_", "-")), "".join(rest).strip())


def as_options(steps: Iterable[Step | str]) -> str:
    """The steps as a shell takes them. Double quotes are easier to read around SQL's own quotes."""

    def quoted(text: str) -> str:
        return (
            f'"{text}"' if "'" in text and not re.search(r'["$`\\!]', text) else shlex.quote(text)
        )

    return " ".join(f"--step {quoted(str(step))}" for step in steps)
