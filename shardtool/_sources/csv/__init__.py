"""CSV. Cells are staged as text, and typed once every row of every file has been seen."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain

import numpy as np
import pyarrow as pa

from shardtool._core import arrays
from shardtool._core.budget import COLUMN_MEMORY
from shardtool._core.context import Context
from shardtool._core.errors import DataError
from shardtool._core.sharing import shared
from shardtool._core.spec import Reading
from shardtool._core.words import MB, brief, counted
from shardtool._sources.bad_rows import BadRows
from shardtool._sources.chunked import give_types, scan_chunks
from shardtool._sources.csv import evidence
from shardtool._sources.csv.column_types import Typing, choose
from shardtool._sources.csv.evidence import TEXT, Readings
from shardtool._sources.csv.records import LateBackslash, Records
from shardtool._sources.csv.separators import STAND_IN, replacing
from shardtool._sources.csv.sniff import (
    BACKSLASH_REMARK,
    SAMPLE_BYTES,
    Layout,
    long_separator,
    quote_of,
    sniff,
)
from shardtool._sources.csv.styles import KINDS, NULL_WORDS
from shardtool._sources.decoding import Chunk, Text, count_lines
from shardtool._sources.files import InputFile
from shardtool._sources.piece import Request, Scanned

_LARGEST_SAMPLE = 8 << 20  # to which it grows until it holds a few lines


@dataclass
class _Findings:
    """Of a run of rows."""

    layout: Layout
    readings: dict[str, Readings | None] = field(default_factory=dict)
    spoilers: dict[str, tuple[int, str]] = field(default_factory=dict)
    last_has_values: bool = False
    rows: int = 0
    empty_rows: int = 0

    def add(self, later: "_Findings") -> None:
        for name, found in later.readings.items():
            self.readings[name] = shared(_both(self.readings.get(name), found))
        for name, (row, value) in later.spoilers.items():
            self.spoilers.setdefault(name, (self.rows + row, value))
        self.last_has_values |= later.last_has_values
        self.rows += later.rows
        self.empty_rows += later.empty_rows


@dataclass(frozen=True)
class _Summary:
    """Of a file. Thousands of files mostly have a few of these, and are settled once for each."""

    delimiter: bytes
    readings: tuple[tuple[str, Readings | None], ...]
    remarks: tuple[str, ...]
    spoilers: tuple[str, ...]


def _both(one: Readings | None, other: Readings | None) -> Readings | None:
    return other if one is None else one if other is None else one & other


def _null_words(reading: Reading) -> tuple[str, ...]:
    return tuple(sorted(NULL_WORDS if reading.null_values is None else {"", *reading.null_values}))


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    with suppress(LateBackslash):
        return _scan(file, request, context, backslash=None)
    with suppress(DataError):
        if not (scanned := _scan(file, request, context, backslash=True)).skipped_rows:
            return scanned
    return _scan(file, request, context, backslash=False)


def _scan(file: InputFile, request: Request, context: Context, backslash: bool | None) -> Scanned:
    """`backslash` says whether that escapes quotes, where the first rows do not show it."""
    reading = request.reading
    bad = BadRows(file.name, reading.skip_bad_rows)
    with file.stream() as stream:
        size = context.batch_bytes if request.limit is None else MB // 2
        text = Text(stream, file.name, reading.encoding, size)
        layout, separator, first_line, body = _start(iter(text), file.name, reading, context)
        if not layout.names:
            return Scanned(file, pa.schema([]), [])
        if backslash:
            layout.dialect = replace(layout.dialect, backslash=True)
            layout.remarks.append(BACKSLASH_REMARK)
        chosen = request.chosen(layout.names) | {layout.names[-1 if layout.has_spare else 0]}
        wanted = [name for name in layout.names if name in chosen]
        records = Records(layout, file.name, bad, wanted, may_restart=backslash is None)
        findings = _Findings(layout, dict.fromkeys(layout.names))

        def parse(chunk: Chunk, limit: int | None) -> tuple[pa.RecordBatch, _Findings]:
            return _examine(records.parse(chunk, limit), findings, reading)

        chunks, overhead = records.chunks(body, first_line, context), COLUMN_MEMORY * len(wanted)
        piece = scan_chunks(
            chunks, lambda c: len(c.data), parse, findings.add, request, context, lambda c: overhead
        )
    if layout.has_spare and not findings.last_has_values:
        del findings.readings[layout.names[-1]]
    if records.short.count:
        rows = counted(records.short.count, "row")
        layout.remarks.append(f"{rows} with too few fields, filled with nulls ({records.short})")
    if records.joined_lines and not reading.quote:
        layout.remarks.append(
            f"quotes join {counted(records.joined_lines, 'line')} to the one before, though each "
            "has all its fields (--quote none keeps them apart)"
        )
    if findings.empty_rows:
        layout.remarks.append(
            f"{counted(findings.empty_rows, 'row')} of empty cells, kept as nulls"
        )
    details = {
        "delimiter": separator or layout.dialect.delimiter.decode(),
        "quote": layout.dialect.quote.decode() or None,
        "encoding": text.encoding or "utf-8",
        "header": layout.has_header,
        "first_data_line": first_line,
    }
    readings, remarks = tuple(findings.readings.items()), tuple(layout.remarks)
    summary = shared(_Summary(layout.dialect.delimiter, readings, remarks, _spoilers(findings)))
    notices = text.notices + bad.notices
    return Scanned(
        file,
        pa.schema([]),
        [piece],
        notices,
        {},
        bad.count,
        shared(tuple(details.items())),
        summary,
    )


def _spoilers(findings: _Findings) -> tuple[str, ...]:
    spoiled = [
        f"{name!r} is text because of {brief(value, 45)} in row {row + 1:,}"
        for name, (row, value) in findings.spoilers.items()
    ]
    if spoiled:
        spoiled[5:] = ["so are more columns"] if spoiled[5:] else []
        spoiled[-1] += " (--null-values or --cast can change that)"
    return tuple(spoiled)


def _start(
    texts: Iterator[bytes], name: str, reading: Reading, context: Context
) -> tuple[Layout, str | None, int, Iterator[bytes]]:
    """The layout, any long separator, the first line of data, and the text from there on."""
    head, sample, is_whole = _sample(texts)
    if separator := long_separator(sample, reading, is_whole):
        check_line = partial(context.check_row, where=f"A line of {name}")
        texts = replacing(chain([head], texts), separator, quote_of(reading), check_line)
        head, sample, is_whole = _sample(texts)
    how = replace(reading, delimiter=STAND_IN.decode()) if separator else reading
    layout = sniff(sample, name, how, is_whole)
    if separator and not reading.delimiter:
        layout.remarks.insert(0, f"the separator is {separator!r}")
    first_line = count_lines(head[: layout.start]) + 1
    return layout, separator, first_line, chain([head[layout.start :]], texts)


def _sample(texts: Iterator[bytes]) -> tuple[bytes, bytes, bool]:
    """What was read; whole lines of it, the same for any budget; and whether those are all."""
    head, size = b"", SAMPLE_BYTES
    while True:
        while len(head) <= size and (more := next(texts, None)) is not None:
            head += more
        if len(head) <= size:
            return head, head if head.endswith((b"\n", b"\r")) else head + b"\n", True
        if size >= _LARGEST_SAMPLE or count_lines(head[:size]) >= 4:
            end = max(head.rfind(b"\n", 0, size), head.rfind(b"\r", 0, size - 1))
            return head, head[: end + 1], False
        size *= 2


def _examine(
    batch: pa.RecordBatch, known: _Findings, reading: Reading
) -> tuple[pa.RecordBatch, _Findings]:
    found = _Findings(known.layout, rows=batch.num_rows)
    null_words = pa.array(_null_words(reading), pa.string())
    names, columns = batch.schema.names, batch.columns
    if len(names) == len(known.layout.names) and all(column.null_count for column in columns):
        is_empty = np.logical_and.reduce([arrays.numbers(column.is_null()) for column in columns])
        found.empty_rows = int(is_empty.sum())
    found.last_has_values = columns[-1].null_count < batch.num_rows
    for position, (name, cells) in enumerate(zip(names, columns, strict=True)):
        if reading.null_values:  # unlike the usual words, these are null in text too
            columns[position] = cells = evidence.without(cells, pa.array(reading.null_values))
        # Other threads may narrow this meanwhile. That changes the work, and not the result.
        before = known.readings[name]
        if before != TEXT:
            readings, columns[position] = evidence.examine(cells, before, null_words)
            found.readings[name] = readings
            if _both(before, readings) == TEXT and (
                first := evidence.spoiler(cells, before, null_words)
            ):
                found.spoilers[name] = first
    return pa.record_batch(columns, names), found


def settle(scans: list[Scanned], reading: Reading) -> None:
    """Files share a column's kind. Those with one separator share its style, if they can."""
    summaries: list[_Summary] = list(dict.fromkeys(scanned.findings for scanned in scans))
    by_delimiter: dict[bytes, dict[str, Readings | None]] = defaultdict(dict)
    kinds: dict[str, set[str]] = {}
    for summary in summaries:
        alike = by_delimiter[summary.delimiter]
        for name, found in summary.readings:
            alike[name] = _both(alike.get(name), found)
            if found is not None:
                kinds.setdefault(name, set(KINDS)).intersection_update(kind for _, kind in found)

    types: dict[str, pa.DataType] = {}
    settled: dict[_Summary, tuple[Typing, str]] = {}
    for summary in summaries:
        alike = by_delimiter[summary.delimiter]
        columns = {
            name: alike[name] or (own and frozenset(r for r in own if r[1] in kinds[name]))
            for name, own in summary.readings
        }
        choices, remarks = choose(columns, reading, summary.delimiter)
        for name, found in summary.readings:
            if found is not None:
                kind = KINDS[choice[1]] if (choice := choices[name]) else pa.string()
                types[name] = _wider(types.get(name, kind), kind)
        typing = shared(Typing(tuple(choices.items()), _null_words(reading)))
        settled[summary] = typing, "; ".join([*summary.remarks, *remarks, *summary.spoilers])

    @cache
    def schema_for(typing: Typing) -> pa.Schema:
        return pa.schema((name, types.get(name, pa.string())) for name, _ in typing.choices)

    for scanned in scans:
        typing, notice = settled[scanned.findings]
        if notice:
            scanned.notices.append(f"{scanned.file.name}: {notice}.")
        give_types(scanned, schema_for(typing), typing)


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if pa.string() in (one, other):
        return pa.string()
    return max(one, other, key=list(KINDS.values()).index)
