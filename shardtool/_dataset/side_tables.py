"""Files beside the shards: vocabularies, tokenizers, and what the next append will need."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.blocks import CHUNK_BYTES, Scale, blocks
from shardtool._core.errors import DataError
from shardtool._core.storage import Place
from shardtool._dataset.digests import Digesting, digest_of
from shardtool._dataset.manifest import Manifest, SideFile

VOCABULARY, KEYS, STATS, TOKENIZER = "vocabulary", "keys", "stats", "tokenizer"


def write_table(
    place: Place, kind: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> str:
    """Returns its name in the dataset: hidden, and with no ending that a reader of shards takes."""
    with (
        place.create(durable=False) as sink,
        pa.ipc.new_file(file := Digesting(sink.write), schema) as writer,
    ):
        for block in blocks(batches, Scale(schema), CHUNK_BYTES):
            # A fresh copy, as a slice would bring bytes of its neighbours along as padding.
            writer.write_batch(block.batch.take(np.arange(block.rows)))
    return f".{kind}-{file.finish()[:16]}.ipc"


def tables_in(manifest: Manifest, kind: str) -> list[SideFile]:
    return [each for each in manifest.side_files if each.path.startswith(f".{kind}-")]


def read_table(folder: Place, side: SideFile, what: str) -> Iterator[pa.RecordBatch]:
    place = folder / side.path
    found = place.stat()
    if not found or found.size != side.bytes or digest_of(place, side.bytes) != side.sha256:
        raise DataError(f"{place}, {what}, is missing or damaged.")
    with place.open(side.bytes) as file:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))


def read_vocabulary(folder: Place, manifest: Manifest, column: str) -> Iterator[pa.RecordBatch]:
    side = manifest.side_file(manifest.vocabularies[column])
    return read_table(folder, side, f"the vocabulary of {column!r}")


def tokenizer_name(definition: bytes) -> str:
    return f".{TOKENIZER}-{hashlib.sha256(definition).hexdigest()[:16]}.json"


def read_tokenizer(folder: Place, manifest: Manifest, column: str) -> bytes | None:
    """The tokenizer.json that made a column's tokens, if the dataset has it."""
    if not (name := manifest.learnt_for_columns.get(column, {}).get(TOKENIZER)):
        return None
    if (definition := (folder / name).read()) is None or tokenizer_name(definition) != name:
        raise DataError(f"{folder / name}, the tokenizer of {column!r}, is missing or damaged.")
    return definition
