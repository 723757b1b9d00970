"""NumPy's .npy and .npz. The first axis of each array is the rows."""

import struct
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.ndarrays import to_arrow
from shardtool._core.classes import mutable
from shardtool._core.errors import DataError, Malformed
from shardtool._core.memory import HEAVY_ROW
from shardtool._core.names import check_column_count
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.words import listed
from shardtool._rows.piece import Piece
from shardtool._sources.added import add_column, repeated
from shardtool._sources.files import InputFile
from shardtool._sources.npy.headers import Stored, read_header
from shardtool._sources.reader import Request, Scanned
from shardtool._sources.settings import digest_of, is_asked_for, settings_in

_OBJECTS = "it holds Python objects, which are a pickle and are never read"
_ZIP_ENTRY = struct.Struct("<26xHH")  # It ends with the lengths of the name and of the extra field.


@mutable(slots=True)
class Arrays(Piece):
    columns: dict[str, tuple[Stored, str | None]]  # Each column is an array, or a field of one.
    reads_at_once: int

    def _row_bytes(self) -> int:
        return sum(stored.row_bytes for stored in {each for each, _ in self.columns.values()})

    def seek_points(self) -> Sequence[int]:
        return range(0, self.rows, max(1, HEAVY_ROW // max(1, self._row_bytes())))

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        columns = [self.columns[name] for name in wanted.names]
        step = max(1, context.batch_bytes // max(1, self._row_bytes()))

        def batch(at: int) -> pa.RecordBatch:
            values = {each: each.rows(at, min(stop, at + step)) for each in dict(columns)}
            found = [values[each][field] if field else values[each] for each, field in columns]
            return pa.record_batch(list(map(to_arrow, found)), wanted.names)

        threads = self.reads_at_once if step > 1 and stop - start > step else 1
        return ordered_map(batch, range(start, stop, step), threads)


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    with file.stream() as stream:
        is_archive = stream.read(2) == b"PK"
    columns = (_of_archive if is_archive else _of_array)(file, request, context)
    check_column_count(len(columns), file.name)
    scanned, fields = Scanned(file, pa.schema([]), []), []
    if single := [name for name, (stored, _) in columns.items() if not stored.shape]:
        if len(single) == len(columns):
            raise DataError(f"{file.name} holds no rows, only a single value or a pickled object.")
        scanned.findings = _single_values(file, {n: columns[n][0] for n in single}, request)
    columns = {name: column for name, column in columns.items() if name not in single}
    for name, (stored, field) in columns.items():
        try:
            fields.append(pa.field(name, _type_of(stored, field)))
        except LookupError as error:
            fields.append(pa.field(name, pa.null()))
            advice = "Use --drop." if len(columns) > 1 else "Save it as numbers or strings."
            scanned.unreadable[name] = f"{file.name}, column {name!r}: {error}. {advice}"
    scanned.schema = pa.schema(fields)
    chosen = request.chosen(list(columns)) - scanned.unreadable.keys()
    columns = {name: columns[name] for name in columns if name in chosen} or columns
    rows = _common_length(file, {name: stored.shape[0] for name, (stored, _) in columns.items()})
    piece = Arrays(
        columns,
        file.reads_at_once,
        rows=rows if request.limit is None else min(rows, request.limit),
    )
    piece.size = piece.rows * piece._row_bytes()
    scanned.pieces.append(piece)
    return scanned


def _single_values(
    file: InputFile, stored: dict[str, Stored], request: Request
) -> dict[str, pa.Array]:
    """Each as one row. One that is not chosen, or is a pickle, is null."""
    found, chosen = dict.fromkeys(stored, pa.nulls(1)), request.chosen(list(stored))
    for name in chosen:
        try:
            _type_of(stored[name], None)
        except LookupError as error:
            if is_asked_for(name, request):
                raise DataError(f"{file.name}, column {name!r}: {error}.") from None
        else:
            one_row = replace(stored[name], shape=(1,))
            found[name] = to_arrow(one_row.rows(0, 1)) if one_row.place else pa.nulls(1)
    return found


def settle(scans: list[Scanned], request: Request) -> None:
    digests = []
    for scanned in scans:
        chosen = request.chosen(list(scanned.findings))
        digests.append({n: digest_of(v) for n, v in scanned.findings.items() if n in chosen})
    if request.reading.zip:  # Files that lie side by side have no rows to tell apart.
        digests = [dict.fromkeys(own, "") for own in digests]
    settings = settings_in(scans, digests, request)
    for scanned in scans:
        for name, value in scanned.findings.items():
            if name not in settings:
                add_column(scanned, name, partial(repeated, value))
        scanned.findings = None


def _type_of(stored: Stored, field: str | None) -> pa.DataType:
    if stored.dtype.hasobject:
        raise LookupError(_OBJECTS)
    if stored.columns >= 2**31:
        raise LookupError("a row has over two billion values")
    empty = np.empty((0, *stored.shape[1:]), stored.dtype)
    return to_arrow(empty[field] if field else empty).type


def _common_length(file: InputFile, lengths: dict[str, int]) -> int:
    if len(set(lengths.values())) > 1:
        shown = listed([f"{name} ({rows:,})" for name, rows in lengths.items()], 12)
        raise DataError(
            f"{file.name} holds arrays of different lengths: {shown}. "
            "Choose those that belong together with --columns."
        )
    return next(iter(lengths.values()), 0)


def _of_array(
    file: InputFile, request: Request, context: Context
) -> dict[str, tuple[Stored, str | None]]:
    with file.stream() as stream:
        stored = read_header(stream)
        if file.compression or file.spool:
            stored = _unpacked(stored, stream, request, context)
        else:
            _check_size(stored, file.stat.size - stream.tell())
            stored = replace(stored, place=file, offset=stream.tell())
    stored = _gathered(stored, request, context)
    if stored.dtype.names:
        return {name: (stored, name) for name in stored.dtype.names}
    stem = file.place.name.partition(".npy")[0]
    return {stem if request.reading.zip else "data": (stored, None)}


def _of_archive(
    file: InputFile, request: Request, context: Context
) -> dict[str, tuple[Stored, str | None]]:
    file = file.seekable(context.scratch)
    columns: dict[str, tuple[Stored, str | None]] = {}
    with file.open() as raw, zipfile.ZipFile(raw) as archive:
        members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
        if len(members) < len(archive.infolist()):
            raise Malformed("it holds two arrays of one name")
        chosen = request.chosen(list(members))
        for name, member in members.items():
            with archive.open(member) as stream:
                stored = read_header(stream)  # type: ignore[arg-type]
                _check_size(stored, member.file_size - stream.tell())
                if name in chosen and member.compress_type == zipfile.ZIP_STORED:
                    offset = _start_of(member, file) + stream.tell()
                    stored = replace(stored, place=file, offset=offset)
                    while request.keep_rows and request.limit is None and stream.read(HEAVY_ROW):
                        pass  # zipfile compares the checksum at the end.
                elif name in chosen:
                    stored = _unpacked(stored, stream, request, context)  # type: ignore[arg-type]
            columns[name] = _gathered(stored, request, context), None
    return columns


def _start_of(member: zipfile.ZipInfo, file: InputFile) -> int:
    end = member.header_offset + _ZIP_ENTRY.size
    return end + sum(_ZIP_ENTRY.unpack(file.read_range(member.header_offset, end)))


def _check_size(stored: Stored, size: int) -> None:
    if size < stored.size and not stored.dtype.hasobject:
        raise Malformed(f"an array of {stored.size:,} bytes ends after {size:,}")
    if size > stored.size and not stored.dtype.hasobject:
        raise Malformed("more follows its array. If np.save wrote to it again, save each apart")


def _unpacked(stored: Stored, stream: BinaryIO, request: Request, context: Context) -> Stored:
    """The values that are needed, copied to scratch."""
    if not request.keep_rows or stored.dtype.hasobject:
        return stored
    needed, place, size = stored.size, context.scratch.new_file(), 0
    if request.limit is not None and not stored.is_fortran:
        needed = min(needed, request.limit * stored.row_bytes)
    context.scratch.require(needed, "unpacking an array")
    with place.create(durable=False) as sink:
        while size < needed and (data := stream.read(min(needed - size, context.batch_bytes))):
            sink.write(data)
            size += len(data)
    if size < needed or needed == stored.size:
        _check_size(stored, size + len(stream.read(1)))
    return replace(stored, place=place)


def _gathered(stored: Stored, request: Request, context: Context) -> Stored:
    is_read = request.keep_rows and stored.place and not stored.dtype.hasobject
    return stored.in_wide_strips(context) if is_read and stored.is_scattered(context) else stored
