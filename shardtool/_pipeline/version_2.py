"""Appending to a dataset of format version 1 or 2, which has hashes of its flags and no recipe.

Its first append gives it a recipe, and nothing here is used for it again.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shardtool._core.names import match_any
from shardtool._dataset.manifest import BAD, Manifest
from shardtool._options.declare import fields_of
from shardtool._pipeline.job import Job
from shardtool._steps.planner.base import Step
from shardtool._steps.planner.planning import numbered_names

# The hash of each flag covered its value and the name of the field that held it.
_FIELDS = {
    "--columns": "keep", "--schema": "pinned", "--split": "splits", "--num-shards": "count",
    "--shard-rows": "rows", "--shard-size": "size", "--member": "members", "--for": "reader",
}  # fmt: skip
_NOT_HASHED = (
    "--recipe",
    "--fitted",
    "--tokenize",
    "--embed-root",
    "--split-input",
    "--merge-splits",
)


def other_options(job: Job, old: Manifest) -> list[str]:
    marks = {
        flag: hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
        for flag, value in _values(job)
    }
    other = [flag for flag in marks | old.options if marks.get(flag) != old.options.get(flag)]
    # A pattern then also matched a column's old name, which changed the order in a tensor.
    if match_any([own for _, own in job.recipe.flags.stack], list(dict(job.recipe.flags.rename))):
        other.append("--stack, which matched the old names of --rename")
    return [*other, "--step"] if job.recipe.steps and not job.recipe.flags else other


def _values(job: Job) -> Iterator[tuple[str, Any]]:
    recipe, flags, fitted = job.recipe, job.recipe.flags, job.environment.fitted
    if fitted:
        entries = fitted.manifest.fitted
        is_alone = not {"categorify", "standardize"} & set(job.typed)
        for flag, fact in (("categorify", "file"), ("standardize", "mean")):
            if is_alone or getattr(flags, flag):
                yield f"--{flag}'s files", [{n: e for n, e in entries.items() if fact in e}]
        flags = replace(flags, categorify=(), standardize=()) if is_alone else flags
    groups: list[Any] = [recipe.reading, flags, recipe.preparing, recipe.encoding, recipe.sharding]
    for group in groups:
        for name, declared in fields_of(group.__class__).items():
            value = getattr(group, name)
            is_hashed = declared.flag not in _NOT_HASHED and not declared.may_vary
            if is_hashed and value not in (declared.default, ()):
                yield declared.flag, [_FIELDS.get(declared.flag, name), value]
    if recipe.preparing.split_input:
        yield "--split-input", True
    if flags.tokenize:
        from shardtool._steps.shared.tokenizer_files import bare_definition_of

        texts = (
            (columns, bare_definition_of(name, job.environment)) for columns, name in flags.tokenize
        )
        yield "--tokenize's files", [(own, hashlib.sha256(text).hexdigest()) for own, text in texts]


def as_it_ran(job: Job, old: Manifest) -> Job:
    """Its inputs' splits were read as one, unless a flag kept them."""
    if old.splits:
        return job
    preparing = replace(job.recipe.preparing, merge_splits=True)
    return replace(job, recipe=replace(job.recipe, preparing=preparing))


def counts(old: Manifest, steps: Sequence[Step]) -> dict[str, list[int]]:
    """It counted only the rows that each kind of step dropped."""
    left, dropped, found = (old.rows_read or 0) - old.dropped.get(BAD, 0), dict(old.dropped), {}
    for place, step in zip(numbered_names([step.name for step in steps]), steps, strict=True):
        written = old.rows + old.deleted_rows
        after = written if step.name in ("collect", "pack") else left - dropped.pop(step.name, 0)
        found[place], left = [left, after], after
    return found
