"""The rows of one table, split by split, ready to be read within the budget."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import pyarrow as pa

from shardtool._core import memory
from shardtool._core.arrow.meanings import Meanings
from shardtool._core.arrow.sizes import width_and_leaves
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context, Reporter
from shardtool._core.words import MB, brief, format_size
from shardtool._diagnose.files import Described
from shardtool._diagnose.wording import ALL
from shardtool._options.reading import Reading
from shardtool._rows.materialise import InTurn, restaged
from shardtool._rows.rejects import check_bad_rows
from shardtool._rows.rows import Rows
from shardtool._rows.views import chained
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.reader import Request
from shardtool._sources.scan import scan
from shardtool._sources.webdataset import KEY

ROW_NAMES = ("path", KEY)  # These columns tell which file or sample a row is.


@frozen
class SplitRows:
    by_split: dict[str, Rows]
    meanings: Meanings
    workers: InTurn

    @property
    def schema(self) -> pa.Schema:
        return next(iter(self.by_split.values())).selection.plain

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {split: len(rows) for split, rows in self.by_split.items()}

    @property
    def edges(self) -> list[int]:
        """Rows are numbered through all the splits, and each split starts at one of these."""
        return [0, *accumulate(self.sizes.values())]

    def together(self, columns: list[str]) -> Rows:
        return chained([rows.only(columns) for rows in self.by_split.values()])

    def name_of(self, row: int) -> str:
        """Words by which the user can find this row."""
        for rows in self.by_split.values():
            if row < len(rows):
                break
            row -= len(rows)
        for field in self.schema:
            if field.name in ROW_NAMES and field.type == pa.string():
                (batch,) = rows.only([field.name]).read(self.workers.context, row, row + 1)
                if name := batch.column(0)[0].as_py():
                    return brief(name, 120)
        file, number = rows.place_of(row)
        return f"row {number + 1:,} of {file}"


def read_splits(
    inputs: Inputs,
    files: list[Described],
    how: Reading,
    prepare: Callable[[Rows], Rows],
    context: Context,
    reporter: Reporter,
) -> SplitRows:
    """`inputs` may hold other tables than that of `files`. `prepare` applies --embed."""
    own = copy.copy(inputs)
    # Describing a file may have sampled it in small reads, and it is now read whole.
    own.files = [replace(each.file, read_ahead=2 * MB, is_read_whole=True) for each in files]
    own.datasets = {
        folder: manifest
        for folder, manifest in inputs.datasets.items()
        if files[0].file.shard and folder.holds(files[0].file.place)
    }
    unreadable = {name for each in files for name in each.unreadable}
    request = Request(
        how,
        needed=lambda names: set(names) - unreadable,
        may_read_twice=True,
        trust_manifest=True,
        keeps_splits=any(each.has_splits for each in files),
    )
    reporter.step("Reading")
    source = scan(own, request, context)
    check_bad_rows(source.skipped_rows, how.max_bad_rows)
    rows, selection = source.rows, source.rows.selection
    if unreadable:
        rows = rows.only([name for name in rows.schema.names if name not in unreadable])
    selection.checked()
    workers = InTurn(_admitted(rows, context), reporter)
    room = workers.context.reader_bytes
    rows = restaged(rows, lambda piece: piece.memory > max(room, piece.staged_memory), workers)
    parts: dict[str, list] = {split: [] for split in source.splits}
    for part in rows.parts:
        parts.setdefault(part.origin.split or ALL, []).append(part)
    by_split = {split: Rows(own, rows.selection) for split, own in (parts or {ALL: []}).items()}
    prepared = {split: prepare(each) for split, each in by_split.items()}
    return SplitRows(prepared, selection.output_meanings, workers)


def _admitted(rows: Rows, context: Context) -> Context:
    """The context that is left once the columns are paid for. Refuses a budget that is too low."""
    width, leaves = width_and_leaves(rows.selection.plain)
    pieces = [part.piece for part in rows.parts]
    each = max((piece.column_memory for piece in pieces), default=0)
    budget = replace(context.budget, columns=each * leaves)
    reader = max((piece.staged_memory for piece in pieces), default=0) - memory.ORDINARY_READER
    staging = max((piece.staging_memory for piece in pieces), default=0)
    working = max(
        staging + memory.BATCHES_IN_FLIGHT,
        max(0, reader) + memory.SORTING_COPIES * memory.heavy(rows.heaviest_row + width),
    )
    if budget.memory < (least := budget.least_for(working)):
        raise UsageError(
            f"--max-memory {format_size(budget.memory)} is too little to profile this input. "
            f"Use --max-memory {least // MB}MB or more."
        )
    return replace(Context.of(budget, context.scratch), advance=context.advance)
