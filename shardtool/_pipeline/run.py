"""A conversion, from top to bottom: scan, partition, cut, write, commit."""

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shardtool._core.errors import DataError
from shardtool._core.memory import Budget
from shardtool._core.notices import Notice, summarised
from shardtool._core.runtime.context import Reporter
from shardtool._core.words import MB
from shardtool._dataset.commit import Output
from shardtool._dataset.identity import check_apart, check_unchanged, job_identity
from shardtool._dataset.manifest import Manifest, Shard, shard_name
from shardtool._dataset.receipt import Receipt
from shardtool._formats import Recipe, format_named
from shardtool._formats.base import Format
from shardtool._options.spec import Encoding
from shardtool._pipeline.engines import Engine
from shardtool._pipeline.job import Job
from shardtool._pipeline.order import partition
from shardtool._pipeline.order.keys import Key, key_patterns
from shardtool._pipeline.plan import Plan, make_plan
from shardtool._pipeline.setup import budget_for, places_of, shared_scratch, start_engine
from shardtool._pipeline.shards.cut import Stretch, fixed_edges, shard_count, sharding_notices
from shardtool._pipeline.shards.write import Writer, guesses_for, write_stream
from shardtool._pipeline.staging import stage_where_needed
from shardtool._pipeline.stats import compute_stats
from shardtool._rows.piece import Request
from shardtool._rows.rows import Rows
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.scan import Source, companions, is_read_in_place, scan


@dataclass(frozen=True)
class Done:
    manifest: Manifest
    where: str
    kept_shards: int = 0  # from an earlier run
    was_up_to_date: bool = False

    def to_json(self) -> dict[str, Any]:
        return self.manifest.to_json()


def run(job: Job, reporter: Reporter) -> Done | Plan:
    spec = job.spec
    with ExitStack() as stack:
        folder, scratch = places_of(job)
        stack.callback(scratch.close)
        inputs = Inputs(job.inputs, job.storage_options, scratch)
        output, identity = None, ""
        inputs.companions = companions(inputs.files, spec.reading)
        if folder:
            check_apart(
                inputs, folder, format_named(spec.encoding.format).extension_for(spec.encoding)
            )
            identity = job_identity(spec, inputs.files + inputs.companions)
        if folder and not job.dry_run:
            output = stack.enter_context(Output(folder, identity, job.overwrite))
            if finished := output.begin(job.command):
                return Done(finished, str(folder), was_up_to_date=True)
            _tell(reporter, output.notices)
        elif folder and Output(folder, identity, job.overwrite).would_refuse():
            reporter.notice(f"{folder} holds another dataset, so this job will need --overwrite.")
        stack.enter_context(shared_scratch(scratch))
        inputs.identify(spec.reading.input_format)
        budget = budget_for(job, inputs, folder, scratch)
        engine = stack.enter_context(start_engine(job, budget, inputs, output, scratch, reporter))

        with _inputs_unchanged(inputs):
            source = _scan(job, inputs, budget, engine, reporter)
            recipe = Recipe(source.schema, spec.encoding)
            format, key = recipe.build(), Key.resolve(spec.order, source.rows.selection)
            _check_size(job, source.rows, budget, engine)
            _tell(reporter, format.notices)
            rows = _stage(job, source.rows, engine, reporter)
            if job.dry_run:
                return make_plan(job, rows.only(source.schema.names), recipe, engine)

            stretches = _partition(job, rows, source.schema.names, key, engine, reporter)
            if output is None:
                return _stream(source, stretches[0], format, engine, reporter)
            writer = Writer(recipe, output.staging, engine, reporter)
            receipts = _cut_and_write(job, stretches, recipe, writer, engine, reporter)
            manifest = replace(_manifest(source, stretches, receipts, format), job=identity)
            if spec.stats:
                edges = [
                    [s.start, *(r.stop for r in own)]
                    for s, own in zip(stretches, receipts, strict=True)
                ]
                manifest = replace(
                    manifest, stats=compute_stats(stretches, edges, engine, reporter)
                )

        reporter.step("Committing")
        staged = [receipt.file for own in receipts for receipt in own]
        output.commit(manifest, staged)
        return Done(manifest, str(folder), len(writer.resumed.intersection(staged)))


def _tell(reporter: Reporter, notices: list[str]) -> None:
    for notice in dict.fromkeys(notices):
        reporter.notice(notice)


@contextmanager
def _inputs_unchanged(inputs: Inputs) -> Iterator[None]:
    try:
        yield
    except DataError:  # a file that is being rewritten looks damaged, which would mislead
        check_unchanged(inputs.files + inputs.companions)
        raise
    check_unchanged(inputs.files + inputs.companions)


def _scan(job: Job, inputs: Inputs, budget: Budget, engine: Engine, reporter: Reporter) -> Source:
    spec = job.spec
    staged = [file for file in inputs.files if not is_read_in_place(file)]
    size = sum(file.stat.size for file in staged)
    if staged or budget.lists:  # reading them takes long, so refuse what cannot work first
        budget.require(_writing_memory(job), f"to write {spec.encoding.format}")
    engine.context.scratch.require(size * (spec.limit is None), "reading these inputs")
    is_known = staged and all(file.spool is None and not file.compression for file in staged)
    reporter.step("Reading", size=size if is_known and spec.limit is None else None)
    request = Request(spec.reading, spec.columns, key_patterns(spec.order), spec.limit)
    source = scan(
        inputs,
        request,
        replace(engine.context, advance=reporter.advance),
        partial(engine.map, side_by_side=True),
    )
    _tell(reporter, [*source.notices, *_not_carried_over(inputs, spec.encoding)])
    if not len(source.rows) and not job.allow_empty:
        raise DataError(
            "The input has no rows, so nothing was written. --allow-empty accepts that."
        )
    return source


def _not_carried_over(inputs: Inputs, encoding: Encoding) -> Iterator[str]:
    text = "the splits are read as one. To keep them apart, convert each by a glob, such as {names}"
    with_splits = [(f, [*m.splits]) for f, m in inputs.datasets.items() if len(m.splits) > 1]
    yield from summarised(
        (str(f), Notice(text, (f"{f}/{names[0]}-*",))) for f, names in with_splits
    )
    is_repacked = encoding.format == "webdataset" and not (encoding.key or encoding.members)
    if is_repacked and any(file.format == "webdataset" for file in inputs.files):
        yield (
            "Samples are numbered anew, and members named by their columns. --key and --member "
            "keep other names, as in --key __key__ --member jpg=jpg,cls=cls."
        )


def _writing_memory(job: Job) -> int:
    """One block being encoded, one being gathered, and the batches on their way."""
    encoding = job.spec.encoding
    return 3 * format_named(encoding.format).usual_block_for(encoding) + 8 * MB


def _check_size(job: Job, rows: Rows, budget: Budget, engine: Engine) -> None:
    per_column = max((part.piece.column_memory for part in rows.parts), default=0)
    budget = budget.with_columns(per_column * len(rows.schema))
    budget = replace(budget, shards=shard_count(len(rows), job.spec.sharding))
    reading = max((part.piece.staging_memory for part in rows.parts), default=0)
    need = max(reading + 16 * MB, _writing_memory(job))
    budget.require(need, f"to convert this input to {job.spec.encoding.format}")
    engine.reserve(budget, need)


def _stage(job: Job, rows: Rows, engine: Engine, reporter: Reporter) -> Rows:
    spec, memory = job.spec, engine.context.memory
    room = memory // 2 if spec.order.moves_rows else memory - _writing_memory(job)
    # Reads start in the middle of a piece where a shard missed its size, and in other processes.
    most_seek_cost = math.inf
    if spec.sharding.size and not spec.order.moves_rows:
        most_seek_cost = max(8 * spec.sharding.size, 64 * MB)
    elif engine.lanes > 1:
        most_seek_cost = max(128 * MB, rows.size / engine.lanes)
    if job.dry_run and not spec.sharding.size:
        return rows
    return stage_where_needed(rows, room, most_seek_cost, engine, reporter)


def _partition(
    job: Job, rows: Rows, kept: list[str], key: Key, engine: Engine, reporter: Reporter
) -> list[Stretch]:
    if not job.spec.order.moves_rows:
        return [Stretch(None, 0, rows)]
    names: list[str | None] = [name for name, _ in job.spec.order.splits] or [None]
    stretches = partition(rows, key, names, kept, engine, reporter)
    if empty := [str(s.split) for s in stretches if s.split and not len(s.rows)]:
        reporter.notice(f"No row fell into the split {', '.join(empty)}, so it has no shard.")
    return stretches


def _cut_and_write(
    job: Job,
    stretches: list[Stretch],
    recipe: Recipe,
    writer: Writer,
    engine: Engine,
    reporter: Reporter,
) -> list[list[Receipt]]:
    sharding = job.spec.sharding
    if not stretches[-1].stop:  # one shard with no rows, so that stock readers find the schema
        return [[writer.empty(stretches[0])], *([] for _ in stretches[1:])]
    if sharding.size:
        receipts = writer.by_size(
            stretches, guesses_for(stretches, recipe, sharding.size, engine), sharding.size
        )
    else:
        receipts = writer.by_rows(stretches, fixed_edges(stretches, sharding, engine.context))
    _tell(reporter, summarised(("", n) for own in receipts for r in own for n in r.notices))
    _tell(reporter, sharding_notices(sharding, receipts))
    return receipts


def _stream(
    source: Source, stretch: Stretch, format: Format, engine: Engine, reporter: Reporter
) -> Done:
    reporter.step("Writing", rows=len(stretch.rows))
    context = replace(engine.context, advance=reporter.advance)
    receipt = write_stream(stretch, format, sys.stdout.buffer.write, context)
    sys.stdout.buffer.flush()
    _tell(reporter, summarised(("", notice) for notice in receipt.notices))
    return Done(_manifest(source, [stretch], [[receipt]], format), "standard output")


def _manifest(
    source: Source, stretches: list[Stretch], receipts: list[list[Receipt]], format: Format
) -> Manifest:
    extension, nulls = format.extension_for(format.encoding), set()
    shards = []
    for stretch, own in zip(stretches, receipts, strict=True):
        for number, r in enumerate(own):
            name = shard_name(stretch.split, number, len(own), extension)
            shards.append(Shard(name, stretch.split, r.stop - r.start, r.bytes, r.sha256, r.blocks))
            nulls.update(r.nulls)
    return Manifest(
        format.encoding.format,
        str(format.encoding.compression),
        source.schema,
        format.layout,
        shards,
        splits={stretch.split: len(stretch.rows) for stretch in stretches if stretch.split},
        nulls=[name for name in source.schema.names if name in nulls],
        skipped_rows=source.skipped_rows,
    )
