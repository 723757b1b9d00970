"""The last stages: write the shards, and describe them in a manifest."""

import sys
from collections import Counter
from dataclasses import replace

import pyarrow as pa

from shardtool._core.arrow.meanings import classes_in, media_in
from shardtool._core.classes import frozen
from shardtool._core.notices import summarised
from shardtool._core.storage import Place
from shardtool._dataset import hive
from shardtool._dataset.commit import Output
from shardtool._dataset.file_names import shard_name
from shardtool._dataset.manifest import BAD, Manifest, Shard
from shardtool._dataset.receipt import Receipt
from shardtool._pipeline.opening import Work
from shardtool._pipeline.partitions import partition_notices, stored_format
from shardtool._pipeline.plan import Plan
from shardtool._pipeline.prepare import rows_read
from shardtool._pipeline.shards.cut import fixed_edges, sharding_notices
from shardtool._pipeline.shards.write import Writer, guesses_for, write_stream
from shardtool._rows.split_rows import SplitRows
from shardtool._steps.planner.execution import Execution


@frozen
class Written:
    splits: list[SplitRows]
    receipts: list[list[Receipt]]  # Each of `splits` has its own.
    resumed: int = 0  # An earlier run wrote so many of the shards.

    @property
    def files(self) -> list[str]:
        return [receipt.file for own in self.receipts for receipt in own]


def write(splits: list[SplitRows], output: Output | None, plan: Plan, work: Work) -> Written:
    if output is None:
        return _stream_shard(splits, plan, work)
    return _write_shards(splits, output.staging, plan, work)


def _write_shards(splits: list[SplitRows], folder: Place, plan: Plan, work: Work) -> Written:
    sharding, engine = work.job.recipe.sharding, work.engine
    if not splits[-1].stop and work.job.base:
        return Written(splits, [[] for _ in splits])
    if not splits[-1].stop:  # A shard with no rows lets stock readers find the schema.
        empty = Writer(plan.format, folder, engine).empty(splits[0])
        return Written(splits, [[empty], *([] for _ in splits[1:])])
    spec = stored_format(plan.format, plan.partition_by)
    writer, stored = Writer(spec, folder, engine), splits
    if spec is not plan.format:
        stored = [replace(each, rows=each.rows.only(spec.schema.names)) for each in splits]
        in_folders = pa.schema(map(plan.format.schema.field, plan.partition_by))
        work.tell(list(partition_notices([each.partition for each in splits], in_folders)))
    if size := sharding.size:
        receipts = writer.by_size(stored, guesses_for(stored, spec, size, engine), size)
    else:
        receipts = writer.by_rows(stored, fixed_edges(stored, sharding, engine.context))
    work.tell(sharding_notices(sharding, receipts, bool(plan.partition_by)))
    return Written(splits, receipts, sum(r.file in writer.resumed for own in receipts for r in own))


def _stream_shard(splits: list[SplitRows], plan: Plan, work: Work) -> Written:
    (split_rows,), reporter = splits, work.engine.reporter
    reporter.step("Writing", rows=len(split_rows.rows))
    context = replace(work.engine.context, advance=reporter.advance)
    receipt = write_stream(split_rows, plan.demand.format, sys.stdout.buffer.write, context)
    sys.stdout.buffer.flush()
    return Written(splits, [[receipt]])


def describe(written: Written, plan: Plan, execution: Execution, work: Work) -> Manifest:
    format = plan.demand.format
    extension, nulls = format.extension_for(format.encoding), set[str]()
    shards, all_edges, append = [], [], work.job.append
    sizes = Counter[str | None]()
    for split_rows, own in zip(written.splits, written.receipts, strict=True):
        sizes[split_rows.split] += len(split_rows.rows)
        nulls.update(name for name, text in hive.pairs_in(split_rows.partition) if text is None)
        all_edges.append([split_rows.start, *(r.stop for r in own)])
        for number, r in enumerate(own):
            name = split_rows.partition + shard_name(
                split_rows.split, number, len(own), extension, append
            )
            shards.append(
                Shard(name, split_rows.split, r.stop - r.start, r.bytes, r.sha256, r.blocks, append)
            )
            nulls.update(r.nulls)
    work.tell(summarised(("", n) for own in written.receipts for r in own for n in r.notices))
    stats = {}
    if work.job.recipe.preparing.stats:
        from shardtool._pipeline.stats import compute_stats

        stats = compute_stats(written.splits, all_edges, work, execution)
    return Manifest(
        format.encoding.format,
        str(format.encoding.compression),
        format.schema,
        format.layout,
        shards,
        splits={name: rows for name, rows in sizes.items() if name},
        nulls=[name for name in format.schema.names if name in nulls],
        members=sorted({name for own in written.receipts for r in own for name in r.members}),
        stats=stats,
        rows_read=rows_read(plan.source),
        dropped={step: count for step, count in execution.dropped.items() if count or step != BAD},
        classes=classes_in(format.meanings),
        media=media_in(format.meanings),
        reader=format.encoding.reader,
        partition_by=plan.partition_by,
        appends=append,
    )
