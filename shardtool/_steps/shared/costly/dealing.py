"""One task of a costly step: it deals rows out to its workers, and stores what they return.

How many rows a worker gets at once goes by the clock. A kill then loses little of a slow function's
work, and a quick function is not held up by small files. The rows of a turn are always the same.
"""

import heapq
import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import Scale
from shardtool._core.arrow.schema import plain_schema
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, ShardtoolError
from shardtool._core.memory import HEAVY_ROW, STEP_COPIES, STEP_WORKER, heavy
from shardtool._core.runtime.context import Context
from shardtool._rows.rows import Rows
from shardtool._steps.shared.costly.pool import Lost, Pool
from shardtool._steps.shared.costly.receipts import Receipt, Results
from shardtool._steps.shared.costly.work import NO_ROW, SKIP, Outcome

# A worker hands its results over after this share of the time so far, within these seconds.
_SHARE_OF_TIME, _LEAST_SECONDS, _MOST_SECONDS = 0.04, 0.05, 20
# A hand is at most so many times the one before, and less once a worker has handed rows back.
_GROWTH, _CAUTIOUS_GROWTH = 16.0, 1.5
_GRACE = 2  # After a failure, workers that are past its row may go on for so many seconds.
_NO_COLUMNS = pa.record_batch([])


class Range(NamedTuple):
    start: int
    stop: int
    step: int  # A turn has so many rows.


def left_to_do(ranges: Iterable[Range], done: Sequence[Receipt]) -> list[Range]:
    """`done` is in order. The rows of a turn that was partly done get a turn each."""
    left = []
    for start, stop, step in ranges:
        inside = [each for each in done if start <= each.start < stop]
        lows, highs = [start, *(r.stop for r in inside)], [*(r.start for r in inside), stop]
        for low, high in zip(lows, highs, strict=True):
            first = min(high, low + (start - low) % step)
            last = high if high == stop else max(first, high - (high - start) % step)
            left += [Range(low, first, 1), Range(first, last, step), Range(last, high, 1)]
    return [each for each in left if each.start < each.stop]


@frozen
class Task:
    rows: Rows
    ranges: list[Range]
    pool: Pool
    results: Results
    most_bad_rows: float | None  # It stops after so many. With None, a bad row is an error.
    rows_in_all: int  # The pool is to serve so many, here and in the tasks that follow.


def run_task(task: Task, context: Context) -> list[Receipt]:
    # Ray runs a task again if its node is lost, and the first try has then done a part of it.
    done = task.results.found_within(each[:2] for each in task.ranges)
    context.advance(sum(each.stop - each.start for each in done), 0)
    if not (ranges := left_to_do(task.ranges, done)):
        return done
    costly, room = task.pool.costly, context.memory - task.rows.memory
    each = STEP_WORKER + costly.memory + STEP_COPIES * heavy(task.rows.heaviest_row)
    size = min(context.threads, room // each, math.ceil(task.rows_in_all / costly.batch))
    try:
        task.pool.start(max(1, size), max(room, each), context.threads)
        return done + _Dealer(replace(task, ranges=ranges), context).run()
    finally:
        if task.pool.is_copy:
            task.pool.close()


class _Hand(NamedTuple):
    """Rows for one worker. Hands sort by their first rows, of which no two are the same."""

    first: int
    batch: pa.RecordBatch
    step: int
    is_second_try: bool = False

    def part(self, start: int, stop: int | None = None) -> "_Hand":
        return _Hand(self.first + start, self.batch[start:stop], self.step)


class _CalledOff(Exception):
    pass


class _Dealer:
    def __init__(self, task: Task, context: Context) -> None:
        self._task, self._context, self._began = task, context, time.monotonic()
        self._unread, self._waiting = self._read(), list[_Hand]()
        self._undealt = sum(each.stop - each.start for each in task.ranges)
        self._change, self._in_play = threading.Condition(), 0
        self._hand_rows, self._growth, self._bad_rows = 1.0, _GROWTH, 0
        self._receipts: list[Receipt] = []
        self._last_row, self._stopped_at = math.inf, math.inf
        self._error: BaseException | None = None

    def run(self) -> list[Receipt]:
        """Two threads serve each worker, so that it computes while its results are stored."""
        count = 2 * self._task.pool.size
        threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(count)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except BaseException:
            self._stop(-1, None, grace=0)
            for thread in threads:
                if thread.is_alive():
                    thread.join(_GRACE)
            raise
        if self._error:
            raise self._error
        return self._receipts

    def _read(self) -> Iterator[_Hand]:
        """Batches that hold whole turns."""
        for first, stop, step in self._task.ranges:
            held, count = [], 0
            for batch in self._task.rows.read(self._context, first, stop):
                held.append(batch)
                count += len(batch)
                if whole := count if first + count == stop else count - count % step:
                    batch = arrays.one_batch(held)
                    yield _Hand(first, batch[:whole], step)
                    first, count = first + whole, count - whole
                    held = [batch[whole:]] if count else []

    def _serve(self) -> None:
        try:
            while hand := self._deal():
                try:
                    self._play(hand)
                finally:
                    with self._change:
                        self._in_play -= 1
                        self._change.notify_all()
        except _CalledOff:
            return
        except BaseException as error:
            self._stop(-1, error)

    def _deal(self) -> _Hand | None:
        with self._change:
            while not self._waiting or self._waiting[0].first >= self._last_row:
                if self._last_row == math.inf and (hand := next(self._unread, None)):
                    self._waiting.append(hand)
                elif self._in_play:  # A worker may yet hand rows back.
                    self._change.wait()
                else:
                    return None
            hand = heapq.heappop(self._waiting)
            fitting = len(hand.batch) * self._context.batch_bytes / max(1, hand.batch.nbytes)
            # Hands shrink towards the end, so that all workers finish together.
            share = self._undealt / (2 * self._task.pool.size)
            count = hand.step * max(1, int(min(self._hand_rows, fitting, share) / hand.step))
            if count < len(hand.batch):
                heapq.heappush(self._waiting, hand.part(count))
                hand = hand.part(0, count)
            self._undealt -= len(hand.batch)
            self._in_play += 1
            return hand

    def _hand_back(self, hand: _Hand) -> None:
        if len(hand.batch):
            with self._change:
                heapq.heappush(self._waiting, hand)
                self._undealt += len(hand.batch)
                self._change.notify_all()

    def _play(self, hand: _Hand) -> None:
        def check() -> None:
            self._context.advance(0, 0)  # On Ray, this raises once the job has ended.
            if hand.first >= self._last_row and time.monotonic() >= self._stopped_at:
                raise _CalledOff

        try:
            with self._task.pool.worker(check) as worker:
                began = time.monotonic()
                seconds = _SHARE_OF_TIME * (began - self._began)
                seconds = min(max(seconds, _LEAST_SECONDS), _MOST_SECONDS)
                if hand.first >= self._last_row:
                    return
                taken, outcome = worker.call(hand.batch, hand.step, seconds, check)
                # A hand that is a little too small is better than one that comes back.
                pace = 0.8 * seconds / (time.monotonic() - began)
        except Lost as lost:
            self._after_loss(hand, lost)
            return
        except BadValue as bad:
            raise self._task.rows.blame(bad, hand.first) from None
        if taken < len(hand.batch):
            self._growth = _CAUTIOUS_GROWTH
        self._hand_rows = min(taken * pace, max(taken * self._growth, taken + hand.step))
        self._hand_back(hand.part(taken))
        self._settle(hand.first, taken, outcome)

    def _after_loss(self, hand: _Hand, lost: Lost) -> None:
        """The results that the worker still held are gone with it, so those rows go back."""
        if lost.row == NO_ROW:
            problem = lost.problem[0].upper() + lost.problem[1:]
            raise ShardtoolError(f"{problem}. Run the same command again to resume.")
        start = lost.row - lost.row % hand.step
        turn = hand.part(start, start + hand.step)
        self._hand_back(hand.part(0, start))
        self._hand_back(hand.part(start + hand.step))
        if len(turn.batch) > 1 and self._task.most_bad_rows is not None:
            self._hand_back(turn._replace(step=1))
        elif lost.may_be_chance and not hand.is_second_try:
            self._hand_back(turn._replace(is_second_try=True))
        else:
            where = f", in the batch of {len(turn.batch):,} from here" if turn.batch[1:] else ""
            bad = BadValue(0, "", lost.problem + where)
            self._settle(turn.first, 1, Outcome(_NO_COLUMNS, [bad], np.zeros(1, np.int64)))

    def _settle(self, first: int, taken: int, outcome: Outcome) -> None:
        task = self._task
        if outcome.bad and task.most_bad_rows is None:
            bad = min(outcome.bad, key=lambda each: each.row)
            bad = BadValue(bad.row, bad.column, bad.problem, bad.hint or SKIP)
            self._stop(first + bad.row, task.rows.blame(bad, first))
            # The rows before it were paid for.
            if not (taken := bad.row - bad.row % task.pool.costly.batch):
                return
            assert outcome.counts is not None
            counts = outcome.counts[:taken]
            outcome = Outcome(outcome.made[: int(counts.sum())], (), counts, outcome.notes)
        receipt = task.results.store(first, first + taken, outcome, _heaviest_row(outcome.made))
        with self._change:
            self._receipts.append(receipt)
            self._bad_rows += receipt.bad
        if task.most_bad_rows is not None and self._bad_rows > task.most_bad_rows:
            self._stop(-1, None)
        self._context.advance(taken, 0)

    def _stop(self, row: int, error: BaseException | None, grace: float = _GRACE) -> None:
        """Rows before this one are still done, so that the error is always that of the first."""
        with self._change:
            if row < self._last_row:
                self._last_row, self._error = row, error
            self._stopped_at = min(self._stopped_at, time.monotonic() + grace)
            self._change.notify_all()


def _heaviest_row(made: pa.RecordBatch) -> int:
    """Only that of a heavy row matters to later stages."""
    if made.nbytes <= HEAVY_ROW:
        return 0
    scale = Scale(plain_schema(made.schema))
    return int(scale(made).max()) - scale.constant
