"""A conversion, as a list of stages. Each takes what the one before gave."""

from dataclasses import dataclass
from typing import Any

from shardtool._core.runtime.context import Reporter
from shardtool._dataset.manifest import Manifest
from shardtool._pipeline.job import Job
from shardtool._pipeline.output import describe, stream_shard, write_shards
from shardtool._pipeline.plan import make_plan, refusing_once
from shardtool._pipeline.prepare import check_rows, finish_steps, open_ledger
from shardtool._pipeline.preview import Preview, preview
from shardtool._pipeline.read import read, take
from shardtool._pipeline.side_files import staged_name, with_side_files
from shardtool._pipeline.site import Site, opened, started


@dataclass(frozen=True)
class Done:
    manifest: Manifest
    where: str
    kept_shards: int = 0  # from an earlier run
    was_up_to_date: bool = False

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
                streamed = stream_shard(stretches, plan, work)
                return Done(describe(streamed, plan, ledger, work), "standard output")
            written = write_shards(stretches, site.output.staging, plan, work)
            manifest = describe(written, plan, ledger, work, site.output.job)
            manifest = with_side_files(manifest, site.output.staging, ledger, work)
    site.reporter.step("Committing")
    site.output.commit(manifest, written.files + list(map(staged_name, manifest.side_files)))
    return Done(manifest, str(site.folder), written.resumed)
