"""Calling the user's function on rows or on batches, in a worker process or for `prepare`."""

import inspect
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.schema import is_nested
from shardtool._core.classes import mutable
from shardtool._core.errors import BadValue
from shardtool._core.user_code.loading import Code, failing_as, users_traceback
from shardtool._core.user_code.modules import is_own
from shardtool._core.words import MB
from shardtool._sources.objects import tables
from shardtool._sources.objects.datasets import is_a
from shardtool._sources.objects.values import snapshot
from shardtool._steps.map import answers
from shardtool._steps.map.answers import FAILURES, IMMUTABLE, SAME, Answer
from shardtool._steps.map.arguments import column_for_batch, notice_pandas, python_size, values_of
from shardtool._steps.shared.costly.work import SKIP, Outcome, Turns

_MOST_GIVEN = 12 * MB  # So much is made into Python objects at once.
_ROW, _VALUE = 200, 60  # A dict and a small value take about so many bytes.


class _Unusable(Exception):
    """The function returned something that makes no rows."""


@mutable
class Caller:
    code: Code
    batch: int | None
    known: frozenset[str]  # The input has these columns, though the function may not get them all.
    skips_bad_rows: bool = False

    def load(self) -> None:
        self.function  # noqa: B018 - This loads it.

    @cached_property
    def function(self) -> Callable[[Any], Any]:
        found = self.code.load()
        if not isinstance(found, type):
            return found
        with failing_as(f"map: {self._label} could not be made."):
            return found()

    @cached_property
    def _takes_table(self) -> bool:
        try:
            first = next(iter(inspect.signature(self.function).parameters.values()))
        except (StopIteration, ValueError):
            return False
        return first.annotation in (pa.Table, "pa.Table", "pyarrow.Table")

    @property
    def _label(self) -> str:
        return self.code.function.label

    def __call__(self, batch: pa.RecordBatch, turns: Turns) -> Outcome:
        self.load()
        notice_pandas()
        return (self._by_batches if self.batch else self._by_rows)(batch, turns)

    def _by_rows(self, batch: pa.RecordBatch, turns: Turns) -> Outcome:
        batch = batch[: turns.at_most(len(batch) * _MOST_GIVEN // max(1, python_size(batch)))]
        names, function = batch.schema.names, self.function
        given = {name: values_of(batch[name], name) for name in names}
        arguments = map(dict, map(zip, repeat(names), zip(*given.values(), strict=True)))
        nested = {field.name for field in batch.schema if is_nested(field.type)}
        fresh = cache(lambda name: values_of(batch[name], name))
        made: list[dict] = []
        picks: list[int] = []
        bad: list[BadValue] = []

        def keep(result: Mapping, at: int) -> None:
            """It is copied at once, as the function may fill the same dict or array again."""
            row, size = dict(result), _ROW
            for name, value in row.items():
                if (kind := type(value)) is str or kind is bytes:
                    size += _VALUE + len(value)
                elif kind in IMMUTABLE:
                    size += _VALUE
                elif (
                    name in given
                    and value is given[name][at]
                    and (name not in nested or answers.is_unchanged(value, fresh(name)[at]))
                ):
                    row[name] = SAME
                else:
                    row[name], own = _snapshot(value, name)
                    size += own
            made.append(row)
            picks.append(at)
            turns.made(size)

        for at, argument in zip(turns, arguments, strict=False):
            try:
                result = function(argument)
                if type(result) is dict:
                    keep(result, at)
                elif result is not None:
                    for each in _rows_in(result):
                        keep(each, at)
            except (Exception, SystemExit) as error:
                while picks and picks[-1] == at:
                    del picks[-1], made[-1]
                bad.append(self._fault(at, error))
                if not self.skips_bad_rows:
                    turns.stop_at(at + 1)
                    break
        answer, picks = self._answer(made, picks, given, batch.schema, bad)
        return _outcome(answer, batch[: turns.taken], picks, bad)

    def _answer(
        self,
        made: list[dict],
        picks: list[int],
        given: Mapping[str, list[Any]],
        schema: pa.Schema,
        bad: list[BadValue],
    ) -> tuple[Answer, list[int]]:
        """A row whose own values cannot be stored is added to `bad`, and left out."""

        def answer_of(rows: Iterable[int]) -> Answer:
            own = [(made[row], picks[row]) for row in rows]
            returned = given.keys() & {name for row, _ in own for name in row}
            sources = {name: [given[name][at] for _, at in own] for name in returned}
            return answers.of_rows([row for row, _ in own], sources, schema, self.known)

        try:
            return answer_of(range(len(made))), picks
        except FAILURES:
            pass
        for row, at in enumerate(picks):
            try:
                answer_of([row])
            except FAILURES as error:
                bad.append(self._fault(at, _Unusable(error)))
        gone = {each.row for each in bad}
        left = [row for row, at in enumerate(picks) if at not in gone]
        try:
            return answer_of(left), [picks[row] for row in left]
        except FAILURES as error:
            reason = error
        good, failing = 1, len(left)
        while failing - good > 1:
            try:
                answer_of(left[: (middle := (good + failing) // 2)])
                good = middle
            except FAILURES as error:
                failing, reason = middle, error
        raise self._clash(picks[left[failing - 1]], reason)

    def _by_batches(self, batch: pa.RecordBatch, turns: Turns) -> Outcome:
        found: list[Answer] = []
        picks: list[np.ndarray] = []
        bad: list[BadValue] = []

        def attempt(at: int, count: int) -> BadValue | None:
            part = batch.slice(at, count)
            try:
                answer = self._for_batch(part)
            except BadValue as own:
                return BadValue(at + own.row, own.column, own.problem, own.hint)
            found.append(answer)
            picks.append(at + np.arange(answer.rows) * (not answer.is_resized))
            turns.made(sum(column.nbytes for column in answer.columns.values()))
            return None

        for at in turns:
            count, done = min(turns.step, len(batch) - at), len(found)
            if not (fault := attempt(at, count)):
                continue
            # Only calling it on each row alone tells which of them are to blame.
            alone = filter(None, (attempt(row, 1) for row in turns.singly(at, count)))
            if self.skips_bad_rows:
                bad += alone if count > 1 else [fault]
                continue
            bad.append(next(alone, fault) if count > 1 else fault)
            del found[done:], picks[done:]
            turns.stop_at(at + count)
            break
        try:
            answer = answers.joined(found or [Answer(0)], self.known)
        except FAILURES as error:
            raise self._clash(0, error) from None
        return _outcome(answer, batch[: turns.taken], np.concatenate([np.zeros(0), *picks]), bad)

    def _for_batch(self, part: pa.RecordBatch) -> Answer:
        """Raises BadValue."""
        names = () if self._takes_table else part.schema.names
        columns = {name: column_for_batch(part[name], name) for name in names}
        try:
            result = self.function(dict(columns) if names else pa.Table.from_batches([part]))
            result = list(result) if isinstance(result, Iterator) else result
            try:
                return answers.of_batch(result, columns, part)
            except FAILURES as error:
                raise _Unusable(str(error).rstrip(".")) from None
        except (Exception, SystemExit) as error:
            raise self._fault(0, error, len(part)) from None

    def _fault(self, row: int, error: BaseException, count: int = 1) -> BadValue:
        where = f", for the batch of {count:,} rows from here" if count > 1 else ""
        if isinstance(error, _Unusable):
            return BadValue(row, "", f"what {self._label} returned cannot be used{where}: {error}")
        frames = traceback.extract_tb(error.__traceback__)
        if own := [frame for frame in frames if is_own(frame.filename)]:
            where = f" ({os.path.basename(own[-1].filename)}, line {own[-1].lineno}){where}"
        said = " ".join(str(error).split())[:300].rstrip(".")
        problem = f"{self._label} raised {type(error).__name__}{': ' if said else ''}{said}{where}"
        return BadValue(row, "", problem, f"{SKIP}\n{users_traceback(error)}")

    def _clash(self, row: int, reason: BaseException) -> BadValue:
        problem = f"the types that {self._label} returns differ from row to row: {reason}"
        return BadValue(row, "", problem, "Return one type for each column, or None.")


def _snapshot(value: Any, name: str) -> tuple[Any, int]:
    try:
        return snapshot(value)
    except FAILURES as error:
        raise _Unusable(f"in column {name!r}, {error}") from None


def _rows_in(result: Any) -> Iterator[Mapping]:
    if is_a(result, "pandas", "Series"):
        result = result.to_dict()
    elif is_a(result, "pandas", "DataFrame"):
        result = result.to_dict("records")
    elif tables.is_table(result) and hasattr(result, "to_pylist"):
        result = result.to_pylist()
    for row in result if isinstance(result, list | tuple | Iterator) else [result]:
        if isinstance(row, Mapping):
            yield row
        elif row is not None:
            raise _Unusable(f"a row is a dict of columns, and not a {type(row).__name__}")


def _outcome(answer: Answer, given: pa.RecordBatch, picks: Any, bad: list[BadValue]) -> Outcome:
    picks = np.asarray(picks, np.int64)
    made, notes = answers.stored(answer, given, picks)
    return Outcome(made, bad, np.bincount(picks, minlength=len(given)), notes)
