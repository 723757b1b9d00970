"""What --dry-run shows: the schema, the memory, and the shards as ranges of rows."""

from itertools import pairwise
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import schema_to_json
from shardtool._core.classes import frozen
from shardtool._core.storage.secrets import public_url
from shardtool._dataset.file_names import shard_name
from shardtool._formats import format_named
from shardtool._pipeline.opening import Work
from shardtool._pipeline.plan import Plan
from shardtool._pipeline.shards.cut import fixed_edges
from shardtool._pipeline.shards.size import Sizer
from shardtool._pipeline.shards.write import guesses_for
from shardtool._rows.split_rows import SplitRows


@frozen
class Preview:
    format: str
    compression: str
    rows: int
    schema: pa.Schema
    shards: list[dict[str, Any]]
    is_estimate: bool  # Sizes, splits and groups settle the cuts only as rows are written.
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


def preview(splits: list[SplitRows], plan: Plan, work: Work) -> Preview:
    """A slow step has not run, so the rows are those that it would take, and no shard is known."""
    recipe, is_cut_short = work.job.recipe, any(each.is_slow for each in plan.program.plans)
    is_uncertain = recipe.makes_splits or plan.program.last.grouping or is_cut_short
    return Preview(
        recipe.encoding.format,
        str(recipe.encoding.compression),
        splits[-1].stop,
        plan.format.schema,
        [] if is_cut_short else _shards(splits, plan, work),
        bool(recipe.sharding.size or is_uncertain),
        plan.demand.to_json(),
        [str(step.with_paths(public_url)) for step in plan.steps],
    )


def _shards(splits: list[SplitRows], plan: Plan, work: Work) -> list[dict[str, Any]]:
    recipe, context = work.job.recipe, work.engine.context
    if size := recipe.sharding.size:
        largest = max(splits, key=lambda split_rows: len(split_rows.rows))
        (guess,) = guesses_for([largest], plan.format, size, work.engine)
        all_edges = [list(Sizer(s, size, guess).edges(s.start, context)) for s in splits]
    else:
        all_edges = fixed_edges(splits, recipe.sharding, context)
    extension = format_named(recipe.encoding.format).extension_for(recipe.encoding)
    return [
        {
            "path": split_rows.partition
            + shard_name(split_rows.split, number, len(edges) - 1, extension, work.job.append),
            "split": split_rows.split,
            "first_row": start,
            "rows": stop - start,
        }
        for split_rows, edges in zip(splits, all_edges, strict=True)
        for number, (start, stop) in enumerate(pairwise(edges))
    ]
