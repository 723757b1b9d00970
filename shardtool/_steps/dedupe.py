"""--dedupe"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.blocks import Scale, blocks
from shardtool._core.arrow.meanings import WRAPPED_FILE
from shardtool._core.arrow.schema import is_nested, walk
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._dataset.manifest import SideFile
from shardtool._dataset.side_tables import KEYS, read_table, tables_in
from shardtool._options.spec import Spec
from shardtool._rows.materialise import Workers, as_rows, materialise, task_count
from shardtool._rows.order import in_order
from shardtool._rows.order.keys import Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, scattered, with_row_numbers
from shardtool._rows.selection import Selection
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.stretch import Stretch
from shardtool._rows.views import Change, chained, mapped
from shardtool._steps.base import Step
from shardtool._steps.earlier import Earlier
from shardtool._steps.ledger import MASK, Ledger

_PAIRS = pa.schema([ROW, *MASK])


class Dedupe(Step):
    has_pass = sorts = True

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.preparing.dedupe)

    def prepare(self) -> None:
        self.uses = self.spec.preparing.dedupe

    def columns(self, before: Selection) -> Selection:
        self._key = tuple(before.pick(self.uses, "--dedupe"))
        self.says = f"keep the first row of each {listed(self._key)}"
        self._is_in_shards = self._reaches_the_shards(before)
        return before

    def _reaches_the_shards(self, before: Selection) -> bool:
        """Whether they will hold the key of every row that is kept here, as it is here."""
        asked, encoding = self.spec.preparing, self.spec.encoding
        used = names.match_any(self.used_later, list(before.renamed))
        touched = before.hidden.union(map(before.renamed.__getitem__, used))
        kinds = {inner for kind in before.only(self._key).plain.types for inner in walk(kind)}
        is_rounded = encoding.format == "tfrecord" and not encoding.lossless
        return touched.isdisjoint(self._key) and not (
            asked.collect
            or asked.pack
            or encoding.reader
            or WRAPPED_FILE in kinds
            or (is_rounded and pa.float64() in kinds)
        )

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        """Only keys and row numbers are sorted. The sort compares the keys, and not just hashes."""
        workers, keys = ledger.workers, rows.only(self._key)
        tables = tables_in(self.base.manifest, KEYS) if self.base else []
        if self.base:
            keys = chained([*self._held(self.base, tables, keys.selection.plain, workers), keys])
        ordered = in_order(with_row_numbers(_flattened(keys)), Key(self._key), [ROW.name], workers)
        tasks = ordered.at_groups(task_count(workers), workers.context)
        is_first = scattered(
            materialise(tasks, _repeats, _PAIRS, workers), len(keys), True, workers
        )
        left = ledger.kept(rows, is_first.between(len(keys) - len(rows), len(keys)), "dedupe")
        if ledger.expects_appends and len(left) and (tables or not self._is_in_shards):
            ledger.keep_table(KEYS, left.only(self._key))
        return left

    def _held(
        self, base: Earlier, tables: list[SideFile], schema: pa.Schema, workers: Workers
    ) -> Iterator[Rows]:
        """The keys that the dataset has already."""
        context = workers.context
        if not tables and not self._is_in_shards:
            raise UsageError(
                f"--dedupe: the shards of {base.folder} do not hold {listed(self._key)} as it was "
                "read, and no list of the keys was kept. Make the dataset in an empty folder "
                "with --append, which keeps one."
            )
        if not tables:
            yield base.rows(schema, context)
        for side in tables:
            batches = read_table(base.folder, side, "a list of keys")
            piece = stage(map(serialize, batches), context)
            parts = as_rows([piece], piece.schemas[0], side.path).parts
            yield Rows(parts, Selection.whole(schema))


def _flattened(keys: Rows) -> Rows:
    """JSON spells equal nested values alike, and others apart."""
    nested = [field.name for field in keys.selection.plain if is_nested(field.type)]
    after = keys.selection.changed([pa.field(name, pa.binary()) for name in nested])
    return mapped(keys, Change(nested, nested, _spelled), after) if nested else keys


def _spelled(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    for block in blocks([batch], Scale(batch.schema, lambda field: 16), context.batch_bytes):
        yield pa.record_batch(list(map(jsontext.to_json, block.batch.columns)), batch.schema.names)


def _repeats(stretch: Stretch, context: Context) -> Piece:
    def spans() -> Iterator[Span]:
        for batch, edges in stretch.in_groups(context):
            is_repeat = np.ones(len(batch), bool)
            is_repeat[edges[:-1][edges[:-1] >= 0]] = False
            numbers = arrays.numbers(batch.column(0))[is_repeat]
            yield serialize(pa.record_batch([numbers, np.zeros(len(numbers), bool)], schema=_PAIRS))

    return stage(spans(), context)
