"""What --dry-run shows: the schema, the memory, and the shards as ranges of rows."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import schema_to_json
from shardtool._dataset.manifest import shard_name
from shardtool._formats import format_named
from shardtool._pipeline.plan import Plan
from shardtool._pipeline.shards.cut import Stretch, fixed_edges
from shardtool._pipeline.shards.size import Sizer
from shardtool._pipeline.shards.write import guesses_for
from shardtool._pipeline.site import Work
from shardtool._rows.rows import Rows


@dataclass(frozen=True)
class Preview:
    format: str
    compression: str
    rows: int
    schema: pa.Schema
    shards: list[dict[str, Any]]
    is_estimate: bool  # sizes, splits and groups settle the cuts only as rows are written
    memory: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {
            "dry_run": True,
            "format": self.format,
            "compression": self.compression,
            "rows": self.rows,
            "schema": schema_to_json(self.schema),
            "estimated": self.is_estimate,
            "memory": self.memory,
            "shards": self.shards,
        }


def preview(rows: Rows, plan: Plan, work: Work) -> Preview:
    spec, context, rows = work.job.spec, work.engine.context, rows.only(plan.recipe.schema.names)
    whole, stretches, share = Stretch(None, 0, rows), [], 0.0
    for name, fraction in spec.order.splits or [(None, 1.0)]:
        start, stop = round(share * len(rows)), round((share := share + fraction) * len(rows))
        stretches.append(Stretch(name, start, rows.between(start, stop)))
    if size := spec.sharding.size:
        (guess,) = guesses_for([whole], plan.recipe, size, work.engine)
        all_edges = [list(Sizer(s, size, guess).edges(s.start, context)) for s in stretches]
    else:
        all_edges = fixed_edges(stretches, spec.sharding, context)
    extension = format_named(spec.encoding.format).extension_for(spec.encoding)
    shards = [
        {
            "path": shard_name(stretch.split, number, len(edges) - 1, extension),
            "split": stretch.split,
            "first_row": start,
            "rows": stop - start,
        }
        for stretch, edges in zip(stretches, all_edges, strict=True)
        for number, (start, stop) in enumerate(pairwise(edges))
    ]
    is_estimate = bool(size or spec.order.splits or spec.order.group_by)
    codec = str(spec.encoding.compression)
    return Preview(
        spec.encoding.format,
        codec,
        len(rows),
        rows.schema,
        shards,
        is_estimate,
        plan.demand.to_json(),
    )
