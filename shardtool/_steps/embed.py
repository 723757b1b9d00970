"""The second half of --embed: read the files. This comes late, as it makes rows heavy."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardtool._core.arrow.meanings import ANY_FILE, Meaning
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows import references
from shardtool._rows.references import PREFIX, REFERENCE
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, mapped
from shardtool._steps.base import Step
from shardtool._steps.ledger import Ledger


class Embed(Step):
    @staticmethod
    def is_asked(spec: Spec) -> bool:
        """A folder of media also puts its bytes off, if its rows are to move."""
        return bool(spec.reading.embed) or spec.order.moves_rows

    def prepare(self) -> None:
        self.uses = self.spec.reading.embed

    def columns(self, before: Selection) -> Selection:
        files = [field for field in before.schema if field.name.startswith(PREFIX)]
        self._files = [field.name for field in files]
        self.names = [name.removeprefix(PREFIX) for name in self._files]
        if not files:
            return before
        self.says = f"read the files of {listed(self.names)}"
        new = [pa.field(name, _as_bytes(f.type)) for name, f in zip(self.names, files, strict=True)]
        after = before.changed(new, before.hidden, gone=self._files)
        meanings = dict.fromkeys(self.names, Meaning(ANY_FILE)) | dict(after.meanings)
        return replace(after, meanings=tuple(meanings.items()))

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        found = ledger.embedded
        compute = partial(_contents, self.names, found.stores)
        return mapped(
            rows,
            Change(self._files, self.names, compute, found.usual_bytes, found.most_bytes),
            self.after,
        )


def _as_bytes(kind: pa.DataType) -> pa.DataType:
    return pa.binary() if kind == REFERENCE else pa.list_(_as_bytes(kind.value_type))


def _contents(
    columns: list[str], stores: list[Place], batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    return (
        pa.record_batch(each, columns)
        for each in references.contents(batch.columns, stores, context)
    )
