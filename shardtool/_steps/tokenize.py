"""--tokenize"""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, UsageError
from shardtool._core.memory import TOKENIZER_COPIES, TOKENIZER_LIBRARY
from shardtool._core.runtime.context import Context
from shardtool._core.words import MB, format_size, listed
from shardtool._options.spec import Spec
from shardtool._rows.materialise import computed
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import beside
from shardtool._steps.base import Step
from shardtool._steps.ledger import Ledger
from shardtool._steps.tokenizer import TOKENS, definition_of, tokenizer_of

_TEXT_BYTES = 64_000  # that are tokenised in one call


class Tokenize(Step):
    is_slow = True

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.preparing.tokenize)

    def prepare(self) -> None:
        asked = self.spec.preparing.tokenize
        self._asked = [(pattern, definition_of(name, self.storage)) for pattern, name in asked]
        self.uses = [pattern for pattern, _ in asked]
        self.fingerprint = [(p, hashlib.sha256(text).hexdigest()) for p, text in self._asked]
        sizes = map(len, {text for _, text in self._asked})
        self.resident = TOKENIZER_LIBRARY + TOKENIZER_COPIES * sum(sizes)
        self.memory = _TEXT_BYTES * tokenizer_of(self._asked[0][1]).copies

    def columns(self, before: Selection) -> Selection:
        self._texts = {
            name: text
            for pattern, text in self._asked
            for name in before.pick([pattern], "--tokenize")
        }
        for field in before.only(list(self._texts)).plain:
            if field.type not in (pa.string(), pa.null()):
                raise UsageError(
                    f"--tokenize needs text, and {field.name!r} is {format_type(field.type)}."
                )
        self.says = f"tokenize {listed(self._texts)}"
        return before.changed([pa.field(name, TOKENS) for name in self._texts])

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        """The tokens are staged, since rows may be read again and this is the costly part."""
        workers, schema = ledger.workers, self.after.only(list(self._texts)).schema
        texts = rows.only(schema.names)
        tokens = computed(texts, _Tokens(self._texts), schema, workers, "Tokenizing")
        return beside(rows, tokens, self.after)


@frozen
class _Tokens:
    definitions: dict[str, bytes]  # by column

    def __call__(
        self, batch: pa.RecordBatch, first: int, context: Context
    ) -> Iterator[pa.RecordBatch]:
        columns = [
            self._column(name, batch[name].cast(pa.string()), context) for name in self.definitions
        ]
        yield pa.record_batch(columns, list(self.definitions))

    def _column(self, name: str, texts: pa.Array, context: Context) -> pa.Array:
        tokenizer = tokenizer_of(self.definitions[name])
        total = arrays.edges_of(arrays.lengths(texts) + 8)
        found = []
        for start, stop in pairwise(arrays.cuts_of(total, _TEXT_BYTES).tolist()):
            with _room_for(int(total[stop] - total[start]), tokenizer.copies, name, context):
                found.append(tokenizer.encode(texts[start:stop].drop_null().to_pylist()))
        rows = np.flatnonzero(arrays.numbers(texts.is_valid()))
        return arrays.spread(pa.concat_arrays(found), rows, len(texts))


_ONE_LONG_TEXT = threading.Lock()


def _room_for(size: int, copies: int, name: str, context: Context) -> AbstractContextManager:
    """A long text takes many times its size, so threads take turns at those."""
    working = copies * size
    if working > context.whole_memory:
        least = context.budget.least_for(working) // MB
        raise DataError(
            f"Column {name!r} has a text of {format_size(size)}. To tokenize it, use --max-memory "
            f"{least}MB or more."
        )
    return _ONE_LONG_TEXT if working * context.threads > context.memory // 2 else nullcontext()
