"""--pack and --pack-separator"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_listlike, item_type
from shardtool._core.classes import mutable
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief, counted, listed
from shardtool._options.spec import Spec
from shardtool._rows.materialise import as_rows, computed
from shardtool._rows.piece import Piece, trimmed
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.stretch import Stretch
from shardtool._steps.base import Step
from shardtool._steps.ledger import Ledger
from shardtool._steps.tokenizer import definition_of, tokenizer_of

_COUNTS = pa.schema([("documents", pa.int64()), ("tokens", pa.int64())])


class Pack(Step):
    is_slow = True

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return spec.preparing.pack is not None

    def prepare(self) -> None:
        asked = self.spec.preparing
        self._length, token = asked.pack or 1, asked.pack_separator
        self._separator = None if token is None else self._id_of(token)

    def _id_of(self, token: str) -> int:
        """Digits are an id, though most tokenizers also have a token that is spelled so."""
        if token.isascii() and token.isdecimal():
            return int(token)
        if not (asked := self.spec.preparing.tokenize):
            raise UsageError("--pack-separator must be an id, where there is no --tokenize.")
        found = tokenizer_of(definition_of(asked[0][1], self.storage)).token_to_id(token)
        if found is None:
            raise UsageError(
                f"--pack-separator: {brief(token)} is neither one of the tokenizer's "
                "tokens nor an id."
            )
        return found

    def columns(self, before: Selection) -> Selection:
        patterns = [pattern for pattern, _ in self.spec.preparing.tokenize]
        written = before.only(list(before.written.values())).plain
        found = before.pick(patterns, "--pack") or [
            f.name
            for f in written
            if is_listlike(f.type) and pa.types.is_integer(item_type(f.type))
        ]
        if len(found) != 1:
            raise UsageError(
                f"--pack takes one column of tokens, and there are {listed(found) or 'none'}. "
                "Use --tokenize, or choose a list of integers with --columns."
            )
        self._name, item = found[0], item_type(before.plain.field(found[0]).type)
        if (self._separator or 0) > np.iinfo(arrays.numpy_type(item)).max:
            raise UsageError(f"--pack-separator: {self._separator} does not fit in {item}.")
        self.says = (
            f"pack {self._name!r} into tensors of {self._length:,}, and leave out other columns"
        )
        return Selection.whole(
            pa.schema([(self._name, pa.fixed_shape_tensor(item, [self._length]))])
        )

    def apply_to_splits(self, stretches: list[Stretch], ledger: Ledger) -> list[Stretch]:
        """Only the tokens in each batch are counted here. They are cut as they are read."""
        workers, schema, done = ledger.workers, self.after.schema, []
        for stretch in stretches:
            documents, count = stretch.rows.only([self._name]), partial(_counts, self._separator)
            counted_rows = computed(documents, count, _COUNTS, workers, "Packing")
            table = pa.Table.from_batches(counted_rows.read(workers.context), _COUNTS)
            row_edges, token_edges = (arrays.edges_of(each.to_numpy()) for each in table.columns)
            rows, rest = divmod(int(token_edges[-1]), self._length)
            ledger.dropped["pack_tokens"] += rest
            size = rows * self._length * schema.field(0).type.value_type.byte_width
            piece = _Packed(
                documents, self._separator, row_edges, token_edges, rows=rows, size=size
            )
            done.append(Stretch(stretch.split, 0, as_rows([piece], schema, "the packed rows")))
        if rest := ledger.dropped["pack_tokens"]:
            where = "the ends of the splits" if len(done) > 1 else "the end"
            ledger.tell(
                f"Dropped {counted(rest, 'token')} at {where}, too few for a row of --pack "
                f"{self._length}."
            )
        return done


def _counts(
    separator: int | None, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    lengths, items = arrays.list_parts(documents := batch.column(0))
    if items.null_count:
        row = int(
            np.cumsum(lengths).searchsorted(arrays.numbers(items.is_null()).argmax(), "right")
        )
        raise BadValue(row, batch.schema.names[0], "--pack met a null among the tokens.")
    separators = 0 if separator is None else len(documents) - documents.null_count
    yield pa.record_batch([[len(batch)], [len(items) + separators]], schema=_COUNTS)


@mutable
class _Packed(Piece):
    documents: Rows
    separator: int | None
    row_edges: np.ndarray  # of the batches in which the documents were counted
    token_edges: np.ndarray

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        kind = wanted.field(0).type
        (length,), held = kind.shape, list[np.ndarray]()
        first = int(self.token_edges.searchsorted(start * length, "right")) - 1
        batches = map(self._joined, self.documents.read(context, int(self.row_edges[first])))
        skip = start * length - int(self.token_edges[first])
        for batch in trimmed(batches, skip, (stop - start) * length):
            held.append(arrays.numbers(batch.column(0)))
            if count := sum(map(len, held)) // length:
                tokens, used = np.concatenate(held), count * length
                tensors = arrays.make_list(
                    kind, np.full(count, length), pa.array(tokens[:used]), None
                )
                yield pa.record_batch([tensors], wanted.names)
                held = [tokens[used:]]

    def _joined(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        lengths, items = arrays.list_parts(documents := batch.column(0))
        if self.separator is None:
            return pa.record_batch([items], [""])
        ends = np.cumsum(lengths)[arrays.numbers(documents.is_valid())]
        return pa.record_batch([np.insert(arrays.numbers(items), ends, self.separator)], [""])
