"""What --dry-run shows: the schema, and the shards as ranges of rows."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import schema_to_json
from shardtool._dataset.manifest import shard_name
from shardtool._formats import Recipe, format_named
from shardtool._pipeline.engines import Engine
from shardtool._pipeline.job import Job
from shardtool._pipeline.shards.cut import Stretch, fixed_edges
from shardtool._pipeline.shards.size import Sizer
from shardtool._pipeline.shards.write import guesses_for
from shardtool._rows.rows import Rows


@dataclass(frozen=True)
class Plan:
    format: str
    compression: str
    rows: int
    schema: pa.Schema
    shards: list[dict[str, Any]]
    is_estimate: bool  # sizes, splits and groups settle the cuts only as rows are written

    def to_json(self) -> dict[str, Any]:
        return {
            "dry_run": True,
            "format": self.format,
            "compression": self.compression,
            "rows": self.rows,
            "schema": schema_to_json(self.schema),
            "estimated": self.is_estimate,
            "shards": self.shards,
        }


def make_plan(job: Job, rows: Rows, recipe: Recipe, engine: Engine) -> Plan:
    spec, context = job.spec, engine.context
    whole, stretches, share = Stretch(None, 0, rows), [], 0.0
    for name, fraction in spec.order.splits or [(None, 1.0)]:
        start, stop = round(share * len(rows)), round((share := share + fraction) * len(rows))
        stretches.append(Stretch(name, start, rows.between(start, stop)))
    if size := spec.sharding.size:
        (guess,) = guesses_for([whole], recipe, size, engine)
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
    return Plan(spec.encoding.format, codec, len(rows), rows.schema, shards, is_estimate)
