"""The first stage: scan the inputs, so that their rows are counted and their types are final."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardtool._core.errors import DataError
from shardtool._core.words import MB
from shardtool._formats import FormatSpec
from shardtool._pipeline.admission import too_little
from shardtool._pipeline.job import Job
from shardtool._pipeline.opening import Work
from shardtool._pipeline.request import request_of
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.reader import Scanned
from shardtool._sources.scan import Source, is_read_in_place, scan, source_of

_LONG_READ = 100 * MB


def read(inputs: Inputs, work: Work) -> Source:
    engine, request = work.engine, request_of(work.job, inputs)
    staged = [file for file in inputs.files if not is_read_in_place(file)]
    size = sum(file.stat.size for file in staged) if request.limit is None else 0
    _foresee_refusal(size, work)
    left_in_place = sum(file.stat.size for file in staged if file.is_worth_reading_twice)
    engine.context.scratch.require(max(0, size - left_in_place), "reading these inputs")
    is_known = size and all(file.is_plain for file in staged)
    engine.reporter.step("Reading", size=size if is_known else None)
    context = replace(engine.context, advance=engine.reporter.advance)
    are_tiny = all(file.is_tiny for file in inputs.files)
    source = scan(
        inputs, request, context, partial(engine.map, side_by_side=True, are_tiny=are_tiny)
    )
    work.tell([*source.notices, *_not_carried_over(inputs, work.job)])
    return _with_rows(source, work)


def take(given: Scanned, work: Work) -> Source:
    """Rows from a Python caller, which are in scratch already."""
    source = source_of([given], request_of(work.job))
    work.tell(source.notices)
    return _with_rows(source, work)


def _with_rows(source: Source, work: Work) -> Source:
    if not (len(source.rows) or source.too_heavy or source.rejects or work.job.may_be_empty):
        raise DataError(
            "The input has no rows, so nothing was written. --allow-empty accepts that."
        )
    return source


def _foresee_refusal(size: int, work: Work) -> None:
    """Only the scan can tell a figure that works, unless the list of files alone is too long."""
    budget, encoding = work.budget, replace(work.job.recipe.encoding, key=None, members=())
    least = budget.least_for(
        sum(FormatSpec(pa.schema([]), encoding).build().writing_memory(0).values())
    )
    if budget.memory < least and budget.lists:
        advice = f"Use --max-memory {least // MB}MB or more."
        raise too_little(budget, f"to write {encoding.format}", advice)
    if budget.memory < least and size > _LONG_READ:
        work.tell(
            ["The memory is too little for any input. Reading on, to find what this one needs."]
        )


def _not_carried_over(inputs: Inputs, job: Job) -> Iterator[str]:
    encoding = job.recipe.encoding
    is_repacked = encoding.format == "webdataset" and not (encoding.key or encoding.members)
    if is_repacked and any(file.format == "webdataset" for file in inputs.files):
        yield (
            "Samples are numbered anew, and members named by their columns. --key and --member "
            "keep other names, as in --key __key__ --member jpg=jpg,cls=cls."
        )
