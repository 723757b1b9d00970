"""--standardize"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import Cutter, Scale
from shardtool._core.arrow.schema import is_number
from shardtool._core.arrow.typetext import format_type, parse_type
from shardtool._core.errors import BadValue, DataError, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, mapped
from shardtool._steps.base import Step
from shardtool._steps.fitting import Learnt, check_fit_on, reuses_all, rows_to_learn_from
from shardtool._steps.ledger import Ledger

_BLOCK_VALUES = 1 << 19
_LEAST_BLOCK_ROWS = 64
_TASK_BLOCKS = 64
_FLOATS = (pa.float16(), pa.float32(), pa.float64())


class Standardize(Step):
    has_pass, memory = True, 4 * 8 * _BLOCK_VALUES

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.preparing.standardize) or reuses_all(spec)

    def prepare(self) -> None:
        check_fit_on(self.spec, list(dict(self.spec.order.splits)))
        self._earlier = Learnt.of(self)
        asked = self.spec.preparing.standardize
        if self._earlier:
            self.fingerprint = [learnt := self._earlier.with_key("mean")]
            asked = asked or tuple((name, entry["type"]) for name, entry in learnt.items())
        self._asked = [(pattern, _float_type(text)) for pattern, text in asked]
        self.uses = [pattern for pattern, _ in asked]

    def columns(self, before: Selection) -> Selection:
        by_type = groupby(self._asked, lambda each: each[1])
        types = {
            n: kind
            for kind, run in by_type
            for n in before.pick([p for p, _ in run], "--standardize")
        }
        if not types:
            return before
        if wrong := [f.name for f in before.only(list(types)).plain if not _is_scalable(f.type)]:
            raise UsageError(
                f"--standardize takes columns of single numbers, and not {listed(wrong)}."
            )
        if twice := types.keys() & names.match_any(self.spec.preparing.categorify, list(types)):
            raise UsageError(f"--categorify and --standardize both name {listed(sorted(twice))}.")
        if self._earlier:
            self._earlier.check_has(list(types), "mean", "--standardize")
        self._schema, self.says = pa.schema(types.items()), f"standardize {listed(types)}"
        return before.changed(list(self._schema), before.hidden)

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        columns = self._schema.names
        if self._earlier:
            learnt = self._earlier.with_key("mean")
            mean, std = (
                np.array([learnt[n][key] for n in columns], float) for key in ("mean", "std")
            )
        else:
            mean, std = _fit(rows_to_learn_from(rows, self.spec, ledger).only(columns), ledger)
        for field, *facts in zip(self._schema, mean.tolist(), std.tolist(), strict=True):
            ledger.fitted[field.name] = {
                "mean": facts[0],
                "std": facts[1],
                "type": format_type(field.type),
            }
        return mapped(
            rows, Change(columns, columns, partial(_scaled, self._schema, mean, std)), self.after
        )


def _float_type(text: str) -> pa.DataType:
    with suppress(ValueError):
        if (
            kind := parse_type({"halffloat": "float16", "float": "float32"}.get(text, text))
        ) in _FLOATS:
            return kind
    raise UsageError(f"--standardize stores float16, float32 or float64, and not {text!r}.")


def _is_scalable(kind: pa.DataType) -> bool:
    return is_number(kind) or pa.types.is_decimal(kind) or kind in (pa.bool_(), pa.null())


def _matrix(batch: pa.RecordBatch) -> np.ndarray:
    """A row of float64 for each column, with NaN for a null."""
    columns = batch.columns
    if len(kinds := set(batch.schema.types)) > 1 or not is_number(kinds.pop()):
        columns = [column.cast(pa.float64(), safe=False) for column in columns]
    values = pa.concat_arrays(columns)
    matrix = arrays.numbers(values).astype(np.float64)
    if (valid := arrays.validity(values)) is not None:
        matrix[~valid] = np.nan
    return matrix.reshape(len(columns), len(batch))


class _Moments(NamedTuple):
    """Of each column's finite values."""

    values: np.ndarray  # how many
    mean: np.ndarray
    squares: np.ndarray  # of the distances from the mean
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> "_Moments":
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

    def merged(self, other: "_Moments") -> "_Moments":
        """By Chan's formulas, which never subtract two large sums."""
        count = self.values + other.values
        share = other.values / count.clip(1)
        with np.errstate(all="ignore"):
            step = other.mean - self.mean
            squares = self.squares + other.squares + step * (step * (self.values * share))
            return _Moments(
                count,
                self.mean + step * share,
                squares,
                np.minimum(self.low, other.low),
                np.maximum(self.high, other.high),
            )


def _fit(rows: Rows, ledger: Ledger) -> tuple[np.ndarray, np.ndarray]:
    """Blocks and tasks have fixed lengths, so the sums are the same under any budget or engine."""
    columns, workers = rows.schema.names, ledger.workers
    block = max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // len(columns))
    tasks = [
        rows.between(at, at + block * _TASK_BLOCKS)
        for at in range(0, len(rows), block * _TASK_BLOCKS)
    ]
    workers.reporter.step("Measuring", rows=len(rows))
    nothing = _Moments.of(np.zeros((len(columns), 0)))
    found = reduce(_Moments.merged, workers.map(partial(_measured, block), tasks), nothing)
    is_constant = found.low >= found.high
    mean = np.where(found.low == found.high, found.low, found.mean)
    std = np.where(is_constant, 0, np.sqrt(found.squares / found.values.clip(1)))
    if huge := list(compress(columns, ~np.isfinite(mean + std))):
        raise DataError(f"--standardize: the squares of {listed(huge)} overflow float64.")
    if len(rows) and (constant := list(compress(columns, is_constant))):
        ledger.tell(
            f"--standardize gives 0 for {listed(constant)}, which do not vary in the rows that it "
            "learns from."
        )
    return mean, std


def _measured(block: int, rows: Rows, context: Context) -> _Moments:
    cutter = Cutter(rows.read(context), Scale(rows.selection.plain))

    def measure(batch: pa.RecordBatch) -> _Moments:
        context.advance(len(batch), 0)
        return _Moments.of(_matrix(batch))

    batches = (cutter.block(block, 2**62).batch for _ in range(0, len(rows), block))
    return reduce(
        _Moments.merged, ordered_map(measure, batches, context.threads_for(Standardize.memory * 2))
    )


def _scaled(
    schema: pa.Schema,
    mean: np.ndarray,
    std: np.ndarray,
    batch: pa.RecordBatch,
    first: int,
    context: Context,
) -> Iterator[pa.RecordBatch]:
    step = max(_LEAST_BLOCK_ROWS, 2 * _BLOCK_VALUES // len(schema))
    for at in range(0, len(batch), step):
        rows = batch.slice(at, step)
        matrix = _matrix(rows)
        is_flat = np.isfinite(matrix[std == 0])
        with np.errstate(all="ignore"):
            matrix -= mean[:, None]
            matrix /= np.where(std == 0, 1, std)[:, None]
        matrix[std == 0] = np.where(is_flat, 0, matrix[std == 0])
        stored = {kind: _narrowed(matrix, kind, schema, at) for kind in set(schema.types)}
        columns = [
            arrays.from_numbers(stored[kind][number], kind, arrays.validity(column))
            for number, (column, kind) in enumerate(zip(rows.columns, schema.types, strict=True))
        ]
        yield pa.record_batch(columns, schema=schema)


def _narrowed(matrix: np.ndarray, kind: pa.DataType, schema: pa.Schema, first: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        narrowed = matrix.astype(arrays.numpy_type(kind), copy=False)
    if (infinite := np.isinf(narrowed)).any():
        for column, row in np.argwhere(infinite & np.isfinite(matrix)).tolist():
            if schema.field(column).type == kind:
                problem = (
                    f"standardized, it is {matrix[column, row]:g}, which overflows "
                    f"{format_type(kind)}."
                )
                raise BadValue(first + row, schema.names[column], problem)
    return narrowed
