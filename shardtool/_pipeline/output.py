"""The last stages: write the shards, and describe them in a manifest."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from shardtool._core.arrow.meanings import classes_in, media_in
from shardtool._core.classes import frozen
from shardtool._core.names import is_internal
from shardtool._core.notices import summarised
from shardtool._core.storage import Place
from shardtool._dataset.manifest import Manifest, Shard, shard_name
from shardtool._dataset.receipt import Receipt
from shardtool._pipeline.plan import Plan
from shardtool._pipeline.prepare import rows_read
from shardtool._pipeline.shards.cut import fixed_edges, sharding_notices
from shardtool._pipeline.shards.write import Writer, guesses_for, write_stream
from shardtool._pipeline.site import Work
from shardtool._rows.stretch import Stretch
from shardtool._steps.ledger import BAD, Ledger
from shardtool._targets.huggingface import lost_members


@frozen
class Written:
    stretches: list[Stretch]
    receipts: list[list[Receipt]]  # for each stretch
    resumed: int = 0  # shards that an earlier run wrote

    @property
    def files(self) -> list[str]:
        return [receipt.file for own in self.receipts for receipt in own]


def write_shards(stretches: list[Stretch], folder: Place, plan: Plan, work: Work) -> Written:
    sharding, engine = work.job.spec.sharding, work.engine
    writer = Writer(plan.recipe, folder, engine)
    if not stretches[-1].stop and work.job.base:
        return Written(stretches, [[] for _ in stretches])
    if not stretches[-1].stop:  # one shard with no rows, so that stock readers find the schema
        return Written(stretches, [[writer.empty(stretches[0])], *([] for _ in stretches[1:])])
    if size := sharding.size:
        receipts = writer.by_size(
            stretches, guesses_for(stretches, plan.recipe, size, engine), size
        )
    else:
        receipts = writer.by_rows(stretches, fixed_edges(stretches, sharding, engine.context))
    work.tell(sharding_notices(sharding, receipts))
    return Written(
        stretches, receipts, sum(r.file in writer.resumed for own in receipts for r in own)
    )


def stream_shard(stretches: list[Stretch], plan: Plan, work: Work) -> Written:
    (stretch,), reporter = stretches, work.engine.reporter
    reporter.step("Writing", rows=len(stretch.rows))
    context = replace(work.engine.context, advance=reporter.advance)
    receipt = write_stream(stretch, plan.demand.format, sys.stdout.buffer.write, context)
    sys.stdout.buffer.flush()
    return Written(stretches, [[receipt]])


def _lost_to_hugging_face(written: Written) -> Iterator[str]:
    every = {name for own in written.receipts for receipt in own for name in receipt.members}
    for first, *_ in filter(None, written.receipts):
        rows = {name: first.members.get(name, 2**62) - first.start for name in sorted(every)}
        yield from lost_members(rows)


def describe(written: Written, plan: Plan, ledger: Ledger, work: Work) -> Manifest:
    format = plan.demand.format
    read = pa.schema(f for f in plan.source.rows.schema if not is_internal(f.name))
    extension, nulls = format.extension_for(format.encoding), set()
    shards, all_edges, append = [], [], work.job.append
    for stretch, own in zip(written.stretches, written.receipts, strict=True):
        all_edges.append([stretch.start, *(r.stop for r in own)])
        for number, r in enumerate(own):
            name = shard_name(stretch.split, number, len(own), extension, append)
            shards.append(
                Shard(name, stretch.split, r.stop - r.start, r.bytes, r.sha256, r.blocks, append)
            )
            nulls.update(r.nulls)
    work.tell(list(islice(_lost_to_hugging_face(written), 1)))
    work.tell(summarised(("", n) for own in written.receipts for r in own for n in r.notices))
    stats = {}
    if work.job.spec.stats:
        from shardtool._pipeline.stats import compute_stats

        stats = compute_stats(written.stretches, all_edges, work, ledger)
    return Manifest(
        format.encoding.format,
        str(format.encoding.compression),
        format.schema,
        format.layout,
        shards,
        splits={s.split: len(s.rows) for s in written.stretches if s.split},
        nulls=[name for name in format.schema.names if name in nulls],
        skipped_rows=ledger.dropped[BAD],
        stats=stats,
        rows_read=rows_read(plan.source),
        dropped={step: count for step, count in ledger.dropped.items() if count or step != BAD},
        classes=classes_in(format.meanings),
        media=media_in(format.meanings),
        fitted=ledger.fitted,
        reader=format.encoding.reader,
        embedded=ledger.embedded.digest,
        appends=append,
        conventions=plan.source.conventions,
        input_schema=None if read.equals(format.schema) else read,
    )
