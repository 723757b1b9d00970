"""WebDataset: a row is a sample, a run of tar members that share a key."""

from collections.abc import Iterator
from typing import BinaryIO, ClassVar

import pyarrow as pa

from shardtool._core.arrow.blocks import Block, Scale
from shardtool._core.arrow.meanings import Meanings, media_in
from shardtool._core.arrow.schema import is_nested, is_tensor
from shardtool._core.errors import DataError
from shardtool._core.runtime.context import Context
from shardtool._formats.base import Encoded, ShardWriter, Write
from shardtool._formats.header import Header
from shardtool._formats.stream import GZIP_LEVELS, StreamFormat, StreamWriter
from shardtool._formats.webdataset import keys, tar
from shardtool._formats.webdataset.members import plan_members
from shardtool._formats.webdataset.samples import SampleDecoder, SampleEncoder, first_rows_of
from shardtool._options.output import Encoding


class WebDataset(StreamFormat):
    codecs: ClassVar = {"none": range(0), "gzip": GZIP_LEVELS}
    options: ClassVar = {"key", "members"}
    row_copies = 6

    def __init__(self, schema: pa.Schema, encoding: Encoding, meanings: Meanings) -> None:
        super().__init__(schema, encoding, meanings)
        self._key = keys.key_column(self.plain, encoding.key)
        self._members = plan_members(self.plain, encoding.members, media_in(meanings))
        self._encoder = SampleEncoder(self.plain, self._members)
        self.layout = {"key": self._key, "members": self._members}
        self.scale = Scale(self.plain, self._padding)
        self.block_rows = self.block_bytes // (1280 * (len(self._members) + 1)) + 1

    def _padding(self, column: pa.Field) -> int:
        if is_tensor(column.type) and column.name in self._members:
            return 0
        return 16 if is_nested(column.type) else len(column.name) + 8

    def memory(self, weight: int) -> int:
        return 6 * max(weight, self.block_bytes // 2)

    @staticmethod
    def extension_for(encoding: Encoding) -> str:
        return ".tar.gz" if encoding.compression == "gzip" else ".tar"

    def encode(self, block: Block, first_row: int) -> Encoded:
        batch = block.batch
        if self._key is None:
            names = keys.numbered(self.rows_before + first_row, block.rows)
        else:
            names = keys.from_column(self._key, batch.column(self._key))
        members, first_rows = [], dict[str, int]()
        for suffixes, prefix, contents in self._encoder.encode(batch, 3 * block.weight):
            starts, end = keys.member_names(names, suffixes, self._key)
            members.append(tar.Member(starts, contents, end, prefix))
            first_rows |= first_rows_of(suffixes, contents, first_row)
        encoded = self.packed([tar.pack(members)], block.rows)
        encoded.members = first_rows
        encoded.detail = (encoded.detail, names[0].as_py(), names[-1].as_py())
        return encoded

    def writer(self, write: Write, rows: int) -> ShardWriter:
        return _TarWriter(self, write, rows)

    @staticmethod
    def split(
        stream: BinaryIO, context: Context, trusted: bool = False
    ) -> Iterator[list[tar.Sample]]:
        return tar.read_samples(stream, context, trusted)

    @staticmethod
    def decoder(header: Header) -> SampleDecoder:
        return SampleDecoder(header.layout["members"])

    @staticmethod
    def read_header(raw: BinaryIO, inflated: BinaryIO) -> Header | None:
        return Header.from_comment(tar.global_comment(inflated))


class _TarWriter(StreamWriter):
    def __init__(self, format: WebDataset, write: Write, rows: int) -> None:
        self._format, self._last_key = format, None
        super().__init__(format, write, b"")
        if rows:  # Python's tarfile fails on a global header that no member follows
            self.add(format.packed([tar.global_header(format.header(rows).to_comment())], 0))

    def add(self, encoded: Encoded) -> None:
        if encoded.rows:
            encoded.detail, first_key, last_key = encoded.detail
            if first_key == self._last_key:
                raise DataError(f"--key: {keys.repeated(first_key.decode())}")
            self._last_key = last_key
        super().add(encoded)

    def finish(self) -> str:
        self.add(self._format.packed([tar.END], 0))
        return super().finish()
