"""The step that looks each row's key up in another input."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, UsageError
from shardtool._core.memory import Terms
from shardtool._core.names import match, separated
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief, listed
from shardtool._options.declare import names, option, path
from shardtool._rows.materialise import Workers, computed
from shardtool._rows.rows import Rows
from shardtool._rows.views import MASK, Change, beside, masked
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared import fetching, lookup, other_input
from shardtool._steps.shared.other_input import OtherInput, SharedKey


@frozen
class Join(Step):
    """Look each row's key up in another input, and add the columns of the row that has it.

    Rows keep their order. A null key matches nothing. The other input may be larger than memory,
    and may have each key only once, unless how=anti.
    """

    name, example = "join", "join items.parquet on=item_id columns=brand,weight"

    input: str = path("A file, folder, glob or dataset, in any format.", "PATH", is_required=True)
    on: tuple[str, ...] = names(
        "The key. a:b is a here, and b in the other input.", is_required=True
    )
    how: str = option(
        "For a row with no match, left (the default) adds nulls, and inner drops it. anti keeps "
        "only such rows, and adds no column.",
        "left|inner|anti",
        default="left",
        choices=("left", "inner", "anti"),
    )
    columns: tuple[str, ...] = names("The columns to add. The default is all but the key.")

    def __post_init__(self) -> None:
        if self.how == "anti" and self.columns:
            raise UsageError("join how=anti adds no column, so it takes no columns=.")

    @property
    def makes_columns(self) -> bool:  # type: ignore[override]
        return self.how != "anti"

    @property
    def reads(self) -> Sequence[str]:
        """A word with a colon may be a pair of names, or one name that holds a colon."""
        return [*self.on, *(word.partition(":")[0] for word in separated(self.on, ()))]

    @property
    def other_input(self) -> str:
        return self.input

    def fingerprint(self, environment: Environment) -> Any:
        return other_input.fingerprints(self.input, environment)

    def libraries(self, environment: Environment) -> Terms:
        return other_input.libraries(self.input, environment)

    def _key_names(self, before: Shape) -> Iterator[tuple[str, str]]:
        for word in separated(self.on, before.names):
            own, _, other = (word, "", "") if word in before.names else word.partition(":")
            yield from ((name, other.strip() or name) for name in before.keys([own], "join on="))

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        pairs = list(self._key_names(before))
        asked = () if self.how == "anti" else self.columns or ("*",)
        other = OtherInput.at(self.input, [*(name for _, name in pairs), *asked], environment)
        shape, label = Shape(other.rows.selection), f"join {other.name}"
        own_key = [name for name, _ in pairs]
        other_key = [shape.keys([name], label)[0] for _, name in pairs]
        picked = match(asked, other.names, label)
        # A key that has another name there is added only if it is asked for by that name.
        wanted = set(separated(self.columns, other.names)).difference(before.names)
        added = [name for name in picked if name not in other_key or name in wanted]
        if self.how == "left" and not added:
            raise UsageError(f"{label} would add no column. Did you mean how=inner or how=anti?")
        if twins := [name for name in added if name in before.names]:
            raise UsageError(
                f"{label}: both sides have {listed(twins)}. Choose the columns to add with "
                "columns=, or rename or drop these in an earlier step."
            )
        sides = (_fields(before, own_key), _fields(shape, other_key))
        key = SharedKey.of(*sides, other.name, self.name)
        new = [shape.schema.field(name).with_nullable(True) for name in added]
        joining = _Joining(self.how, other, key, own_key, other_key, new)
        after = before.changed(new)
        meanings = (*after.columns.meanings, *shape.columns.only(added).meanings)

        def serve(wanted: list[str]) -> Change:
            table, rows = environment.once((Join, self, key), joining.in_memory)
            compute = partial(_served, joining, table, rows.select(wanted))
            return Change(list(dict.fromkeys(own_key)), wanted, compute)

        words = zip(own_key, other_key, strict=True)
        return StepPlan(
            replace(
                self, on=tuple(a if a == b else f"{a}:{b}" for a, b in words), columns=tuple(added)
            ),
            replace(after, columns=replace(after.columns, meanings=meanings)),
            joining.run,
            dict.fromkeys(added, own_key),
            serve,
            has_pass=True,
            sorts=True,
            drops_rows=self.how != "left",
        )


def _fields(shape: Shape, names: Sequence[str]) -> pa.Schema:
    return pa.schema(map(shape.columns.plain.field, names))


@frozen
class _Joining:
    how: str
    other: OtherInput
    key: SharedKey
    own_key: list[str]
    other_key: list[str]
    new: list[pa.Field]

    def run(self, rows: Rows, execution: Execution) -> Rows:
        workers = execution.workers
        table = self._table(workers)
        values, keys = self.key.in_rows(rows, self.own_key), self.key.in_rows(table, self.other_key)
        try:
            found = lookup.positions(values, keys, workers, is_unique=self.how != "anti")
        except lookup.RepeatedKey as error:
            raise self._refusal(table, error, workers.context) from None
        if self.how == "left":
            batches = (arrays.numbers(batch.column(0)) for batch in found.read(workers.context))
            absent = sum(int(np.count_nonzero(own == lookup.ABSENT)) for own in batches)
            execution.unmatched[execution.place] = absent
        else:
            mask = lookup.absent(found, workers, is_wanted=self.how == "anti")
            rows, found = execution.kept(rows, mask, Join.name), masked(found, mask)
        if new := [field for field in self.new if field.name in execution.wanted]:
            added = fetching.fetched(table.only([field.name for field in new]), found, workers)
            rows = beside(rows, added, rows.selection.changed(new))
        self.other.check_unchanged()
        return rows

    def _table(self, workers: Workers) -> Rows:
        """The other input, without the rows that have a null in their key and so match nothing."""
        rows = self.other.readable(workers)
        keys = rows.only(list(dict.fromkeys(self.other_key)))
        return masked(rows, computed(keys, _has_no_null, MASK, workers, "Reading keys"))

    def in_memory(self) -> tuple[lookup.Table, pa.RecordBatch]:
        table, context = self._table(self.other.workers), self.other.workers.context
        try:
            keys = lookup.Table(self.key.in_rows(table, self.other_key).read(context), True)
        except lookup.RepeatedKey as error:
            raise self._refusal(table, error, context) from None
        return keys, fetching.whole(table.only([field.name for field in self.new]), context)

    def _refusal(self, table: Rows, error: lookup.RepeatedKey, context: Context) -> DataError:
        first, second = error.args
        names = list(dict.fromkeys(self.other_key))
        (key,) = fetching.whole(table.only(names).between(first, first + 1), context).to_pylist()
        values = ", ".join(
            f"{name}={brief(value) if isinstance(value, str | bytes) else value}"
            for name, value in key.items()
        )
        places = (f"{file}, row {row + 1:,}" for file, row in map(table.place_of, (first, second)))
        return DataError(
            f"join: the key {values} comes twice ({' and '.join(places)}), so a row would be "
            "doubled. Make the key unique there, with dedupe or collect, or add a column to on=."
        )


def _has_no_null(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    is_whole = np.ones(len(batch), bool)
    for valid in map(arrays.validity, batch.columns):
        if valid is not None:
            is_whole &= valid
    yield pa.record_batch([is_whole], schema=MASK)


def _served(
    joining: _Joining,
    table: lookup.Table,
    rows: pa.RecordBatch,
    batch: pa.RecordBatch,
    first: int,
    context: Context,
) -> Iterator[pa.RecordBatch]:
    """No row is dropped in serving, so an inner join gives nulls too."""
    yield fetching.take(rows, table.positions(joining.key.in_batch(batch, joining.own_key)))
