"""Any input as JSON lines or CSV, starting at once even where types need every row."""

import codecs
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import pyarrow as pa

from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.blocks import Block, Scale, blocks
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.joining import join, join_present
from shardtool._core.arrow.schema import is_bytes, is_nested, with_leaves
from shardtool._core.errors import DataError
from shardtool._core.runtime.context import Context, Reporter
from shardtool._core.runtime.machine import budget_from
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB, format_size, listed
from shardtool._diagnose import media
from shardtool._loaders.reading import Reader
from shardtool._options.values import Names, as_names
from shardtool._rows.rows import Rows

_LOOK_AHEAD = 32 * MB  # Types are found from so much text before the first row is printed.
_FIRST_ROWS = 100_000
_LONGEST_BYTES = 64  # A digest or an id is no longer, and a terminal shows it whole.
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
    where: Names,
    reporter: Reporter,
    is_for_people: bool = False,
) -> Iterator[Any]:
    """For people, a long binary value is given as its kind and its size."""
    with closing(Scratch()) as scratch:
        context = Context.of(budget_from(), scratch)
        reader = Reader(paths, options, context, as_names(columns), split, as_names(where))
        scanned_limit, left = None if where else limit, 2**62 if limit is None else limit

        def text(rows: Rows) -> Iterator[Any]:
            """In growing parts, so that the steps need not see all rows before the first is out."""
            nonlocal left
            start, count = 0, _FIRST_ROWS if where or options.get("embed") else len(rows)
            while left and start < len(rows):
                part = reader.prepared(rows.between(start, start + count), reporter).between(
                    0, left
                )
                yield from _text(part, form, context, is_for_people)
                start, count, left = start + count, 4 * count, left - len(part)

        first = reader.scan(scanned_limit, sample=_LOOK_AHEAD)
        schema = reader.columns_of(first).output
        for notice in first.notices:
            reporter.notice(notice)
        if form == "spreadsheet":
            yield codecs.BOM_UTF8  # Without this mark, Excel reads it as Windows-1252.
        if form != "jsonl" and schema.names:
            yield _lines(pa.record_batch([[name] for name in schema.names], schema.names), form)
        yield from text(first.rows)
        if not first.is_sample or (where and not left):
            return
        whole = reader.scan(scanned_limit)
        later = reader.columns_of(whole).output
        if changed := [field.name for field in later if field not in list(schema)]:
            if form != "jsonl" and later.names != schema.names:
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
        yield from text(whole.rows.between(len(first.rows), len(whole.rows)))


def _text(rows: Rows, form: str, context: Context, is_for_people: bool) -> Iterator[Any]:
    small = blocks(rows.read(context), Scale(rows.selection.plain, lambda field: 8), MB)
    kind = plain = pa.struct(rows.selection.plain)
    if is_for_people:
        kind = with_leaves(plain, is_bytes, pa.string())
    objects = jsontext.JsonWriter(kind, b"\n")

    def text(block: Block) -> Any:
        values = block.batch.to_struct_array()
        if kind != plain:
            values = conform(values, kind, _described)
        if form == "jsonl":
            return arrays.content(objects(values))
        return _lines(pa.RecordBatch.from_struct_array(values), form)

    return ordered_map(text, small, min(4, context.threads))


def _described(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Short binary values in base64, and long ones like <jpg image, 474 kB>."""
    values = values.cast(pa.binary())
    sizes = arrays.lengths(values)
    is_long = pa.array(sizes > _LONGEST_BYTES)
    labels = []
    for format, size in zip(
        media.formats_of(values.filter(is_long)), sizes[sizes > _LONGEST_BYTES], strict=True
    ):
        name = "bytes" if format == media.UNKNOWN else f"{format} {media.kind_of(format) or 'file'}"
        labels.append(f"<{name}, {format_size(size)}>")
    short = jsontext.to_text(pc.binary_slice(values, 0, _LONGEST_BYTES))
    return pc.replace_with_mask(short, is_long, pa.array(labels, kind))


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
        needs_quotes += r"|[;\t]"  # These separate cells in some countries.
    quoted = join([b'"', pc.replace_substring(text, '"', '""'), b'"'])
    return pc.if_else(pc.match_substring_regex(text, needs_quotes), quoted, text)
