"""The one pass over an input that cannot seek: parse its chunks on every thread, and stage them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, TypeVar

import pyarrow as pa

from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._rows.piece import Request, Scanned
from shardtool._rows.staged import Finish, Span, Staged, serialize, stage

T = TypeVar("T")
MOST_CELLS = 1_000_000  # in a batch: sparse keys make far more cells than their bytes suggest
_COPIES = 6  # of a chunk's bytes, while it is parsed


def scan_chunks(
    chunks: Iterable[T],
    size_of: Callable[[T], int],
    parse: Callable[[T, int | None], tuple[pa.RecordBatch, Any]],
    learn: Callable[[Any], None],
    request: Request,
    context: Context,
    overhead_of: Callable[[T], int] = lambda chunk: 0,
) -> Staged:
    """`parse` gives a chunk's rows, up to a limit, and findings, which `learn` gets in order.

    `overhead_of` is the memory that parsing takes beside the copies of a chunk's bytes.
    """
    left = request.limit

    def work(chunk: T) -> tuple[Span, Any, int]:
        batch, findings = parse(chunk, left)
        return serialize(batch), findings, size_of(chunk)

    def cost(chunk: T) -> int:
        return _COPIES * size_of(chunk) + overhead_of(chunk)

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

    threads = context.threads if left is None else 1
    parsed = ordered_map(work, chunks, threads, cost, context.memory)
    with closing(parsed):  # before the caller closes the stream that the threads read
        return stage(spans(), context, request.keep_rows)


def give_types(scanned: Scanned, schema: pa.Schema, finish: Finish) -> None:
    """Once all files have been seen: the schema, and what brings staged rows to it."""
    (piece,) = scanned.pieces
    assert isinstance(piece, Staged)
    piece.finish, piece.most_rows = finish, MOST_CELLS // max(1, len(schema))
    scanned.schema, scanned.findings = schema, None
