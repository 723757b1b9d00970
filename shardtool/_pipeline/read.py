"""The first stage: scan the inputs, so that their rows are counted and their types are final."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardtool._core.errors import DataError
from shardtool._core.words import MB, listed
from shardtool._formats import Recipe
from shardtool._options.spec import Spec
from shardtool._pipeline.admission import too_little
from shardtool._pipeline.job import Job
from shardtool._pipeline.site import Work
from shardtool._rows.references import store_of
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.scan import Source, is_read_in_place, scan, source_of
from shardtool._steps import request_for
from shardtool._steps.earlier import Earlier

_LONG_READ = 100 * MB


def read(inputs: Inputs, work: Work) -> Source:
    spec, engine = work.job.spec, work.engine
    staged = [file for file in inputs.files if not is_read_in_place(file)]
    size = sum(file.stat.size for file in staged) * (spec.limit is None)
    _foresee_refusal(size, work)
    left_in_place = sum(file.stat.size for file in staged if file.is_worth_reading_twice)
    engine.context.scratch.require(max(0, size - left_in_place), "reading these inputs")
    is_known = size and all(file.is_plain for file in staged)
    engine.reporter.step("Reading", size=size if is_known else None)
    source = scan(
        inputs,
        request_of(work.job, inputs),
        replace(engine.context, advance=engine.reporter.advance),
        partial(engine.map, side_by_side=True),
    )
    work.tell([*source.notices, *_not_carried_over(inputs, source, spec)])
    return _with_rows(source, work)


def take(given: Scanned, work: Work) -> Source:
    """Rows from a Python caller, which are in scratch already."""
    source = source_of([given], request_of(work.job))
    work.tell(source.notices)
    return _with_rows(source, work)


def request_of(job: Job, inputs: Inputs | None = None) -> Request:
    spec, files = job.spec, inputs.files if inputs else []
    is_media = all(file.listing for file in files) and len({store_of(f.place) for f in files}) == 1
    return request_for(
        spec,
        job.steps,
        may_read_twice=True,
        may_lack_rows=True,
        types_from_all_rows=True,
        lists_rejects=bool(job.running.rejects),
        postpones_files=is_media and spec.order.moves_rows and not spec.reading.embed,
        earlier=job.base and _as_read(job.base, spec),
    )


def _as_read(base: Earlier, spec: Spec) -> Scanned:
    """The columns of the dataset's inputs, which those of the new ones are united with."""
    old, sources = base.manifest, {new: source for source, new in spec.columns.rename}
    meanings = tuple((sources.get(name, name), each) for name, each in old.meanings.items())
    schema = old.input_schema or old.schema
    return Scanned.of_dataset(base.folder, schema, meanings=meanings, conventions=old.conventions)


def _with_rows(source: Source, work: Work) -> Source:
    if not (len(source.rows) or source.too_heavy or source.rejects or work.job.may_be_empty):
        raise DataError(
            "The input has no rows, so nothing was written. --allow-empty accepts that."
        )
    return source


def _foresee_refusal(size: int, work: Work) -> None:
    """Only the scan can tell a figure that works, unless the list of files alone is too long."""
    budget, encoding = work.budget, replace(work.job.spec.encoding, key=None, members=())
    least = budget.least_for(
        sum(Recipe(pa.schema([]), encoding).build().writing_memory(0).values())
    )
    if budget.memory < least and budget.lists:
        advice = f"Use --max-memory {least // MB}MB or more."
        raise too_little(budget, f"to write {encoding.format}", advice)
    if budget.memory < least and size > _LONG_READ:
        work.tell(
            ["The memory is too little for any input. Reading on, to find what this one needs."]
        )


def _not_carried_over(inputs: Inputs, source: Source, spec: Spec) -> Iterator[str]:
    encoding = spec.encoding
    recorded = [name for manifest in inputs.datasets.values() for name in manifest.splits]
    if (
        len(splits := dict.fromkeys([*recorded, *source.splits])) > 1
        and not spec.order.splits_by_file
    ):
        yield f"The splits {listed(splits)} are read as one. --keep-splits keeps them apart."
    is_repacked = encoding.format == "webdataset" and not (encoding.key or encoding.members)
    if is_repacked and any(file.format == "webdataset" for file in inputs.files):
        yield (
            "Samples are numbered anew, and members named by their columns. --key and --member "
            "keep other names, as in --key __key__ --member jpg=jpg,cls=cls."
        )
