"""Hugging Face's media are structs. Records and tars get the bytes alone, which readers decode."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from shardtool._core.arrow.meanings import WRAPPED_FILE
from shardtool._core.names import distinct
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, mapped
from shardtool._steps.base import Step
from shardtool._steps.ledger import Ledger


class Unwrap(Step):
    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return spec.encoding.format == "webdataset" or spec.encoding.reader == "tfds"

    def columns(self, before: Selection) -> Selection:
        self._media = [
            n for n in before.output_meanings if before.plain.field(n).type == WRAPPED_FILE
        ]
        if not self._media:
            return before
        taken = before.schema.names
        self._paths = distinct([*taken, *(f"{name}_path" for name in self._media)])[len(taken) :]
        self.says = f"take the files out of {listed(self._media)}"
        self.notice = (
            f"{listed(self._media)} now hold the files' bytes alone, and {listed(self._paths)} "
            "their paths."
        )
        fields = [pa.field(name, pa.binary()) for name in self._media]
        return before.changed(fields + [pa.field(name, pa.string()) for name in self._paths])

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        made = self._media + self._paths
        return mapped(rows, Change(self._media, made, partial(_unwrapped, made)), self.after)


def _unwrapped(
    names: list[str], batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    files, paths = zip(*(column.flatten() for column in batch.columns), strict=True)
    yield pa.record_batch([*files, *paths], names)
