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
from shardtool._core.storage.inside import host_of
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import listed
from shardtool._dataset.commit import Output
from shardtool._dataset.file_names import WORK_FOLDER
from shardtool._dataset.identity import job_identity
from shardtool._dataset.manifest import Manifest
from shardtool._formats import format_named
from shardtool._pipeline.appending import continued
from shardtool._pipeline.engines import Engine
from shardtool._pipeline.engines.local import LocalEngine
from shardtool._pipeline.guards import check_apart, check_rejects_apart, check_unchanged
from shardtool._pipeline.job import STANDARD_OUTPUT, Job
from shardtool._pipeline.request import request_of
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.fetching import with_cache
from shardtool._sources.held import first_record
from shardtool._sources.reader import Scanned
from shardtool._sources.scan import companions
from shardtool._sources.splits import folder_above, of_folder
from shardtool._steps.planner.requests import limit_of

_CHECKED_INPUTS = 50


@frozen
class OpenJob:
    job: Job
    inputs: Inputs
    scratch: Scratch
    reporter: Reporter
    folder: Place | None  # It is None for standard output.
    output: Output | None = None  # It is locked and begun, if this job is to write a folder.
    finished: Manifest | None = None  # An earlier run did this very job.
    given: Scanned | None = None  # These rows come from a Python caller, in place of inputs.
    held: str | None = None  # This is the record of the inputs that the dataset will hold.

    def confirmed(self, embedded: str) -> Manifest | None:
        """The finished dataset, if checking the rows has shown that it is up to date."""
        return self.output.confirm(embedded) if self.output and self.job.checks_rows_first else None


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
def opened(job: Job, reporter: Reporter) -> Iterator[OpenJob]:
    """Find the inputs, and lock the output."""
    with ExitStack() as stack:
        folder, scratch = _places_of(job)
        stack.callback(scratch.close)
        inputs = Inputs(
            job.inputs,
            job.storage_options,
            scratch,
            how=job.recipe.reading,
            splits=[name for name, _ in job.recipe.preparing.split_input],
            may_lack=job.running.append,
        )
        open_job = OpenJob(job, inputs, scratch, reporter, folder)
        if job.running.rejects:
            check_rejects_apart(Place.parse(job.running.rejects, job.storage_options), inputs)
        if folder is None:
            inputs.companions = companions(inputs.files, job.recipe.reading)
            yield open_job
            return
        output = Output(folder, job.running.overwrite, reporter.notice)
        _check_apart(open_job, folder)
        if job.running.dry_run:
            output.tell_of_earlier_commit()
        else:
            stack.enter_context(output).finish_earlier_commit()
        open_job = _with_base(open_job, output)
        yield open_job if open_job.finished else _begun(open_job, output)


def _check_apart(open_job: OpenJob, folder: Place) -> None:
    job, encoding = open_job.job, open_job.job.recipe.encoding
    paths = filter(None, (step.other_input for step in job.recipe.steps))
    of_steps = [Place.parse(path, job.storage_options) for path in paths]
    extension = format_named(encoding.format).extension_for(encoding)
    check_apart(open_job.inputs, of_steps, folder, extension)


def _with_base(open_job: OpenJob, output: Output) -> OpenJob:
    """With the record of the inputs, and for an append without those that the dataset holds."""
    job, inputs = open_job.job, open_job.inputs
    if not (old := job.running.append and output.base_for_update(job.running.dry_run)):
        for error in inputs.absent.values():
            raise error
        is_recorded = not job.recipe.has_limit and not job.running.dry_run
        return replace(
            open_job, held=first_record(inputs, job.running.append) if is_recorded else None
        )
    job, held, notices = continued(job, inputs, old, output.folder)
    for notice in notices:
        open_job.reporter.notice(notice)
    if inputs.files or job.inputs is None:
        return replace(open_job, job=job, held=held)
    if not job.running.dry_run:
        output.discard_unfinished()
        output.touch()
    return replace(open_job, finished=old)


def _begun(open_job: OpenJob, output: Output) -> OpenJob:
    job, inputs = open_job.job, open_job.inputs
    inputs.companions = companions(inputs.files, job.recipe.reading)
    if inputs.companions:
        _check_apart(open_job, output.folder)
    if unsure := [file.name for file in inputs.files if not (file.stat.stamp or file.spool)]:
        open_job.reporter.notice(
            f"The store has no version or time for {listed(unsure, 3)}, so no later run can take "
            "this one's work for its own."
        )
    identity = job_identity(job.recipe.keywords(), fingerprints(job, inputs))
    if job.running.dry_run:
        if output.would_refuse(identity):
            open_job.reporter.notice(
                f"{output.folder} holds another dataset, so this job will need --overwrite."
            )
        return open_job
    finished = output.begin(identity, job.command, job.checks_rows_first)
    return replace(open_job, output=output, finished=finished)


def fingerprints(job: Job, inputs: Inputs) -> Iterator[Any]:
    """A file that a step names counts by its content, so that it can move."""
    recipe, fitted = job.recipe, job.environment.fitted
    for step in recipe.steps:
        yield [str(step.with_paths(lambda path: None)), step.fingerprint(job.environment)]
    if job.base:
        yield job.base.manifest.job
    elif fitted:
        yield [fitted.manifest.fitted, str(fitted.manifest.first_schema)]
    if job.inputs is None:  # Nothing tells whether a caller's rows are those of an earlier job.
        yield uuid.uuid4().hex
    may_read_all = limit_of(recipe.steps) is None
    for file in inputs.files + inputs.companions:
        yield file.fingerprint(may_read_all)
        if recipe.reading.source_column or job.keeps_splits or recipe.preparing.split_input:
            yield [file.relative, file.split, of_folder(folder_above(file))]


@contextmanager
def started(open_job: OpenJob) -> Iterator[Work]:
    """Start the engine."""
    inputs = open_job.inputs
    with _shared_scratch(open_job.scratch):
        inputs.files = with_cache(inputs.files, request_of(open_job.job), open_job.scratch)
        inputs.identify(open_job.job.recipe.reading.input_format)
        budget = _budget_for(open_job)
        with _engine_for(open_job, budget) as engine:
            try:
                yield Work(open_job.job, budget, engine)
            except DataError:  # A file that is being rewritten looks damaged, which would mislead.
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


def _budget_for(open_job: OpenJob) -> Budget:
    files, running = open_job.inputs.files, open_job.job.running
    places = [
        open_job.scratch.parent,
        *filter(None, [open_job.folder]),
        *(file.place for file in files),
    ]
    steps, environment = open_job.job.recipe.steps, open_job.job.environment
    named = [open_job.job.recipe.preparing.fitted, running.rejects]
    named += [path for step in steps for path in step.paths.values()]
    places += [Place.parse(path, environment.storage) for path in named if path]
    # Several steps may share one library.
    libraries = {name: size for step in steps for name, size in step.libraries(environment).items()}
    if _uses_ray(open_job.job):
        libraries["Ray"] = RAY_WORKER
    if not all(host_of(place).is_local for place in places):
        libraries["a remote store's client"] = REMOTE_CLIENT
    if any(file.format == "hdf5" for file in files):
        libraries["HDF5"] = HDF5_LIBRARY
    media = sum(len(f.listing.files) * len(f.listing.columns) for f in files if f.listing)
    budget = budget_from(running.max_memory, running.workers)
    shards = len(open_job.job.base.manifest.shards) if open_job.job.base else 0
    held = sum(libraries.values())
    return replace(budget, libraries=held, files=len(files) + shards, listed_files=media)


@contextmanager
def _engine_for(open_job: OpenJob, budget: Budget) -> Iterator[Engine]:
    job, inputs, output, scratch = open_job.job, open_job.inputs, open_job.output, open_job.scratch
    size = sum(file.stat.size for file in inputs.files) if output else 0
    size += sum(piece.size for piece in open_job.given.pieces) if open_job.given and output else 0
    with _engine(job, budget, scratch, open_job.reporter, size) as engine:
        if limit_of(job.recipe.steps) is None and (engine.lanes > 1 or _uses_ray(job)):
            # A stream cannot travel to another process.
            inputs.files = [file.copied() for file in inputs.files]
        if _uses_ray(job) and output:
            from shardtool._pipeline.engines.ray.checks import check_nodes

            files = [file for file in inputs.files if file.spool is None and not file.listing]
            sample = files[:: len(files) // _CHECKED_INPUTS + 1]
            shared = {"output": output.staging, "scratch folder": scratch.folder}
            check_nodes(engine.nodes, [(file.place, file.stat.size) for file in sample], shared)
        yield engine


def _engine(job: Job, budget: Budget, scratch: Scratch, reporter: Reporter, size: int) -> Any:
    if not _uses_ray(job):
        return LocalEngine(budget, scratch, reporter, size, job.recipe.allocates_on_threads)
    from shardtool._pipeline.engines.ray import RayEngine

    return RayEngine(budget, scratch, reporter)
