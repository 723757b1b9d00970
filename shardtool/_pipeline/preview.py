"""What --dry-run shows: the schema, the memory, and the shards as ranges of rows."""

from itertools import pairwise
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import schema_to_json
from shardtool._core.classes import frozen
from shardtool._dataset.manifest import shard_name
from shardtool._formats import format_named
from shardtool._pipeline.plan import Plan
from shardtool._pipeline.shards.cut import fixed_edges
from shardtool._pipeline.shards.size import Sizer
from shardtool._pipeline.shards.write import guesses_for
from shardtool._pipeline.site import Work
from shardtool._rows.stretch import Stretch


@frozen
class Preview:
    format: str
    compression: str
    rows: int
    schema: pa.Schema
    shards: list[dict[str, Any]]
    is_estimate: bool  # sizes, splits and groups settle the cuts only as rows are written
    memory: dict[str, Any]
    steps: list[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "dry_run": True,
            "format": self.format,
            "compression": self.compression,
            "rows": self.rows,
            "steps": self.steps,
            "schema": schema_to_json(self.schema),
            "estimated": self.is_estimate,
            "memory": self.memory,
            "shards": self.shards,
        }


def preview(stretches: list[Stretch], plan: Plan, work: Work) -> Preview:
    """A slow step has not run, so the rows are those that it would take, and no shard is known."""
    spec, is_cut_short = work.job.spec, any(step.is_slow for step in plan.steps)
    splits_by_row = spec.order.has_splits and not spec.order.splits_by_file
    return Preview(
        spec.encoding.format,
        str(spec.encoding.compression),
        stretches[-1].stop,
        plan.recipe.schema,
        [] if is_cut_short else _shards(stretches, plan, work),
        bool(spec.sharding.size or splits_by_row or spec.order.group_by or is_cut_short),
        plan.demand.to_json(),
        [step.says for step in plan.steps],
    )


def _shards(stretches: list[Stretch], plan: Plan, work: Work) -> list[dict[str, Any]]:
    spec, context = work.job.spec, work.engine.context
    if size := spec.sharding.size:
        largest = max(stretches, key=lambda stretch: len(stretch.rows))
        (guess,) = guesses_for([largest], plan.recipe, size, work.engine)
        all_edges = [list(Sizer(s, size, guess).edges(s.start, context)) for s in stretches]
    else:
        all_edges = fixed_edges(stretches, spec.sharding, context)
    extension = format_named(spec.encoding.format).extension_for(spec.encoding)
    return [
        {
            "path": shard_name(stretch.split, number, len(edges) - 1, extension, work.job.append),
            "split": stretch.split,
            "first_row": start,
            "rows": stop - start,
        }
        for stretch, edges in zip(stretches, all_edges, strict=True)
        for number, (start, stop) in enumerate(pairwise(edges))
    ]
