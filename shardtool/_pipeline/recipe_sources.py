"""Recipes that come from a TOML file, or from a dataset that keeps its own."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from shardtool._core.errors import DataError, UsageError
from shardtool._core.names import unknown
from shardtool._core.storage import Place
from shardtool._core.storage.secrets import public_url
from shardtool._options.declare import Given, Option, options_of
from shardtool._options.flags import Flags
from shardtool._options.groups import FOR_CONVERTING
from shardtool._options.output import Encoding, Sharding
from shardtool._options.reading import Reading
from shardtool._pipeline.recipe import TRUST
from shardtool._steps import parse_step
from shardtool._steps.planner.base import Step
from shardtool._steps.planner.stored import StoredDataset

ITSELF = (
    "."  # A stored recipe has this for --fitted, as the dataset holds a copy of what was learnt.
)
_PLACES = ("inputs", "output")
# A dataset's recipe may set only these. Any other could reach a file, or change how the job runs.
_STORED = {*options_of(Encoding, Sharding, Reading)} - {"embed", "embed_root"}
_STORED |= {"steps", "seed", "schema", "keep_splits", "merge_splits", "stats", "fitted"}
_STORED |= {"partition_by"}
# An option on the command line also displaces those of the recipe that it excludes.
_ALTERNATIVES = (set(options_of(Sharding)), {"keep_splits", "merge_splits", "split_input"})


def with_recipe(given: Given, storage: Mapping[str, Any] | None) -> Given:
    """The options of --recipe, under those that were given beside it."""
    if (named := given.get("recipe")) is None:
        return given
    rest = {keyword: value for keyword, value in given.items() if keyword != "recipe"}
    if isinstance(named, Mapping):
        return overridden(_checked(named, "The recipe"), rest)
    path = options_of(*FOR_CONVERTING)["recipe"].value_of(named)
    place = Place.parse(path, storage)
    found = place.stat()
    if found and not found.is_folder and not place.name.endswith(".manifest.json"):
        return overridden(_checked(_toml_in(place), public_url(path)), rest)
    if not (dataset := StoredDataset.at(path, storage)):
        raise UsageError(f"--recipe: {public_url(path)} is neither a TOML file nor a dataset.")
    stored = recipe_of(dataset)
    if "steps" not in rest:
        check_trusted(dataset, dataset.manifest.recipe.get("steps", []), rest)
    return overridden(stored, rest)


def with_own_recipe(given: Given, base: StoredDataset) -> Given:
    """An append takes from its dataset whatever the command leaves out."""
    declared, manifest = options_of(*FOR_CONVERTING), base.manifest
    stored, steps = recipe_of(base), manifest.patterns or manifest.recipe.get("steps", [])
    stored.pop("fitted", None)
    stored.pop("steps", None)
    flags = given.keys() & {"steps", *options_of(Flags)}
    if flags or any(not declared[keyword].may_vary for keyword in given.keys() & _STORED):
        # This command spells the job out, so it also says how to read today's files.
        stored = {k: value for k, value in stored.items() if not declared[k].may_vary}
    if not flags:
        check_trusted(base, steps, given)
        stored["steps"] = [str(step) for step in located(base, steps)]
    return overridden(stored, given)


def overridden(recipe: Given, given: Given) -> dict[str, Any]:
    displaced = set[str]().union(*(each for each in _ALTERNATIVES if each & given.keys()))
    if any(given.get(k, recipe.get(k)) != recipe.get(k) for k in ("format", "for_")):
        displaced |= options_of(Encoding).keys() - ({"format"} if "for_" not in given else set())
    return {k: value for k, value in recipe.items() if k not in displaced} | dict(given)


def recipe_of(dataset: StoredDataset, path: str | None = None) -> dict[str, Any]:
    """As keywords. The dataset's own files are named by `path`, or else by its own."""
    if not (recipe := dict(dataset.manifest.recipe)):
        raise UsageError(
            f"{dataset.folder} has no recipe, as {dataset.manifest.written_by} kept none. It gets "
            "one when it is made again, or appended to."
        )
    has_path = recipe.get("fitted", ITSELF) != ITSELF or isinstance(recipe.get("schema"), str)
    if recipe.keys() - _STORED or has_path or _allowed(recipe).intersection(TRUST):
        raise DataError(f"The recipe of {dataset.folder} holds settings that no dataset may keep.")
    _checked(recipe, f"The recipe of {dataset.folder}")
    if "fitted" in recipe:
        recipe["fitted"] = path or dataset.path
    if "steps" in recipe:
        recipe["steps"] = [str(step) for step in located(dataset, recipe["steps"], path)]
    return recipe


def located(dataset: StoredDataset, steps: Sequence[str], path: str | None = None) -> list[Step]:
    """Stored steps, with a path to each of the dataset's own files that they name."""
    own = {each.path for each in dataset.manifest.side_files}

    def in_dataset(name: str) -> str:
        return posixpath.join(path or dataset.path, name) if name in own else name

    return [parse_step(text).with_paths(in_dataset) for text in steps]


def check_trusted(dataset: StoredDataset, steps: Sequence[str], given: Given) -> None:
    """A dataset may come from anyone, so its recipe is data until the user says otherwise."""
    own = {each.path for each in dataset.manifest.side_files}
    for step in map(parse_step, steps):
        if step.runs_code:
            risk, doing = "code", "runs code"
        elif step.opens_files or not own.issuperset(step.paths.values()):
            risk, doing = "files", "opens files outside the dataset"
        else:
            continue
        if risk not in _allowed(given):
            raise UsageError(
                f"The recipe of {dataset.folder} has the step '{step}', which {doing}. If you "
                f"trust it, use --allow {risk}."
            )


def _allowed(given: Given) -> set[str]:
    return set(options_of(Reading)["allow"].value_of(given.get("allow", ())))


def _toml_in(place: Place) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads((place.read() or b"").decode("utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{place} is not TOML: {error}.") from None


def _checked(recipe: Given, where: str) -> dict[str, Any]:
    """A mistake is named by its key, as the user did not type a flag."""
    declared, found = options_of(*FOR_CONVERTING), {}
    del declared["recipe"]
    for key, value in recipe.items():
        keyword = "for_" if key == "for" else key
        if keyword not in declared and keyword not in _PLACES:
            raise unknown(str(key), [*declared, *_PLACES], where, "key")
        try:
            _check_value(declared.get(keyword), keyword, value)
        except UsageError as error:
            raise UsageError(f"{where}, key {key!r}: {error}") from None
        except (TypeError, AttributeError):
            raise UsageError(f"{where}, key {key!r}: it cannot be {value!r}.") from None
        found[keyword] = value
    return found


def _check_value(declared: Option | None, keyword: str, value: Any) -> None:
    if declared is None:
        paths = value if keyword == "inputs" and isinstance(value, list) else [value]
        if not all(isinstance(each, str) for each in paths):
            raise TypeError
    elif isinstance(value, bool) != (declared.takes in (bool, bool | None)):
        raise TypeError
    elif keyword == "steps":
        for step in declared.value_of(value):
            parse_step(step)
    else:
        declared.value_of(value)
