"""The write step: tasks that each write a run of shards, leaving out those already finished."""

import uuid
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import groupby, pairwise

from shardtool._core.classes import frozen
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._dataset.receipt import Receipt, load_receipts
from shardtool._formats import FormatSpec
from shardtool._formats.base import Format, Write
from shardtool._pipeline.engines import Engine
from shardtool._pipeline.shards.encode import Part, ShardFile, encoded_parts
from shardtool._pipeline.shards.finish import Finisher
from shardtool._pipeline.shards.size import TOLERANCE, Miss, Sizer, guess_rows, run_edges
from shardtool._rows.split_rows import SplitRows

_EMPTY = "empty.staged"
_TASKS_PER_LANE = 8
_TASK_PIECES = 1000  # After so many pieces, a task ends with the shard in hand.


@frozen
class Run:
    split_rows: SplitRows
    spec: FormatSpec
    folder: Place
    edges: list[int]  # Its shards start and end here. Without edges, it is cut by size.
    target: int = 0
    guess: int = 0


def write_run(run: Run, context: Context) -> list[Receipt]:
    format, split_rows = run.spec.build(), run.split_rows
    finisher = Finisher(run.folder)
    if run.edges:
        with closing(finisher):
            _write_shards(run, split_rows, run.edges, format, None, finisher, context)
        return finisher.receipts
    sizer, start = Sizer(split_rows, run.target, run.guess), split_rows.start
    while True:
        rest, edges = split_rows.between(start, split_rows.stop), sizer.edges(start, context)
        try:
            with closing(finisher):
                _write_shards(run, rest, edges, format, sizer, finisher, context)
        except Miss as miss:
            sizer.correct(miss, context)
            context.advance(-miss.sizes[-1][0], miss.sizes[0][1] - miss.sizes[-1][1])
            start = miss.start
        else:
            return finisher.receipts


def _write_shards(
    run: Run,
    split_rows: SplitRows,
    edges: Iterable[int],
    format: Format,
    sizer: Sizer | None,
    finisher: Finisher,
    context: Context,
) -> None:
    with closing(encoded_parts(split_rows, edges, format, context)) as parts:
        for first in parts:
            start, stop, name = first.start, first.stop, f"{uuid.uuid4().hex}.staged"
            expected = run.target or split_rows.rows.size * (stop - start) // len(split_rows.rows)
            end, next_rows = (split_rows.stop, sizer.guess) if sizer else (stop, 0)
            with ExitStack() as unfinished:
                sink = unfinished.enter_context((run.folder / name).create(expected_size=expected))
                shard = ShardFile(format, sink.write, stop - start)
                _fill(shard, first, parts, sizer, context)
                receipt = shard.finish(name, start, end, next_rows)
                unfinished.pop_all()
            finisher.add(sink, receipt)


def _fill(
    shard: ShardFile, part: Part, parts: Iterator[Part], sizer: Sizer | None, context: Context
) -> None:
    """Ends with the shard's last block, so that a fault in the next shard cannot undo this one."""
    sizes = [(0, shard.writer.size)]
    while True:
        shard.add(part)
        sizes.append((shard.rows, shard.writer.size))
        context.advance(sizes[-1][0] - sizes[-2][0], sizes[-1][1] - sizes[-2][1])
        if sizer:
            sizer.check(part.start, part.stop, sizes)
        if part.start + shard.rows == part.stop:
            return
        part = next(parts)


def write_stream(split_rows: SplitRows, format: Format, write: Write, context: Context) -> Receipt:
    """One shard of all the rows, which may be none."""
    shard = ShardFile(format, write, len(split_rows.rows))
    with closing(encoded_parts(split_rows, [0, split_rows.stop], format, context)) as parts:
        for first in parts:
            _fill(shard, first, parts, None, context)
    return shard.finish(_EMPTY, 0, split_rows.stop)


def tasks_of(
    split_rows: SplitRows, edges: list[int], lanes: int, total_rows: int
) -> Iterator[tuple[SplitRows, list[int]]]:
    """Consecutive shards, grouped into a few tasks for each lane, each small enough to send."""
    rows = total_rows if lanes == 1 else total_rows // (lanes * _TASKS_PER_LANE)
    pieces = [bisect_right(split_rows.rows.edges, edge - split_rows.start) for edge in edges]
    first = 0
    for last in range(1, len(edges)):
        is_full = edges[last] - edges[first] >= rows or pieces[last] - pieces[first] >= _TASK_PIECES
        if is_full or last == len(edges) - 1:
            yield split_rows.between(edges[first], edges[last]), edges[first : last + 1]
            first = last


class Writer:
    def __init__(self, spec: FormatSpec, folder: Place, engine: Engine) -> None:
        self._spec, self._folder, self._engine = spec, folder, engine
        self._done = load_receipts(folder)
        self.resumed = {receipt.file for receipt in self._done.values()}

    def _write(self, runs: list[Run]) -> None:
        self._engine.reporter.step("Writing", rows=sum(len(run.split_rows.rows) for run in runs))
        for receipts in self._engine.map(write_run, runs):
            self._done |= {(receipt.start, receipt.end): receipt for receipt in receipts}

    def empty(self, split_rows: SplitRows) -> Receipt:
        with (self._folder / _EMPTY).create() as sink:
            return write_stream(split_rows, self._spec.build(), sink.write, self._engine.context)

    def by_rows(self, splits: list[SplitRows], all_edges: list[list[int]]) -> list[list[Receipt]]:
        runs = []
        for split_rows, edges in zip(splits, all_edges, strict=True):
            for is_done, group in groupby(pairwise(edges), self._done.__contains__):
                shards = list(group)
                missing = [] if is_done else [shards[0][0], *(stop for _, stop in shards)]
                tasks = tasks_of(split_rows, missing, self._engine.lanes, splits[-1].stop)
                runs += [Run(part, self._spec, self._folder, own) for part, own in tasks]
        self._write(runs)
        return [[self._done[shard] for shard in pairwise(edges)] for edges in all_edges]

    def by_size(
        self, splits: list[SplitRows], guesses: list[int], target: int
    ) -> list[list[Receipt]]:
        plans = [
            (split_rows, guess, run_edges(split_rows, guess, target, self._engine.context))
            for split_rows, guess in zip(splits, guesses, strict=True)
        ]
        while True:
            self._write([run for plan in plans for run in self._unfinished(*plan, target)])
            # A run that ends with a small shard is joined to the next, and cut again.
            seams = [self._bad_seams(edges, target) for _, _, edges in plans]
            if not any(seams):
                return [[r for run in pairwise(e) for r in self._chain(*run)] for _, _, e in plans]
            for (_, _, edges), bad in zip(plans, seams, strict=True):
                edges[:] = [edge for edge in edges if edge not in bad]

    def _chain(self, start: int, end: int) -> list[Receipt]:
        receipts = []
        while receipt := self._done.get((start, end)):
            receipts.append(receipt)
            start = receipt.stop
        return receipts

    def _unfinished(
        self, split_rows: SplitRows, guess: int, edges: list[int], target: int
    ) -> Iterator[Run]:
        for start, end in pairwise(edges):
            chain = self._chain(start, end)
            start, rows = (chain[-1].stop, chain[-1].next_rows) if chain else (start, guess)
            if start < end:
                yield Run(
                    split_rows.between(start, end), self._spec, self._folder, [], target, rows
                )

    def _bad_seams(self, edges: list[int], target: int) -> set[int]:
        least = target * (1 - TOLERANCE)
        return {
            end for start, end in pairwise(edges[:-1]) if self._chain(start, end)[-1].bytes < least
        }


def guesses_for(
    splits: list[SplitRows], spec: FormatSpec, target: int, engine: Engine
) -> list[int]:
    tasks = [(split_rows, spec, target) for split_rows in splits if len(split_rows.rows)]
    found = iter(list(engine.map(guess_rows, tasks)))
    return [next(found) if len(split_rows.rows) else 1 for split_rows in splits]
