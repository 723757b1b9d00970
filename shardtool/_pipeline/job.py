"""A job, from the options as users give them. The command and `shardtool.convert` share this."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, StorageError, UsageError
from shardtool._core.storage import Place
from shardtool._core.storage.paths import Paths, as_paths, from_anywhere
from shardtool._core.storage.secrets import public_url
from shardtool._options.command import command_for
from shardtool._options.declare import Given, parsed
from shardtool._options.output import DEFAULT_SHARD_SIZE, Sharding
from shardtool._options.preparing import Preparing
from shardtool._options.reading import Access
from shardtool._options.running import Running
from shardtool._pipeline.recipe import Recipe
from shardtool._pipeline.recipe_sources import with_own_recipe, with_recipe
from shardtool._steps import parse_step
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.planning import check_order
from shardtool._steps.planner.stored import StoredDataset
from shardtool._targets import target_named

STANDARD_OUTPUT = "-"


@frozen
class Job:
    inputs: list[str] | None  # It is None where a Python caller gives the rows.
    output: str
    recipe: Recipe
    running: Running
    environment: Environment
    command: list[str]
    typed: list[str]  # These are the keywords in the order in which they were given.

    @property
    def storage_options(self) -> Mapping[str, Any] | None:
        return self.environment.storage

    @property
    def base(self) -> StoredDataset | None:
        return self.environment.base

    @property
    def append(self) -> int:
        """Its number among the dataset's appends, or 0."""
        return self.base.manifest.appends + 1 if self.base else 0

    @property
    def may_be_empty(self) -> bool:
        return self.running.allow_empty or self.base is not None

    @property
    def checks_rows_first(self) -> bool:
        """Whether its rows must be read even if its dataset seems to be up to date."""
        return bool(self.running.rejects) or any(step.opens_files for step in self.recipe.steps)

    @property
    def keeps_splits(self) -> bool:
        """Whether the splits that its inputs have, if any, are to stay apart."""
        recipe, asked = self.recipe, self.recipe.preparing
        return not (
            recipe.makes_splits or recipe.reading.zip or asked.merge_splits or asked.split_input
        )


def make_job(inputs: Paths | None, output: str | os.PathLike | None, given: Given) -> Job:
    """Wrong options are refused here."""
    given = {keyword: value for keyword, value in given.items() if value is not None}
    typed, storage = list(given), parsed(Access, given).storage_options
    given = with_recipe(given, storage)
    storage, running = parsed(Access, given).storage_options, parsed(Running, given)
    paths = None if inputs is None else as_paths(inputs)
    if paths == [] and "split_input" not in given:
        paths = as_paths(given.get("inputs", []))
    if (output := given.get("output") if output is None else os.fspath(output)) is None:
        raise UsageError("No output was given. Name a folder for it with -o.")
    command = [] if paths is None else _command(paths, given)
    base = _dataset_at(output, storage) if running.append else None
    if base and base.manifest.recipe:
        given = with_own_recipe(given, base)
    fitted = _fitted(parsed(Preparing, given).fitted, storage)
    recipe = Recipe.of(given, fitted)
    environment = Environment(
        storage, recipe.preparing.seed, recipe.reading.skip_bad_rows, fitted=fitted
    )
    check_order(recipe.steps, environment)
    _check_options(recipe, running, paths)
    if fitted:
        _check_fitted(recipe, fitted, is_replay="recipe" in typed)
    if running.append:
        _check_append(recipe, running, output)
    if output == STANDARD_OUTPUT:
        recipe = _streamed(recipe, running, fitted)
    paths = [path for _, path in recipe.preparing.split_input] or paths
    return Job(paths, output, recipe, running, environment, command, typed)


def _command(paths: list[str], given: Given) -> list[str]:
    """The arguments that finish this job from any folder, for `inspect` to print."""

    def anywhere(path: str) -> str:
        return public_url(from_anywhere(path) if os.path.exists(path) else path)

    steps = map(parse_step, parsed(Preparing, given).steps)
    return command_for(paths, {**given, "steps": [str(s.with_paths(anywhere)) for s in steps]})


def _dataset_at(output: str, storage: Mapping[str, Any] | None) -> StoredDataset | None:
    """It is read again under the lock, which is also where a fault is reported."""
    with suppress(DataError, StorageError):
        return None if output == STANDARD_OUTPUT else StoredDataset.at(output, storage)
    return None


def _fitted(path: str | None, storage: Mapping[str, Any] | None) -> StoredDataset | None:
    if path is None:
        return None
    if not (dataset := StoredDataset.at(path, storage)):
        raise UsageError(f"--fitted: {Place.parse(path, storage)} is not a dataset.")
    return dataset


def _check_fitted(recipe: Recipe, fitted: StoredDataset, is_replay: bool) -> None:
    if recipe.flags.fit_on is not None:
        raise UsageError("--fit-on learns anew, and --fitted reuses. Keep one.")
    has_learnt = any("file" in each or "mean" in each for each in fitted.manifest.fitted.values())
    uses_it = any(step.learns or step.name == "labels" for step in recipe.steps)
    if has_learnt and not is_replay and not uses_it:
        raise UsageError(
            f"--fitted: no step of this job uses what {fitted.folder} learnt. To repeat its "
            "steps, give it to --recipe too."
        )


def _check_options(recipe: Recipe, running: Running, paths: list[str] | None) -> None:
    if running.rejects is not None and not recipe.reading.skip_bad_rows:
        raise UsageError("--rejects lists the rows that --skip-bad-rows drops, so it needs that.")
    if recipe.preparing.partition_by and recipe.encoding.reader == "tfds":
        raise UsageError(
            "--for tfds needs all shards in one folder, so it takes no --partition-by."
        )
    if recipe.preparing.split_input and paths != []:
        raise UsageError("With --split-input, every input needs a split. Give them all that way.")


def _check_append(recipe: Recipe, running: Running, output: str) -> None:
    if running.overwrite:
        reason = "--overwrite, which replaces the dataset"
    elif recipe.has_limit:
        reason = "--limit, which would take only a part of a file"
    elif output == STANDARD_OUTPUT:
        reason = "-o -, which writes no manifest"
    elif recipe.encoding.reader == "tfds":
        reason = "--for tfds, as TFDS numbers a split's shards in one series"
    else:
        return
    raise UsageError(f"--append does not go with {reason}.")


def _streamed(recipe: Recipe, running: Running, fitted: StoredDataset | None) -> Recipe:
    asked, reader = recipe.preparing, recipe.encoding.reader
    is_one = recipe.sharding in (Sharding(size=DEFAULT_SHARD_SIZE), Sharding(count=1))
    has_splits = recipe.makes_splits or asked.keep_splits or asked.split_input
    learns = not fitted and any(step.learns for step in recipe.steps)
    needs_folder = has_splits or learns or asked.stats or asked.partition_by
    if not is_one or needs_folder or running.engine != "local":
        raise UsageError(
            "-o - streams one shard and no manifest, so it takes no --num-shards, --shard-rows, "
            "--shard-size, --partition-by, --stats or --engine, and no step that splits or learns."
        )
    if reader and target_named(reader).index:
        raise UsageError(f"--for {reader} needs side files, which -o - cannot write.")
    return replace(recipe, sharding=Sharding(count=1))
