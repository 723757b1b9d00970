"""The step that scales numbers to a mean of 0 and a deviation of 1."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import Cutter, Scale
from shardtool._core.arrow.schema import is_number
from shardtool._core.arrow.typetext import format_type, parse_type
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, DataError, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.words import listed
from shardtool._options.declare import names, option
from shardtool._rows.rows import Rows
from shardtool._rows.views import Change, mapped
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.fitting import FIT_HELP, earlier_entries, rows_to_learn_from

_BLOCK_VALUES = 1 << 19
MEASURING_MEMORY = 4 * 8 * _BLOCK_VALUES
_LEAST_BLOCK_ROWS = 64
_TASK_BLOCKS = 64
_FLOATS = (pa.float16(), pa.float32(), pa.float64())
_Entries = dict[str, dict[str, Any]]  # Each column has its mean and std here.


@frozen
class Standardize(Step):
    """Compute (x - mean) / std for columns of single numbers.

    It works in float64, and narrows only the result. A constant column becomes 0, and a null stays
    null. The dataset keeps the means and deviations.
    """

    name, example, learns = "standardize", "standardize f_* type=float16", True

    columns: tuple[str, ...] = names("Names or patterns.", is_required=True)
    type: str = option("float16, float32 (the default) or float64.", "TYPE", default="float32")
    fit: str | None = option(FIT_HELP, "SPLIT")

    def __post_init__(self) -> None:
        _float_type(self.type)

    @property
    def reads(self) -> Sequence[str]:
        return self.columns

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        columns, kind = before.pick(self.columns, self.name), _float_type(self.type)
        if wrong := [field.name for field in before.plain(columns) if not is_scalable(field.type)]:
            raise UsageError(
                f"standardize takes columns of single numbers, and not {listed(wrong)}."
            )
        keys, new = before.keys_for(columns), [pa.field(name, kind) for name in columns]
        earlier = earlier_entries(self.name, "mean", keys, self.fit, before, environment)

        def run(rows: Rows, execution: Execution) -> Rows:
            entries = earlier or _fit(
                rows_to_learn_from(rows, self.fit, self.name, execution).only(columns), execution
            )
            for name, entry in entries.items():
                execution.fitted[keys[name]] = entry | {"type": format_type(kind)}
            return mapped(rows, _scaling(entries, kind, columns), rows.selection.changed(new))

        return StepPlan(
            replace(self, columns=columns),
            before.changed(new).having_learnt(keys),
            run,
            {name: (name,) for name in columns},
            partial(_scaling, earlier or {}, kind),
            memory=MEASURING_MEMORY,
            has_pass=True,
        )


def _scaling(entries: _Entries, kind: pa.DataType, columns: Sequence[str]) -> Change:
    mean, std = (np.array([entries[n][key] for n in columns], float) for key in ("mean", "std"))
    compute = partial(_scaled, pa.schema((name, kind) for name in columns), mean, std)
    return Change(columns, columns, compute, ignores_numbers=True)


def _float_type(text: str) -> pa.DataType:
    with suppress(ValueError):
        if (kind := parse_type(text)) in _FLOATS:
            return kind
    raise UsageError(f"standardize stores float16, float32 or float64, and not {text!r}.")


def is_scalable(kind: pa.DataType) -> bool:
    return is_number(kind) or pa.types.is_decimal(kind) or kind in (pa.bool_(), pa.null())


def _matrix(batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray | None]:
    """A row of float64 for each column, with NaN for a null; and, if any is null, which are not."""
    columns, shape = batch.columns, (batch.num_columns, len(batch))
    if len(kinds := set(batch.schema.types)) > 1 or not is_number(kinds.pop()):
        columns = [column.cast(pa.float64(), safe=False) for column in columns]
    values = pa.concat_arrays(columns)
    matrix = arrays.numbers(values).astype(np.float64)
    if (valid := arrays.validity(values)) is None:
        return matrix.reshape(shape), None
    matrix[~valid] = np.nan
    return matrix.reshape(shape), valid.reshape(shape)


class Moments(NamedTuple):
    """These describe each column's finite values."""

    values: np.ndarray  # This counts them.
    mean: np.ndarray
    squares: np.ndarray  # This is the sum of their squared distances from the mean.
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Moments":
        finite = np.isfinite(matrix)
        count, where = finite.sum(1), True if finite.all() else finite
        low, high = (
            matrix.min(1, where=where, initial=np.inf),
            matrix.max(1, where=where, initial=-np.inf),
        )
        with np.errstate(all="ignore"):
            mean = matrix.sum(1, where=where) / count.clip(1)
            matrix -= mean[:, None]
            return cls(count, mean, np.square(matrix, out=matrix).sum(1, where=where), low, high)

    @property
    def centre(self) -> np.ndarray:
        """The mean, which for a constant column is its very value, whatever the sums have lost."""
        return np.where(self.low == self.high, self.low, self.mean)

    def merged(self, other: "Moments") -> "Moments":
        """This uses Chan's formulas, which never subtract two large sums."""
        count = self.values + other.values
        share = other.values / count.clip(1)
        with np.errstate(all="ignore"):
            step = other.mean - self.mean
            squares = self.squares + other.squares + step * (step * (self.values * share))
            return Moments(
                count,
                self.mean + step * share,
                squares,
                np.minimum(self.low, other.low),
                np.maximum(self.high, other.high),
            )


def moments_of(rows: Rows, execution: Execution) -> Moments:
    """Blocks and tasks have fixed lengths, so the sums are the same under any budget or engine."""
    columns, workers = rows.schema.names, execution.workers
    block = max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // len(columns))
    tasks = [
        rows.between(at, at + block * _TASK_BLOCKS)
        for at in range(0, len(rows), block * _TASK_BLOCKS)
    ]
    workers.reporter.step("Measuring", rows=len(rows))
    nothing = Moments.of(np.zeros((len(columns), 0)))
    return reduce(Moments.merged, workers.map(partial(_measured, block), tasks), nothing)


def _fit(rows: Rows, execution: Execution) -> _Entries:
    columns, found = rows.schema.names, moments_of(rows, execution)
    is_constant, mean = found.low >= found.high, found.centre
    std = np.where(is_constant, 0, np.sqrt(found.squares / found.values.clip(1)))
    if huge := list(compress(columns, ~np.isfinite(mean + std))):
        raise DataError(f"standardize: the squares of {listed(huge)} overflow float64.")
    if len(rows) and (constant := list(compress(columns, is_constant))):
        execution.tell(
            f"standardize gives 0 for {listed(constant)}, which do not vary in the rows that it "
            "learns from."
        )
    facts = zip(columns, mean.tolist(), std.tolist(), strict=True)
    return {name: {"mean": middle, "std": spread} for name, middle, spread in facts}


def _measured(block: int, rows: Rows, context: Context) -> Moments:
    cutter = Cutter(rows.read(context), Scale(rows.selection.plain))

    def measure(batch: pa.RecordBatch) -> Moments:
        context.advance(len(batch), 0)
        return Moments.of(_matrix(batch)[0])

    batches = (cutter.block(block, 2**62).batch for _ in range(0, len(rows), block))
    return reduce(
        Moments.merged, ordered_map(measure, batches, context.threads_for(MEASURING_MEMORY * 2))
    )


def _scaled(
    schema: pa.Schema,
    mean: np.ndarray,
    std: np.ndarray,
    batch: pa.RecordBatch,
    first: int,
    context: Context,
) -> Iterator[pa.RecordBatch]:
    step, kind = max(_LEAST_BLOCK_ROWS, 2 * _BLOCK_VALUES // len(schema)), schema.field(0).type
    for at in range(0, len(batch), step):
        rows = batch.slice(at, step)
        matrix, valid = _matrix(rows)
        is_flat = np.isfinite(matrix[std == 0])
        with np.errstate(all="ignore"):
            matrix -= mean[:, None]
            matrix /= np.where(std == 0, 1, std)[:, None]
        matrix[std == 0] = np.where(is_flat, 0, matrix[std == 0])
        narrowed = _narrowed(matrix, schema, at)
        if valid is None:
            columns = list(map(pa.array, narrowed))
        else:
            columns = [
                arrays.from_numbers(each, kind, own)
                for each, own in zip(narrowed, valid, strict=True)
            ]
        yield pa.record_batch(columns, schema=schema)


def _narrowed(matrix: np.ndarray, schema: pa.Schema, first: int) -> np.ndarray:
    kind = schema.field(0).type
    with np.errstate(all="ignore"):
        narrowed = matrix.astype(arrays.numpy_type(kind), copy=False)
    if (infinite := np.isinf(narrowed)).any() and (
        overflows := infinite & np.isfinite(matrix)
    ).any():
        column, row = np.argwhere(overflows)[0].tolist()
        problem = (
            f"standardized, it is {matrix[column, row]:g}, which overflows {format_type(kind)}."
        )
        raise BadValue(first + row, schema.names[column], problem)
    return narrowed
