"""--categorify"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import Cutter, Scale
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.schema import is_listlike, is_nested, item_type
from shardtool._core.arrow.typetext import format_type
from shardtool._core.arrow.unify import unify
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._dataset.side_tables import VOCABULARY, read_vocabulary
from shardtool._options.spec import Spec
from shardtool._rows.materialise import Workers, as_rows, computed, materialise
from shardtool._rows.order import hashing
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.views import Change, beside, mapped
from shardtool._steps.base import Step
from shardtool._steps.fitting import Learnt, check_fit_on, reuses_all, rows_to_learn_from
from shardtool._steps.ledger import Ledger
from shardtool._steps.vocabulary import ID, VALUE, learn, look_up


class Categorify(Step):
    has_pass = sorts = True

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.preparing.categorify) or reuses_all(spec)

    def prepare(self) -> None:
        check_fit_on(self.spec, list(dict(self.spec.order.splits)))
        self._earlier, self.uses = (
            Learnt.of(self),
            self.spec.preparing.categorify,
        )
        if self._earlier:  # a file's name holds its checksum
            self.fingerprint = [learnt := self._earlier.with_key("file")]
            self.uses = self.uses or list(learnt)

    def columns(self, before: Selection) -> Selection:
        self._columns = before.only(before.pick(self.uses, "--categorify")).plain
        if not len(self._columns):
            return before
        if wrong := [field.name for field in self._columns if is_nested(_item(field.type))]:
            raise UsageError(
                f"--categorify takes single values or lists of them, and not {listed(wrong)}."
            )
        if self._earlier:
            self._earlier.check_has(self._columns.names, "file", "--categorify")
        self.says = f"categorify {listed(self._columns.names)}"
        new = [
            f.with_type(pa.list_(ID.type) if is_listlike(f.type) else ID.type)
            for f in self._columns
        ]
        return before.changed(new, before.hidden)

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        workers, result = ledger.workers, rows
        known = rows if self._earlier else rows_to_learn_from(rows, self.spec, ledger)
        for field in self._columns:
            kind = _comparable(_item(field.type))
            if self._earlier:
                vocabulary = self._reused(field.name, self._earlier, workers.context)
                kind = _common(field, kind, vocabulary.schema.field(VALUE).type)
            else:
                vocabulary = learn(_values(known, field.name, kind, workers), workers)
            _record(field.name, vocabulary, ledger)
            values = _values(rows, field.name, kind, workers)
            ids = look_up(values, _values(vocabulary, VALUE, kind, workers), workers)
            new = pa.schema([self.after.schema.field(field.name)])
            if is_listlike(field.type):
                ids = materialise([(rows.only([field.name]), ids)], _as_lists, new, workers)
            ids = Rows(ids.parts, Selection(new, ids.selection.sources))
            result = beside(result, ids, result.selection.changed(list(new), self.after.hidden))
        return result

    @staticmethod
    def _reused(name: str, earlier: Learnt, context: Context) -> Rows:
        piece = stage(
            map(serialize, read_vocabulary(earlier.folder, earlier.manifest, name)), context
        )
        return as_rows([piece], piece.schemas[0], "the vocabulary")


def _item(kind: pa.DataType) -> pa.DataType:
    return item_type(kind) if is_listlike(kind) else kind


def _comparable(kind: pa.DataType) -> pa.DataType:
    return (
        pa.float64() if pa.types.is_floating(kind) else pa.string() if kind == pa.null() else kind
    )


def _common(field: pa.Field, kind: pa.DataType, earlier: pa.DataType) -> pa.DataType:
    try:
        return earlier if _item(field.type) == pa.null() else unify(kind, earlier)
    except ValueError:
        raise UsageError(
            f"--categorify: {field.name!r} is {format_type(kind)} here, and its vocabulary holds "
            f"{format_type(earlier)}. Use --cast."
        ) from None


def _record(name: str, vocabulary: Rows, ledger: Ledger) -> None:
    file = ledger.keep_table(VOCABULARY, vocabulary)
    ledger.fitted[name] = {"size": len(vocabulary), "file": file}


def _values(rows: Rows, name: str, kind: pa.DataType, workers: Workers) -> Rows:
    """A column's values, or its lists' items, as a column named VALUE."""
    schema, compute = pa.schema([(VALUE, kind)]), partial(_as_values, kind)
    if is_listlike(rows.selection.plain.field(name).type):
        return computed(rows.only([name]), compute, schema, workers, "Reading lists")
    return mapped(rows.only([name]), Change([name], [VALUE], compute), Selection.whole(schema))


def _as_values(
    kind: pa.DataType, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    column = batch.column(0)
    values = conform(arrays.list_parts(column)[1] if is_listlike(column.type) else column, kind)
    if pa.types.is_floating(kind):  # one NaN, and one zero
        bits = hashing.float_bits(arrays.numbers(values))
        values = arrays.from_numbers(bits.view(np.float64), kind, arrays.validity(values))
    yield pa.record_batch([values], [VALUE])


def _as_lists(task: tuple[Rows, Rows], context: Context) -> Piece:
    lists, ids = task

    def spans() -> Iterator[Span]:
        cutter = Cutter(ids.read(context), Scale(ids.schema))
        for batch in lists.read(context):
            lengths = arrays.list_parts(batch.column(0))[0]
            chunks = cutter.block(int(lengths.sum()), 2**62).chunks
            items = pa.concat_arrays(
                [pa.array([], ID.type), *(chunk.column(0) for chunk in chunks)]
            )
            column = arrays.make_list(
                pa.list_(ID.type), lengths, items, arrays.validity(batch.column(0))
            )
            yield serialize(pa.record_batch([column], batch.schema.names))

    return stage(spans(), context)
