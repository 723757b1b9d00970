"""The step that turns text into token ids."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import TooHeavy, UsageError
from shardtool._core.memory import TOKENIZER_COPIES, TOKENIZER_LIBRARY, Terms
from shardtool._core.runtime.context import Context
from shardtool._core.words import MB, format_size
from shardtool._dataset.side_tables import tokenizer_name
from shardtool._options.declare import names, path
from shardtool._rows.materialise import computed
from shardtool._rows.rows import Rows
from shardtool._rows.views import Change, beside
from shardtool._steps.base import Step, StepPlan
from shardtool._steps.environment import Environment
from shardtool._steps.execution import Execution
from shardtool._steps.shape import Shape
from shardtool._steps.tokenizer import TOKENS, definition_of, tokenizer_of

_TEXT_BYTES = 64_000  # So much text is tokenised in one call.


@frozen
class Tokenize(Step):
    """Turn text into a list of int32 token ids.

    The dataset keeps the tokenizer. This needs the extra `text`.
    """

    name, example = "tokenize", "tokenize text with=openai-community/gpt2"
    allocates_on_threads = True

    columns: tuple[str, ...] = names("Columns of text.", "COL", is_required=True)
    tokenizer: str = path(
        "A tokenizer.json, its folder, or a name on Hugging Face.",
        "TOKENIZER",
        keyword="with",
        is_required=True,
    )

    @property
    def reads(self) -> Sequence[str]:
        return self.columns

    def libraries(self, environment: Environment) -> Terms:
        definition = definition_of(self.tokenizer, environment)
        copies = TOKENIZER_COPIES * len(definition)
        return {"tokenizers": TOKENIZER_LIBRARY, tokenizer_name(definition): copies}

    def fingerprint(self, environment: Environment) -> Any:
        return hashlib.sha256(definition_of(self.tokenizer, environment)).hexdigest()

    def as_stored(self, environment: Environment) -> Self:
        return self.with_paths(lambda path: tokenizer_name(definition_of(path, environment)))

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        texts = before.pick(self.columns, self.name)
        for field in before.plain(texts):
            if field.type not in (pa.string(), pa.null()):
                raise UsageError(
                    f"tokenize needs text, and {field.name!r} is {format_type(field.type)}."
                )
        definition, keys = definition_of(self.tokenizer, environment), before.keys_for(texts)
        new, compute = [pa.field(name, TOKENS) for name in texts], _Tokens(definition)

        def run(rows: Rows, execution: Execution) -> Rows:
            """The tokens are staged, since rows may be read again and this is the costly part."""
            execution.keep_file(file := tokenizer_name(definition), definition)
            execution.fitted.update({key: {"tokenizer": file} for key in keys.values()})
            tokens = computed(
                rows.only(texts), compute, pa.schema(new), execution.workers, "Tokenizing"
            )
            return beside(rows, tokens, rows.selection.changed(new))

        after = before.changed(new).having_learnt(keys)
        return StepPlan(
            replace(self, columns=texts),
            replace(after, tokenizers={**after.tokenizers, **dict.fromkeys(texts, self.tokenizer)}),
            run,
            {name: (name,) for name in texts},
            lambda wanted: Change(wanted, wanted, compute),
            memory=_TEXT_BYTES * tokenizer_of(definition).copies,
            row_copies=tokenizer_of(definition).copies,
            is_slow=True,
        )


@frozen
class _Tokens:
    definition: bytes

    def __call__(
        self, batch: pa.RecordBatch, first: int, context: Context
    ) -> Iterator[pa.RecordBatch]:
        names = batch.schema.names
        columns = [self._column(name, batch[name].cast(pa.string()), context) for name in names]
        yield pa.record_batch(columns, names)

    def _column(self, name: str, texts: pa.Array, context: Context) -> pa.Array:
        tokenizer = tokenizer_of(self.definition)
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
        problem = f"Column {name!r} has a text of {format_size(size)} to tokenize."
        least = context.budget.least_for(working) // MB
        raise TooHeavy(f"{problem} Use --max-memory {least}MB or more.", problem, size)
    return _ONE_LONG_TEXT if working * context.threads > context.memory // 2 else nullcontext()
