"""Runs of a batch's rows, as the kernel takes them.

To slice a batch and export the slice costs time for every column. A wide table is cut into many
short runs, so those of one batch share one export.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from shardtool._core.classes import mutable
from shardtool._kernel import native


@mutable
class Shared:
    batch: pa.RecordBatch

    @cached_property
    def capsules(self) -> tuple[Any, Any]:
        # The C interface gives no buffer's size, so Arrow checks those first.
        self.batch.validate()
        return self.batch.__arrow_c_array__()


class Window(NamedTuple):
    shared: Shared
    start: int
    stop: int

    @classmethod
    def whole(cls, batch: pa.RecordBatch) -> "Window":
        return cls(Shared(batch), 0, len(batch))

    def sliced(self) -> pa.RecordBatch:
        batch, rows = self.shared.batch, self.stop - self.start
        return batch if rows == batch.num_rows else batch.slice(self.start, rows)


def exported(windows: Iterable[Window]) -> tuple[tuple[Any, Any, int, int], ...]:
    return tuple((*shared.capsules, start, stop) for shared, start, stop in windows)


def columns_with_nulls(windows: Iterable[Window]) -> tuple[int, ...]:
    """The positions of those that hold one at any depth."""
    return native.find_nulls(exported(windows))
