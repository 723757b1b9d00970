"""WebDataset archives that other tools wrote: a column for the key, and one for each extension."""

import io
import math
import threading
from collections import Counter
from dataclasses import field
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.classes import frozen, mutable
from shardtool._core.errors import DataError
from shardtool._core.notices import Notice
from shardtool._core.risks import refuse_unless
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._formats.webdataset.members import INTEGER_EXTENSIONS
from shardtool._formats.webdataset.tar import Sample, read_samples
from shardtool._rows.order.hashing import hash_bytes
from shardtool._sources.archives.tars import doubt_about, merged_by_dots
from shardtool._sources.chunked import give_types, scan_chunks, scan_for_types
from shardtool._sources.discovery.names import is_clutter
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.text import shapes
from shardtool._sources.tfrecord import is_text

KEY = "__key__"
_MOST_FIELDS = 1000
_TEXT_EXTENSIONS = {"txt", "text", "transcript", "caption"}
_STRAYS = "passed over {files} with no key and extension: {names}"
_AS_FOLDER = "To read it as a folder of files, put a slash after its name."
_RAW = "the members {names} stay bytes, as some are damaged, or differ in shape or type"

# How all of a field's members decode: ("json", shape), or ("npy" | "plain", Arrow type).
Decoding = tuple[str, Any]
_BYTES: Decoding = ("plain", pa.binary())


def _decoding(name: str, members: pa.Array) -> Decoding:
    extension, members = name.rpartition(".")[2], members.drop_null()
    try:
        if extension == "npy":
            (kind,) = {load_npy(data)[0] for data in members.to_pylist()}
            return "npy", kind
        if extension == "json":
            values = list(map(shapes.STRICT.decode, members.cast(pa.string()).to_pylist()))
            shapes.as_json(values).encode()  # This fails on half a surrogate pair.
            return "json", shapes.shape_of(values)
        if extension in INTEGER_EXTENSIONS | _TEXT_EXTENSIONS and is_text(members):
            is_integer = pc.match_substring_regex(members, r"^\s*-?(0|[1-9]\d{0,17})\s*$")
            all_integers = extension in INTEGER_EXTENSIONS and pc.all(is_integer).as_py()
            return "plain", pa.int64() if all_integers else pa.string()
    except Exception:  # NumPy raises nearly anything on a damaged header
        return _BYTES
    return _BYTES


def load_npy(data: bytes) -> tuple[pa.DataType, np.ndarray]:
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
    for name, new in found.items():
        old = known.setdefault(name, new)
        if old[0] == new[0] == "json":
            known[name] = "json", shapes.merge(old[1], new[1])
        elif old != new:
            are_texts = old[0] == new[0] == "plain" and _BYTES not in (old, new)
            known[name] = ("plain", pa.string()) if are_texts else _BYTES


@mutable
class _Findings:
    decodings: dict[str, Decoding] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)  # So many samples have each field.


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    limited = _scan(file, request, context)
    return scan_for_types(lambda *given: _scan(file, *given[:2]), limited, request, context)


def _scan(file: InputFile, request: Request, context: Context) -> Scanned:
    found, allow = _Findings(), request.reading.allow
    strays: list[str] = []
    marks: list[np.ndarray] = []
    numbers: dict[str, int] = {}  # Each field gets a number.
    numbering = threading.Lock()

    def look(samples: list[Sample], limit: int | None) -> tuple[pa.RecordBatch, Any]:
        own_strays = [sample.key for sample in samples if not sample.members]
        samples = [sample for sample in samples if sample.members]
        counts = Counter(name for sample in samples for name in sample.members)
        if len(counts.keys() | found.decodings.keys()) > _MOST_FIELDS:
            raise DataError(
                f"{file.name} has over {_MOST_FIELDS:,} kinds of member. In a WebDataset a key "
                f"ends at the first dot of a file's name. {_AS_FOLDER}"
            )
        with numbering:
            for name in counts:
                numbers.setdefault(name, len(numbers))
        own_marks, samples = _marks_of(samples, numbers), samples[:limit]
        names = dict.fromkeys(name for sample in samples for name in sample.members)
        columns = {n: pa.array([s.members.get(n) for s in samples], pa.binary()) for n in names}
        keys = pa.array([sample.key for sample in samples], pa.string())
        own = _Findings({n: _decoding(n, members) for n, members in columns.items()}, counts)
        return pa.record_batch({KEY: keys, **columns}), (own, own_marks, own_strays)

    def learn(findings: tuple[_Findings, np.ndarray, list[str]]) -> None:
        own, own_marks, own_strays = findings
        _merge(found.decodings, own.decodings)
        found.counts.update(own.counts)
        marks.append(own_marks)
        strays.extend(own_strays)

    with file.stream() as stream:
        piece = scan_chunks(
            read_samples(stream, context, False, doubt_about(file.name, allow)),
            lambda samples: sum(len(data) + 768 for s in samples for data in s.members.values()),
            look,
            learn,
            request,
            context,
        )
    if marks and _are_scattered(np.concatenate(marks)):
        problem = (
            f"In {file.name}, members with one key lie apart, so a sample would become several "
            f"rows. Pack it again with tar --sort=name. {_AS_FOLDER}"
        )
        refuse_unless(allow, "merged-samples", problem)
    if data := [name for name in strays if not is_clutter(name)]:
        problem = (
            f"{file.name} has members with no extension, which belong to no sample and would be "
            f"left out: {listed(data, 3)}. {_AS_FOLDER}"
        )
        refuse_unless(allow, "skipped-data", problem)
    notices = [Notice(_STRAYS, tuple(strays[:100]), len(strays))] if strays else []
    return Scanned(file, pa.schema([]), [piece], notices, findings=found)


def _marks_of(samples: list[Sample], numbers: dict[str, int]) -> np.ndarray:
    """For each sample: a hash of its key, and a bit for each of its fields."""
    bits = [sum({1 << numbers[name] % 64 for name in sample.members}) for sample in samples]
    keys = hash_bytes(pa.array([sample.key.encode() for sample in samples], pa.binary()))
    return np.stack([keys, np.array(bits, np.uint64)], axis=1)


def _are_scattered(marks: np.ndarray) -> bool:
    """A key that comes again with some of the same fields is another sample."""
    keys, fields = marks[np.argsort(marks[:, 0], kind="stable")].T
    return bool(((keys[1:] == keys[:-1]) & (fields[1:] & fields[:-1] == 0)).any())


def _check_dots(scans: list[Scanned], request: Request) -> None:
    counts: Counter[str] = Counter()
    for scanned in scans:
        counts.update(scanned.findings.counts)
    is_glimpse = bool(request.limit or request.sample) and max(counts.values(), default=0) == 1
    if merged := merged_by_dots(counts, is_glimpse):
        file = next(each.file for each in scans if merged[0] in each.findings.counts)
        problem = (
            f"In {file.name}, a key ends at the first dot of a member's name, which makes columns "
            f"such as {listed(merged, 3)} and may merge samples. Pack it again with no other dot "
            f"in the names. {_AS_FOLDER}"
        )
        refuse_unless(request.reading.allow, "merged-samples", problem)


def settle(scans: list[Scanned], request: Request) -> None:
    _check_dots(scans, request)
    known: dict[str, Decoding] = {KEY: ("plain", pa.string())}
    for scan in scans:
        _merge(known, scan.findings.decodings)
    schema = pa.schema(
        (name, shapes.type_of(detail) if how == "json" else detail)
        for name, (how, detail) in known.items()
    )
    if raw := [f for f in known if known[f] == _BYTES and f.endswith(("npy", "json"))]:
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
        [load_npy(d)[1] for d in members.drop_null().to_pylist()] or [np.empty(0)]
    )
    items = arrays.from_numbers(values, getattr(detail, "value_type", detail), None)
    if not hasattr(detail, "shape"):
        return arrays.spread(items, np.flatnonzero(present), len(members))
    return arrays.make_list(
        detail, present * math.prod(detail.shape), items, arrays.validity(members)
    )
