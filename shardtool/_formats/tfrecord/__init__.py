"""TFRecord: a row is a `tf.train.Example`."""

from collections.abc import Iterator
from typing import BinaryIO, ClassVar

import pyarrow as pa

from shardtool._core.arrow.blocks import Block, Scale
from shardtool._core.arrow.meanings import Meanings
from shardtool._core.arrow.schema import is_bytes, is_nested, walk
from shardtool._core.runtime.context import Context
from shardtool._formats.base import Encoded, ShardWriter, Write
from shardtool._formats.header import Header
from shardtool._formats.stream import GZIP_LEVELS, StreamFormat, StreamWriter, gzip_comment
from shardtool._formats.tfrecord import framing
from shardtool._formats.tfrecord.decode import ExampleDecoder
from shardtool._formats.tfrecord.doubles import Doubles
from shardtool._formats.tfrecord.encode import ExampleEncoder
from shardtool._formats.tfrecord.features import doubles_for, feature_kinds
from shardtool._options.output import Encoding


class TFRecord(StreamFormat):
    codecs: ClassVar = {"gzip": GZIP_LEVELS, "none": range(0)}
    options: ClassVar = {"lossless"}
    row_copies = 4
    takes_slices = True

    def __init__(self, schema: pa.Schema, encoding: Encoding, meanings: Meanings) -> None:
        super().__init__(schema, encoding, meanings)
        doubles = doubles_for(self.plain, encoding)
        features = feature_kinds(self.plain, doubles.are_bytes)
        self.layout = doubles.to_layout() | {"features": features}
        self.scale = Scale(self.plain, _padding)
        self._encoder = ExampleEncoder(self.plain, doubles)
        self.always_shrinks = not any(map(is_bytes, walk(pa.struct(self.plain))))

    @staticmethod
    def extension_for(encoding: Encoding) -> str:
        return ".tfrecord.gz" if encoding.compression == "gzip" else ".tfrecord"

    def encode(self, block: Block, first_row: int) -> Encoded:
        records, notices = self._encoder.encode(block.windows, 2 * block.weight)
        encoded = self.packed([records], block.rows)
        encoded.notices = notices
        return encoded

    def writer(self, write: Write, rows: int) -> ShardWriter:
        return StreamWriter(self, write, self.header(rows).to_comment())

    @staticmethod
    def split(stream: BinaryIO, context: Context, trusted: bool = False) -> Iterator[pa.Array]:
        return framing.read_records(stream, context, -1 if trusted else context.batch_bytes)

    @staticmethod
    def decoder(header: Header) -> ExampleDecoder:
        return ExampleDecoder(Doubles.of(header.layout))

    @staticmethod
    def read_header(raw: BinaryIO, inflated: BinaryIO) -> Header | None:
        return Header.from_comment(gzip_comment(raw))


def _padding(column: pa.Field) -> int:
    if pa.types.is_float64(column.type):  # Its rest is a second feature.
        return 2 * len(column.name) + 26
    if not is_nested(column.type):
        return len(column.name) + 10
    leaves = [kind for kind in walk(column.type) if not is_nested(kind)]
    is_copied = all(kind == pa.float32() or kind == pa.bool_() for kind in leaves)
    return 0 if is_copied else 8
