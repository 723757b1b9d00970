"""What a step is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shardtool._options.spec import Spec
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.stretch import Stretch
from shardtool._steps.earlier import Earlier
from shardtool._steps.ledger import BAD, Ledger


class Step(ABC):
    """Takes Rows and gives Rows.

    It is made before any input is read, and then refuses what it can. `columns` is called once
    the input's columns are known, and `apply` last.
    """

    # What it says of itself when it is made.
    uses: Sequence[str] = ()  # patterns of columns, which are read even if they are not written
    keys: Sequence[str] = ()  # the same, where a pattern takes in unwritten columns too
    makes: Sequence[str] = ()  # new names, which --columns and --drop may hold
    fingerprint: Sequence[Any] = ()  # of the files that it reads, for the job's identity
    resident = 0  # bytes that its libraries take in each process
    memory = 0  # bytes that it holds in each process, beside the batches that pass through it
    has_pass = False  # it reads the rows when it is applied
    sorts = False
    finds_bad_rows = False  # so it runs even to see whether a dataset is up to date
    is_slow = False  # so --dry-run stops before it

    # Known from `columns` on.
    says = ""  # what it does, for --dry-run; empty if it has nothing to do
    notice = ""  # of a change that no option names
    after: Selection
    used_later: Sequence[str] = ()

    def __init__(self, spec: Spec, storage: Mapping[str, Any] | None, base: Earlier | None) -> None:
        """`base` is the dataset that the rows are appended to."""
        self.spec, self.storage, self.base = spec, storage, base
        self.prepare()

    def first_number(self, *past: str) -> int:
        """Of the first row that reaches it, after those that the base had let past these steps."""
        return self.base.rows_past(BAD, *past) if self.base else 0

    @staticmethod
    @abstractmethod
    def is_asked(spec: Spec) -> bool: ...

    def prepare(self) -> None:  # noqa: B027 - most steps have nothing to do here
        """Raises UsageError."""

    @abstractmethod
    def columns(self, before: Selection) -> Selection:
        """Those of its output. Raises UsageError."""

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        """This is all for a step that changes only names and types.

        One that adds columns returns `mapped(...)` or `beside(...)`, one that leaves rows out
        `ledger.kept(...)`, and one that makes other rows `materialise(...)`.
        """
        return Rows(rows.parts, self.after)

    def apply_to_splits(self, stretches: list[Stretch], ledger: Ledger) -> list[Stretch]:
        """Until the rows are put in order, they are all in one stretch."""
        return [replace(each, rows=self.apply(each.rows, ledger)) for each in stretches]
