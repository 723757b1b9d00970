"""Any input as JSON lines or CSV, starting at once even where types need every row."""

import codecs
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.blocks import Block, Scale, blocks
from shardtool._core.arrow.joining import join, join_present
from shardtool._core.arrow.schema import is_nested
from shardtool._core.errors import DataError
from shardtool._core.runtime.context import Context, Reporter
from shardtool._core.runtime.machine import budget_from
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB, listed
from shardtool._options.columns import Columns
from shardtool._options.declare import parsed
from shardtool._options.reading import Access, Reading
from shardtool._options.values import Names, as_names
from shardtool._rows.rows import Rows
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.reader import Request
from shardtool._sources.scan import scan

_LOOK_AHEAD = 32 * MB  # of text, whose types are found before the first row is printed
# Text that a spreadsheet would run, or turn into a number, a date or a boolean.
_LIVE_TEXT = (
    r"(?i)^[\t\r\n]|^[\s\pZ]*(?:[-=+@'＝＋－＠]|[($€£.]*\d[\d\s,.:/e+%)$€£-]*(?:[ap]m)?$|(?:true|false)$"
    r"|(?:\d+[ -]?)?(?:jan|feb|mar|march|apr|may|jun|jul|aug|sept?|oct|nov|dec)[\d ,-]*\d$)"
)


def stream_text(
    paths: list[str],
    options: Mapping[str, Any],
    form: str,
    columns: Names,
    split: str | None,
    limit: int | None,
    reporter: Reporter,
) -> Iterator[Any]:
    with closing(Scratch()) as scratch:
        context = Context.of(budget_from(), scratch)
        how = parsed(Reading, options)
        inputs = Inputs(paths, parsed(Access, options).storage_options, scratch, split)
        inputs.identify(how.input_format)
        request = Request(how, Columns(as_names(columns)), limit=limit, trust_manifest=True)
        first = scan(inputs, replace(request, sample=_LOOK_AHEAD), context)
        for notice in first.notices:
            reporter.notice(notice)
        if form == "spreadsheet":
            yield codecs.BOM_UTF8  # or Excel reads it as Windows-1252
        if form != "jsonl" and first.rows.schema.names:
            yield _lines(
                pa.record_batch(
                    [[name] for name in first.rows.schema.names], first.rows.schema.names
                ),
                form,
            )
        yield from _text(first.rows, form, context)
        if not first.is_sample:
            return
        whole = scan(inputs, request, context)
        if changed := [f.name for f in whole.rows.schema if f not in list(first.rows.schema)]:
            if form != "jsonl" and whole.rows.schema.names != first.rows.schema.names:
                raise DataError(
                    f"The columns {listed(changed)} show only after the CSV header was printed. "
                    "Use --to jsonl."
                )
            reporter.notice(
                f"Later rows change the type of {listed(changed)}; the first {len(first.rows):,} "
                "were printed with the earlier one. `shardtool convert` types all rows alike."
            )
        for notice in whole.notices:
            if notice not in first.notices:
                reporter.notice(notice)
        yield from _text(whole.rows.between(len(first.rows), len(whole.rows)), form, context)


def _text(rows: Rows, form: str, context: Context) -> Iterator[Any]:
    small = blocks(rows.read(context), Scale(rows.selection.plain, lambda field: 8), MB)
    objects = jsontext.JsonWriter(pa.struct(rows.selection.plain), b"\n")

    def text(block: Block) -> Any:
        if form == "jsonl":
            return arrays.content(objects(block.batch.to_struct_array()))
        return _lines(block.batch, form)

    return ordered_map(text, small, min(4, context.threads))


def _lines(batch: pa.RecordBatch, form: str) -> Any:
    lines = join_present([_cells(column, form) for column in batch.columns], b",")
    return arrays.content(join([lines, b"\n"]))


def _cells(column: pa.Array, form: str) -> pa.Array:
    """A null is an empty cell, and an empty string is a pair of quotes."""
    text = arrays.as_binary(
        (jsontext.to_json if is_nested(column.type) else jsontext.to_text)(column)
    )
    if pa.types.is_primitive(column.type):
        return text
    needs_quotes = r'^$|^ | $|[",\r\n]'
    if form == "spreadsheet" and not pa.types.is_decimal(column.type):
        is_live = pc.match_substring_regex(text.view(pa.string()), _LIVE_TEXT)
        text = pc.if_else(is_live, join([b"'", text]), text)
        needs_quotes += r"|[;\t]"  # which separate cells in some countries
    quoted = join([b'"', pc.replace_substring(text, '"', '""'), b'"'])
    return pc.if_else(pc.match_substring_regex(text, needs_quotes), quoted, text)
