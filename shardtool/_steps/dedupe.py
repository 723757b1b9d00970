"""The step that keeps the first row of each key, or of each set of texts that are alike."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.blocks import Scale
from shardtool._core.arrow.schema import walk
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.memory import Terms
from shardtool._core.names import unknown
from shardtool._core.words import listed
from shardtool._dataset.side_tables import KEYS
from shardtool._options.declare import names, option, path
from shardtool._options.values import as_fraction
from shardtool._rows.materialise import computed
from shardtool._rows.rows import Rows
from shardtool._rows.views import beside, chained, masked, unchanged
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.planner.stored import StoredDataset
from shardtool._steps.shared import kept_keys, near, other_input
from shardtool._steps.shared.dedupe_exact import first_of_each_key
from shardtool._steps.shared.other_input import OtherInput, SharedKey


@frozen
class Dedupe(Step):
    """Keep the first row of each key, over all splits.

    The keys themselves are compared, and not only their hashes. Two nulls count as equal.

    With near=, texts are compared by the share of their runs of five words that they have in
    common, whatever their case and punctuation. A text of under ten words must be an exact copy.
    """

    name, example, makes_columns = "dedupe", "dedupe user_id,item_id", False

    columns: tuple[str, ...] = names("The key. * compares whole rows.", is_required=True)
    near: float | None = option(
        "Also drop a text that is this alike to an earlier one, from 0.5 to 1. 0.8 is usual.",
        "FRACTION",
        parse=lambda given, declared: as_fraction(given, declared.flag),
    )
    against: str | None = path(
        "Also drop the rows that this input holds, such as a test set.", "PATH"
    )

    def __post_init__(self) -> None:
        if self.near is not None and self.near < near.LEAST_SIMILARITY:
            raise UsageError(f"dedupe near= takes {near.LEAST_SIMILARITY} to 1, not {self.near}.")

    @property
    def reads(self) -> Sequence[str]:
        return self.columns

    @property
    def other_input(self) -> str | None:
        return self.against

    def fingerprint(self, environment: Environment) -> Any:
        return other_input.fingerprints(self.against, environment) if self.against else None

    def libraries(self, environment: Environment) -> Terms:
        return other_input.libraries(self.against, environment) if self.against else {}

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        key = before.pick(self.columns, self.name)
        if self.near:
            _check_text(before.plain(key), "")
        other, shared = None, None
        if self.against is not None:
            other = OtherInput.at(self.against, key, environment)
            if lacking := [name for name in key if name not in other.names]:
                raise unknown(lacking[0], other.names, f"dedupe against={other.name}")
            theirs = other.rows.only(key).selection.plain
            if self.near:
                _check_text(theirs, f" in {other.name}")
            shared = SharedKey.of(before.plain(key), theirs, other.name, self.name)

        def run(rows: Rows, execution: Execution) -> Rows:
            comparing = _Comparing(key, environment.base, other, execution)
            return comparing.near(rows, self.near) if self.near else comparing.exact(rows, shared)

        resolved = replace(self, columns=key)
        copies = near.TEXT_COPIES if self.near else 0
        return StepPlan(
            resolved, before, run, row_copies=copies, has_pass=True, sorts=True, drops_rows=True
        )


def _check_text(key: pa.Schema, where: str) -> None:
    if len(key) > 1:
        raise UsageError(
            f"dedupe near= takes one column, and not {listed(key.names)}. Make one text of them "
            "with derive."
        )
    if key.types[0] not in (pa.string(), pa.null()):
        raise UsageError(f"dedupe near= compares texts, and {key.names[0]!r}{where} holds none.")


@frozen
class _Comparing:
    """The rows of the other input, and those that the dataset holds, count as earlier rows."""

    key: tuple[str, ...]
    base: StoredDataset | None
    other: OtherInput | None
    execution: Execution

    def exact(self, rows: Rows, shared: SharedKey | None) -> Rows:
        workers = self.execution.workers
        if digests := [table for table in self._stored if kept_keys.are_digests(table)]:
            is_new = kept_keys.without_digest_in(digests, rows.only(self.key), workers)
            rows = self.execution.kept(rows, is_new, Dedupe.name)
        keys = rows.only(self.key)
        schema = keys.selection.plain
        if Scale(schema).is_even:  # Keys are read three times, and these are small in scratch.
            keys = computed(keys, unchanged, schema, workers, "Reading keys")
            # A later cast must still reach the reader, which knows how each value was spelled.
            if self.execution.stored_as_is.issuperset(rows.selection.output.names):
                rows = beside(rows, keys, rows.selection.changed())
        held = [*self._in_shards(schema), *self._in_tables(schema)]
        every = [*self._others(), *held, keys]
        if shared:
            every = [shared.in_rows(each, self.key) for each in every]
        mask = first_of_each_key(chained(every) if len(every) > 1 else keys, workers)
        return self._kept(rows, keys, mask)

    def near(self, rows: Rows, similarity: float) -> Rows:
        workers, texts = self.execution.workers, rows.only(self.key)
        earlier = [*self._others(), *self._in_shards(texts.selection.plain)]
        *sketches, own = (near.sketches_of(each, workers) for each in [*earlier, texts])
        every = [*sketches, *self._in_tables(own.schema), own]
        together = Rows([part for each in every for part in each.parts], own.selection)
        return self._kept(rows, own, near.unlike_earlier(together, similarity, workers))

    def _kept(self, rows: Rows, compared: Rows, mask: Rows) -> Rows:
        """The mask ends with these rows. What was compared is stored, if an append will need it."""
        execution, mask = self.execution, mask.between(len(mask) - len(rows), len(mask))
        left = execution.kept(rows, mask, Dedupe.name)
        if self.other:
            self.other.check_unchanged()
        if execution.expects_appends and len(left) and (self._tables or not self._is_in_shards):
            table = execution.keep_table(KEYS, masked(compared, mask))
            execution.kept_keys[execution.place] = [table]
        return left

    def _others(self) -> list[Rows]:
        return [self.other.readable(self.execution.workers).only(self.key)] if self.other else []

    @property
    def _tables(self) -> list[str]:
        return self.base.manifest.kept_keys.get(self.execution.place, []) if self.base else []

    @property
    def _is_in_shards(self) -> bool:
        return self.execution.stored_as_is.issuperset(self.key)

    def _in_shards(self, schema: pa.Schema) -> list[Rows]:
        if not (base := self.base) or self._tables:
            return []
        has_doubles = any(pa.float64() in walk(kind) for kind in schema.types)
        if not self._is_in_shards or (has_doubles and base.manifest.rounds_doubles):
            raise UsageError(
                f"dedupe: the shards of {base.folder} do not hold {listed(schema.names)} as it was "
                "read, and no list of the keys was kept. Make the dataset in an empty folder "
                "with --append, which keeps one."
            )
        return [base.rows(schema, self.execution.context)]

    @cached_property
    def _stored(self) -> list[Rows]:
        if not self.base:
            return []
        return list(kept_keys.read_keys(self.base, self._tables, self.execution.context).values())

    def _in_tables(self, schema: pa.Schema) -> list[Rows]:
        plain = [table for table in self._stored if not kept_keys.are_digests(table)]
        return [kept_keys.joined(plain, schema)] if plain else []
