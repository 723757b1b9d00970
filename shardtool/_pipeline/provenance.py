"""The part of a manifest that says how its dataset was made, so that the job can be run again."""

from dataclasses import replace
from typing import Any

from shardtool._dataset.manifest import Manifest
from shardtool._pipeline.appending import earlier_counts
from shardtool._pipeline.job import Job
from shardtool._pipeline.opening import OpenJob
from shardtool._pipeline.plan import Plan
from shardtool._pipeline.recipe_sources import ITSELF
from shardtool._sources.discovery.inputs import Inputs
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.planning import numbered_names

_MOST_NAMES = 10


def with_provenance(manifest: Manifest, plan: Plan, execution: Execution, job: OpenJob) -> Manifest:
    environment, last = job.job.environment, plan.program.last
    old = job.job.base.manifest if job.job.base else None
    resolved = [str(step.as_stored(environment)) for step in last.history]
    typed = [str(step.as_stored(environment)) for step in plan.steps]
    read = plan.source.rows.selection.output
    by_name = {name: name for name in execution.fitted if name in set(manifest.schema.names)}
    return replace(
        manifest,
        job=job.output.job if job.output else "",
        recipe=_recipe(job.job, resolved),
        patterns=[] if typed == resolved else typed,
        step_rows=_step_rows(plan, execution, old),
        unmatched=execution.unmatched,
        fitted=execution.fitted,
        fitted_columns=None if last.fitted == by_name else dict(last.fitted),
        kept_keys=execution.kept_keys,
        padding=dict(last.padding),
        upstream=_upstream(plan),
        input_names=_input_names(job.inputs, old),
        inputs=job.held,
        input_schema=None if read.equals(manifest.schema) else read,
        conventions=plan.source.conventions,
        embedded=execution.embedded.digest,
    )


def _recipe(job: Job, steps: list[str]) -> dict[str, Any]:
    """An append keeps the first run's way of reading, as its own may be just for one day."""
    if job.base and job.base.manifest.recipe:
        keywords = job.base.manifest.recipe
    else:
        is_fitted = job.recipe.preparing.fitted is not None
        keywords = job.recipe.keywords() | ({"fitted": ITSELF} if is_fitted else {})
    return keywords | {"steps": steps}


def _step_rows(plan: Plan, execution: Execution, old: Manifest | None) -> list[list[int]]:
    earlier = earlier_counts(old, plan.steps) if old else {}
    places = numbered_names([step.name for step in plan.steps])
    return [
        [now + then for now, then in zip(counts, earlier.get(place, [0, 0]), strict=True)]
        for place, counts in zip(places, execution.step_rows, strict=True)
    ]


def _upstream(plan: Plan) -> dict[str, Any]:
    """The input's own steps lead up to these only if reading it added no column."""
    upstream = plan.source.upstream
    return dict(upstream.origin) if upstream.columns == plan.program.first.names else {}


def _input_names(inputs: Inputs, old: Manifest | None) -> dict[str, Any]:
    """Only what lies below the folder that was named, so that no private path is given away."""
    earlier = old.input_names if old else {}
    names = [file.relative or file.place.name or "-" for file in inputs.files[:_MOST_NAMES]]
    return {
        "first": [*earlier.get("first", ()), *names][:_MOST_NAMES],
        "count": earlier.get("count", 0) + len(inputs.files),
    }
