"""Rows whose values are files. Their list lies in scratch."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.joining import join
from shardtool._core.classes import mutable
from shardtool._core.errors import BadValue, DataError
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._core.words import MB
from shardtool._rows.piece import Piece
from shardtool._rows.references import PREFIX, REFERENCE, contents, store_of
from shardtool._rows.staged import Staged, serialize, stage
from shardtool._sources.discovery.listing import Column, Listing
from shardtool._sources.media.values import decoded

PATH, LABEL = "path", "label"
_SPAN_ROWS = 2048


class Labels:
    of_folder: np.ndarray  # -1 for none


@mutable
class Files(Piece):
    listed: Staged  # Each row's path and folder, and a column of references for each of files.
    root: Place
    types: dict[str, pa.DataType]  # These are the columns that hold files.
    labels: Labels
    postponed: frozenset[str]  # These are null, and their columns of references stand in.
    encoding: str | None  # The text files have this encoding.

    @classmethod
    def of(
        cls,
        listing: Listing,
        columns: Mapping[str, Column],
        picks: np.ndarray,
        schema: pa.Schema,
        labels: Labels,
        encoding: str | None,
        context: Context,
    ) -> "Files":
        (rows,) = listing.files.select([PATH, "folder"]).to_batches()

        def span(picks: np.ndarray) -> pa.RecordBatch:
            batch = rows.take(picks)
            for name, column in columns.items():
                references = _references(column.files.take(picks), listing.root)
                batch = batch.append_column(PREFIX + name, references)
            return batch

        spans = (span(picks[at : at + _SPAN_ROWS]) for at in range(0, len(picks), _SPAN_ROWS))
        listed = stage(map(serialize, spans), context)
        postponed = frozenset(name for name in columns if PREFIX + name in schema.names)
        sizes = np.zeros(len(picks), np.int64)
        for name in columns.keys() - postponed:
            sizes += arrays.numbers(columns[name].files["size"])[picks]
        return cls(
            listed,
            listing.root,
            {name: schema.field(name).type for name in columns},
            labels,
            postponed,
            encoding,
            rows=listed.rows,
            size=listed.size + int(sizes.sum()),
            heaviest_row=int(sizes.max(initial=0)),
        )

    def seek_points(self) -> Sequence[int]:
        return range(0, self.rows, max(1, self.rows * MB // 4 // self.size))

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        names = [name for name in wanted.names if name in self.types and name not in self.postponed]
        for files in self.listed.batches(start, stop):
            if not names:
                yield self._batch(files, {}, wanted)
                continue
            references = [files[PREFIX + name] for name in names]
            try:
                for found in contents(references, [store_of(self.root)], context):
                    count = len(found[0])
                    yield self._batch(files[:count], dict(zip(names, found, strict=True)), wanted)
                    files = files[count:]
            except BadValue as bad:
                raise DataError(bad.problem) from None

    def _batch(
        self, files: pa.RecordBatch, found: Mapping[str, pa.Array], wanted: pa.Schema
    ) -> pa.RecordBatch:
        def column(name: str) -> pa.Array:
            if name in found:
                try:
                    return decoded(found[name], self.types[name], self.encoding)
                except BadValue as bad:
                    path = files[PREFIX + name][bad.row]["path"].as_py()
                    raise DataError(f"{self.root.backend.show(path)} {bad.problem}") from None
            if name in self.postponed:
                return pa.nulls(len(files), pa.binary())
            if name == LABEL:
                labels = self.labels.of_folder[arrays.numbers(files["folder"])]
                return pa.array(labels, mask=labels < 0)
            return files[name if name.startswith(PREFIX) else PATH]  # The path is its source too.

        return pa.record_batch(list(map(column, wanted.names)), wanted.names)


def _references(files: pa.RecordBatch, root: Place) -> pa.Array:
    inner = arrays.as_binary(files[PATH].fill_null(""))
    parts = [
        pa.array(np.zeros(len(files), np.int32)),
        join([posixpath.join(root.path, "").encode(), inner]).view(pa.string()),
        files["size"],
        files["stamp"],
    ]
    return pa.StructArray.from_arrays(parts, fields=list(REFERENCE), mask=files[PATH].is_null())
