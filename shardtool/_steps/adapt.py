"""--for: give columns the types that the reader can load."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardtool._core.arrow import jsontext
from shardtool._core.arrow.conform import FAILURES, conform, first_failure
from shardtool._core.arrow.ragged import untensored
from shardtool._core.arrow.schema import is_nested, plain_type
from shardtool._core.arrow.typetext import format_type
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.names import match_any
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, mapped
from shardtool._steps.base import Step
from shardtool._steps.ledger import Ledger
from shardtool._targets import target_named
from shardtool._targets.base import AS_JSON, described


class Adapt(Step):
    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return spec.encoding.reader is not None

    def columns(self, before: Selection) -> Selection:
        encoding, output = self.spec.encoding, before.output
        target, flag = target_named(encoding.reader or ""), f"--for {encoding.reader}"
        if twins := target.twins(output.names):
            raise UsageError(
                f"{flag} cannot tell {listed(twins)} from other columns. Use --rename."
            )
        self._types = target.changes(output, encoding)
        chosen = [
            pattern for pattern, _ in self.spec.columns.cast + self.spec.preparing.standardize
        ]
        for name in sorted(match_any(chosen, list(self._types))):
            if not is_nested(kind := output.field(name).type):
                raise UsageError(
                    f"{flag} cannot load {format_type(kind)}, which is asked for {name!r}."
                )
        if not self._types:
            return before
        self.says = f"store {described(self._types)}"
        self.notice = f"{flag} stores {described(self._types)}."
        after = before.changed(
            [pa.field(n, kind or pa.string()) for n, kind in self._types.items()]
        )
        return replace(after, meanings=tuple(before.output_meanings.items()))

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        names, compute = list(self._types), partial(_adapted, self._types)
        return mapped(rows, Change(names, names, compute), self.after)


def _adapted(
    types: dict[str, pa.DataType | None], batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch([_column(batch[name], name, types[name]) for name in types], list(types))


def _column(column: pa.Array, name: str, kind: pa.DataType | None) -> pa.Array:
    if kind is AS_JSON:
        return jsontext.to_json(column).view(pa.string())

    def convert(values: pa.Array) -> pa.Array:
        return conform(untensored(values, kind), plain_type(kind))

    try:
        return convert(column)
    except FAILURES:
        problem = f"--for needs it as {format_type(kind)}, which would change its value"
        hint = "To accept that, round it with --derive."
        raise BadValue(first_failure(column, convert), name, problem, hint) from None
