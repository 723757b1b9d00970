"""A vocabulary as a side file: Arrow IPC, with a row for each id."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.blocks import CHUNK_BYTES, Scale, blocks
from shardtool._core.errors import DataError, reading
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._core.storage.backend import Sink
from shardtool._dataset.manifest import Manifest
from shardtool._dataset.receipt import digest_of
from shardtool._rows.rows import Rows


def vocabulary_name(sha256: str) -> str:
    """Hidden, and with no ending that a reader of shards would take for its own."""
    return f".vocabulary-{sha256[:16]}.ipc"


class _Digesting:
    closed = False

    def __init__(self, sink: Sink) -> None:
        self._sink, self.digest = sink, hashlib.sha256()

    def write(self, data: bytes) -> None:
        self.digest.update(data)
        self._sink.write(data)


def write_vocabulary(place: Place, vocabulary: Rows, context: Context) -> str:
    """Returns its checksum."""
    schema = vocabulary.selection.plain
    with (
        place.create(durable=False) as sink,
        pa.ipc.new_file(file := _Digesting(sink), schema) as writer,
    ):
        for block in blocks(vocabulary.read(context), Scale(schema), CHUNK_BYTES):
            # A fresh copy, as a slice would bring bytes of its neighbours along as padding.
            writer.write_batch(block.batch.take(np.arange(block.rows)))
    return file.digest.hexdigest()


def read_vocabulary(folder: Place, manifest: Manifest, column: str) -> Iterator[pa.RecordBatch]:
    with reading(f"The manifest of {folder}", "a list of vocabularies"):
        side = {each.path: each for each in manifest.side_files}[manifest.fitted[column]["file"]]
    place = folder / side.path
    found = place.stat()
    if not found or found.size != side.bytes or digest_of(place, side.bytes) != side.sha256:
        raise DataError(f"{place}, the vocabulary of {column!r}, is missing or damaged.")
    with place.open(side.bytes) as file:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
