"""WebDataset archives that other tools wrote: a column for the key, and one for each extension."""

import io
import math
import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._formats.webdataset.members import INTEGER_EXTENSIONS
from shardtool._formats.webdataset.tar import Sample, read_samples
from shardtool._sources.chunked import give_types, scan_chunks
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.text import shapes
from shardtool._sources.tfrecord import is_text

KEY = "__key__"
_MOST_FIELDS = 1000
_TEXT_EXTENSIONS = {"txt", "text", "transcript", "caption"}
_STRAYS = "passed over {files} with no key and extension: {names}"
_RAW = "the members {names} stay bytes, as some are damaged, or differ in shape or type"
_SCATTERED = Notice(
    "members with one key lie apart, so they are read as separate rows. "
    "Pack it with tar --sort=name"
)
_MERGED = (
    "a key ends at the first dot of a file's name, which makes columns such as {examples}. If "
    "samples were merged by that, pack them again with no other dot in their names"
)

# How all of a field's members decode: ("json", shape), or ("npy" | "plain", Arrow type).
Decoding = tuple[str, Any]
_BYTES: Decoding = ("plain", pa.binary())


def _decoding(field: str, members: pa.Array) -> Decoding:
    extension, members = field.rpartition(".")[2].lower(), members.drop_null()
    try:
        if extension == "npy":
            (kind,) = {_load_npy(data)[0] for data in members.to_pylist()}
            return "npy", kind
        if extension == "json":
            values = list(map(shapes.STRICT.decode, members.cast(pa.string()).to_pylist()))
            shapes.as_json(values).encode()  # fails on half a surrogate pair
            return "json", shapes.shape_of(values)
        if extension in INTEGER_EXTENSIONS | _TEXT_EXTENSIONS and is_text(members):
            is_integer = pc.match_substring_regex(members, r"^\s*-?(0|[1-9]\d{0,17})\s*$")
            all_integers = extension in INTEGER_EXTENSIONS and pc.all(is_integer).as_py()
            return "plain", pa.int64() if all_integers else pa.string()
    except Exception:  # NumPy raises nearly anything on a damaged header
        return _BYTES
    return _BYTES


def _load_npy(data: bytes) -> tuple[pa.DataType, np.ndarray]:
    """Only plain numbers: an array of objects is a pickle."""
    stream, npy = io.BytesIO(data), np.lib.format
    read = (
        npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
    )
    shape, is_fortran, dtype = read(stream)
    if dtype.kind not in "biuf" or len(data) - stream.tell() != math.prod(shape) * dtype.itemsize:
        raise ValueError("not an array of numbers")
    values = np.frombuffer(data, dtype, offset=stream.tell())
    values = values.reshape(shape, order="F" if is_fortran else "C").ravel()
    kind = pa.from_numpy_dtype(dtype.newbyteorder("="))
    return pa.fixed_shape_tensor(kind, shape) if shape else kind, values


def _merge(known: dict[str, Decoding], found: dict[str, Decoding]) -> None:
    for field, new in found.items():
        old = known.setdefault(field, new)
        if old[0] == new[0] == "json":
            known[field] = "json", shapes.merge(old[1], new[1])
        elif old != new:
            are_texts = old[0] == new[0] == "plain" and _BYTES not in (old, new)
            known[field] = ("plain", pa.string()) if are_texts else _BYTES


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    known: dict[str, Decoding] = {}
    strays: list[str] = []
    notices: list[Notice] = []
    counts: Counter[str] = Counter()  # of the samples that have each field

    def look(samples: list[Sample], limit: int | None) -> tuple[pa.RecordBatch, Any]:
        strays.extend(sample.key for sample in samples if not sample.members)
        samples = [sample for sample in samples if sample.members][:limit]
        fields = dict.fromkeys(field for sample in samples for field in sample.members)
        if len(fields.keys() | known.keys()) > _MOST_FIELDS:
            raise DataError(
                f"{file.name} has over {_MOST_FIELDS:,} kinds of member. In a WebDataset a key "
                "ends at the first dot of a file's name; do these names have dots of their own?"
            )
        columns = {f: pa.array([s.members.get(f) for s in samples], pa.binary()) for f in fields}
        keys = pa.array([sample.key for sample in samples], pa.string())
        if len(keys.unique()) < len(keys):
            notices.append(_SCATTERED)
        found = {field: _decoding(field, members) for field, members in columns.items()}
        present = {field: len(keys) - members.null_count for field, members in columns.items()}
        return pa.record_batch({KEY: keys, **columns}), (found, present)

    def learn(findings: tuple[dict[str, Decoding], dict[str, int]]) -> None:
        _merge(known, findings[0])
        counts.update(findings[1])

    with file.stream() as stream:
        piece = scan_chunks(
            read_samples(stream, context, trusted=False, note=notices.append),
            lambda samples: sum(len(data) + 768 for s in samples for data in s.members.values()),
            look,
            learn,
            request,
            context,
        )
    notices = [*{notice.text: notice for notice in reversed(notices)}.values()]
    if strays:
        notices.append(Notice(_STRAYS, tuple(strays[:100]), len(strays)))
    if merged := _merged_by_dots(piece.rows, counts):
        notices.append(Notice(_MERGED, example=listed(merged, 3)))
    return Scanned(file, pa.schema([]), [piece], notices, findings=known)


def _merged_by_dots(samples: int, counts: Counter[str]) -> list[str]:
    """Fields with one extension, unless they are views that all samples have, such as left.png."""
    by_extension = defaultdict(list)
    for field in sorted(counts):
        by_extension[field.rpartition(".")[2]].append(field)
    for fields in by_extension.values():
        are_views = samples > 1 and all(counts[field] == samples for field in fields)
        has_numbers = any(re.match(r"\d+\.", field) for field in fields)
        if len(fields) > 1 and (has_numbers or not are_views):
            return fields
    return []


def settle(scans: list[Scanned], request: Request) -> None:
    known: dict[str, Decoding] = {KEY: ("plain", pa.string())}
    for scan in scans:
        _merge(known, scan.findings)
    schema = pa.schema(
        (field, shapes.type_of(detail) if how == "json" else detail)
        for field, (how, detail) in known.items()
    )
    if raw := [f for f in known if known[f] == _BYTES and f.lower().endswith(("npy", "json"))]:
        scans[0].notices.append(Notice(_RAW, tuple(raw)))
    scans[0].notices += shapes.notices({f: s for f, (how, s) in known.items() if how == "json"})
    for scan in scans:
        give_types(scan, schema, _Typing(known))


@frozen
class _Typing:
    known: dict[str, Decoding]

    def __call__(self, batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
        present, absent = set(batch.schema.names), pa.nulls(batch.num_rows)
        columns = [
            _decode(batch.column(name), *self.known[name]) if name in present else absent
            for name in wanted.names
        ]
        return pa.record_batch(columns, wanted.names)


def _decode(members: pa.Array, how: str, detail: Any) -> pa.Array:
    if how == "json":
        texts = members.cast(pa.string()).fill_null("null").to_pylist()
        return shapes.build(list(map(shapes.parse_checked, texts)), detail)
    if how == "plain":
        is_integer = detail == pa.int64()
        return (pc.utf8_trim_whitespace(members.cast("string")) if is_integer else members).cast(
            detail
        )
    present = arrays.numbers(members.is_valid())
    values = np.concatenate(
        [_load_npy(d)[1] for d in members.drop_null().to_pylist()] or [np.empty(0)]
    )
    items = arrays.from_numbers(values, getattr(detail, "value_type", detail), None)
    if not hasattr(detail, "shape"):
        return arrays.spread(items, np.flatnonzero(present), len(members))
    return arrays.make_list(
        detail, present * math.prod(detail.shape), items, arrays.validity(members)
    )
