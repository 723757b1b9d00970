"""A conversion, as a line of stages. Each takes what the one before gave."""

from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.runtime.context import Reporter
from shardtool._dataset.manifest import Manifest
from shardtool._pipeline.guards import check_unchanged
from shardtool._pipeline.job import Job
from shardtool._pipeline.opening import OpenJob, Work, opened, started
from shardtool._pipeline.output import Written, describe, write
from shardtool._pipeline.partitions import partitioned
from shardtool._pipeline.plan import make_plan, refusing_once, with_learnt_classes
from shardtool._pipeline.prepare import (
    check_rows,
    done_before,
    find_files,
    finish_steps,
    start_execution,
)
from shardtool._pipeline.preview import Preview, preview
from shardtool._pipeline.provenance import with_provenance
from shardtool._pipeline.read import read, take
from shardtool._pipeline.side_files import with_side_files
from shardtool._steps.planner.execution import Execution


@frozen
class Done:
    manifest: Manifest
    where: str
    kept_shards: int = 0  # An earlier run wrote so many of the shards.
    was_up_to_date: bool = False
    base: Manifest | None = None  # The rows were appended to this.

    def to_json(self) -> dict[str, Any]:
        return self.manifest.to_json()


def run(job: Job, reporter: Reporter) -> Done | Preview:
    with opened(job, reporter) as open_job:
        return finish(open_job)


def finish(job: OpenJob) -> Done | Preview:
    if job.finished:
        return Done(job.finished, str(job.folder), was_up_to_date=True)
    with started(job) as work:
        source = read(job.inputs, work) if job.given is None else take(job.given, work)
        plan = make_plan(source, work)
        with refusing_once(plan):
            execution = start_execution(plan, job, work)
            reached = find_files(plan, execution, work)
            if same := done_before(reached, execution, job):
                return Done(same, str(job.folder), was_up_to_date=True)
            reached = check_rows(reached, execution, work)
            if same := job.confirmed(execution.embedded.digest):
                return Done(same, str(job.folder), was_up_to_date=True)
            splits = finish_steps(reached, execution, work)
            plan = with_learnt_classes(reached.plan, execution)
            splits = partitioned(splits, plan.partition_by, work.engine, execution.is_dry)
            if execution.is_dry:
                return preview(splits, plan, work)
            written = write(splits, job.output, plan, work)
            manifest = with_provenance(
                describe(written, plan, execution, work), plan, execution, job
            )
        return _committed(manifest, written, execution, job, work)


def _committed(
    manifest: Manifest, written: Written, execution: Execution, job: OpenJob, work: Work
) -> Done:
    if job.output is None:
        check_unchanged(job.inputs)
        return Done(manifest, "standard output")
    base = work.job.base.manifest if work.job.base else None
    staged = dict(zip((shard.path for shard in manifest.shards), written.files, strict=True))
    manifest = base.followed_by(manifest) if base else manifest
    older = base.side_files if base else []
    manifest, side_files = with_side_files(
        manifest, older, execution.side_files, job.output.staging, job.reporter.notice
    )
    check_unchanged(job.inputs)
    job.reporter.step("Committing")
    action = "append" if base else "conversion"
    job.output.commit(manifest, staged | side_files, action, work.engine.move)
    return Done(manifest, str(job.folder), written.resumed, base=base)
