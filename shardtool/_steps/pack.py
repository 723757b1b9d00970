"""--pack and --pack-separator"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import (
    is_listlike,
    item_type,
)
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief, counted, listed
from shardtool._options.spec import Spec
from shardtool._rows.materialise import (
    as_rows,
    computed,
)
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.stretch import Stretch
from shardtool._steps.base import Step
from shardtool._steps.ledger import Ledger
from shardtool._steps.tokenizer import definition_of, tokenizer_of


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
        """Each split's tokens are staged one to a row, so that any range of them can be read."""
        schema = pa.schema([(self._name, self.after.schema.field(0).type.value_type)])
        done = []
        for stretch in stretches:
            documents, join = stretch.rows.only([self._name]), partial(_joined, self._separator)
            tokens = computed(documents, join, schema, ledger.workers, "Packing")
            count, rest = divmod(len(tokens), self._length)
            ledger.dropped["pack_tokens"] += rest
            piece = _Packed(tokens, self._length, rows=count, size=tokens.size)
            done.append(
                Stretch(stretch.split, 0, as_rows([piece], self.after.schema, "the packed rows"))
            )
        if rest := ledger.dropped["pack_tokens"]:
            where = "the ends of the splits" if len(done) > 1 else "the end"
            ledger.tell(
                f"Dropped {counted(rest, 'token')} at {where}, too few for a row of --pack "
                f"{self._length}."
            )
        return done


def _joined(
    separator: int | None, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    lengths, items = arrays.list_parts(documents := batch.column(0))
    ends, tokens = np.cumsum(lengths), arrays.numbers(items)
    if items.null_count:
        row = int(ends.searchsorted(arrays.numbers(items.is_null()).argmax(), "right"))
        raise BadValue(row, batch.schema.names[0], "--pack met a null among the tokens.")
    if separator is not None:
        tokens = np.insert(tokens, ends[arrays.numbers(documents.is_valid())], separator)
    yield pa.record_batch([tokens], batch.schema.names)


@dataclass
class _Packed(Piece):
    tokens: Rows
    length: int

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        held: list[pa.Array] = []
        for batch in self.tokens.read(context, start * self.length, stop * self.length):
            held.append(batch.column(0))
            if count := sum(map(len, held)) // self.length:
                tokens, used = pa.concat_arrays(held), count * self.length
                tensors = arrays.make_list(
                    wanted.field(0).type, np.full(count, self.length), tokens[:used], None
                )
                yield pa.record_batch([tensors], wanted.names)
                held = [tokens[used:]]
