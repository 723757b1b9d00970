"""Reading for a caller with no job: the inputs, and the few steps that it may ask for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shardtool._core.names import unknown
from shardtool._core.runtime.context import Context, Reporter
from shardtool._core.storage.paths import Paths
from shardtool._options.columns import Columns
from shardtool._options.declare import Given, parsed
from shardtool._options.preparing import Preparing
from shardtool._options.reading import Access, Reading
from shardtool._options.spec import Spec
from shardtool._rows.materialise import InTurn
from shardtool._rows.rejects import check_bad_rows
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.stretch import Stretch
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.scan import Source, scan
from shardtool._steps import plan_steps, request_for, run_steps, steps_for
from shardtool._steps.embed import Embed
from shardtool._steps.ledger import Ledger


class Reader:
    def __init__(
        self,
        paths: Paths,
        options: Given,
        context: Context,
        columns: tuple[str, ...] = (),
        split: str | None = None,
        where: tuple[str, ...] = (),
        as_of: Sequence[int] | None = None,
    ) -> None:
        how, storage = parsed(Reading, options), parsed(Access, options).storage_options
        self._spec = Spec(how, Columns(keep=columns), preparing=Preparing(where=where))
        self._steps, self._context, self._split = steps_for(self._spec, storage), context, split
        self.inputs = Inputs(paths, storage, context.scratch, split, how=how, as_of=as_of)
        self.inputs.identify(how.input_format)
        self.embedded: list[str] = []  # columns, which `prepared` finds
        self.embedded_bytes = 0  # in a row

    def scan(self, limit: int | None = None, **more: Any) -> Source:
        """Other inputs than datasets have the splits that --keep-splits would find."""
        is_choosing = self._split is not None and not self.inputs.datasets
        request = request_for(self._spec, self._steps, trust_manifest=True, **more)
        request = replace(request, limit=None if is_choosing else limit)
        request = replace(request, keeps_splits=is_choosing, requires_splits=is_choosing)
        source = scan(
            self.inputs, replace(request, sample=None) if is_choosing else request, self._context
        )
        check_bad_rows(source.skipped_rows, self._spec.reading.max_bad_rows)
        if not is_choosing:
            return source
        if self._split not in source.splits:
            raise unknown(str(self._split), source.splits, "The input", "split")
        parts = [part for part in source.rows.parts if part.origin.split == self._split]
        rows = Rows(parts, source.rows.selection)
        return replace(source, rows=rows if limit is None else rows.between(0, limit))

    def columns_of(self, source: Source) -> Selection:
        return plan_steps(self._steps, source.rows.selection)[1]

    def prepared(self, rows: Rows, reporter: Reporter) -> Rows:
        steps, columns = plan_steps(self._steps, rows.selection)
        if not steps:
            return rows
        ledger = Ledger(InTurn(self._context, reporter))
        rows = run_steps(steps, [Stretch(None, 0, rows)], ledger)[0].rows
        self.embedded_bytes = int(ledger.embedded.usual_bytes)
        self.embedded = [name for step in steps if isinstance(step, Embed) for name in step.names]
        return rows.only(columns.output.names)
