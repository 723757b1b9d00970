"""--sample"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from shardtool._core.runtime.context import Context
from shardtool._options.spec import Spec
from shardtool._rows.materialise import computed
from shardtool._rows.order import hashing
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._steps.base import Step
from shardtool._steps.keys import as_points, hashes_of, key_columns
from shardtool._steps.ledger import MASK, Ledger


class Sample(Step):
    has_pass = True

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return spec.preparing.sample is not None

    def columns(self, before: Selection) -> Selection:
        self._key = key_columns(before, self.spec.order.group_by, "--group-by")
        self.says = (
            f"sample {self.spec.preparing.sample:g} of the {'groups' if self._key else 'rows'}"
        )
        return before

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        fraction, seed = self.spec.preparing.sample or 0, self.spec.order.seed
        compute = partial(_is_drawn, fraction, seed, self.first_number("where"))
        mask = computed(rows.only(self._key), compute, MASK, ledger.workers, "Sampling")
        return ledger.kept(rows, mask, "sample")


def _is_drawn(
    fraction: float, seed: int, offset: int, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    points = as_points(hashing.seeded(hashes_of(batch, offset + first), seed))
    yield pa.record_batch([points < fraction], schema=MASK)
