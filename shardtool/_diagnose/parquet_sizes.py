"""How large a Parquet file's row groups and columns are once decoded."""

from collections import Counter
from typing import Any

import pyarrow as pa

from shardtool._core.arrow import compute as pc
from shardtool._core.words import MB
from shardtool._sources.files import InputFile
from shardtool._sources.parquet import pages
from shardtool._sources.parquet.chunks import CODECS, DELTA_ENCODINGS, DICTIONARY_ENCODINGS, Chunk
from shardtool._sources.parquet.reader import Reader

_SAMPLES = 64  # So many column chunks of a file are read, and the others are taken to be like them.
_SAMPLE_ROWS = 20_000
_WHOLE_CHUNK = MB // 4  # A chunk that is stored in fewer bytes is read to its end.
_LARGEST_PAGE = 8 * MB


def describe_parquet(file: InputFile) -> dict[str, Any]:
    with Reader(file) as reader:
        metadata, texts = reader.metadata, _TextSizes(reader)
        groups, codecs = [], set()
        decoded: Counter[str] = Counter()
        stored: Counter[str] = Counter()
        for group, rows in enumerate(reader.groups.rows):
            before = stored.total(), decoded.total()
            for name, leaves in reader.leaves.items():
                for leaf in leaves:
                    chunk = reader.groups.chunk(group, leaf)
                    width = pages.value_width(reader.physical[leaf])
                    codecs.add(CODECS.get(chunk.codec, "unknown"))
                    stored[name] += chunk.stored
                    size = texts.size(group, leaf, chunk) if width is None else 0
                    decoded[name] += size + chunk.values * _arrow_width(reader, name, width)
            sizes = stored.total() - before[0], decoded.total() - before[1]
            groups.append({"rows": rows, "bytes": sizes[0], "decoded_bytes": sizes[1]})
    return {
        "codec": ", ".join(sorted(codecs)) or None,
        "created_by": metadata.created_by,
        "decoded_bytes": decoded.total(),
        "decoded_estimated": texts.is_estimate,
        "row_groups": groups,
        "columns": [
            {"name": n, "bytes": stored[n], "decoded_bytes": size}
            for n, size in decoded.most_common()
        ],
    }


def _arrow_width(reader: Reader, name: str, stored_width: int | None) -> int:
    """Parquet stores a small integer in four bytes; a string's offset takes four."""
    kind = reader.schema.field(name).type
    while hasattr(kind, "value_type") and not pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind.bit_width // 8 if pa.types.is_integer(kind) else stored_width or 4


class _TextSizes:
    """The bytes of strings and blobs, which a dictionary can hide by a factor of millions."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self.is_estimate = reader, False
        leaves = sum(pages.value_width(column) is None for column in reader.physical)
        self._every = leaves * len(reader.groups.rows) // _SAMPLES + 1
        self._means: dict[int, float] = {}

    def size(self, group: int, leaf: int, chunk: Chunk) -> int:
        if chunk.text_size >= 0:
            return chunk.text_size
        self.is_estimate = True
        plain = max(0, chunk.size - 4 * chunk.values)
        if not chunk.values or not chunk.uses(*DICTIONARY_ENCODINGS, *DELTA_ENCODINGS):
            return plain
        if group % self._every == 0 or leaf not in self._means:
            self._means[leaf] = self._mean_length(group, leaf, chunk)
        return max(plain, int(self._means[leaf] * chunk.values))

    def _mean_length(self, group: int, leaf: int, chunk: Chunk) -> float:
        if next(pages.pages(self._reader.read_range, chunk)).size > _LARGEST_PAGE:
            return 0  # Long values are stored about as large as they are.
        is_delta = chunk.uses(*DELTA_ENCODINGS)
        file = self._reader.parquet(read_dictionary=None if is_delta else [leaf])
        total = count = 0
        for batch in file.reader.iter_batches(
            1000 if is_delta else _SAMPLE_ROWS, [group], [leaf], use_threads=False
        ):
            values = pages.innermost(batch.column(0))
            if pa.types.is_dictionary(values.type):
                lengths = pc.binary_length(values.dictionary).take(values.indices)
            else:
                lengths = (
                    pc.binary_length(values)
                    if is_delta and not pa.types.is_decimal(values.type)
                    else pa.array([16])
                )
            total, count = total + (pc.sum(lengths).as_py() or 0), count + len(lengths)
            if chunk.stored > _WHOLE_CHUNK or is_delta or count > 200 * _SAMPLE_ROWS:
                break
        return total / max(1, count)
