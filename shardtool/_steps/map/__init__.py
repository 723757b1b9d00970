"""The step that runs the user's own function."""

import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, DataError, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.user_code.loading import Code, Function
from shardtool._core.words import counted, parse_size
from shardtool._options.declare import Option, option
from shardtool._options.values import as_names
from shardtool._rows.rows import Rows
from shardtool._rows.views import Change
from shardtool._steps.map.calling import Caller
from shardtool._steps.map.made import Made
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.planner.spelling import settings_of
from shardtool._steps.shared.costly import Costly, Turns, plan_fields, worked
from shardtool._steps.shared.costly.receipts import Receipt
from shardtool._steps.shared.costly.work import SKIP

_ALL = ("*",)
_KEY = "map()"  # The manifest's `fitted` has the columns that the function made under this key.


def _seconds(given: Any, declared: Option) -> float:
    try:
        if 0 < (seconds := float(given)) < math.inf:
            return int(seconds) if seconds.is_integer() else seconds
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{declared.flag} takes seconds above zero, not {given!r}.")


def _size(given: Any, declared: Option) -> str:
    parse_size(given, declared.flag)
    return str(given)


@frozen
class Map(Step):
    """Run your own Python function on each row, on every core.

    It takes a row as a dict. The dict that it returns adds or replaces columns, None drops the row,
    and a list or generator of dicts makes several. A class is made once in each worker, and then
    called. Results are kept until the job is finished, so a rerun does only what is missing.
    """

    name, example, runs_code = "map", "map clean.py:clean reads=text", True

    function: Any = option(
        "The function or class. MODULE:NAME also works.",
        "FILE.py:NAME",
        is_required=True,
        parse=lambda given, _: Function.of(given),
    )
    reads: Sequence[str] = option(
        "The columns that it gets. The default is all of them.",
        "COLS",
        default=_ALL,
        takes=list[str],
        parse=lambda given, _: as_names(given),
    )
    batch: int | None = option("Give it a dict of columns of N rows at a time.", "N", least=1)
    memory: str | int | None = option("What it needs in each worker.", "SIZE", parse=_size)
    timeout: float | None = option(
        "A call that takes longer makes a bad row.", "SECONDS", parse=_seconds
    )
    version: str | None = option(
        "Change this when something that it reads has changed, such as a model's file.",
        "TEXT",
        parse=lambda given, _: str(given),
    )

    def __post_init__(self) -> None:
        """Python callers make this step themselves, so its settings are checked here."""
        for name, declared in settings_of(Map).items():
            given = getattr(self, name)
            is_given = given is not None or declared.is_required
            setattr(self, name, declared.value_of(given) if is_given else declared.default)
        if not self.reads:
            raise UsageError("map reads= needs at least one column.")

    @property
    def needs_splits_apart(self) -> bool:
        return (self.batch or 1) > 1

    @property
    def paths(self) -> dict[str, str]:
        return {"function": self.function.file} if self.function.file else {}

    def with_paths(self, convert: Callable[[str], str | None]) -> Self:
        if not self.function.file:
            return self
        return replace(self, function=replace(self.function, file=convert(self.function.file)))

    @property
    def for_results(self) -> Self:
        return replace(self, memory=None, timeout=None)

    def _code(self, environment: Environment) -> Code:
        return environment.once(self.function, lambda: Code.of(self.function))

    def fingerprint(self, environment: Environment) -> Any:
        return self._code(environment).fingerprint or self.version or uuid.uuid4().hex

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        given, (key,) = before.pick(self.reads, self.name), before.keys_for([_KEY]).values()
        step = self if self.reads == _ALL else replace(self, reads=given)
        stored = environment.fitted.manifest.fitted.get(key) if environment.fitted else None
        if environment.is_serving:
            return step._for_serving(before, key, stored)
        code = self._code(environment)
        costly = Costly(
            f"Calling {self.function.label}",
            Caller(code, self.batch, frozenset(before.names), environment.skips_bad_rows),
            parse_size(self.memory, "memory=") if self.memory else 0,
            self.batch or 1,
            self.timeout,
            memory_setting="memory",
            may_use_pandas=code.may_use_pandas,
            subject=self.function.label,
        )
        fields = plan_fields(costly)
        fields.update(drops_rows=True, notice=self._notice(code, stored))
        made = environment.discovered.get(len(before.history))
        if made is None:
            discover = partial(_discover, before, given, costly, environment.skips_bad_rows)
            return StepPlan(step, before, discover=discover, **fields)
        if stored and (environment.base or stored.get("code") == code.fingerprint):
            made = made.following(_made_of(stored), before)

        def run(rows: Rows, execution: Execution) -> Rows:
            execution.fitted[key] = made.to_json() | {"code": code.fingerprint}
            return made.applied(rows, before, step, execution)

        makes = dict.fromkeys(made.schema.names, given)
        return StepPlan(step, _after(made, before, key), run, makes, **fields)

    def _notice(self, code: Code, stored: dict[str, Any] | None) -> str:
        label = self.function.label
        if code.fingerprint is None and self.version is None:
            return (
                f"{label} may use code that cannot be found beforehand, so no later run can reuse "
                "this one's results. With version=, they are reused until you change it."
            )
        if stored and stored.get("code") != code.fingerprint:
            return f"{label}, or something that it uses, has changed since it made the dataset."
        return ""

    def _for_serving(self, before: Shape, key: str, stored: dict[str, Any] | None) -> StepPlan:
        made, known = _made_of(stored or {}), frozenset(before.names)
        caller = Caller(Code.named_by(self.function), self.batch, known)
        after = _after(made, before, key)
        sources = () if self.reads == _ALL else self.reads

        def serve(present: list[str]) -> Change:
            kept = set(after.names)
            makes = [name for name in dict.fromkeys(present + made.schema.names) if name in kept]
            return Change(present, makes, partial(_served, caller, made, sources or present, makes))

        makes = dict.fromkeys(made.schema.names, sources)
        return StepPlan(self, after, makes=makes, serve_whole_rows=serve)


def _made_of(stored: dict[str, Any]) -> Made:
    try:
        return Made.from_json(stored)
    except (ValueError, TypeError):
        raise DataError("The manifest does not say which columns its map step made.") from None


def _after(made: Made, before: Shape, key: str) -> Shape:
    return replace(made.shape_after(before), fitted_keys=before.fitted_keys | {key})


def _discover(
    before: Shape,
    given: Sequence[str],
    costly: Costly,
    skips: bool,
    rows: Rows,
    execution: Execution,
    try_later_steps: Callable[[Made], object],
) -> Made:
    def after_trial(receipts: list[Receipt]) -> None:
        """Rows that made nothing, or only nulls, say too little to refuse a job by."""
        made = Made.of(receipts, before, rows, costly.subject)
        names = {frozenset(each.notes["names"]) for each in receipts if each.made}
        if len(names) != 1 or any("null" in str(kind) for kind in made.schema.types):
            return
        try:
            try_later_steps(made)
        except UsageError as error:
            if "column" not in str(error):
                raise
            tried = counted(sum(each.stop - each.start for each in receipts), "row")
            raise UsageError(
                f"{error} This goes by what {costly.subject} returned for {tried}. If only other "
                "rows have a column, return it as None for these."
            ) from None

    receipts = worked(rows, given, costly, skips, execution, after_trial)
    return Made.of(receipts, before, rows, costly.subject)


def _served(
    caller: Caller,
    made: Made,
    given: Sequence[str],
    makes: list[str],
    batch: pa.RecordBatch,
    first: int,
    context: Context,
) -> Iterator[pa.RecordBatch]:
    outcome = caller(batch.select(given), Turns(len(batch), caller.batch or 1))
    if outcome.bad:
        bad = outcome.bad[0]
        raise BadValue(bad.row, bad.column, bad.problem, bad.hint.removeprefix(SKIP))
    assert outcome.counts is not None
    columns = made.served(batch, outcome.made, outcome.counts)
    yield pa.record_batch([columns[name] for name in makes], makes)
