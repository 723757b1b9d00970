"""What a job asks of the readers of its inputs."""

from shardtool._pipeline.job import Job
from shardtool._rows.references import store_of
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.reader import Request, Scanned
from shardtool._steps.planner.requests import hints_of, limit_of


def request_of(job: Job, inputs: Inputs | None = None) -> Request:
    recipe, files = job.recipe, inputs.files if inputs else []
    is_media = all(file.listing for file in files) and len({store_of(f.place) for f in files}) == 1
    # One day's files may all lie in one split, which alone would not count as one.
    follows_splits = bool(job.base and job.base.manifest.splits and job.keeps_splits)
    return Request(
        recipe.reading,
        hints_of(recipe.steps, recipe.preparing.pinned),
        recipe.needed_inputs if recipe.steps else None,
        limit=limit_of(recipe.steps),
        types_from_all_rows=True,
        may_read_twice=True,
        may_lack_rows=True,
        keeps_splits=job.keeps_splits,
        requires_splits=recipe.preparing.keep_splits or follows_splits,
        lists_rejects=bool(job.running.rejects),
        postpones_files=is_media and recipe.moves_rows,
        earlier=_earlier_inputs(job),
        is_appending=job.base is not None,
    )


def _earlier_inputs(job: Job) -> Scanned | None:
    """The columns that the dataset to append to, or the fitted one, was made from."""
    if not (dataset := job.environment.fitted):
        return None
    old = dataset.manifest
    # Without a recipe, --fitted is for rows like those that the first job in the chain read.
    schema = old.input_schema or old.schema
    if old.upstream and not (job.base or "recipe" in job.typed):
        schema = old.first_schema
    sources = {new: source for source, new in hints_of(job.recipe.steps, None).rename}
    meanings = tuple((sources.get(name, name), each) for name, each in old.meanings.items())
    return Scanned.of_dataset(
        dataset.folder, schema, meanings=meanings, conventions=old.conventions
    )
