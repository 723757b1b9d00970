"""JSON objects, one for each row. Their texts are staged, and typed once all have been seen."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.joining import join
from shardtool._core.arrow.jsontext import parse_objects
from shardtool._core.arrow.sizes import widest_item, width_and_leaves
from shardtool._core.classes import frozen
from shardtool._core.memory import HEAVY_ROW, JSON_MARKS, PARSING_COPIES, heavy, inflated_batch
from shardtool._core.names import check_column_count
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._sources.chunked import give_types, scan_chunks
from shardtool._sources.files import InputFile
from shardtool._sources.jsonl.documents import Objects, is_document, object_chunks
from shardtool._sources.lines import split_lines
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.text import numbers, shapes
from shardtool._sources.text.bad_rows import BadRows
from shardtool._sources.text.decoding import Chunk, Text, line_chunks
from shardtool._sources.text.shapes import Shape

_LONG_FRACTION = re.compile(r"(?<![\d.])(?:\d{7,}\.\d+|\d+(?:\.\d+)?[eE]-\d{3,}|0\.0{200}\d+)")
_ONE_ROW = Notice(
    "it holds one object, which is read as one row. If the rows are a list inside it, "
    "take that out first, as with: jq -c '.data[]'"
)
_NOT_SPACE = re.compile(r"\S")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    known: dict[str, Shape] = {}
    bad = BadRows(file.name, request, context)
    heaviest, most_objects, most_parsed = [0], [0], [0]  # of each chunk

    def parse(chunk: Chunk | Objects, limit: int | None) -> tuple[pa.RecordBatch, dict[str, Shape]]:
        lines = chunk.texts() if isinstance(chunk, Objects) else split_lines(chunk.data)
        expected = known
        if arrays.lengths(lines).max() * max(JSON_MARKS.values()) > HEAVY_ROW:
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
        chunks = _chunks(text, file.name, context)
        piece = scan_chunks(chunks, lambda c: len(c.data), parse, learn, request, context, overhead)
    piece.heaviest_row = max(heaviest)
    # The same Python objects may be built again as its rows are typed.
    piece.memory = 0 if heavy(piece.heaviest_row) else most_parsed[0] // 2
    notices = text.notices + bad.notices
    if piece.rows == 1 != request.limit and any(
        isinstance(s, list) and isinstance(s[0], dict) for s in known.values()
    ):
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


def _chunks(text: Text, name: str, context: Context) -> Iterable[Chunk | Objects]:
    texts = iter(text)
    head = next(texts, b"")
    split = object_chunks if is_document(head) else line_chunks
    return split(chain([head], texts), name, context, _weight)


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
        shape,
        lambda s: (
            shapes.is_text(s) or shapes.is_rounded(s) or (isinstance(s, list) and s[0] is None)
        ),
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
        return None  # sparse keys make far more cells than their bytes suggest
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
        return shape <= shapes.integer_kinds(int(values.min(initial=0)), int(values.max(initial=0)))
    return not pa.types.is_decimal(array.type)


def _loses_digits(lines: pa.Array, fields: dict[str, Shape]) -> bool:
    if not shapes.any_within(fields, lambda s: isinstance(s, frozenset) and s == shapes.FLOATS):
        return False
    suspects = lines.filter(pc.match_substring_regex(lines, numbers.SUSPECT))
    fractions = _LONG_FRACTION.findall(arrays.content(suspects).tobytes().decode())
    return any(map(numbers.loss_in, fractions))


def settle(scans: list[Scanned], request: Request) -> None:
    fields = reduce(shapes.merge_fields, (scan.findings[0] for scan in scans))
    check_column_count(len(fields), "The input")
    schema = pa.schema([(key, shapes.type_of(shape)) for key, shape in fields.items()])
    scans[0].notices += shapes.notices(fields)
    finish, item = _Typing(fields), widest_item(schema)
    for scan in scans:
        give_types(scan, schema, finish, scan.findings[1] * item)


@frozen
class _Typing:
    fields: dict[str, Shape]

    def __call__(self, batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
        lines = batch.column(0)
        rows = _parse_quickly(lines, self.fields)
        if rows is not None:
            return rows
        text = b"[" + b",".join(lines.to_numpy(zero_copy_only=False)) + b"]"
        objects = shapes.parse_checked(text.decode())
        columns = [shapes.build([o.get(f.name) for o in objects], self._shape(f)) for f in wanted]
        return pa.record_batch(columns, wanted.names)

    def _shape(self, wanted: pa.Field) -> Shape:
        """A decimal or a text is cast from the digits, which a float would have rounded."""
        shape = self.fields[wanted.name]
        wants_digits = pa.types.is_decimal(wanted.type) or wanted.type == pa.string()
        return shapes.MIXED if wants_digits and shapes.is_rounded(shape) else shape
