"""Dropping the rows in which a step has found a fault, and accounting for each."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.schema import plain_type
from shardtool._core.errors import BadValue
from shardtool._core.runtime.context import Context
from shardtool._core.words import counted
from shardtool._dataset.manifest import BAD
from shardtool._rows.materialise import numbered
from shardtool._rows.rejects import Rejects, check_bad_rows
from shardtool._rows.rows import Rows
from shardtool._steps.execution import Execution

_KEPT, _REASON, _CONTENT = (f"{names.INTERNAL}{name}" for name in ("kept", "reason", "content"))
FAULTS = pa.schema([(_KEPT, pa.bool_()), (_REASON, pa.string()), (_CONTENT, pa.binary())])
_SHOWN = 5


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
        values = batch.select(shown).take(rows).to_struct_array()
        content = arrays.spread(
            jsontext.to_json(conform(values, plain_type(values.type))), rows, len(batch)
        )
    return pa.record_batch([reason.is_null(), reason, content], schema=FAULTS)


def without_bad_rows(rows: Rows, faults: Rows, execution: Execution) -> Rows:
    context, examples = execution.context, list[str]()
    rejects = Rejects(context.scratch)
    for number, file, row, reason, content in _each_fault(rows, faults, context):
        if len(examples) < _SHOWN:
            examples.append(f"{file}, row {row:,}, {reason}")
        if execution.rejects is not None:
            rejects.add(number, content.decode(), file=file, row=row, reason=reason)
        elif len(examples) == _SHOWN:
            break
    if execution.rejects is not None:
        execution.rejects.extend(rejects.files())
    left = execution.kept(rows, faults.only([_KEPT]), BAD)
    count = len(rows) - len(left)
    shown = "; ".join(examples) + ("; and more" if count > _SHOWN else "")
    check_bad_rows(execution.dropped[BAD], execution.most_bad_rows, shown)
    if count:
        execution.tell(f"Skipped {counted(count, 'bad row')} ({shown}).")
    return left


def _each_fault(
    rows: Rows, faults: Rows, context: Context
) -> Iterator[tuple[int, str, int, str, bytes]]:
    for batch, first in numbered(faults.only(FAULTS.names).read(context), 0):
        for at in np.flatnonzero(~arrays.numbers(batch[_KEPT])).tolist():
            file, row = rows.place_of(first + at)
            yield first + at, file, row + 1, batch[_REASON][at].as_py(), batch[_CONTENT][at].as_py()
