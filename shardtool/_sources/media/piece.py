"""Rows whose bytes are files. Their list lies in scratch."""

import posixpath
from collections.abc import Iterator, Sequence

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
from shardtool._sources.discovery.listing import Listing

PATH, LABEL = "path", "label"
_SPAN_ROWS = 2048


class Labels:
    of_folder: np.ndarray  # -1 for none


@mutable
class Files(Piece):
    listed: Staged
    root: Place
    kind: str
    labels: Labels
    is_postponed: bool  # so the column of bytes is null, and a column of references stands in

    @classmethod
    def of(
        cls,
        listing: Listing,
        picks: np.ndarray,
        labels: Labels,
        is_postponed: bool,
        context: Context,
    ) -> "Files":
        (files,) = listing.files.to_batches()
        spans = (files.take(picks[at : at + _SPAN_ROWS]) for at in range(0, len(picks), _SPAN_ROWS))
        listed = stage(map(serialize, spans), context)
        piece = cls(
            listed,
            listing.root,
            listing.kind,
            labels,
            is_postponed,
            rows=listed.rows,
            size=2 * listed.size,
        )
        if not is_postponed:
            sizes = arrays.numbers(files["size"])[picks]
            piece.size, piece.heaviest_row = (
                listed.size + int(sizes.sum()),
                int(sizes.max(initial=0)),
            )
        return piece

    def seek_points(self) -> Sequence[int]:
        return range(0, self.rows, max(1, self.rows * MB // 4 // self.size))

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        for files in self.listed.batches(start, stop):
            if self.is_postponed or self.kind not in wanted.names:
                yield self._batch(files, pa.nulls(len(files), pa.binary()), wanted)
                continue
            try:
                for (data,) in contents([self._references(files)], [store_of(self.root)], context):
                    yield self._batch(files[: len(data)], data, wanted)
                    files = files[len(data) :]
            except BadValue as bad:
                raise DataError(bad.problem) from None

    def _references(self, files: pa.RecordBatch) -> pa.Array:
        paths = join([posixpath.join(self.root.path, "").encode(), arrays.as_binary(files[PATH])])
        parts = [
            pa.array(np.zeros(len(files), np.int32)),
            paths.view(pa.string()),
            files["size"],
            files["stamp"],
        ]
        return pa.StructArray.from_arrays(parts, fields=list(REFERENCE))

    def _batch(self, files: pa.RecordBatch, data: pa.Array, wanted: pa.Schema) -> pa.RecordBatch:
        def column(name: str) -> pa.Array:
            if name == LABEL:
                labels = self.labels.of_folder[arrays.numbers(files["folder"])]
                return pa.array(labels, mask=labels < 0)
            if name == PREFIX + self.kind:
                return self._references(files)
            return data if name == self.kind else files[PATH]  # which is its source too

        return pa.record_batch(list(map(column, wanted.names)), wanted.names)
