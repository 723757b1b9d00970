"""What a job needs before its first step: places, a budget and an engine."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from shardtool._core.errors import StorageError
from shardtool._core.memory import HDF5_MEMORY, REMOTE_MEMORY, Budget
from shardtool._core.runtime.context import Reporter
from shardtool._core.storage import Place
from shardtool._core.storage.scratch import Scratch
from shardtool._dataset.commit import Output
from shardtool._dataset.manifest import WORK_FOLDER
from shardtool._pipeline.engines import Engine
from shardtool._pipeline.engines.local import LocalEngine
from shardtool._pipeline.engines.ray import RAY_WORKER_MEMORY, RayEngine
from shardtool._pipeline.engines.ray.checks import check_nodes
from shardtool._pipeline.job import Job
from shardtool._sources.discovery.inputs import Inputs

_CHECKED_INPUTS = 50


def _uses_ray(job: Job) -> bool:
    return job.engine == "ray" and not job.dry_run


def places_of(job: Job) -> tuple[Place | None, Scratch]:
    """The output folder, unless that is standard output, and scratch."""
    folder = None if job.output == "-" else Place.parse(job.output, job.storage_options)
    parent = Place.parse(job.scratch, job.storage_options) if job.scratch else None
    if not _uses_ray(job) and (parent is None or parent.is_local):
        scratch = Scratch(parent)
        scratch.sweep()
        return folder, scratch
    # Other machines cannot see a lock on this, so its name is tied to the output, whose lock is.
    if parent is None:
        assert folder is not None
        return folder, Scratch(folder=folder / WORK_FOLDER / "scratch")
    owner = hashlib.sha256(repr((folder, job.dry_run)).encode()).hexdigest()[:16]
    return folder, Scratch(folder=parent / f"shardtool-shared-{owner}")


@contextmanager
def shared_scratch(scratch: Scratch) -> Iterator[None]:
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


def budget_for(job: Job, inputs: Inputs, folder: Place | None, scratch: Scratch) -> Budget:
    places = [scratch.parent, *filter(None, [folder]), *(file.place for file in inputs.files)]
    overhead = job.budget.overhead + RAY_WORKER_MEMORY * _uses_ray(job)
    overhead += REMOTE_MEMORY * any(not place.is_local for place in places)
    overhead += HDF5_MEMORY * any(file.format == "hdf5" for file in inputs.files)
    return replace(job.budget, overhead=overhead, files=len(inputs.files))


@contextmanager
def start_engine(
    job: Job,
    budget: Budget,
    inputs: Inputs,
    output: Output | None,
    scratch: Scratch,
    reporter: Reporter,
) -> Iterator[Engine]:
    size = sum(file.stat.size for file in inputs.files) if output else 0
    with (
        RayEngine(budget, scratch, reporter)
        if _uses_ray(job)
        else LocalEngine(budget, scratch, reporter, size) as engine
    ):
        if job.spec.limit is None and (engine.lanes > 1 or _uses_ray(job)):
            inputs.files = [file.copied() for file in inputs.files]  # a stream cannot travel
        if isinstance(engine, RayEngine) and output:
            files = [file for file in inputs.files if file.spool is None]
            sample = files[:: len(files) // _CHECKED_INPUTS + 1]
            shared = {"output": output.staging, "scratch folder": scratch.folder}
            check_nodes(engine.nodes, [(file.place, file.stat.size) for file in sample], shared)
        yield engine
