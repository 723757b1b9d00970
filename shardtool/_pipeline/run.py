"""A conversion, as a list of stages. Each takes what the one before gave."""

from dataclasses import replace
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.runtime.context import Reporter
from shardtool._dataset.manifest import Manifest
from shardtool._pipeline.appending import options_of
from shardtool._pipeline.guards import check_unchanged
from shardtool._pipeline.job import Job
from shardtool._pipeline.output import Written, describe, stream_shard, write_shards
from shardtool._pipeline.plan import make_plan, refusing_once
from shardtool._pipeline.prepare import check_rows, finish_steps, open_ledger
from shardtool._pipeline.preview import Preview, preview
from shardtool._pipeline.read import read, take
from shardtool._pipeline.side_files import with_side_files
from shardtool._pipeline.site import Site, Work, opened, started
from shardtool._steps.ledger import Ledger


@frozen
class Done:
    manifest: Manifest
    where: str
    kept_shards: int = 0  # from an earlier run
    was_up_to_date: bool = False
    base: Manifest | None = None  # that it was appended to

    def to_json(self) -> dict[str, Any]:
        return self.manifest.to_json()


def run(job: Job, reporter: Reporter) -> Done | Preview:
    with opened(job, reporter) as site:
        return finish(site)


def finish(site: Site) -> Done | Preview:
    if site.finished:
        return Done(site.finished, str(site.folder), was_up_to_date=True)
    with started(site) as work:
        source = read(site.inputs, work) if site.given is None else take(site.given, work)
        plan = make_plan(source, work)
        with refusing_once(plan):
            ledger = open_ledger(source, work)
            checked = check_rows(plan, ledger, work)
            if (
                site.output
                and site.job.must_look
                and (old := site.output.confirm(ledger.embedded.digest))
            ):
                return Done(old, str(site.folder), was_up_to_date=True)
            stretches = finish_steps(checked, plan, ledger, work)
            if site.job.running.dry_run:
                return preview(stretches, plan, work)
            if site.output is None:
                manifest = describe(stream_shard(stretches, plan, work), plan, ledger, work)
                check_unchanged(site.inputs)
                return Done(manifest, "standard output")
            written = write_shards(stretches, site.output.staging, plan, work)
            manifest = describe(written, plan, ledger, work)
        return _committed(manifest, written, ledger, site, work)


def _committed(
    manifest: Manifest, written: Written, ledger: Ledger, site: Site, work: Work
) -> Done:
    output, base = site.output, site.job.base.manifest if site.job.base else None
    assert output
    staged = dict(zip((shard.path for shard in manifest.shards), written.files, strict=True))
    manifest = replace(manifest, job=output.job, inputs=site.held, options=options_of(site.job))
    manifest = base.followed_by(manifest) if base else manifest
    manifest, side_files = with_side_files(manifest, output.staging, ledger, work)
    check_unchanged(site.inputs)
    site.reporter.step("Committing")
    output.commit(manifest, staged | side_files, work.engine.move)
    return Done(manifest, str(site.folder), written.resumed, base=base)
