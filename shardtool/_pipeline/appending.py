"""--append: from a job on all the inputs to one on those that the dataset lacks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shardtool._core.errors import UsageError
from shardtool._core.storage import Place
from shardtool._dataset.file_names import SIDE_FILE_NAME
from shardtool._dataset.manifest import Manifest, has_ids_of
from shardtool._options.declare import options_of
from shardtool._options.groups import FOR_CONVERTING
from shardtool._pipeline import version_2
from shardtool._pipeline.job import Job
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.held import MOST_UNASKED, leave_out_held
from shardtool._steps import as_options, parse_step
from shardtool._steps.planner.base import Step
from shardtool._steps.planner.planning import numbered_names
from shardtool._steps.planner.stored import StoredDataset

_AGAIN = "or use --overwrite in place of --append to make it again."


def continued(job: Job, inputs: Inputs, old: Manifest, folder: Place) -> tuple[Job, str, list[str]]:
    """The job, the dataset's next record of inputs, and notices. `inputs` keeps only new files."""
    if old.inputs is None:
        why = "Release 0.1 did not record them"
        if old.recipe or old.options:
            why = (
                f"They are not recorded with --limit, or past {MOST_UNASKED:,} files without "
                "--append"
            )
        raise UsageError(
            f"{folder} does not say which inputs it holds, so an append could add rows twice. "
            f"{why}. Make it again in an empty folder, with --append."
        )
    base = StoredDataset(job.output, job.storage_options, old)
    if old.recipe:
        _check_same_recipe(job, base)
    elif other := version_2.other_options(job, old):
        raise UsageError(
            f"{folder} was made with other options: {', '.join(other)}. It is older than recipes, "
            f"so append once more with the flags of its first run, {_AGAIN}"
        )
    else:
        job = version_2.as_it_ran(job, old)
    count = len(inputs.files)
    dedupes = any(step.name == "dedupe" for step in job.recipe.steps)
    record, notices = leave_out_held(inputs, old.inputs, folder, drops_repeats=dedupes)
    if job.recipe.reading.zip and 0 < len(inputs.files) < count:
        raise UsageError(f"--zip: {folder} holds some of these files. Name only the new ones.")
    return (
        replace(job, environment=replace(job.environment, base=base, fitted=base)),
        record,
        notices,
    )


def _check_same_recipe(job: Job, base: StoredDataset) -> None:
    old, folder = base.manifest, base.folder
    declared, own = options_of(*FOR_CONVERTING), job.recipe.keywords()
    fixed = (own | old.recipe).keys() & declared.keys() - {"steps", "fitted", "merge_splits"}
    other = sorted(
        declared[keyword].flag
        for keyword in fixed
        if not declared[keyword].may_vary and own.get(keyword) != old.recipe.get(keyword)
    )
    if (fitted := job.environment.fitted) and not _holds(old.fitted, fitted.manifest.fitted):
        other.append("--fitted")
    if other:
        raise UsageError(
            f"{folder} was made with other options: {', '.join(other)}. An append needs none of "
            f"them, so leave them out, {_AGAIN}"
        )
    steps = job.recipe.steps_for((old.input_schema or old.schema).names)
    given = _comparable([step.as_stored(replace(job.environment, base=base)) for step in steps])
    resolved = list(map(parse_step, old.recipe.get("steps", [])))
    typed = list(map(parse_step, old.patterns)) or resolved
    if given not in (_comparable(typed), _comparable(resolved)):
        raise UsageError(
            f"{folder} was made with other steps: {as_options(typed) or 'none'}. An append needs "
            f"no steps and no flags for them, so leave them out, {_AGAIN}"
        )


def _holds(own: dict[str, Any], fitted: dict[str, Any]) -> bool:
    """Whether the dataset took what it learnt from the dataset that --fitted names."""
    learnt = {key: entry for key, entry in own.items() if "tokenizer" not in entry}
    facts = ("mean", "std", "classes", "fill")
    return all(
        has_ids_of(entry, fitted.get(key, {}))
        and all(entry.get(fact) == fitted.get(key, {}).get(fact) for fact in facts)
        for key, entry in learnt.items()
    )


def _comparable(steps: Sequence[Step]) -> list[str]:
    """A folder outside the dataset may be reached by another path from one day to the next."""
    return [str(s.with_paths(lambda p: p if SIDE_FILE_NAME.fullmatch(p) else None)) for s in steps]


def earlier_counts(old: Manifest, steps: Sequence[Step]) -> dict[str, list[int]]:
    """By place, the rows that went into each step and came out of it in the earlier runs."""
    if not old.recipe:
        return version_2.counts(old, steps)
    names = [text.partition(" ")[0] for text in old.recipe.get("steps", [])]
    return dict(zip(numbered_names(names), old.step_rows, strict=False))
