"""JSON objects, one for each row. Their texts are staged, and typed once all have been seen."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.joining import join
from shardtool._core.arrow.jsontext import parse_objects
from shardtool._core.arrow.sizes import widest_item, width_and_leaves
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.memory import HEAVY_ROW, JSON_MARKS, PARSING_COPIES, heavy, inflated_batch
from shardtool._core.names import check_column_count
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._sources.chunked import cast_columns, give_types, scan_chunks, scan_for_types
from shardtool._sources.files import InputFile
from shardtool._sources.jsonl import frames
from shardtool._sources.jsonl.documents import Objects, is_document, object_chunks
from shardtool._sources.lines import split_lines
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.text import numbers, shapes
from shardtool._sources.text.bad_rows import BadRows
from shardtool._sources.text.decoding import Chunk, Text, line_chunks, with_line_feeds
from shardtool._sources.text.shapes import Shape

_LONG_FRACTION = re.compile(r"(?<![\d.])(?:\d{7,}\.\d+|\d+(?:\.\d+)?[eE]-\d{3,}|0\.0{200}\d+)")
_ONE_ROW = Notice(
    "it holds one object, which is read as one row. If the rows are a list inside it, "
    "take that out first, as with: jq -c '.data[]'"
)
_NAMED_AS_LINES = re.compile(r"(?i)\.(jsonl|ndjson)\b")
_KEY = "json"  # A dataset remembers this reader's conventions under this key.
_NOT_SPACE = re.compile(r"\S")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    whole = partial(_scan, file)
    return scan_for_types(whole, whole(request, context, False), request, context)


def _scan(file: InputFile, request: Request, context: Context, quiet: bool) -> Scanned:
    known: dict[str, Shape] = {}
    bad = BadRows(file.name, request, context, quiet=quiet)
    heaviest, most_objects, most_parsed = [0], [0], [0]  # Each list gets a figure for each chunk.

    def parse(chunk: Chunk | Objects, limit: int | None) -> tuple[pa.RecordBatch, dict[str, Shape]]:
        lines, expected = _lines_of(chunk), known
        if int(arrays.lengths(lines).max()) * max(JSON_MARKS.values()) > HEAVY_ROW:
            heaviest.append(int(_line_weights(lines).max()))
        if chunk.data.count(b"{") > len(lines):
            most_objects.append(pc.max(pc.count_substring(lines, "{")).as_py())
        # Most chunks hold no surprise, and Arrow confirms that far faster than Python parses.
        rows = _parse_quickly(lines[:limit], expected)
        if (
            rows is not None
            and _adds_nothing(rows.to_struct_array(), expected)
            and not _loses_digits(lines[:limit], expected)
        ):
            return pa.record_batch([lines[:limit]], ["line"]), {}
        places = getattr(chunk, "lines", range(chunk.line, chunk.line + len(lines)))
        kept, objects = _parse_each(lines, places, limit, bad)
        found = {key: shapes.shape_of(values) for key, values in shapes.by_key(objects).items()}
        return pa.record_batch([pa.array(kept, pa.binary())], ["line"]), found

    def learn(found: dict[str, Shape]) -> None:
        nonlocal known
        known = shapes.merge_fields(known, found)
        check_column_count(len(known), file.name)

    def overhead(chunk: Chunk | Objects) -> int:
        size = PARSING_COPIES * (_weight(chunk.data) - len(chunk.data))
        most_parsed[0] = max(most_parsed[0], size)
        return size

    with file.stream() as stream:
        text = Text(stream, file.name, request.reading.encoding, context.object_batch_bytes)
        orient, chunks = _chunks(text, file, context)
        piece = scan_chunks(chunks, lambda c: len(c.data), parse, learn, request, context, overhead)
    piece.heaviest_row = max(heaviest)
    # The same Python objects may be built again as its rows are typed.
    piece.memory = 0 if heavy(piece.heaviest_row) else most_parsed[0] // 2
    notices = text.notices + bad.notices
    if orient:
        notices.append(Notice("read as a table in pandas' orient {names}", (orient,)))
    elif piece.rows == 1 != request.limit and _may_hold_rows(known):
        notices.append(_ONE_ROW)
    findings = known, max(most_objects)
    return Scanned(
        file,
        pa.schema([]),
        [piece],
        notices,
        skipped_rows=bad.count,
        findings=findings,
        rejects=bad.rejects,
    )


def _may_hold_rows(fields: dict[str, Shape]) -> bool:
    has_list = any(isinstance(s, list) and isinstance(s[0], dict) for s in fields.values())
    return has_list or (len(fields) > 1 and all(isinstance(s, dict) for s in fields.values()))


def _chunks(
    text: Text, file: InputFile, context: Context
) -> tuple[str | None, Iterable[Chunk | Objects]]:
    """With pandas' name for the layout, if the file is one value that holds a table."""
    texts = with_line_feeds(text)
    head = next(texts, b"")
    texts = chain([head], texts)
    if frames.STARTS_LISTS.match(head):
        if not (whole := _whole(texts, file.name, context)):
            return None, []
        if table := _table_in(whole):
            return table[0], frames.as_chunks(table[1], context.object_batch_bytes)
        texts = iter([whole])
    split = object_chunks if is_document(head) else line_chunks
    chunks: Iterator[Chunk | Objects] = split(texts, file.name, context, _weight)
    if _NAMED_AS_LINES.search(file.place.name) or not frames.STARTS_NESTED.match(head):
        return None, chunks
    first: list[Chunk | Objects] = []
    lines: list[bytes] = []
    while len(lines) < 2 and (chunk := next(chunks, None)):
        first.append(chunk)
        lines += islice(filter(bytes.strip, (line.as_py() for line in _lines_of(chunk))), 2)
    if len(lines) == 1 and (table := _table_in(lines[0])):
        return table[0], frames.as_chunks(table[1], context.object_batch_bytes)
    return None, chain((first.pop(0) for _ in range(len(first))), chunks)


def _lines_of(chunk: Chunk | Objects) -> pa.Array:
    return chunk.texts() if isinstance(chunk, Objects) else split_lines(chunk.data)


def _whole(texts: Iterable[bytes], name: str, context: Context) -> bytes:
    """Nothing, if it is too heavy to parse. Then it is only measured."""
    parts, weight = [], 0
    for text in texts:
        parts.append(text)
        weight += _weight(text)
        if not context.can_parse(weight, f"{name}, which is one JSON value,"):
            parts.clear()
    return b"".join(parts)


def _table_in(text: bytes) -> tuple[str, frames.Rows] | None:
    try:
        value = shapes.STRICT.decode(text.decode())
    except (ValueError, RecursionError):  # The usual reader will say what is wrong, and where.
        return None
    return frames.rows_in(value)


def _weight(text: bytes) -> int:
    """A few bytes of JSON can become a large Python object, or a wide item of a list."""
    return len(text) + sum(text.count(mark) * size for mark, size in JSON_MARKS.items())


def _line_weights(lines: pa.Array) -> np.ndarray:
    counts = {mark: arrays.numbers(pc.count_substring(lines, mark)) for mark in JSON_MARKS}
    return arrays.lengths(lines) + sum(counts[m].astype(np.int64) * JSON_MARKS[m] for m in counts)


def _parse_each(
    lines: pa.Array, line_numbers: Sequence[int], limit: int | None, bad: BadRows
) -> tuple[list[str], list[dict[str, Any]]]:
    kept: list[str] = []
    objects = []
    texts = lines.view(pa.string()).to_numpy(zero_copy_only=False)
    for number, line in zip(line_numbers, texts, strict=True):
        if limit is not None and len(kept) >= limit:
            break
        try:
            found = list(_objects_in(line))
        except RecursionError:
            bad.found(number, "the JSON nests too deeply", line)
        except UnicodeError:
            bad.found(number, "a string holds half of a surrogate pair", line)
        except json.JSONDecodeError as error:
            bad.found(number, f"bad JSON at character {error.pos + 1} ({error.msg})", line)
        except ValueError as error:
            bad.found(number, str(error), line)
        else:
            for text, value in found:
                kept.append(text)
                objects.append(value)
    return kept[:limit], objects[:limit]


def _objects_in(line: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """There are several where files with no last line feed were joined."""
    end = 0
    while following := _NOT_SPACE.search(line, end):
        value, end = shapes.STRICT.raw_decode(line, following.start())
        text = line[following.start() : end]
        if not isinstance(value, dict):
            raise ValueError("it is not an object")
        if _SURROGATE.search(text):
            shapes.as_json(value).encode()
        yield text, value


def _suits_arrow(shape: Shape) -> bool:
    """Arrow's parser cannot keep JSON as text, and miscounts lists of nothing but nulls."""
    return not shapes.any_within(
        shape, lambda s: shapes.is_text(s) or (isinstance(s, list) and s[0] is None)
    )


def _parse_quickly(lines: pa.Array, fields: dict[str, Shape]) -> pa.RecordBatch | None:
    if not len(lines) or not _suits_arrow(fields):
        return None
    if not pc.all(pc.starts_with(lines, "{")).as_py():
        return None
    data = pa.py_buffer(arrays.content(join([lines, b"\n"])))
    schema = pa.schema(list(shapes.type_of(fields)))
    width, leaves = width_and_leaves(schema)
    in_lists = widest_item(schema) and widest_item(schema) * data.to_pybytes().count(b"{")
    if len(lines) * width + in_lists > 2 * inflated_batch(leaves) and len(lines) > 1:
        return None  # Sparse keys make far more cells than their bytes suggest.
    try:
        rows = parse_objects(data, schema, other_keys="error")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return rows if len(rows) == len(lines) else None


def _adds_nothing(array: pa.Array, shape: Shape) -> bool:
    """Whether no number here rules out a type that the shape still allows."""
    if isinstance(shape, dict):
        return all(map(_adds_nothing, array.flatten(), shape.values()))
    if isinstance(shape, list):
        return _adds_nothing(array.flatten(), shape[0])
    if pa.types.is_floating(array.type):
        return not (np.abs(arrays.numbers(array)) >= numbers.EXACT_IN_FLOAT).any()
    if pa.types.is_integer(array.type):
        values = arrays.numbers(array)
        return shape <= numbers.kinds_for(int(values.min(initial=0)), int(values.max(initial=0)))
    return not pa.types.is_decimal(array.type)


def _loses_digits(lines: pa.Array, fields: dict[str, Shape]) -> bool:
    if not shapes.any_within(fields, lambda s: isinstance(s, frozenset) and s == shapes.FLOATS):
        return False
    suspects = lines.filter(pc.match_substring_regex(lines, numbers.SUSPECT))
    fractions = _LONG_FRACTION.findall(arrays.content(suspects).tobytes().decode())
    return any(map(numbers.is_changed_by_float, fractions))


def settle(scans: list[Scanned], request: Request) -> None:
    own = reduce(shapes.merge_fields, (scan.findings[0] for scan in scans))
    check_column_count(len(own), "The input")
    earlier = request.earlier
    old = shapes.from_json(earlier.conventions.get(_KEY, {})) if earlier else {}
    known = shapes.merge_fields(old, own)
    fields = {key: known[key] for key in own}
    # A struct gives all rows one order of keys and one type of number, and cannot tell a null from
    # an absent key. So a step that must see each row's own spelling gets JSON text.
    as_written = [key for key in fields if key in request.columns.as_written]
    cast = frozenset(cast_columns(request, list(fields))).union(as_written)
    changed = [key for key in fields if shapes.becomes_text(old.get(key), fields[key])]
    if earlier and request.is_appending and (clashing := [k for k in changed if k not in cast]):
        raise DataError(
            f"With the new rows, no one type holds all values in {clashing[0]!r}, so they would be "
            f"kept as JSON text. Those in {earlier.file.name} are not. Mend the new input, or "
            "make the dataset again from all inputs."
        )
    cast = cast.union(changed)  # Strings had no quotes in the rows that a model was trained on.
    fields |= dict.fromkeys(as_written, shapes.MIXED)
    schema = pa.schema([(key, shapes.type_of(shape)) for key, shape in fields.items()])
    scans[0].notices += shapes.notices({k: s for k, s in fields.items() if k not in cast})
    read = request.chosen(list(known))
    scans[0].conventions = {_KEY: shapes.to_json({k: s for k, s in known.items() if k in read})}
    finish, item = _Typing(fields, cast), widest_item(schema)
    for scan in scans:
        give_types(scan, schema, finish, scan.findings[1] * item)


@frozen
class _Typing:
    fields: dict[str, Shape]
    cast: frozenset[str]  # Their strings are cast as they are, and not as JSON text.

    def __call__(self, batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
        lines = batch.column(0)
        rows = _parse_quickly(lines, self.fields)
        if rows is not None:
            return rows
        text = b"[" + b",".join(lines.to_numpy(zero_copy_only=False)) + b"]"
        objects = shapes.parse_checked(text.decode())
        columns = [
            shapes.build([each.get(key) for each in objects], self.fields[key], key in self.cast)
            for key in wanted.names
        ]
        return pa.record_batch(columns, wanted.names)
