"""The results of a range of rows, in a file that is named by the range.

A file is a checksum, a header in JSON, an Arrow schema and one Arrow batch.
"""

import json
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.runtime.sharing import shared
from shardtool._core.storage import Place
from shardtool._steps.shared.costly.work import Outcome

_START = struct.Struct("<II")  # It holds the checksum of all that follows, and the header's size.
_NAME = re.compile(r"(\d+)-(\d+)")
_READERS = 4


@frozen(slots=True)
class Receipt:
    place: Place
    start: int
    stop: int
    schema: pa.Schema
    batch_bytes: tuple[int, int]  # The batch lies in this range of the file.
    made: int  # The batch has so many rows.
    heaviest_row: int
    bad: int
    most_made: int | None  # One row made at most so many. It is None if each made just one.
    notes: Mapping[str, Any]

    def header(self) -> dict[str, Any]:
        _, size = _START.unpack(self.place.read_range(0, _START.size))
        return json.loads(self.place.read_range(_START.size, _START.size + size))

    def counts(self) -> np.ndarray:
        if self.most_made is None:
            return np.ones(self.stop - self.start, np.int64)
        return np.array(self.header()["counts"], np.int64)

    def faults(self) -> Iterator[tuple[int, str]]:
        """Each bad row's number, and the reason."""
        for row, reason in self.header()["bad"] if self.bad else ():
            yield self.start + row, reason


@frozen
class Results:
    """The folder of one step's results, for one recipe up to that step."""

    folder: Place
    # Rows that were found bad under other terms, such as another timeout, are tried again.
    terms: str

    def store(self, start: int, stop: int, outcome: Outcome, heaviest_row: int) -> Receipt:
        counts, reasons = outcome.counts, dict[int, str]()
        for bad in outcome.bad:
            column = f"column {bad.column!r}: " if bad.column else ""
            reasons.setdefault(bad.row, column + bad.problem)
        is_one_each = counts is None or (counts == 1).all()
        schema, batch = outcome.made.schema.serialize(), outcome.made.serialize()
        header = {
            "made": stop - start if counts is None else int(counts.sum()),
            "counts": None if counts is None or is_one_each else counts.tolist(),
            "bad": sorted(reasons.items()),
            "terms": self.terms,
            "notes": outcome.notes,
            "heaviest_row": heaviest_row,
            "sizes": [len(schema), len(batch)],
        }
        text, place = json.dumps(header).encode(), self.folder / f"{start}-{stop}"
        front = text + schema.to_pybytes()
        checksum = zlib.crc32(batch, zlib.crc32(front))
        if self.folder.is_local:
            self.folder.make_folder()
        with place.create(durable=False) as sink:
            sink.write(_START.pack(checksum, len(text)) + front)
            sink.write(batch)
        return _receipt(place, header, len(text), outcome.made.schema)

    def found_within(self, ranges: Iterable[tuple[int, int]]) -> list[Receipt]:
        """Those that are whole, in order. Of two that overlap, the earlier counts."""
        ranges, named = list(ranges), map(_NAME.fullmatch, self.folder.children())
        every = sorted((int(each[1]), int(each[2])) for each in named if each)
        places = [
            self.folder / f"{start}-{stop}"
            for start, stop in every
            if any(low <= start and stop <= high for low, high in ranges)
        ]
        found: list[Receipt] = []
        for receipt in ordered_map(self._checked, places, min(_READERS, len(places))):
            if receipt and (not found or found[-1].stop <= receipt.start):
                found.append(receipt)
        return found

    def _checked(self, place: Place) -> Receipt | None:
        """A kill or a power cut may have left any part of the file."""
        data = memoryview(place.read() or b"")
        if len(data) <= _START.size:
            return None
        (checksum, size), rest = _START.unpack_from(data), data[_START.size :]
        if zlib.crc32(rest) != checksum:
            return None
        header = json.loads(bytes(rest[:size]))
        if header["bad"] and header["terms"] != self.terms:
            return None
        schema = pa.ipc.read_schema(pa.py_buffer(bytes(rest[size : size + header["sizes"][0]])))
        return _receipt(place, header, size, schema)


def _receipt(place: Place, header: dict[str, Any], header_size: int, schema: pa.Schema) -> Receipt:
    start, stop = map(int, place.name.split("-"))
    offset = _START.size + header_size + header["sizes"][0]
    return Receipt(
        place,
        start,
        stop,
        shared(schema),
        (offset, offset + header["sizes"][1]),
        header["made"],
        header["heaviest_row"],
        len(header["bad"]),
        max(header["counts"]) if header["counts"] else None,
        header["notes"],
    )
