"""--keep-splits and --split-input"""

from dataclasses import replace

import pyarrow as pa

from shardtool._options.spec import Spec
from shardtool._rows.order.keys import SPLIT
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._steps.base import Step
from shardtool._steps.ledger import Ledger


class SplitByFile(Step):
    """The readers have told each part's split, and the ledger starts with the names."""

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return spec.order.splits_by_file

    def columns(self, before: Selection) -> Selection:
        self.says = "split as the inputs are"
        return replace(
            before,
            schema=before.schema.append(SPLIT),
            sources=(*before.sources, SPLIT.name),
            unwritten=before.unwritten | {SPLIT.name},
        )

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        indices = {name: pa.scalar(at, SPLIT.type) for at, name in enumerate(ledger.splits)}
        parts = []
        for part in rows.parts:
            origin, split = part.origin, str(part.origin.split)
            ledger.splits[split] += len(part) / len(rows)
            constants = (*origin.constants, (SPLIT.name, indices[split]))
            parts.append(replace(part, origin=replace(origin, constants=constants)))
        return Rows(parts, self.after)
