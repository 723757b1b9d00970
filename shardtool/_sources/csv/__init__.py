"""CSV. Cells are kept as text, and typed once every row of every file has been seen."""

import re
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from itertools import compress

import pyarrow as pa

from shardtool._core.errors import DataError
from shardtool._core.memory import COLUMN, CSV_CELL
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.sharing import shared
from shardtool._core.words import MB
from shardtool._options.columns import Columns
from shardtool._sources.chunked import may_hold_heavy_row, scan_chunks, scan_for_types
from shardtool._sources.csv.cells import EXAMINE, KEEP, SKIP, Cells, splitter_for
from shardtool._sources.csv.evidence import TEXT
from shardtool._sources.csv.findings import Findings, empty_rows, examine, null_words_of, summary_of
from shardtool._sources.csv.in_place import Extent, Extents, InPlace, extent_of
from shardtool._sources.csv.opening import open_table
from shardtool._sources.csv.records import LateBackslash, Records
from shardtool._sources.csv.settling import settle
from shardtool._sources.csv.short_rows import ShortRow, ShortRows
from shardtool._sources.csv.sniff import Layout
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.text.bad_rows import BadRows
from shardtool._sources.text.decoding import Chunk, Text, count_lines

__all__ = ["scan", "settle"]

_CELL_EDGE = 4  # A cell takes so many bytes beside its text.
_Learned = tuple[Findings, Extent | None, list[ShortRow]]


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    whole = partial(_scan_in_either_quoting, file)
    return scan_for_types(whole, whole(request, context, False), request, context)


def _scan_in_either_quoting(
    file: InputFile, request: Request, context: Context, quiet: bool
) -> Scanned:
    """A backslash may escape quotes past the first rows. That reading must explain every row."""
    with suppress(LateBackslash):
        return _scan(file, request, context, quiet, may_restart=True)
    with suppress(DataError):
        if not (scanned := _scan(file, request, context, quiet, backslash=True)).skipped_rows:
            return scanned
    return _scan(file, request, context, quiet)


def _scan(
    file: InputFile,
    request: Request,
    context: Context,
    quiet: bool,
    backslash: bool = False,
    may_restart: bool = False,
) -> Scanned:
    reading = request.reading
    bad = BadRows(file.name, request, context, quiet=quiet)
    with file.stream() as stream:
        size = context.batch_bytes if request.limit is None else MB // 2
        text = Text(stream, file.name, reading.encoding, size)
        layout, separator, first_line, body = open_table(
            iter(text), file.name, reading, context, backslash
        )
        if not layout.names:
            return Scanned(file, pa.schema([]), [])
        if layout.units and reading.skip_bad_rows:
            bad.found(first_line - 1, "it holds units, and no values", layout.units)
            layout.units = b""
        chosen = request.chosen(layout.names) | {layout.names[0], *layout.names[layout.needed :]}
        wanted = tuple(name for name in layout.names if name in chosen)
        null_words = null_words_of(reading)
        split = splitter_for(layout.dialect, reading.null_values or (), null_words)
        records = Records(layout, file.name, reading, bad, split, may_restart)
        short_rows = ShortRows(layout, file.name, reading.allow)
        findings = Findings(layout, dict.fromkeys(layout.names))
        extents = Extents()
        small, has_all = file.is_tiny, len(wanted) == len(layout.names)
        may_stay = request.may_read_twice and (small or file.is_worth_reading_twice)

        def parse(chunk: Chunk, limit: int | None) -> tuple[pa.RecordBatch, _Learned]:
            # Other threads may narrow these meanwhile. That changes the work, and not the result.
            known = findings.readings.copy()
            plan = bytes(
                SKIP if name not in chosen else KEEP if found == TEXT else EXAMINE
                for name, found in known.items()
            )
            stays = may_stay and not may_hold_heavy_row(len(chunk.data), context)
            # Where the records stay in their file, columns that are known as text need no cells.
            is_lean = stays and has_all and not separator and KEEP in plan[1 : layout.needed]
            own_plan, names = _without_text(plan, layout) if is_lean else (plan, wanted)
            cells, short = records.parse(chunk, own_plan, names, limit)
            found, extent = examine(cells, known, layout, null_words), None
            if stays and chunk.start is not None and cells.records is chunk.data:
                start = text.skipped + layout.start + chunk.start
                extent = extent_of(file, start, chunk.data, decoded_size(cells))
            if is_lean and (not extent or empty_rows(cells.batch)):
                cells = split(cells.records, cells.fields, plan, wanted, cells.rows) or cells
            found.empty_rows = empty_rows(cells.batch) if has_all else 0
            return cells.batch.select([]) if extent else cells.batch, (found, extent, short)

        def decoded_size(cells: Cells) -> int:
            if has_all:
                return len(cells.records) + _CELL_EDGE * cells.rows * len(wanted)
            return cells.batch.get_total_buffer_size()

        def learn(learned: _Learned) -> None:
            found, extent, short = learned
            short_rows.add(short, found.rows)
            findings.add(found)
            if found.rows:  # Without rows, it has no span.
                extents.add(extent)

        def overhead(chunk: Chunk) -> int:
            return COLUMN * len(wanted) + CSV_CELL * count_lines(chunk.data) * len(layout.names)

        chunks = records.chunks(body, first_line, context)
        piece = scan_chunks(
            chunks, lambda c: len(c.data), parse, learn, request, context, overhead, small
        )
    if extents.decoded:
        piece = InPlace(
            piece.place,
            piece.row_edges,
            piece.byte_edges,
            piece.schemas,
            heaviest_row=piece.heaviest_row,
            file=file,
            extents=extents,
            split=split,
            names=shared(tuple(layout.names)),
            fields=records.usual,
        )
    layout.notices += _without_spare_columns(findings, request.columns)
    layout.notices += records.leftovers.notices + short_rows.notices
    if findings.empty_rows:
        layout.note("{rows} of empty cells, kept as nulls", count=findings.empty_rows)
    details = {
        "delimiter": separator or layout.dialect.delimiter.decode(),
        "quote": layout.dialect.quote.decode() or None,
        "encoding": text.encoding or "utf-8",
        "header": layout.has_header,
        "first_data_line": first_line,
    }
    notices, shown = text.notices + bad.notices, shared(tuple(details.items()))
    return Scanned(
        file,
        pa.schema([]),
        [piece],
        notices,
        {},
        bad.count,
        shown,
        summary_of(findings),
        rejects=bad.rejects,
    )


def _without_text(plan: bytes, layout: Layout) -> tuple[bytes, tuple[str, ...]]:
    """The first column is kept, to count the rows, and so are those that may turn out empty."""
    middle = plan[1 : layout.needed].replace(bytes([KEEP]), bytes([SKIP]))
    plan = plan[:1] + middle + plan[layout.needed :]
    return plan, tuple(compress(layout.names, plan))


def _without_spare_columns(findings: Findings, columns: Columns) -> list[Notice]:
    """Separators at the ends of lines make columns with no name and no value."""
    layout, count = findings.layout, 0
    asked = " ".join(map(str, astuple(columns))) if layout.needed < len(layout.names) else ""
    for name in reversed(layout.names[layout.needed :]):
        if name in findings.filled or re.search(rf"\b{name}\b", asked):
            break
        del findings.readings[name]
        count += 1
    text = "left out the columns with no name and no value at the end of each line"
    return [Notice(text)] if count else []
