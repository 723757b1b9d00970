"""The tensors of our own shards, decoded without pyarrow.

Parquet stores a tensor as a list, and pyarrow works out from each number's levels which list it is
in. Where every row has all its numbers, that work can be left out, which saves a third of the time.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from shardtool._core.arrow import arrays
from shardtool._core.errors import Malformed
from shardtool._core.words import MB
from shardtool._formats.parquet import thrift
from shardtool._formats.parquet.codecs import CODECS
from shardtool._formats.varints import varint
from shardtool._kernel import native
from shardtool._sources.files import InputFile
from shardtool._sources.parquet.chunks import DICTIONARY_ENCODINGS, DICTIONARY_PAGE, Chunk
from shardtool._sources.parquet.reader import Reader

_CODECS = {codec.number: codec.arrow_name for codec in CODECS.values()}
_STORED = {"INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8"}
_PLAIN, _RLE, _DATA_PAGE = 0, 3, 0  # parquet.thrift numbers these so.
_KNOWN_ENCODINGS = sum(1 << each for each in (_PLAIN, _RLE, *DICTIONARY_ENCODINGS))
_HEADER = 1024  # No header of our pages is longer.
_MOST_FETCHED = 64 * MB
_AT_ONCE = 1 << 17  # So many values stay in the processor's cache until they are copied.


def batches_of(
    reader: Reader,
    file: InputFile,
    group: int,
    names: Sequence[str],
    sizes: Iterator[int],
    buffers: int,
) -> Iterator[pa.RecordBatch]:
    """The same as `reader.batches` gives."""
    names = sorted(names, key=lambda name: reader.leaves[name].start)
    own = [name for name in names if file.header and _is_full_tensor(reader, group, name)]
    if own and not file.is_local:
        # Pages are read one by one, which is slow unless the whole group was fetched ahead.
        spans = reader.groups.spans(group, [leaf for name in names for leaf in reader.leaves[name]])
        if sum(stop - start for start, stop in spans) > min(buffers // 2, _MOST_FETCHED):
            own = []
    if not own:
        yield from reader.batches(group, names, sizes, buffers)
        return
    tensors = {name: _Tensors(reader, group, name) for name in own}
    others = [name for name in names if name not in tensors]
    rest = reader.batches(group, others, sizes, buffers) if others else None
    left = reader.groups.rows[group]
    while left:
        if rest:
            batch = next(rest)
            rows, columns = len(batch), dict(zip(others, batch.columns, strict=True))
        else:
            rows, columns = min(left, next(sizes)), {}
        columns |= {name: each.take(rows) for name, each in tensors.items()}
        yield pa.record_batch([columns[name] for name in names], names)
        left -= rows


def _is_full_tensor(reader: Reader, group: int, name: str) -> bool:
    """A null tensor is stored as one value, so the count of values shows whether there is any."""
    kind = reader.schema.field(name).type
    storage = getattr(kind, "storage_type", kind)
    if not pa.types.is_fixed_size_list(storage) or storage.list_size < 2:
        return False
    leaf = reader.leaves[name].start
    chunk, items = reader.groups.chunk(group, leaf), storage.value_type
    return (
        (pa.types.is_integer(items) or pa.types.is_floating(items))
        and reader.physical[leaf].physical_type in _STORED
        and chunk.values == reader.groups.rows[group] * storage.list_size
        and not chunk.encodings & ~_KNOWN_ENCODINGS
        and chunk.codec in _CODECS
    )


class _Tensors:
    """One column of one row group."""

    def __init__(self, reader: Reader, group: int, name: str) -> None:
        leaf, self._kind = reader.leaves[name].start, reader.schema.field(name).type
        self._size = getattr(self._kind, "storage_type", self._kind).list_size
        column = reader.physical[leaf]
        self._pages = _pages(
            reader.read_range,
            reader.groups.chunk(group, leaf),
            np.dtype(_STORED[column.physical_type]),
            column.max_definition_level,
        )
        self._page: _Page | None = None

    def take(self, rows: int) -> pa.Array:
        count, dtype = rows * self._size, arrays.numpy_type(self._kind.value_type)
        # Arrow's allocator keeps its pages for the next batch, where malloc gives them back.
        values, valid = np.frombuffer(pa.allocate_buffer(count * dtype.itemsize), dtype), None
        at = 0
        while at < count:
            while not (self._page and self._page.left):
                self._page = next(self._pages)
            stop = min(count, at + self._page.left, at + _AT_ONCE)
            if (own := self._page.fill(values[at:stop])) is not None:
                valid = np.ones(count, bool) if valid is None else valid
                valid[at:stop] = own
            at = stop
        items = arrays.from_numbers(values, self._kind.value_type, valid)
        return arrays.make_list(self._kind, np.full(rows, self._size), items, None)


class _Runs:
    """Numbers in the hybrid encoding, each as its entry in a table.

    A few bytes may stand for millions, so only as many are decoded as are asked for.
    """

    def __init__(self, data: memoryview, width: int, table: np.ndarray) -> None:
        self._data, self._width, self._table, self._used = data, width, table, 0

    def take(self, count: int) -> np.ndarray:
        table = self._table
        try:
            values, passed, self._used = native.parquet_unpack(
                self._data, self._width, self._used, count, table.data.cast("B"), table.itemsize
            )
        except native.Fault:
            raise Malformed("a page's values are damaged") from None
        self._data = self._data[passed:]
        return np.frombuffer(values, table.dtype)


class _Plain:
    def __init__(self, data: memoryview, dtype: np.dtype) -> None:
        self._values = np.frombuffer(data, dtype)

    def take(self, count: int) -> np.ndarray:
        if count > len(self._values):
            raise Malformed("a page lacks some of its values")
        values, self._values = self._values[:count], self._values[count:]
        return values


class _Page:
    def __init__(self, count: int, valid: _Runs | None, values: _Runs | _Plain) -> None:
        self.left, self._valid, self._values = count, valid, values

    def fill(self, values: np.ndarray) -> np.ndarray | None:
        """Returns which of them are not null, where some may be."""
        self.left -= len(values)
        if self._valid is None:
            values[:] = self._values.take(len(values))
            return None
        valid = self._valid.take(len(values))
        values[:] = 0
        values[valid] = self._values.take(int(valid.sum()))
        return valid


def _pages(
    read_range: Callable[[int, int], bytes], chunk: Chunk, dtype: np.dtype, deepest: int
) -> Iterator[_Page]:
    """`deepest` is the definition level of a number that is not null."""
    dictionary = np.empty(0, dtype)
    for header, data in _inflated(read_range, chunk):
        if header[1] == DICTIONARY_PAGE:
            dictionary = np.frombuffer(data, dtype)
            continue
        # By parquet.thrift, 5 has a data page's details: 1 its count, and 2 its encoding.
        count, encoding = header[5][1], header[5][2]
        _, data = _levels_and_rest(data)
        levels, data = _levels_and_rest(data)
        valid = None
        if levels != varint(2 * count) + bytes([deepest]):  # This is one run of no nulls.
            valid = _Runs(levels, deepest.bit_length(), np.arange(deepest + 1) == deepest)
        if encoding in DICTIONARY_ENCODINGS:
            yield _Page(count, valid, _Runs(data[1:], data[0] if data else 0, dictionary))
        else:
            yield _Page(count, valid, _Plain(data, dtype))
    raise Malformed("a column has fewer values than its footer says")


def _levels_and_rest(data: memoryview) -> tuple[memoryview, memoryview]:
    end = 4 + int.from_bytes(data[:4], "little")
    return data[4:end], data[end:]


def _inflated(
    read_range: Callable[[int, int], bytes], chunk: Chunk
) -> Iterator[tuple[dict[int, Any], memoryview]]:
    """By parquet.thrift, a header has 1 a type, 2 and 3 the sizes, and 4 a checksum."""
    at, end, codec = chunk.start, chunk.start + chunk.stored, _CODECS[chunk.codec]
    while at < end:
        fields = thrift.Reader(read_range(at, min(end, at + _HEADER)))
        header, start = fields.struct(), at + fields.at
        at = start + header[3]
        is_known = header[1] in (_DATA_PAGE, DICTIONARY_PAGE)
        if not (is_known and start <= at <= end and 0 <= header[2] <= chunk.size):
            raise Malformed("a page's header is damaged")
        data: Any = read_range(start, at)
        if crc32(data) != header[4] % 2**32:
            raise Malformed("a page fails its checksum")
        if codec:
            data = pa.Codec(codec).decompress(data, header[2])
        yield header, memoryview(data).cast("B")
