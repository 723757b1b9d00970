"""Arrays may be sliced, and must have plain types. Labels for a batch or an array go to it and to
all that it holds, in the order of `schema.walk`. Each view owns the memory that it shows.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import pyarrow as pa

_Bytes: TypeAlias = Any  # anything contiguous with the buffer protocol
_Labels: TypeAlias = tuple[bytes, ...]
# Each has the two capsules of a valid batch, which stay usable, and a start and a stop in its rows.
_Windows: TypeAlias = tuple[tuple[Any, Any, int, int], ...]

class Fault(ValueError):
    """Its arguments are a short name for it, a row, and a column's place among the labels."""

    args: tuple[str, int, int]

def use_processor(is_allowed: bool, /) -> None:
    """For tests: whether to use the vector and CRC instructions that only some processors have."""

def contains(data: _Bytes, word: bytes, /) -> int: ...
def count_bytes(data: _Bytes, byte: int, /) -> int: ...
def dictionary_decode(arrays: _Windows, /) -> tuple[memoryview, memoryview]:
    """Of int32 indices and their dictionary of texts: the int32 edges and the bytes of the rows."""

def find_nulls(rows: _Windows, /) -> tuple[int, ...]:
    """The positions of the columns that hold a null, at any depth."""

def weigh_rows(batch: pa.RecordBatch, labels: _Labels, /) -> memoryview:
    """An int64 for each row. A label is two int64: a value's own weight, and if that is all."""

def mix_words(words: _Bytes, /) -> memoryview:
    """SplitMix64's step on each uint64."""

def hash_bytes(values: pa.Array, /) -> memoryview:
    """A uint64 for each text or binary value. A null is hashed as an empty one."""

def sort_words(numbers: pa.Array, descending: bool, /) -> memoryview:
    """A uint64 for each, which sorts as it does. NaN is the greatest, and a null gets 0."""

def sort_ties(words: _Bytes, order: _Bytes, ties: _Bytes, /) -> tuple[memoryview, memoryview]:
    """The order and the ties, as sort.c has them, once the rows that tie are sorted by `words`."""

def ties_are_equal(values: pa.Array, order: _Bytes, ties: _Bytes, /) -> int:
    """Whether all rows that tie have the same bytes here."""

def examples_encode(
    rows: _Windows, order: bytes, labels: _Labels, doubles: int, expected_size: int, /
) -> tuple[memoryview, tuple[int, ...]]:
    """Framed records, and the places of the columns that had a null inside a list.

    `order` has an int64 for each column, in the order in which they are written and labelled.
    A column has four labels: the start of the map entry for its values, nulls, lengths and rests.
    `doubles` is 0 for rests, 1 for bytes and 2 for itemized bytes, as
    `_formats/tfrecord/doubles.py` describes them.
    """

def records_split(data: _Bytes, is_trusted: bool, /) -> tuple[memoryview, memoryview, int]:
    """The whole records at the start of `data`: their int32 edges, their bytes, and their end."""

_Feature: TypeAlias = tuple[
    bytes,  # its name
    bytes,  # a fault, or nothing
    int,  # the tag of its kind of list, or 0
    memoryview,  # int32: the records that have it; for a sequence, the steps
    memoryview,  # int32: how many values each of those has
    memoryview,  # int32: the edges of the values, if they are strings
    memoryview,  # the values
    tuple[memoryview, memoryview] | None,  # int32: a sequence's records, and the steps of each
]

def examples_decode(
    records: pa.Array, names: _Labels, singles: int, others: int, /
) -> tuple[_Feature, ...]:
    """The features with these names, and the first so many others.

    The first `singles` must have one value in a record, or none. Their values get a slot for every
    record, and a validity bitmap takes the place of the records that have them.
    """

def json_encode(
    values: pa.Array | pa.RecordBatch,
    labels: _Labels,
    powers_of_ten: bytes,
    ending: bytes,
    expected_size: int,
    /,
) -> tuple[memoryview, memoryview]:
    """The int32 edges and the bytes of each value's text, which is empty for a null.

    A column has two labels: what precedes it in an object, and a tensor's inner dimensions.
    """

def tar_encode(batch: pa.RecordBatch, labels: _Labels, kind: int, /) -> memoryview:
    """Each member has a column of names and one of contents, which are null for none.

    It has two labels too: what follows each name, and what precedes each content.
    """

def tar_keys(first: int, count: int, /) -> tuple[memoryview, memoryview]:
    """The int32 edges and the text of these numbers, each of nine digits or more."""

def deflate_stored(data: _Bytes, /) -> memoryview:
    """As raw deflate blocks that only store it. None is marked as the last."""

def lzf_decompress(data: _Bytes, most: int, /) -> memoryview: ...
def csv_last_record_end(data: bytes, delimiter: int, quote: int, end: int, /) -> int:
    """Within the first `end` bytes. A quote of -1 is none."""

def csv_split(
    data: bytes,
    delimiter: int,
    quote: int,
    fields: int,
    plan: bytes,
    limit: int,
    nulls: _Labels,
    nulls_among_numbers: _Labels,
    /,
) -> tuple[memoryview, bytes, memoryview]:
    """What each column holds, as uint16 with the bits of csv.h; a byte for its CellType; and the
    rows, as an Arrow IPC message. Raises Fault unless all records have so many fields.

    `plan` has a byte for each column: 0 skips it, 1 keeps it, and 2 also looks for numbers
    and times. 3, 4 and 5 make it int64, float64 and date32, if all cells are spelled plainly.
    Columns past `fields` are null. A limit of -1 is none.
    """

def thrift_read(data: bytes, at: int, kind: int, keep: bool, /) -> tuple[Any, int]:
    """A value, and its end. A struct is a dict, and a boolean, a byte or a double is None."""

_Page: TypeAlias = tuple[memoryview, int]  # its bytes, and whether it holds plain doubles

def parquet_encode(
    rows: _Windows,
    labels: _Labels,
    codec: int,
    compress: Callable[[tuple[_Page, ...]], tuple[bytes, ...]],
    /,
) -> tuple[tuple[memoryview, ...], memoryview, memoryview]:
    """A row group: its pages in parts, its entry in the footer, and the gaps in that entry.

    A column has two labels: the `Settings` of parquet.h, and its path as a Thrift list. `compress`
    returns each page compressed, and then one more item, with a uint32 checksum for each.
    """

def parquet_place(entry: _Bytes, gaps: _Bytes, start: int, /) -> memoryview:
    """The entry of a row group whose first page starts at this offset in its file."""

def parquet_longest_entry(dictionary: _Bytes, entries: int, /) -> int: ...
def parquet_row_marks(
    levels: _Bytes, width: int, values: int, step: int, due: int, /
) -> tuple[memoryview, int, int]:
    """From a page's repetition levels, the rows begun after `due` values and then every `step`.

    Gives those counts as int64, the rows begun in all, and what is due in the next page.
    """

def keys_pack(batch: pa.RecordBatch, /) -> tuple[int, memoryview, memoryview]:
    """Each row of flat columns as one key: their width, their int64 edges and their bytes.

    Keys of one width have no edges, and the others have the width 0.
    """

def keys_hash(width: int, edges: _Bytes, data: _Bytes, /) -> memoryview:
    """A uint64 for each key."""

def keys_index(width: int, edges: _Bytes, data: _Bytes, /) -> tuple[memoryview, memoryview]:
    """For each key, the first row that has it, as an int32; and the slots of a hash table."""

def keys_find(
    width: int, edges: _Bytes, data: _Bytes, slots: _Bytes, /, *sought: Any
) -> memoryview:
    """For each of the packed keys that are sought, its first row in the table, or -1."""

def minhash(texts: pa.RecordBatch, /) -> memoryview:
    """128 uint16 for each row. The columns are a text, and the same in lower case."""

def parquet_unpack(
    runs: _Bytes, width: int, used: int, count: int, table: _Bytes, size: int, /
) -> tuple[memoryview, int, int]:
    """The table's entries, of `size` bytes each, for `count` numbers in the hybrid encoding.

    The first `used` numbers are passed over. It also returns the bytes of the runs that it has
    finished, and how many numbers it has used of the next one.
    """
