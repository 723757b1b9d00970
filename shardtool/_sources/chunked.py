"""The one pass over an input that cannot seek: parse its chunks on every thread, and stage them."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from shardtool._core.arrow.blocks import Scale
from shardtool._core.arrow.schema import schema_from_json
from shardtool._core.arrow.sizes import width_and_leaves
from shardtool._core.errors import DataError, reading
from shardtool._core.memory import HEAVY_ROW, LIST_ITEM, PARSING_COPIES
from shardtool._core.names import match_any
from shardtool._core.risks import RISKS
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._rows.staged import Finish, Span, Staged, serialize, stage
from shardtool._sources.reader import Request, Scanned

T = TypeVar("T")


def scan_chunks(
    chunks: Iterable[T],
    size_of: Callable[[T], int],
    parse: Callable[[T, int | None], tuple[pa.RecordBatch, Any]],
    learn: Callable[[Any], None],
    request: Request,
    context: Context,
    overhead_of: Callable[[T], int] = lambda chunk: 0,
    is_small: bool = False,
) -> Staged:
    """`parse` gives a chunk's rows, up to a limit, and findings, which `learn` gets in order.

    `overhead_of` is the memory that parsing takes beside the copies of a chunk's bytes. A small
    input gets no threads, and no file in scratch unless `parse` gives some column to keep.
    """
    left, heaviest = request.limit, [0]

    def work(chunk: T) -> tuple[Span, Any, int]:
        batch, findings = parse(chunk, left)
        if may_hold_heavy_row(size_of(chunk), context) and batch.num_rows:
            heaviest.append(int(Scale(batch.schema)(batch).max()))
        return serialize(batch), findings, size_of(chunk)

    def cost(chunk: T) -> int:
        return PARSING_COPIES * size_of(chunk) + overhead_of(chunk)

    def spans() -> Iterator[Span]:
        nonlocal left
        seen = 0
        for span, findings, size in parsed:
            learn(findings)
            context.advance(span.rows, size)
            yield span
            if left is not None and (left := left - span.rows) <= 0:
                return
            if request.sample and (seen := seen + size) >= request.sample:
                return

    threads = context.threads if left is None and not is_small else 1
    parsed = ordered_map(work, chunks, threads, cost, context.memory)
    # The threads must end before the caller closes the stream that they read.
    with closing(parsed):
        staged, keep = spans(), request.keep_rows
        if is_small:
            held = list(staged)
            staged, keep = iter(held), keep and any(len(span.schema) for span in held)
        piece = stage(staged, context, keep)
    piece.heaviest_row = max(heaviest)
    return piece


def scan_for_types(
    scan: Callable[[Request, Context, bool], Scanned],
    limited: Scanned,
    request: Request,
    context: Context,
) -> Scanned:
    """Gives a scan that stopped at the limit the findings of all rows, if those are asked for.

    The second scan keeps no row. Since no row past the limit is written, none fails the job:
    the last argument of `scan` tells it to pass over bad rows.
    """
    file = limited.file
    may_never_end = file.spool is not None and file.is_local
    is_cut = request.limit is not None and limited.rows >= request.limit
    if request.types_from_all_rows and is_cut and not may_never_end:
        lenient = replace(request.reading, allow=tuple(RISKS))
        whole = replace(request, reading=lenient, limit=None, keep_rows=False, may_read_twice=False)
        with suppress(DataError), reading(file.name, file.kind.label):
            limited.findings = scan(whole, replace(context, too_heavy={}), True).findings
    return limited


def cast_columns(request: Request, names: Sequence[str]) -> set[str]:
    """Those to which the job gives a type of its own, other than JSON."""
    columns = request.columns
    patterns = [pattern for pattern, kind in columns.cast if kind.lower() != "json"]
    if columns.pinned:
        with suppress(ValueError):  # The step that reads it says what is wrong.
            patterns += schema_from_json(json.loads(columns.pinned)).names
    renamed = dict(columns.rename)
    matched = match_any(patterns, [*names, *renamed.values()])
    return {name for name in names if name in matched or renamed.get(name) in matched}


def may_hold_heavy_row(chunk_size: int, context: Context) -> bool:
    return chunk_size > HEAVY_ROW + context.batch_bytes // 2


def give_types(scanned: Scanned, schema: pa.Schema, finish: Finish, in_lists: int = 0) -> None:
    """Once all files have been seen: the schema, and what brings staged rows to it.

    `in_lists` is the most that the nulls inside one row's lists will take.
    """
    (piece,) = scanned.pieces
    assert isinstance(piece, Staged)
    piece.finish, piece.finished_row = finish, width_and_leaves(schema)[0] + in_lists
    # A null takes four bytes at least. The row's own weight already allows for narrow items.
    piece.heaviest_row = max(piece.heaviest_row, in_lists * (1 + LIST_ITEM // 4))
    scanned.schema, scanned.findings = schema, None
