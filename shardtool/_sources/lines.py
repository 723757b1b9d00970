"""Plain text, a row for each line."""

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._sources.chunked import scan_chunks
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.text.decoding import Chunk, Text, line_chunks, with_line_feeds

SCHEMA = pa.schema([("text", pa.string())])
_TABULAR = Notice(
    "read as plain text, a row for each line. If it is a table, use --input-format csv"
)


def split_lines(data: bytes) -> pa.Array:
    """Without their line ends. The data must end with one."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == 10)
    starts = np.concatenate(([0], ends[:-1] + 1))
    return arrays.cut_out(data, starts, ends - (codes[ends - 1] == 13))


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    notices = []

    def parse(chunk: Chunk, limit: int | None) -> tuple[pa.RecordBatch, None]:
        lines = split_lines(chunk.data)[:limit].view(pa.string())
        if chunk.line == 1 and not request.reading.input_format and _looks_tabular(lines):
            notices.append(_TABULAR)
        return pa.record_batch([lines], schema=SCHEMA), None

    with file.stream() as stream:
        text = Text(stream, file.name, request.reading.encoding, context.batch_bytes)
        chunks = line_chunks(with_line_feeds(text), file.name, context)
        piece = scan_chunks(chunks, lambda c: len(c.data), parse, lambda _: None, request, context)
    details = (("encoding", text.encoding or "utf-8"),)
    return Scanned(file, SCHEMA, [piece], notices + text.notices, details=details)


def _looks_tabular(lines: pa.Array) -> bool:
    head = lines[:20].to_pylist()
    counts = [{line.count(mark) for line in head} for mark in ",;\t|"]
    return len(head) > 1 and any(len(seen) == 1 and seen != {0} for seen in counts)
