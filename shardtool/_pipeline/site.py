"""What a job needs before its first stage: its inputs, its output, scratch and an engine."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, StorageError
from shardtool._core.memory import HDF5_LIBRARY, RAY_WORKER, REMOTE_CLIENT, Budget
from shardtool._core.runtime.context import Reporter
from shardtool._core.runtime.machine import budget_from
from shardtool._core.storage import Place
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import listed
from shardtool._dataset.commit import Output
from shardtool._dataset.identity import job_identity
from shardtool._dataset.manifest import WORK_FOLDER, Manifest
from shardtool._formats import format_named
from shardtool._pipeline.appending import continued
from shardtool._pipeline.engines import Engine
from shardtool._pipeline.engines.local import LocalEngine
from shardtool._pipeline.guards import check_apart, check_rejects_apart, check_unchanged
from shardtool._pipeline.job import STANDARD_OUTPUT, Job
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.fetching import with_cache
from shardtool._sources.held import first_record
from shardtool._sources.reader import Scanned
from shardtool._sources.scan import companions
from shardtool._sources.splits import folder_above

_CHECKED_INPUTS = 50


@frozen
class Site:
    job: Job
    inputs: Inputs
    scratch: Scratch
    reporter: Reporter
    folder: Place | None  # None for standard output
    output: Output | None = None  # locked and begun, if this job is to write a folder
    finished: Manifest | None = None  # if an earlier run did this very job
    given: Scanned | None = None  # rows from a Python caller, in place of inputs
    held: str | None = None  # the record of the inputs that the dataset will hold


@frozen
class Work:
    """What every stage may use."""

    job: Job
    budget: Budget
    engine: Engine

    def tell(self, notices: list[str]) -> None:
        for notice in dict.fromkeys(notices):
            self.engine.reporter.notice(notice)


@contextmanager
def opened(job: Job, reporter: Reporter) -> Iterator[Site]:
    """Find the inputs, and lock the output."""
    with ExitStack() as stack:
        folder, scratch = _places_of(job)
        stack.callback(scratch.close)
        inputs = Inputs(
            job.inputs,
            job.storage_options,
            scratch,
            how=job.spec.reading,
            splits=[name for name, _ in job.spec.order.split_input],
            may_lack=job.running.append,
        )
        site = Site(job, inputs, scratch, reporter, folder)
        if job.running.rejects:
            check_rejects_apart(Place.parse(job.running.rejects, job.storage_options), inputs)
        if folder is None:
            inputs.companions = companions(inputs.files, job.spec.reading)
            yield site
            return
        output = Output(folder, job.running.overwrite)
        _check_apart(site, folder)
        if not job.running.dry_run:
            stack.enter_context(output).finish_earlier_commit()
        site = _with_base(site, output)
        yield site if site.finished else _begun(site, output)


def _check_apart(site: Site, folder: Place) -> None:
    encoding = site.job.spec.encoding
    check_apart(site.inputs, folder, format_named(encoding.format).extension_for(encoding))


def _with_base(site: Site, output: Output) -> Site:
    """With the record of the inputs, and for an append without those that the dataset holds."""
    job, inputs = site.job, site.inputs
    if not (old := job.running.append and output.base_for_append()):
        for error in inputs.absent.values():
            raise error
        is_recorded = job.spec.limit is None and not job.running.dry_run
        return replace(site, held=first_record(inputs, job.running.append) if is_recorded else None)
    job, held, notices = continued(job, inputs, old, output.folder)
    for notice in notices:
        site.reporter.notice(notice)
    if inputs.files or job.inputs is None:
        return replace(site, job=job, held=held)
    if not job.running.dry_run:
        output.touch()
    return replace(site, finished=old)


def _begun(site: Site, output: Output) -> Site:
    job, inputs = site.job, site.inputs
    inputs.companions = companions(inputs.files, job.spec.reading)
    if inputs.companions:
        _check_apart(site, output.folder)
    if unsure := [file.name for file in inputs.files if not (file.stat.stamp or file.spool)]:
        site.reporter.notice(
            f"The store has no version or time for {listed(unsure, 3)}, so no later run can take "
            "this one's work for its own."
        )
    identity = job_identity(job.spec, _fingerprints(job, inputs))
    if job.running.dry_run:
        if output.would_refuse(identity):
            site.reporter.notice(
                f"{output.folder} holds another dataset, so this job will need --overwrite."
            )
        return site
    finished = output.begin(identity, job.command, job.must_look)
    for notice in output.notices:
        site.reporter.notice(notice)
    return replace(site, output=output, finished=finished)


def _fingerprints(job: Job, inputs: Inputs) -> Iterator[list[Any]]:
    spec = job.spec
    if job.base:
        yield [job.base.manifest.job]
    if job.inputs is None:  # nothing tells whether a caller's rows are those of an earlier job
        yield [uuid.uuid4().hex]
    for file in inputs.files + inputs.companions:
        yield file.fingerprint(spec.limit is None)
        if spec.reading.source_column or spec.order.splits_by_file:
            yield [file.relative, file.split, folder_above(file) * spec.order.keep_splits]
    yield from (list(step.fingerprint) for step in job.steps if step.fingerprint)


@contextmanager
def started(site: Site) -> Iterator[Work]:
    """Start the engine."""
    inputs = site.inputs
    with _shared_scratch(site.scratch):
        inputs.files = with_cache(inputs.files, site.job.spec, site.scratch)
        inputs.identify(site.job.spec.reading.input_format)
        budget = _budget_for(site)
        with _engine_for(site, budget) as engine:
            try:
                yield Work(site.job, budget, engine)
            except DataError:  # a file that is being rewritten looks damaged, which would mislead
                check_unchanged(inputs)
                raise


def _uses_ray(job: Job) -> bool:
    return job.running.engine == "ray" and not job.running.dry_run


def _places_of(job: Job) -> tuple[Place | None, Scratch]:
    """The output folder, unless that is standard output, and scratch."""
    folder = None if job.output == STANDARD_OUTPUT else Place.parse(job.output, job.storage_options)
    named = job.running.scratch
    parent = Place.parse(named, job.storage_options) if named else None
    if not _uses_ray(job) and (parent is None or parent.is_local):
        scratch = Scratch(parent)
        scratch.sweep()
        return folder, scratch
    # Other machines cannot see a lock on this, so its name is tied to the output, whose lock is.
    if parent is None:
        assert folder is not None
        return folder, Scratch(folder=folder / WORK_FOLDER / "scratch")
    owner = hashlib.sha256(repr((folder, job.running.dry_run)).encode()).hexdigest()[:16]
    return folder, Scratch(folder=parent / f"shardtool-shared-{owner}")


@contextmanager
def _shared_scratch(scratch: Scratch) -> Iterator[None]:
    """Clear a shared scratch folder of what a killed run left, and again at the end."""
    if not scratch.is_shared:
        yield
        return
    scratch.folder.remove_tree()
    scratch.folder.make_folder()
    try:
        yield
    finally:
        with suppress(StorageError):
            scratch.folder.remove_tree()


def _budget_for(site: Site) -> Budget:
    files, running = site.inputs.files, site.job.running
    places = [site.scratch.parent, *filter(None, [site.folder]), *(file.place for file in files)]
    named = (site.job.spec.reading.embed_root, site.job.spec.preparing.fitted, running.rejects)
    places += [Place.parse(path, site.job.storage_options) for path in named if path]
    libraries = RAY_WORKER * _uses_ray(site.job)
    libraries += REMOTE_CLIENT * any(not place.is_local for place in places)
    libraries += HDF5_LIBRARY * any(file.format == "hdf5" for file in files)
    libraries += sum({step.resident for step in site.job.steps})  # several may share one library
    media = sum(len(file.listing.files) for file in files if file.listing)
    budget = budget_from(running.max_memory, running.workers)
    shards = len(site.job.base.manifest.shards) if site.job.base else 0
    return replace(budget, libraries=libraries, files=len(files) + shards, listed_files=media)


@contextmanager
def _engine_for(site: Site, budget: Budget) -> Iterator[Engine]:
    job, inputs, output, scratch, reporter = (
        site.job,
        site.inputs,
        site.output,
        site.scratch,
        site.reporter,
    )
    size = sum(file.stat.size for file in inputs.files) if output else 0
    size += sum(piece.size for piece in site.given.pieces) if site.given and output else 0
    with _engine(job, budget, scratch, reporter, size) as engine:
        if job.spec.limit is None and (engine.lanes > 1 or _uses_ray(job)):
            inputs.files = [file.copied() for file in inputs.files]  # a stream cannot travel
        if _uses_ray(job) and output:
            from shardtool._pipeline.engines.ray.checks import check_nodes

            files = [file for file in inputs.files if file.spool is None and not file.listing]
            sample = files[:: len(files) // _CHECKED_INPUTS + 1]
            shared = {"output": output.staging, "scratch folder": scratch.folder}
            check_nodes(engine.nodes, [(file.place, file.stat.size) for file in sample], shared)
        yield engine


def _engine(job: Job, budget: Budget, scratch: Scratch, reporter: Reporter, size: int) -> Any:
    if not _uses_ray(job):
        return LocalEngine(budget, scratch, reporter, size, bool(job.spec.preparing.tokenize))
    from shardtool._pipeline.engines.ray import RayEngine

    return RayEngine(budget, scratch, reporter)
