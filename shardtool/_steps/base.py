"""What a step is."""

from abc import ABC, abstractmethod

from shardtool._options.spec import Spec
from shardtool._rows.materialise import Workers
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection


class Step(ABC):
    """Takes Rows and gives Rows. Creating it checks its options against the columns."""

    memory = 0  # bytes that it holds in each process, beside the batches that pass through it

    def __init__(self, spec: Spec, before: Selection) -> None:
        self.after = self.columns(spec, before)

    @staticmethod
    @abstractmethod
    def is_asked(spec: Spec) -> bool: ...

    @abstractmethod
    def columns(self, spec: Spec, before: Selection) -> Selection:
        """Those of its output. Raises UsageError."""

    def apply(self, rows: Rows, workers: Workers) -> Rows:
        """This is all for a step that changes only names and types.

        One that computes values returns `mapped(...)`, and one that changes the number of rows
        returns `materialise(...)`.
        """
        return Rows(rows.parts, self.after)
