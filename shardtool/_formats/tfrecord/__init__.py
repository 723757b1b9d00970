"""TFRecord: a row is a `tf.train.Example`."""

from collections.abc import Iterator
from typing import BinaryIO, ClassVar

import pyarrow as pa

from shardtool._core.arrow.blocks import Block, Scale
from shardtool._core.arrow.meanings import Meanings
from shardtool._core.arrow.schema import is_bytes, is_nested, walk
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._formats.base import Encoded, ShardWriter, Write
from shardtool._formats.header import Header
from shardtool._formats.stream import GZIP_LEVELS, StreamFormat, StreamWriter, gzip_comment
from shardtool._formats.tfrecord import framing
from shardtool._formats.tfrecord.decode import ExampleDecoder
from shardtool._formats.tfrecord.encode import ExampleEncoder
from shardtool._formats.tfrecord.features import feature_kinds
from shardtool._options.output import Encoding


class TFRecord(StreamFormat):
    codecs: ClassVar = {"gzip": GZIP_LEVELS, "none": range(0)}
    options: ClassVar = {"lossless"}
    row_copies = 4
    takes_slices = True

    def __init__(self, schema: pa.Schema, encoding: Encoding, meanings: Meanings) -> None:
        super().__init__(schema, encoding, meanings)
        lossless = encoding.lossless
        self.layout = {"lossless": lossless, "features": feature_kinds(self.plain, lossless)}
        self.scale = Scale(self.plain, _padding)
        self._encoder = ExampleEncoder(self.plain, lossless)
        self.always_shrinks = not any(map(is_bytes, walk(pa.struct(self.plain))))
        narrowed = [column.name for column in self.plain if pa.float64() in walk(column.type)]
        if narrowed and not lossless:
            self.notices.append(
                f"TFRecord holds floats in 32 bits, so float64 is rounded in {listed(narrowed, 20)}"
                ". Use --lossless to keep every bit."
            )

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
        return ExampleDecoder(header.layout["lossless"])

    @staticmethod
    def read_header(raw: BinaryIO, inflated: BinaryIO) -> Header | None:
        return Header.from_comment(gzip_comment(raw))


def _padding(column: pa.Field) -> int:
    if not is_nested(column.type):
        return len(column.name) + 10
    leaves = [kind for kind in walk(column.type) if not is_nested(kind)]
    is_copied = all(kind == pa.float32() or kind == pa.bool_() for kind in leaves)
    return 0 if is_copied else 8
