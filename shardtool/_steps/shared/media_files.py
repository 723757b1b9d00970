"""What `image` and `audio` have in common: each file is decoded in a worker, within its memory."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import pyarrow as pa

from shardtool._core.arrow.meanings import WRAPPED_FILE, Meaning
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, ShardtoolError, TooHeavy, UsageError
from shardtool._core.memory import BATCHES_IN_FLIGHT, STEP_COPIES, STEP_WORKER, heavy
from shardtool._core.storage.secrets import public_url
from shardtool._core.words import MB, brief, format_size, listed
from shardtool._rows.rows import Rows
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.costly import Costly, Outcome, Turns, costly_plan

_LIBRARY = 12 * MB
_LEAST_MEMORY = 16 * MB  # An ordinary file is decoded in this much.
_PATH = "path"
_HINT = "--skip-bad-rows drops such rows."


class Conversion(ABC):
    """What is done to one file. Its methods raise anything on damaged bytes."""

    title: ClassVar[str]
    measures: ClassVar[dict[str, pa.DataType]]  # Each becomes a column beside the files.

    @abstractmethod
    def open(self, data: bytes) -> tuple[Any, int]:
        """Read only the header. Returns the opened file, and the memory that it will take."""

    @abstractmethod
    def convert(self, file: Any, data: bytes) -> tuple[Any, ...]:
        """Returns the new bytes, and then each of `measures`."""


@frozen
class _Converter:
    conversion: Conversion
    schema: pa.Schema  # The files come first, and then their measures.
    memory: float

    def load(self) -> None:
        warnings.simplefilter("ignore")  # The libraries warn of odd tags, which do no harm here.

    def __call__(self, batch: pa.RecordBatch, turns: Turns) -> Outcome:
        files, paths = _files_and_paths(batch)
        nothing, made, bad = (None,) * len(self.schema), [], []
        for row in turns:
            try:
                made.append(self._converted(files[row].as_py(), batch, row) or nothing)
                turns.made(len(made[-1][0] or b""))
            except (ShardtoolError, MemoryError):
                raise
            except Exception as error:
                path = paths[row].as_py() if paths is not None else None
                name = brief(public_url(path), 200) if path else "the file"
                reason = getattr(error, "error_string", str(error)).rstrip(".")
                made.append(nothing)
                bad.append(
                    BadValue(
                        row, self.schema.names[0], f"{name} cannot be decoded: {reason}", _HINT
                    )
                )
        kinds = [pa.binary(), *self.schema.types[1:]]
        columns = [pa.array([each[at] for each in made], kind) for at, kind in enumerate(kinds)]
        if (given := batch.column(0)[: len(made)]).type == WRAPPED_FILE:
            columns[0] = pa.StructArray.from_arrays(
                [columns[0], given.flatten()[1]], fields=list(WRAPPED_FILE), mask=given.is_null()
            )
        return Outcome(pa.record_batch(columns, schema=self.schema), bad)

    def _converted(self, data: bytes | None, batch: pa.RecordBatch, row: int) -> tuple | None:
        if data is None:
            if batch.column(0).type == WRAPPED_FILE and batch.column(0)[row].is_valid:
                raise ValueError("the row holds only its path, and not its bytes")
            return None
        file, memory = self.conversion.open(data)
        if memory > self.memory:
            raise TooHeavy("A file is too large for this worker.", "", memory)
        return self.conversion.convert(file, data)


def _files_and_paths(batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array | None]:
    if batch.column(0).type == WRAPPED_FILE:
        files, paths = batch.column(0).flatten()
        return files, paths
    return batch.column(0), batch.column(1) if batch.num_columns > 1 else None


def one_column(pattern: str, before: Shape, step: str) -> str:
    first, *others = before.pick([pattern], step)
    if others:
        raise UsageError(f"{step} takes one column. Repeat the step for {listed(others)}.")
    return first


def columns_read(column: str) -> list[str]:
    """A folder's rows have their files' paths, which messages name."""
    return [column, _PATH]


def plan_for_files(
    step: Step,
    column: str,
    conversion: Conversion,
    meaning: Meaning,
    before: Shape,
    environment: Environment,
) -> StepPlan:
    kind = before.plain([column]).field(0).type
    if kind not in (pa.binary(), pa.null(), WRAPPED_FILE):
        raise UsageError(
            f"{step.name} takes a column of files, and {column!r} is {format_type(kind)}. "
            "The step embed replaces paths by their files."
        )
    measures = [(f"{column}_{name}", own) for name, own in conversion.measures.items()]
    schema = pa.schema([(column, pa.binary() if kind == pa.null() else kind), *measures])
    after = before.changed(list(schema))
    meanings = tuple((dict(after.columns.meanings) | {column: meaning}).items())
    after = replace(after, columns=replace(after.columns, meanings=meanings))
    has_paths = _PATH in before.names and before.plain([_PATH]).field(0).type == pa.string()

    def plan_within(memory: float, needs: Sequence[str]) -> StepPlan:
        converter = _Converter(conversion, schema, memory)
        own = _LIBRARY + (_LEAST_MEMORY if memory == float("inf") else int(memory))
        costly = Costly(conversion.title, converter, own, subject=step.name)
        return costly_plan(step, after, costly, needs, schema.names, environment)

    def run(rows: Rows, execution: Execution) -> Rows:
        """Only if a file is too large for a worker's share does one worker get all the memory."""
        context, needs = execution.context, columns_read(column) if has_paths else [column]
        beside = STEP_WORKER + _LIBRARY + STEP_COPIES * heavy(rows.heaviest_row)
        for workers in dict.fromkeys([context.threads, 1]):
            share = max(_LEAST_MEMORY, (context.memory - rows.memory) // workers - beside)
            try:
                return plan_within(share, needs).run(rows, execution)
            except TooHeavy as error:
                if error.problem:
                    raise
        most = _most_memory(rows.only([column]), conversion, execution)
        least = context.budget.least_for(rows.memory + beside + most + BATCHES_IN_FLIGHT)
        raise UsageError(
            f"{step.name}: a file in {column!r} takes {format_size(most)} to decode. Use "
            f"--max-memory {least * execution.workers.lanes // MB}MB or more."
        )

    return replace(plan_within(float("inf"), [column]), run=run)


def _most_memory(files: Rows, conversion: Conversion, execution: Execution) -> int:
    """The headers of all files are read, so that the figure of a refusal holds for every one."""
    most = 0
    for batch in files.read(execution.context):
        for each in _files_and_paths(batch)[0].drop_null():
            try:
                most = max(most, conversion.open(each.as_py())[1])
            except Exception:  # Such a file will be a bad row.
                continue
    return most
