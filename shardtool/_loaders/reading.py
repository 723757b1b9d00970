"""Reading for a caller with no job: the inputs, and the few steps that it may ask for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from shardtool._core.names import unknown
from shardtool._core.runtime.context import Context, Reporter
from shardtool._core.storage.paths import Paths
from shardtool._options.declare import Given, parsed
from shardtool._options.flags import Flags
from shardtool._options.reading import Access, Reading
from shardtool._rows.materialise import InTurn
from shardtool._rows.rejects import check_bad_rows
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.reader import Request
from shardtool._sources.scan import Source, scan
from shardtool._steps.expression.pruning import NONE, SOME, verdicts
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.flags import steps_from_flags
from shardtool._steps.planner.planning import Program, finishing, needed_inputs, planned, run_stages
from shardtool._steps.planner.requests import hints_of
from shardtool._steps.planner.shape import first_shape


class Reader:
    def __init__(
        self,
        paths: Paths | None,
        options: Given,
        context: Context,
        columns: tuple[str, ...] = (),
        split: str | None = None,
        where: tuple[str, ...] = (),
        as_of: Sequence[int] | None = None,
    ) -> None:
        how, storage = parsed(Reading, options), parsed(Access, options).storage_options
        self._flags = Flags(keep=columns, where=where, embed=how.embed, embed_root=how.embed_root)
        self._hints = hints_of(steps_from_flags(self._flags), None)
        self._environment = Environment(storage, skips_bad_rows=how.skip_bad_rows)
        self._how, self._context, self._split = how, context, split
        self.inputs = Inputs(paths, storage, context.scratch, split, how=how, as_of=as_of)
        self._skip_partitions()
        self.inputs.identify(how.input_format)
        self.embedded: list[str] = []  # `prepared` finds these columns.
        self.embedded_bytes = 0  # They add about this much to a row.

    def _skip_partitions(self) -> None:
        """Leave out the shards that cannot match, and the conditions that all others meet."""
        inputs, undecided = self.inputs, []
        datasets = {folder: m for folder, m in inputs.datasets.items() if m.partition_by}
        if not datasets or self._how.zip or self._how.embed:
            return
        for text in self._flags.where:
            known = {folder: verdicts(text, m, self._context) for folder, m in datasets.items()}
            found = [
                known.get(file.dataset, {}).get(file.shard.partition, SOME) if file.shard else SOME
                for file in inputs.files
            ]
            inputs.files = [f for f, own in zip(inputs.files, found, strict=True) if own != NONE]
            # All partitions count, so that the readers of several splits have the same steps.
            if SOME in found or any(SOME in own.values() for own in known.values()):
                undecided.append(text)
        self._flags = replace(self._flags, where=tuple(undecided))

    def scan(self, limit: int | None = None, **more: Any) -> Source:
        """The rows have only the columns that are needed, and each part knows its split if any."""
        is_choosing = self._split is not None and not self.inputs.datasets
        request = Request(
            self._how,
            self._hints,
            partial(_needed, self._flags) if self._flags else None,
            limit=None if is_choosing else limit,
            trust_manifest=True,
            keeps_splits=is_choosing,
            requires_splits=is_choosing,
            notes_splits=True,
            **more,
        )
        source = scan(
            self.inputs, replace(request, sample=None) if is_choosing else request, self._context
        )
        check_bad_rows(source.skipped_rows, self._how.max_bad_rows)
        rows = self._program(source.rows).narrowed_input(source.rows)
        if is_choosing:
            if self._split not in source.splits:
                raise unknown(str(self._split), source.splits, "The input", "split")
            parts = [part for part in rows.parts if part.origin.split == self._split]
            rows = Rows(parts, rows.selection).between(0, len(rows) if limit is None else limit)
        return replace(source, rows=rows)

    def _program(self, rows: Rows) -> Program:
        first = first_shape(rows.selection)
        plans = planned(steps_from_flags(self._flags, first.names), first, self._environment)
        return Program.of(first, [*plans, *finishing(plans[-1].after if plans else first)])

    def columns_of(self, source: Source) -> Selection:
        return self._program(source.rows).output

    def prepared(self, rows: Rows, reporter: Reporter) -> Rows:
        program, workers = self._program(rows), InTurn(self._context, reporter)
        execution = Execution(workers, most_bad_rows=self._how.max_bad_rows)
        rows = run_stages(program.stages, program.narrowed_input(rows), execution, {})
        self.embedded_bytes = int(execution.embedded.usual_bytes)
        embedding = (plan for plan in program.plans if plan.step and plan.step.opens_files)
        self.embedded = [name for plan in embedding for name in plan.makes]
        return rows


def _needed(flags: Flags, names: Sequence[str]) -> set[str]:
    return needed_inputs(steps_from_flags(flags, names), names)
