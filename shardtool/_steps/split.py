"""--split"""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows.order.keys import SPLIT
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, mapped
from shardtool._steps.base import Step
from shardtool._steps.keys import as_points, hashes_of, key_columns, salted
from shardtool._steps.ledger import Ledger

BEFORE_THE_SPLIT = ("where", "sample", "dedupe")  # the steps that drop rows


class Split(Step):
    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.order.splits) and not spec.order.stratify

    def prepare(self) -> None:
        self.keys = self.spec.order.split_key

    def columns(self, before: Selection) -> Selection:
        order = self.spec.order
        group_by = key_columns(before, order.group_by, "--group-by")
        self._key = key_columns(before, order.split_key, "--split-key") or group_by
        if group_by and not set(self._key) <= set(group_by):
            raise UsageError(
                "--split-key must name columns of --group-by, or a group could straddle splits."
            )
        self.says = f"split by a hash of {listed(self._key) or 'the row number'}"
        return before.changed([SPLIT])

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        order = self.spec.order
        ledger.splits = dict(order.splits)
        offset = self.first_number(*BEFORE_THE_SPLIT)
        compute = partial(_splits, list(ledger.splits.values()), order.split_salt, offset)
        return mapped(rows, Change(self._key, [SPLIT.name], compute), self.after)


def splits_at(points: np.ndarray, fractions: list[float]) -> np.ndarray:
    edges = np.array(list(accumulate(fractions)))
    return np.searchsorted(edges / edges[-1], points, "right").astype(np.uint16)


def _splits(
    fractions: list[float],
    salt: str,
    offset: int,
    batch: pa.RecordBatch,
    first: int,
    context: Context,
) -> Iterator[pa.RecordBatch]:
    """No seed here, or a new shuffle would move test rows into train."""
    points = as_points(salted(hashes_of(batch, offset + first), salt))
    yield pa.record_batch([splits_at(points, fractions)], [SPLIT.name])
