"""Steps whose work is too costly to do twice, or is the user's own.

They run in worker processes. Their results are kept beside the output until the job is finished, so
that a job which was killed, or changed after the step, does only the rows that are missing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.memory import STEP_WORKER
from shardtool._core.runtime.context import Context
from shardtool._core.words import counted
from shardtool._dataset.manifest import BAD
from shardtool._rows.materialise import as_rows
from shardtool._rows.rows import Rows
from shardtool._rows.splits import filtered
from shardtool._rows.staged import Finish, Staged, serialize, stage
from shardtool._rows.views import MASK, Change, beside
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.bad_rows import report_bad_rows, shown_rows
from shardtool._steps.shared.costly.dealing import Range, Task, left_to_do, run_task
from shardtool._steps.shared.costly.pool import Pool
from shardtool._steps.shared.costly.receipts import Receipt, Results
from shardtool._steps.shared.costly.work import Costly, Outcome, Turns

__all__ = ["Costly", "Outcome", "Turns", "costly_plan"]

_STRIPES = 4  # Each task gets so many ranges from all over the rows, which evens out their cost.
_TRIAL_ROWS = 16


def costly_plan(
    step: Step,
    after: Shape,
    costly: Costly,
    needs: Sequence[str],
    makes: Sequence[str],
    environment: Environment,
    **more: Any,
) -> StepPlan:
    """The plan for a step that makes one row of each, in types that are known beforehand."""
    new, skips = [after.schema.field(name) for name in makes], environment.skips_bad_rows

    def run(rows: Rows, execution: Execution) -> Rows:
        receipts = worked(rows, needs, costly, skips, execution)
        if any(each.bad for each in receipts):
            rows = filtered(rows, mask_of(receipts, execution.context), execution.context)
        if not new:
            return rows
        return beside(rows, made_rows(receipts, pa.schema(new), step), rows.selection.changed(new))

    more.setdefault("serve", lambda names: Change(needs, makes, partial(_served, costly)))
    more.setdefault("drops_rows", skips)
    return StepPlan(step, after, run, dict.fromkeys(makes, needs), **plan_fields(costly) | more)


def plan_fields(costly: Costly) -> dict[str, Any]:
    worker = STEP_WORKER + costly.memory
    return {"worker_memory": worker, "is_slow": True, "has_pass": True, "finds_bad_rows": True}


def _served(
    costly: Costly, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    outcome = costly.compute(batch, Turns(len(batch)))
    if outcome.bad:
        raise outcome.bad[0]
    yield outcome.made


def worked(
    rows: Rows,
    needs: Sequence[str],
    costly: Costly,
    skips: bool,
    execution: Execution,
    after_trial: Callable[[list[Receipt]], None] | None = None,
) -> list[Receipt]:
    """Receipts for all the rows, in order, with the bad rows accounted for.

    `after_trial` sees those of the first few rows, and may raise before the others are begun.
    """
    given, workers = rows.only(needs), execution.workers
    ranges = _ranges(rows, costly.batch)
    layout = [str(given.selection.plain), ranges]
    results = Results(execution.results_folder(layout), f"{skips} {costly.timeout}")
    receipts = results.found_within([(0, len(rows))])
    if done := sum(each.stop - each.start for each in receipts):
        execution.tell(f"{execution.place}: an earlier run has done {counted(done, 'row')}.")
    workers.reporter.step(costly.title, rows=len(rows))
    workers.reporter.advance(done, 0)

    def spare_bad_rows() -> float:
        most = math.inf if execution.most_bad_rows is None else execution.most_bad_rows
        return most - execution.dropped[BAD] - sum(each.bad for each in receipts)

    def do(stripes: list[list[Range]], rows_in_all: int) -> None:
        most_bad = spare_bad_rows() if skips else None
        if (most_bad or 0) >= 0 and stripes:
            tasks = [Task(given, own, pool, results, most_bad, rows_in_all) for own in stripes]
            receipts.extend(each for own in workers.map(run_task, tasks) for each in own)
            receipts.sort(key=lambda each: each.start)

    with Pool(costly) as pool:
        if after_trial and len(rows) > 2 * (trial := _in_turns(_TRIAL_ROWS, costly.batch)):
            if done < trial:
                first = left_to_do(ranges, receipts)[0]
                first = first._replace(stop=min(first.stop, first.start + trial))
                do([[first]], len(rows) if workers.lanes == 1 else 1)
            if spare_bad_rows() >= 0:
                after_trial(receipts)
        if workers.lanes > 1:
            pool.close()
        do(_striped(left_to_do(ranges, receipts), workers.lanes), len(rows) - done)
    _account_for_bad_rows(rows, receipts, execution)
    return receipts


def _in_turns(rows: int, step: int) -> int:
    return math.ceil(rows / step) * step


def _ranges(rows: Rows, step: int) -> list[Range]:
    """No turn has rows of two splits, as what it makes of one could then leak into the other."""
    runs = groupby(rows.parts, lambda part: step > 1 and part.origin.split)
    edges = list(accumulate((sum(map(len, parts)) for _, parts in runs), initial=0))
    return [Range(start, stop, step) for start, stop in pairwise(edges)]


def _striped(ranges: list[Range], lanes: int) -> list[list[Range]]:
    """The ranges of each task. There is only one for a lane, so that a model is loaded once."""
    if lanes == 1:
        return [ranges] if ranges else []
    size = math.ceil(sum(each.stop - each.start for each in ranges) / (_STRIPES * lanes))
    stripes = [
        Range(at, min(stop, at + _in_turns(size, step)), step)
        for start, stop, step in ranges
        for at in range(start, stop, _in_turns(size, step))
    ]
    return [stripes[lane::lanes] for lane in range(min(lanes, len(stripes)))]


def _account_for_bad_rows(rows: Rows, receipts: list[Receipt], execution: Execution) -> None:
    if count := sum(each.bad for each in receipts):
        faults = (fault for each in receipts for fault in each.faults())
        report_bad_rows(rows, shown_rows(rows, faults, execution), count, execution)


def mask_of(receipts: Sequence[Receipt], context: Context) -> Rows:
    """Whether each row made any."""
    flags = (pa.record_batch([each.counts() > 0], schema=MASK) for each in receipts)
    return as_rows([stage(map(serialize, flags), context)], MASK, "the kept rows")


def _as_stored(batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
    return batch.select([name for name in wanted.names if name in batch.schema.names])


def made_rows(
    receipts: Sequence[Receipt], schema: pa.Schema, step: Step, finish: Finish = _as_stored
) -> Rows:
    """They are read from where the workers' results were stored."""
    pieces = [
        Staged(
            each.place,
            np.array([0, each.made]),
            np.array(each.batch_bytes),
            [each.schema],
            finish,
            heaviest_row=each.heaviest_row,
        )
        for each in receipts
    ]
    return as_rows(pieces, schema, f"the results of {step.name}")
