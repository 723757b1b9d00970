"""A conversion whose rows come from the caller."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context, Log
from shardtool._core.runtime.machine import budget_from
from shardtool._core.storage import Place
from shardtool._options.declare import Given, fields_of
from shardtool._options.reading import Reading
from shardtool._pipeline.job import Job, make_job
from shardtool._pipeline.opening import opened
from shardtool._pipeline.request import request_of
from shardtool._pipeline.run import finish, run
from shardtool._sources.objects import Gatherer
from shardtool._sources.objects.tables import is_table

_FOR_ANY_ROWS = {"skip_bad_rows", "max_bad_rows", "allow"}


class Writing:
    """The output is locked from the start, so that a refusal comes before the first row is made."""

    def __init__(self, output: str | os.PathLike, given: Given) -> None:
        job = _checked(make_job(None, output, given))
        self._stack = ExitStack()
        self._open_job = self._stack.enter_context(opened(job, Log()))
        self.is_open = True
        with self._or_nothing():
            budget = budget_from(job.running.max_memory, job.running.workers)
            self._gatherer = Gatherer(
                request_of(self._open_job.job), Context.of(budget, self._open_job.scratch)
            )

    @contextmanager
    def _or_nothing(self) -> Iterator[None]:
        """After a failure rows may be missing, so a caller who goes on must not get a dataset."""
        if not self.is_open:
            raise UsageError("This Writer is closed, or has failed.")
        try:
            yield
        except BaseException as error:
            self.abandon(error)
            raise

    def row(self, row: Mapping[str, Any]) -> None:
        with self._or_nothing():
            self._gatherer.add_row(row)

    def table(self, table: Any) -> None:
        with self._or_nothing():
            self._gatherer.add_table(table)

    def everything(self, items: Iterable[Any]) -> None:
        """A dict is a row."""
        with self._or_nothing():
            for item in items:
                is_batch = not isinstance(item, Mapping) and is_table(item)
                (self._gatherer.add_table if is_batch else self._gatherer.add_row)(item)
                if self._gatherer.is_full:
                    return

    def finish(self) -> dict[str, Any]:
        with self._or_nothing():
            result = finish(replace(self._open_job, given=self._gatherer.scanned()))
        self.is_open = False
        self._stack.close()
        return result.to_json()

    def abandon(self, error: BaseException) -> None:
        self.is_open = False
        self._stack.__exit__(type(error), error, error.__traceback__)


def convert_any(inputs: Any, output: str | os.PathLike, given: Given) -> dict[str, Any]:
    """Paths are told from rows by the first item."""
    inputs = [] if inputs is None else inputs
    if not isinstance(inputs, Iterable | os.PathLike) and not is_table(inputs):
        raise UsageError(f"A {type(inputs).__name__} is no path, table or iterable of rows.")
    items = iter([inputs] if isinstance(inputs, str | os.PathLike) or is_table(inputs) else inputs)
    first = list(islice(items, 1))
    if all(isinstance(item, str | os.PathLike) for item in first):
        return run(make_job([*first, *items], output, given), Log()).to_json()
    writing = Writing(output, given)
    writing.table(inputs) if is_table(inputs) else writing.everything(chain(first, items))
    return writing.finish()


def _checked(job: Job) -> Job:
    """A recipe may say how its files were read, which does not concern Python objects."""
    for name, declared in fields_of(Reading).items():
        is_given = declared.keyword in job.typed and name not in _FOR_ANY_ROWS
        if is_given and getattr(job.recipe.reading, name) != declared.default:
            raise UsageError(f"{declared.keyword} is for reading files, not for Python objects.")
    scratch = job.running.scratch
    if job.running.engine != "local" or (scratch and not Place.parse(scratch).is_local):
        raise UsageError(
            "Python objects are converted on this machine, with a local scratch folder."
        )
    return job
