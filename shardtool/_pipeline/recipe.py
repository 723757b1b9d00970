"""A recipe: how a job reads, its steps, and what it writes. It decides the output's bytes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._formats import settle
from shardtool._options.declare import Given, fields_of, parsed
from shardtool._options.flags import Flags
from shardtool._options.output import DEFAULT_SHARD_SIZE, Encoding, Sharding
from shardtool._options.preparing import Preparing
from shardtool._options.reading import Reading
from shardtool._steps import as_options, parse_step
from shardtool._steps.planner.base import Step
from shardtool._steps.planner.flags import reusing, steps_from_flags
from shardtool._steps.planner.planning import needed_inputs
from shardtool._steps.planner.stored import StoredDataset
from shardtool._targets import encoding_for

# A user gives this trust for one run, and a dataset must never grant it to itself.
TRUST = ("code", "files")


@frozen
class Recipe:
    reading: Reading
    # Where flags stand for the steps, these are what can be told without the input's columns.
    steps: tuple[Step, ...]
    flags: Flags
    preparing: Preparing
    encoding: Encoding
    sharding: Sharding

    @classmethod
    def of(cls, given: Given, fitted: StoredDataset | None = None) -> "Recipe":
        """Wrong options are refused here."""
        reading, preparing = parsed(Reading, given), parsed(Preparing, given)
        flags, steps = parsed(Flags, given), tuple(map(parse_step, preparing.steps))
        if flags and steps:
            raise UsageError(
                "A job takes steps, or the flags that are a shorthand for them, and not both. "
                f"Its flags stand for: {as_options(steps_from_flags(flags))}"
            )
        if fitted and not steps and not flags.learns:
            flags = replace(flags, **reusing(fitted.manifest.fitted))
        steps = steps or tuple(steps_from_flags(flags))
        is_seeded = any(step.uses_seed for step in steps)
        sharding = parsed(Sharding, given)
        return cls(
            replace(reading, embed=(), embed_root=None),
            steps,
            flags,
            replace(preparing, steps=(), seed=preparing.seed if is_seeded else 0),
            settle(encoding_for(parsed(Encoding, given), given.get("format") is not None)),
            Sharding(size=DEFAULT_SHARD_SIZE) if sharding == Sharding() else sharding,
        )

    def __post_init__(self) -> None:
        asked = self.preparing
        ways = [f"'{step}'" for step in self.steps if step.makes_splits][:1]
        by_file = ["--keep-splits"] if asked.keep_splits else []
        by_file += ["--split-input"] if asked.split_input else []
        if len(ways := ways + by_file) > 1 or (by_file and asked.merge_splits):
            ways += ["--merge-splits"] if asked.merge_splits else []
            raise UsageError(f"{' and '.join(ways)} each decide the splits. Keep one.")
        if by_file and self.reading.zip:
            raise UsageError("With --zip a row has several files, so they cannot tell its split.")

    @property
    def makes_splits(self) -> bool:
        return any(step.makes_splits for step in self.steps)

    @property
    def moves_rows(self) -> bool:
        return any(step.moves_rows for step in self.steps)

    @property
    def allocates_on_threads(self) -> bool:
        return any(step.allocates_on_threads for step in self.steps)

    @property
    def has_limit(self) -> bool:
        return any(step.name == "limit" for step in self.steps)

    def steps_for(self, names: Sequence[str]) -> Sequence[Step]:
        return steps_from_flags(self.flags, names) if self.flags else self.steps

    def needed_inputs(self, names: Sequence[str]) -> frozenset[str]:
        return _needed_inputs(self, tuple(names))

    def reading_keywords(self) -> dict[str, Any]:
        """Those that decide the values of the rows that are read, if the reading succeeds."""
        reading = replace(self.reading, allow=(), skip_bad_rows=False, max_bad_rows=None)
        return _keywords(reading) | {"schema": self.preparing.pinned}

    def keywords(self) -> dict[str, Any]:
        """All but its steps, as the keywords of `convert`. Those at their defaults are left out."""
        asked, encoding = self.preparing, self.encoding
        usual = settle(
            encoding_for(replace(encoding, compression=None, compression_level=None), True)
        )
        if encoding.compression == usual.compression:
            encoding = replace(encoding, compression=None)
        found = {"format": encoding.format} | _keywords(encoding)
        if encoding.row_group_bytes:  # A plain number would count rows.
            found["row_group_size"] = f"{encoding.row_group_bytes}B"
        if self.sharding.size != DEFAULT_SHARD_SIZE:
            found |= _keywords(self.sharding)
        allow = tuple(risk for risk in self.reading.allow if risk not in TRUST)
        found |= _keywords(replace(self.reading, allow=allow))
        found |= _keywords(replace(asked, recipe=None, fitted=None, pinned=None, split_input=()))
        if asked.pinned is not None:
            found["schema"] = _json_in(asked.pinned)
        return found


@lru_cache(64)
def _needed_inputs(recipe: Recipe, names: tuple[str, ...]) -> frozenset[str]:
    """Each of thousands of files asks this, mostly for the same columns."""
    return frozenset(needed_inputs(recipe.steps_for(names), names))


def _keywords(group: Any) -> dict[str, Any]:
    found = {}
    for name, declared in fields_of(group.__class__).items():
        if (value := getattr(group, name)) != declared.default:
            is_pairs = isinstance(value, tuple) and value and isinstance(value[0], tuple)
            as_list = list(value) if isinstance(value, tuple) else value
            found[declared.keyword] = dict(value) if is_pairs else as_list
    return found


def _json_in(schema: str) -> Any:
    try:
        return json.loads(schema)
    except ValueError as error:
        raise UsageError(f"--schema is not the output of `shardtool schema`: {error}") from None
