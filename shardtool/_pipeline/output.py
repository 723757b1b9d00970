"""The last stages: write the shards, and describe them in a manifest."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardtool._core.notices import summarised
from shardtool._core.storage import Place, Stat
from shardtool._core.words import MB
from shardtool._dataset.manifest import Manifest, Shard, SideFile, shard_name
from shardtool._dataset.receipt import Receipt, digest_of
from shardtool._pipeline.plan import Plan
from shardtool._pipeline.prepare import rows_read
from shardtool._pipeline.shards.cut import fixed_edges, sharding_notices
from shardtool._pipeline.shards.write import Writer, guesses_for, write_stream
from shardtool._pipeline.site import Work
from shardtool._rows.stretch import Stretch
from shardtool._steps.ledger import BAD, Ledger


@dataclass(frozen=True)
class Written:
    stretches: list[Stretch]
    receipts: list[list[Receipt]]  # for each stretch
    resumed: int = 0  # shards that an earlier run wrote
    side_files: Sequence[SideFile] = ()

    @property
    def files(self) -> list[str]:
        shards = [receipt.file for own in self.receipts for receipt in own]
        return shards + [each.sha256 for each in self.side_files]


def write_shards(stretches: list[Stretch], folder: Place, plan: Plan, work: Work) -> Written:
    sharding, engine = work.job.spec.sharding, work.engine
    writer = Writer(plan.recipe, folder, engine)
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


def with_side_files(written: Written, folder: Place, ledger: Ledger) -> Written:
    """Copy them from scratch to lie beside the shards, each named by its checksum."""
    side_files = []
    for name, place in ledger.side_files.items():
        size = (place.stat() or Stat(False)).size
        side_files.append(SideFile(name, size, digest_of(place, size)))
        with (
            place.open(size) as source,
            (folder / side_files[-1].sha256).create(expected_size=size) as sink,
        ):
            while data := source.read(4 * MB):
                sink.write(data)
    return replace(written, side_files=side_files)


def stream_shard(stretches: list[Stretch], plan: Plan, work: Work) -> Written:
    (stretch,), reporter = stretches, work.engine.reporter
    reporter.step("Writing", rows=len(stretch.rows))
    context = replace(work.engine.context, advance=reporter.advance)
    receipt = write_stream(stretch, plan.demand.format, sys.stdout.buffer.write, context)
    sys.stdout.buffer.flush()
    return Written(stretches, [[receipt]])


def describe(written: Written, plan: Plan, ledger: Ledger, work: Work, job: str = "") -> Manifest:
    format, engine = plan.demand.format, work.engine
    extension, nulls = format.extension_for(format.encoding), set()
    shards, all_edges = [], []
    for stretch, own in zip(written.stretches, written.receipts, strict=True):
        all_edges.append([stretch.start, *(r.stop for r in own)])
        for number, r in enumerate(own):
            name = shard_name(stretch.split, number, len(own), extension)
            shards.append(Shard(name, stretch.split, r.stop - r.start, r.bytes, r.sha256, r.blocks))
            nulls.update(r.nulls)
    work.tell(summarised(("", n) for own in written.receipts for r in own for n in r.notices))
    stats = {}
    if work.job.spec.stats:
        from shardtool._pipeline.stats import compute_stats

        stats = compute_stats(written.stretches, all_edges, engine)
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
        job=job,
        rows_read=rows_read(plan.source),
        dropped={step: count for step, count in ledger.dropped.items() if count or step != BAD},
        classes=plan.classes,
        fitted=ledger.fitted,
        side_files=list(written.side_files),
        embedded=ledger.embedded.digest,
    )
