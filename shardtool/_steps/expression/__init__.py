"""An expression in DuckDB's SQL that sees one row's columns, and nothing else.

`query.py` defines what an expression means. `kernels.py` is a faster way to the same values for
the common ones, and never starts DuckDB.
"""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow.conform import FAILURES, conform, first_failure
from shardtool._core.arrow.schema import is_tensor, plain_type, with_leaves
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.memory import STEP_COPIES
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief
from shardtool._rows.selection import Selection
from shardtool._steps.expression import checks, engine, kernels, simple, trees
from shardtool._steps.expression.query import query_for

_FIRST_ROWS = 256  # A result whose values differ in size starts with so many rows.
_TOO_DEEP = "it is nested too deeply"


class Expression:
    def __init__(self, text: str, label: str) -> None:
        """Raises UsageError for all that can be told without the columns."""
        self.text, self._label = text.strip().rstrip(";"), label
        if re.search("[\0\ud800-\udfff]", self.text):
            raise self._refusal("it is not text in UTF-8. Check the encoding of your script")
        try:
            self._sql, found = self._parse()
        except RecursionError:
            raise self._refusal(_TOO_DEEP) from None
        self.names = list(dict.fromkeys(found))

    def _parse(self) -> tuple[str, list[str]]:
        """Returns its SQL, and the columns that it reads."""
        parsed = simple.parse(self.text)
        if parsed and kernels.knows_all_of(parsed.term):
            return parsed.sql, parsed.columns
        try:
            tree = trees.without_methods(engine.parse(self.text))
        except ValueError as error:
            raise self._refusal(f"{error}. A column with an odd name needs double quotes") from None
        if fault := checks.fault_in(tree):
            raise self._refusal(fault)
        return self.text, [path[0] for path in trees.columns_in(tree)]

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f"{self._label} {brief(self.text, 120)}: {problem}.")

    @property
    def patterns(self) -> list[str]:
        """For the columns that it may mean, as SQL ignores the case of letters."""

        def either_case(mark: str) -> str:
            if mark.isascii() and mark.isalpha():
                return f"[{mark.lower()}{mark.upper()}]"
            return re.sub("[, ]", "?", glob.escape(mark))

        return ["".join(map(either_case, name)) for name in self.names]

    def bind(self, columns: Selection) -> "Bound":
        """Raises UsageError."""
        meant = self._columns_meant([n for n in columns.schema.names if not names.is_internal(n)])
        fields = [(name, _for_duckdb(columns.schema.field(meant[name]).type)) for name in meant]
        # DuckDB needs a column to count the rows by.
        inputs = pa.schema(fields or [("no column", pa.null())])
        bound = Bound(self.text, self._label, self._sql, inputs, tuple(meant.values()), pa.null())
        try:
            plan = kernels.kernel_for(self._sql, inputs) or query_for(self._sql, inputs)
        except ValueError as error:
            raise self._refusal(str(error)) from None
        except RecursionError:
            raise self._refusal(_TOO_DEEP) from None
        return replace(bound, type=plan.type)

    def _columns_meant(self, known: list[str]) -> dict[str, str]:
        """By its names in lower case. DuckDB would take a missing `user` for a function."""
        meant: dict[str, str] = {}
        for name in self.names:
            alike = [name] if name in known else [n for n in known if n.lower() == name.lower()]
            if not alike and name.lower() in checks.CLOCK_WORDS:
                raise self._refusal(f"{name} {checks.UNSTABLE}")
            if not alike:
                raise names.unknown(name, known, self._label)
            first = meant.setdefault(simple.folded(name), alike[0])
            if alike != [first]:
                raise self._refusal(
                    f"several columns are called {name!r}, but for the case of letters. Rename one"
                )
        return meant


def _for_duckdb(kind: pa.DataType) -> pa.DataType:
    if kind in (pa.uuid(), pa.json_()):
        return kind
    kind = plain_type(kind)
    return with_leaves(
        kind.storage_type if is_tensor(kind) else kind, pa.types.is_float16, pa.float32()
    )


@frozen
class Bound:
    """An expression with its columns. It travels in tasks."""

    text: str
    label: str
    sql: str
    inputs: pa.Schema  # These are the columns as the SQL sees them.
    columns: tuple[str, ...]  # In a batch, the inputs have these names.
    type: pa.DataType

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(self.columns))

    def values(self, batch: pa.RecordBatch, context: Context) -> Iterator[pa.Array]:
        """A few rows at a time, as a result may be far larger than they are. Raises BadValue."""
        pairs = zip(self.columns, self.inputs.types, strict=False)
        given = [conform(batch[name], kind) for name, kind in pairs] or [pa.nulls(len(batch))]
        at, count = 0, len(batch) if pa.types.is_primitive(self.type) else _FIRST_ROWS
        while at < len(batch):
            rows = [column.slice(at, count) for column in given]
            for found in self._by_kernel(rows) or self._by_query(rows, at, context):
                yield found
                at += len(found)
            # Later rows may all get the longest text that the expression spells out.
            count = context.batch_bytes // (found.nbytes // len(found) + len(self.text)) or 1

    def _by_kernel(self, columns: list[pa.Array]) -> list[pa.Array]:
        """Empty if it fails. DuckDB then words the error, or finds it in a branch not taken."""
        if kernel := kernels.kernel_for(self.sql, self.inputs):
            with suppress(pa.ArrowInvalid, RecursionError):
                return [kernel.run(columns)]
        return []

    def _by_query(self, columns: list[pa.Array], at: int, context: Context) -> Iterator[pa.Array]:
        try:
            query = query_for(self.sql, self.inputs)
        except RecursionError:
            raise BadValue(at, "", f"{self.label} overflows in this row or a later one.") from None

        def evaluate(rows: pa.RecordBatch) -> pa.Array:
            return conform(query.evaluate(rows), self.type)

        def check_row(size: int) -> None:
            where = f"In {self.label} {brief(self.text)}, a row"
            context.check_row(size, where, size * STEP_COPIES)

        batch = pa.RecordBatch.from_arrays(columns, schema=self.inputs)
        for rows in query.cut(batch, context.batch_bytes, check_row):
            try:
                found = evaluate(rows)
            except FAILURES as error:
                problem = f"{self.label} failed: {error}. {_advice(str(error))}"
                raise BadValue(at + first_failure(rows, evaluate), "", problem) from None
            yield found
            at += len(rows)


def _advice(problem: str) -> str:
    if "DECIMAL(38,0)" in problem:
        return "A column holds 38 digits at most, so cast it, as with ::varchar."
    return "try(...) gives null for such rows."
