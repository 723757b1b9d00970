"""Dropping the rows in which a step has found a fault, and accounting for each."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.meanings import CLASS
from shardtool._core.arrow.schema import plain_type
from shardtool._core.errors import BadValue
from shardtool._core.runtime.context import Context
from shardtool._core.words import counted
from shardtool._dataset.manifest import BAD
from shardtool._rows.materialise import numbered
from shardtool._rows.rejects import Rejects, check_bad_rows
from shardtool._rows.rows import Rows
from shardtool._rows.splits import filtered
from shardtool._steps.planner.execution import Execution

_KEPT, _REASON, _CONTENT = (f"{names.INTERNAL}{name}" for name in ("kept", "reason", "content"))
FAULTS = pa.schema([(_KEPT, pa.bool_()), (_REASON, pa.string()), (_CONTENT, pa.binary())])
_SHOWN = 5
Fault = tuple[int, str, bytes]  # These are a row's number, what is wrong, and its content as JSON.


def faults_in(batch: pa.RecordBatch, found: Iterable[BadValue], is_listed: bool) -> pa.RecordBatch:
    """A row of FAULTS for each of the batch. Its content is kept only if it is to be listed."""
    reasons: dict[int, str] = {}
    for bad in found:
        reasons.setdefault(bad.row, f"column {bad.column!r}: {bad.problem}")
    rows = np.array(sorted(reasons), np.int64)
    reason = arrays.spread(pa.array([reasons[row] for row in rows], pa.string()), rows, len(batch))
    content = pa.nulls(len(batch), pa.binary())
    if is_listed and len(rows):
        shown = [name for name in batch.schema.names if not names.is_internal(name)]
        content = arrays.spread(_as_json(batch.select(shown).take(rows)), rows, len(batch))
    return pa.record_batch([reason.is_null(), reason, content], schema=FAULTS)


def without_bad_rows(rows: Rows, faults: Rows, execution: Execution) -> Rows:
    left = filtered(rows, faults.only([_KEPT]), execution.context)
    report_bad_rows(rows, _each_fault(faults, execution.context), len(rows) - len(left), execution)
    return left


def _each_fault(faults: Rows, context: Context) -> Iterator[Fault]:
    for batch, first in numbered(faults.only(FAULTS.names).read(context), 0):
        for at in np.flatnonzero(~arrays.numbers(batch[_KEPT])).tolist():
            yield first + at, batch[_REASON][at].as_py(), batch[_CONTENT][at].as_py()


def report_bad_rows(rows: Rows, faults: Iterable[Fault], count: int, execution: Execution) -> None:
    """Count them, list them for --rejects, and raise if they are too many."""
    examples, rejects = list[str](), Rejects(execution.context.scratch)
    for number, reason, content in faults:
        file, row = rows.place_of(number)
        if len(examples) < _SHOWN:
            examples.append(f"{file}, row {row + 1:,}, {reason}")
        if execution.rejects is not None:
            rejects.add(number, content.decode(), file=file, row=row + 1, reason=reason)
        elif len(examples) == _SHOWN:
            break
    if execution.rejects is not None:
        execution.rejects.extend(rejects.files())
    execution.dropped[BAD] += count
    shown = "; ".join(examples) + ("; and more" if count > _SHOWN else "")
    check_bad_rows(execution.dropped[BAD], execution.most_bad_rows, shown)
    if count:
        execution.tell(f"Skipped {counted(count, 'bad row')} ({shown}).")


def shown_rows(
    rows: Rows, reasons: Iterable[tuple[int, str]], execution: Execution
) -> Iterator[Fault]:
    """Faults, in order, with their rows' content if it is to be listed. Media are left out."""
    media = {name for name, meaning in rows.selection.meanings if meaning.kind != CLASS}
    shown = [name for name in rows.selection.output.names if name not in media]
    if execution.rejects is None or not shown:
        yield from ((number, reason, b"{}") for number, reason in reasons)
        return
    batches = numbered(rows.only(shown).read(execution.context), 0)
    batch, first = next(batches)
    for number, reason in reasons:
        while number >= first + len(batch):
            batch, first = next(batches)
        yield number, reason, _as_json(batch.slice(number - first, 1))[0].as_py()


def _as_json(batch: pa.RecordBatch) -> pa.Array:
    values = batch.to_struct_array()
    return jsontext.to_json(conform(values, plain_type(values.type)))
