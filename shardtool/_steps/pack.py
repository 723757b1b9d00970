"""The step that joins lists of tokens, and cuts them into tensors of one length."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_listlike, item_type
from shardtool._core.classes import frozen, mutable
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.names import match_any
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief, counted, listed
from shardtool._options.declare import names, option
from shardtool._rows.materialise import as_rows, computed
from shardtool._rows.piece import Piece, trimmed
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.splits import by_split, in_split
from shardtool._rows.views import Change
from shardtool._steps.base import Step, StepPlan
from shardtool._steps.environment import Environment
from shardtool._steps.execution import Execution
from shardtool._steps.shape import Shape
from shardtool._steps.tokenizer import definition_of, tokenizer_of

_COUNTS = pa.schema([("documents", pa.int64()), ("tokens", pa.int64())])
_NO_SEPARATOR = "none"


@frozen
class Pack(Step):
    """Join the tokens of each split, and cut them into tensors of one length.

    All other columns are dropped. So are the tokens at the end of a split that fill no tensor.
    """

    name, example, moves_rows = "pack", "pack text length=1024", True

    columns: tuple[str, ...] = names("The tokens. The default is the only list of integers.")
    length: int = option("The tokens in a row.", "N", least=1, is_required=True)
    separator: str | None = option("A token, or an id, to follow each document.", "TOKEN|none")

    @property
    def reads(self) -> Sequence[str]:
        return self.columns or ["*"]

    def needs(self, wanted: set[str], names: Sequence[str]) -> set[str]:
        return match_any(self.reads, names)

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        name = self._column(before)
        item = item_type(before.plain([name]).field(0).type)
        separator = self._separator_id(name, before, environment)
        if (separator or 0) > np.iinfo(arrays.numpy_type(item)).max:
            raise UsageError(f"pack: the separator {separator} does not fit in {item}.")
        schema = pa.schema([(name, pa.fixed_shape_tensor(item, [self.length]))])
        after = replace(
            before.only([name]), columns=Selection.whole(schema), grouping=None, splits_by_row=False
        )
        return StepPlan(
            replace(self, columns=(name,)),
            after,
            partial(_packed, schema, separator),
            {name: (name,)},
            _refuse_to_serve,
            drops_rows=True,
            is_slow=True,
        )

    def _column(self, before: Shape) -> str:
        chosen = before.plain(before.pick(self.reads, self.name))
        found = [
            f.name for f in chosen if is_listlike(f.type) and pa.types.is_integer(item_type(f.type))
        ]
        if len(found) != 1 or (self.columns and len(chosen) > 1):
            raise UsageError(
                f"pack takes one column of tokens, and there are {listed(found) or 'none'}. "
                "Tokenize a text first, or choose one list of integers."
            )
        return found[0]

    def _separator_id(self, column: str, before: Shape, environment: Environment) -> int | None:
        """Digits are an id, though most tokenizers also have a token that is spelled so."""
        if (token := self.separator) is None or token == _NO_SEPARATOR:
            return None
        if token.isascii() and token.isdecimal():
            return int(token)
        if column not in before.tokenizers:
            raise UsageError("pack: the separator must be an id, where no tokenizer is known.")
        tokenizer = tokenizer_of(definition_of(before.tokenizers[column], environment))
        if (found := tokenizer.token_to_id(token)) is None:
            raise UsageError(
                f"pack: the separator {brief(token)} is neither one of the tokenizer's tokens nor "
                "an id."
            )
        return found


def _refuse_to_serve(wanted: list[str]) -> Change:
    raise UsageError(
        "prepare cannot pack, as a packed row is made of many documents. To serve a text, "
        "tokenize it with the dataset's tokenizer."
    )


def _packed(schema: pa.Schema, separator: int | None, rows: Rows, execution: Execution) -> Rows:
    """Only the tokens in each batch are counted here. They are cut as they are read."""
    workers, kind, parts, lost = execution.workers, schema.field(0).type, [], 0
    (length,), splits = kind.shape, by_split(rows, list(execution.splits), workers)
    for own in splits:
        documents = own.rows.only(schema.names)
        counts = computed(documents, partial(_counts, separator), _COUNTS, workers, "Packing")
        table = pa.Table.from_batches(counts.read(workers.context), _COUNTS)
        row_edges, token_edges = (arrays.edges_of(each.to_numpy()) for each in table.columns)
        count, rest = divmod(int(token_edges[-1]), length)
        size, lost = count * length * kind.value_type.byte_width, lost + rest
        piece = _Packed(documents, separator, row_edges, token_edges, rows=count, size=size)
        parts += in_split(as_rows([piece], schema, "the packed rows"), own.split).parts
    execution.dropped["pack_tokens"] += lost
    if lost:
        where = "the ends of the splits" if len(splits) > 1 else "the end"
        execution.tell(
            f"Dropped {counted(lost, 'token')} at {where}, too few for a row of {length}."
        )
    return Rows(parts, Selection.whole(schema))


def _counts(
    separator: int | None, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    lengths, items = arrays.list_parts(documents := batch.column(0))
    if items.null_count:
        row = int(
            np.cumsum(lengths).searchsorted(arrays.numbers(items.is_null()).argmax(), "right")
        )
        raise BadValue(row, batch.schema.names[0], "pack met a null among the tokens.")
    separators = 0 if separator is None else len(documents) - documents.null_count
    yield pa.record_batch([[len(batch)], [len(items) + separators]], schema=_COUNTS)


@mutable
class _Packed(Piece):
    documents: Rows
    separator: int | None
    row_edges: np.ndarray  # The documents were counted in batches with these edges.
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
