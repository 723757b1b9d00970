"""Reading a Parquet file's footer."""

import base64
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardtool._core.arrow.schema import is_nested, is_tensor, rebuild, walk
from shardtool._core.storage import Place, Stat
from shardtool._formats.parquet import thrift
from shardtool._formats.parquet.footer import MAGIC
from shardtool._formats.varints import with_length
from shardtool._sources.parquet.chunks import Groups

if TYPE_CHECKING:
    from shardtool._core.storage.downloads import Cache

_FIRST_READ = 1 << 16
TIME, VARIANT = 7, 16  # parquet.thrift numbers these logical types so.


class Footer(NamedTuple):
    metadata: pq.FileMetaData
    plain_metadata: pq.FileMetaData  # Rows are read with this one.
    groups: Groups
    annotations: list[tuple[int, int]]  # Each TIME or VARIANT, after its first physical column.


@lru_cache(maxsize=2)
def read_footer(place: Place, stat: Stat, cache: "Cache | None") -> Footer:
    with place.open(stat.size) if place.is_local else place.download(stat, cache) as raw:
        ending = read_range(raw, max(0, stat.size - _FIRST_READ), stat.size)
        start = stat.size - 8 - int.from_bytes(ending[-8:-4], "little")
        if ending.endswith(MAGIC) and 0 <= start < stat.size - len(ending):
            ending = read_range(raw, start, stat.size - len(ending)) + ending
        # pyarrow goes first, as it says what is wrong with a short or foreign file.
        metadata = pq.read_metadata(pa.BufferReader(ending))
        footer = ending[start - stat.size : -8]
        groups = Groups(metadata, footer)
        groups.check_alone(start, partial(read_range, raw))
    return Footer(metadata, _without_dictionaries(metadata, footer), groups, _annotations(footer))


def _annotations(footer: bytes) -> list[tuple[int, int]]:
    """pyarrow shows no group's logical type, and makes one up for a column that states none."""
    reader, found, leaf = thrift.Reader(footer), [], 0
    for number, kind in reader.fields():
        if number != 2:
            reader.skip(kind)
            continue
        # By parquet.thrift, an element of the schema has 5 children and 10 a logical type.
        for element in [reader.struct() for _ in range(reader.list_length())][1:]:
            found += [(leaf, each) for each in (TIME, VARIANT) if each in element.get(10, ())]
            leaf += not element.get(5)
        break
    return found


def read_range(source: Any, start: int, stop: int) -> bytes:
    source.seek(start)
    return source.read(stop - start)


def _without_dictionaries(metadata: pq.FileMetaData, footer: bytes) -> pq.FileMetaData:
    """Where the stored schema asks for one, pyarrow copies a whole dictionary into every batch."""
    old = (metadata.metadata or {}).get(b"ARROW:schema")
    if old is None:
        return metadata
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(old + b"==")))
    if not any(map(_has_dictionary, schema.types)):
        return metadata
    plain = pa.schema(field.with_type(_decoded(field.type)) for field in schema)
    footer = footer.replace(with_length(old), with_length(base64.b64encode(plain.serialize())))
    return pq.read_metadata(pa.BufferReader(footer + len(footer).to_bytes(4, "little") + MAGIC))


def _has_dictionary(kind: pa.DataType) -> bool:
    return any(map(pa.types.is_dictionary, walk(kind)))


def _decoded(kind: pa.DataType) -> pa.DataType:
    if is_nested(kind) and not is_tensor(kind) and _has_dictionary(kind):
        return rebuild(kind, _decoded, keep_not_null=True)
    return kind.value_type if pa.types.is_dictionary(kind) else kind
