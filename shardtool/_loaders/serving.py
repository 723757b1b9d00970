"""`ds.prepare`: rows in memory go through the steps that make columns, with what was learnt."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.conform import conform_batch
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.machine import budget_from
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import listed
from shardtool._options.declare import Given, parsed
from shardtool._options.output import Encoding
from shardtool._options.preparing import Preparing
from shardtool._pipeline.adapting import adaptations
from shardtool._pipeline.recipe_sources import check_trusted, located, recipe_of
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change
from shardtool._sources.objects import in_memory
from shardtool._steps.planner.base import StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.planning import planned
from shardtool._steps.planner.requests import hints_of
from shardtool._steps.planner.shape import Shape
from shardtool._steps.planner.stored import StoredDataset

_GIVEN = "The rows to prepare"


@frozen
class _Leg:
    """What one step does for one set of given columns."""

    takes: Selection
    makes: list[str]
    change: Change | None  # Without one, the columns only get their new names.
    reads_spelling: bool


class Preparer:
    """It plans the steps once, and loads what was learnt when a call first needs it."""

    def __init__(self, dataset: StoredDataset, options: Given) -> None:
        manifest, recipe = dataset.manifest, recipe_of(dataset)
        pairs = zip(manifest.all_steps, located(dataset, manifest.all_steps), strict=True)
        kept = [(text, step) for text, step in pairs if step.makes_columns]
        check_trusted(dataset, [text for text, _ in kept], options)
        first = Shape(Selection.whole(manifest.first_schema))
        environment = Environment(dataset.storage, fitted=dataset, is_serving=True)
        pinned = parsed(Preparing, manifest.upstream or recipe).pinned
        plans = planned([step for _, step in kept], first, environment, pinned)
        plans += adaptations(plans[-1].after if plans else first, parsed(Encoding, recipe))
        self._plans, self._shapes = plans, [first, *(plan.after for plan in plans)]
        self._inputs, self._schema = frozenset(first.names), manifest.schema
        written = hints_of([step for _, step in kept], None).as_written
        self._as_json = {
            f.name for f in first.schema if f.name in written and f.type == pa.string()
        }
        self._context = Context.of(budget_from(), Scratch())
        self._route = lru_cache(16)(self._route_for)

    def __call__(self, rows: Any) -> pa.Table:
        columns, count = in_memory.columns_of(rows, self._inputs, _GIVEN, self._as_json)
        if not (columns or count):
            return self._schema.empty_table()
        legs, output = self._route(frozenset(columns))
        if not count:
            return output.schema.empty_table()
        try:
            for leg in legs:
                made = self._made(leg, columns, count)
                columns |= zip(leg.makes, made, strict=True)
                if not (count := len(made[0])):
                    return output.schema.empty_table()
            batch = output.apply(_batch(columns, output.sources, count))
        except BadValue as bad:
            raise bad.at(_GIVEN, bad.row) from None
        is_plain = output.plain.equals(output.schema)
        return pa.Table.from_batches([batch if is_plain else conform_batch(batch, output.schema)])

    def _made(self, leg: _Leg, columns: Mapping[str, pa.Array], count: int) -> list[pa.Array]:
        if leg.change is None:
            return [columns[name] for name in leg.takes.sources]
        batch = _batch(columns, leg.takes.sources, count)
        if leg.reads_spelling:  # A cast reads text as it is spelled, as it did in the files.
            typed = [f.name for f in batch.schema if f.type != pa.string()]
            found = leg.takes.only(typed).apply(batch.select(typed))
            batch = _batch(
                {**columns, **dict(zip(typed, found.columns, strict=True))},
                leg.takes.sources,
                count,
            )
        else:
            batch = leg.takes.apply(batch)
        parts = list(leg.change.compute(batch, 0, self._context))
        made = parts[0] if len(parts) == 1 else pa.concat_batches(parts)
        return made.columns if made.schema.names == leg.makes else made.select(leg.makes).columns

    def _route_for(self, given: frozenset[str]) -> tuple[list[_Leg], Selection]:
        """Forwards to find what can be made of these columns, and backwards to find what must."""
        present, possible, reaching = set(given), [], []
        for plan in self._plans:
            reaching.append(present)
            possible.append([name for name, own in plan.makes.items() if present.issuperset(own)])
            present = (
                present.difference(plan.makes).union(possible[-1]).intersection(plan.after.names)
            )
        output = pa.schema(field for field in self._schema if field.name in present)
        if not len(output):
            needed = [f.name for f in self._shapes[0].schema if f.type != pa.null()]
            raise UsageError(
                f"{_GIVEN} make none of the dataset's columns. They lack "
                f"{listed(name for name in needed if name not in given)}."
            )
        legs = list(self._legs(set(output.names), possible, reaching))
        return legs[::-1], Selection.whole(output)

    def _legs(
        self, wanted: set[str], possible: list[list[str]], reaching: list[set[str]]
    ) -> Iterator[_Leg]:
        for plan, before, names, present in reversed(
            list(zip(self._plans, self._shapes, possible, reaching, strict=False))
        ):
            if made := [name for name in names if name in wanted]:
                leg = _leg(plan, before, made, present)
                wanted = wanted.difference(leg.makes).union(leg.takes.sources)
                yield leg


def _leg(plan: StepPlan, before: Shape, made: list[str], present: set[str]) -> _Leg:
    change = plan.serve(made) if plan.serve else None
    if plan.serve_whole_rows:
        change = plan.serve_whole_rows([name for name in before.names if name in present])
        made = list(change.makes)
    needs = change.needs if change else [plan.makes[name][0] for name in made]
    takes = Selection.whole(pa.schema(map(before.schema.field, needs)))
    return _Leg(takes, made, change, plan.reads_spelling)


def _batch(columns: Mapping[str, pa.Array], names: Sequence[str], count: int) -> pa.RecordBatch:
    if not names:  # Even a batch with no column must know its length.
        return pa.record_batch([pa.nulls(count)], [""]).select([])
    return pa.RecordBatch.from_arrays([columns[name] for name in names], list(names))
