"""Arrow's IPC files and streams, which Feather and Hugging Face's save_to_disk are too."""

from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa

from shardtool._core.arrow.blocks import Scale
from shardtool._core.arrow.schema import plain_schema
from shardtool._core.memory import HEAVY_ROW
from shardtool._core.names import check_column_count
from shardtool._core.risks import refuse_unless
from shardtool._core.runtime.context import Context
from shardtool._rows.piece import trimmed
from shardtool._rows.staged import Span, serialize, stage
from shardtool._sources.arrow.batches import as_meant, check_has_columns, describe, in_plain_slices
from shardtool._sources.arrow.messages import FILE_MARK, AsFile, Messages
from shardtool._sources.arrow.range_index import range_index_of, settle
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Request, Scanned

__all__ = ["scan", "settle"]


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    with file.stream() as stream:
        is_file = stream.read(len(FILE_MARK)) == FILE_MARK
    with ExitStack() as stack:
        messages = stack.enter_context(Messages(context))
        if is_file:
            whole = file.seekable(context.scratch)
            parts = messages.of_file(stack.enter_context(whole.open()), whole.stat.size)
        else:
            parts = messages.of_stream(stack.enter_context(file.stream()))
        reader = pa.ipc.open_stream(pa.PythonFile(AsFile(parts), "r"))
        check_column_count(len(reader.schema), file.name)
        scanned = Scanned(file, pa.schema([]), [])
        describe(scanned, reader.schema)
        chosen = request.chosen(scanned.schema.names) - scanned.unreadable.keys()
        positions = [at for at, name in enumerate(scanned.schema.names) if name in chosen]
        plain = plain_schema(pa.schema(map(scanned.schema.field, positions)))
        scale, heaviest = Scale(plain), [0]

        def spans() -> Iterator[Span]:
            seen = 0
            for batch in trimmed(reader, 0, 2**62 if request.limit is None else request.limit):
                batch = batch.select(positions)
                batch.validate(full=True)
                batch = as_meant(batch, file.name, request.reading.allow)
                for part in in_plain_slices(batch, plain, context.batch_bytes):
                    if (size := part.nbytes) > HEAVY_ROW:
                        if not context.can_parse(size, f"{file.name}, a row"):
                            continue
                        heaviest.append(int(scale(part).max()) - scale.constant)
                    context.advance(len(part), size)
                    yield serialize(part)
                    if request.sample and (seen := seen + size) >= request.sample:
                        return

        piece = stage(spans(), context, request.keep_rows)
    piece.heaviest_row = max(heaviest)
    if not messages.has_end_mark:
        problem = f"{file.name} has no end mark, so its writer may have stopped early."
        refuse_unless(request.reading.allow, "cut", problem)
    is_whole = piece.rows != request.limit and not request.sample
    scanned.findings = range_index_of(reader.schema, piece.rows if is_whole else None)
    if scanned.findings and len(scanned.findings.numbers) < piece.rows:
        scanned.findings = None
    if len(scanned.schema) or (scanned.findings and scanned.findings.name):
        scanned.pieces.append(piece)
    else:
        scanned.findings = None
        check_has_columns(file.name, piece.rows, request.reading.allow)
    return scanned
