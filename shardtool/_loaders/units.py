"""The *units* that a shuffle moves: runs of rows that can be read without waste.

They depend on the data alone, and never on the memory or the cores, so that the order does not.
"""

from functools import cached_property
from typing import Protocol

import numpy as np

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import CHUNK_BYTES, Scale, blocks
from shardtool._core.arrow.sizes import width_and_leaves
from shardtool._core.classes import mutable
from shardtool._core.errors import reading
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._loaders.spans import cut, spans_of
from shardtool._rows.rows import Part, Rows


class Units(Protocol):
    @property
    def file_edges(self) -> np.ndarray:
        """Rows at which units start, and that are known without opening any file."""

    def within(self, ranges: np.ndarray) -> np.ndarray:
        """The units of these spans, as spans whose fact is the bytes in a row."""


@mutable
class InPlace:
    """Blocks and row groups."""

    rows: Rows
    threads: int

    @cached_property
    def file_edges(self) -> np.ndarray:
        return np.array(self.rows.edges)

    def within(self, ranges: np.ndarray) -> np.ndarray:
        def units(span: list[int]) -> list[np.ndarray]:
            own = self.rows.between(span[0], span[1])
            return list(map(self._of_part, own.parts, span[0] + np.array(own.edges)))

        found = ordered_map(units, ranges.tolist(), self.threads)
        return np.concatenate([ranges[:0], *(each for own in found for each in own)])

    def _of_part(self, part: Part, first: int) -> np.ndarray:
        piece, wanted = part.piece, self.rows.selection.wanted
        with reading(part.origin.name, part.origin.kind):
            edges = np.array([*piece.seek_points(), piece.rows]) + first - part.start
            sizes = np.ceil(piece.row_bytes_by_seek_point(wanted))
        return cut(spans_of(edges, sizes.clip(width_and_leaves(wanted)[0])), part.start, part.stop)


@mutable
class Measured:
    """For rows in scratch, which lie in batches that the budget chose. This takes a pass."""

    rows: Rows
    context: Context
    embedded: list[str]  # The pass does not read these columns.
    embedded_bytes: int  # They add so much to a row.

    @cached_property
    def _units(self) -> np.ndarray:
        rows = self.rows.only([n for n in self.rows.schema.names if n not in self.embedded])
        scale = Scale(rows.selection.plain, extra=self.embedded_bytes)
        found = [(b.rows, b.weight) for b in blocks(rows.read(self.context), scale, CHUNK_BYTES)]
        counts, weights = np.array(found, np.int64).reshape(-1, 2).T
        return spans_of(arrays.edges_of(counts), -(-weights // counts))

    @property
    def file_edges(self) -> np.ndarray:
        return np.append(self._units[:, 0], len(self.rows))

    def within(self, ranges: np.ndarray) -> np.ndarray:
        def units(start: int, stop: int) -> np.ndarray:
            first, last = self._units[:, 1].searchsorted([start + 1, stop])
            skipped = int(self._units[first, 0])
            return cut(self._units[first : last + 1], start - skipped, stop - skipped)

        return np.concatenate([ranges[:0], *(units(a, b) for a, b, _ in ranges.tolist())])
