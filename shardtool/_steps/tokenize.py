"""The step that turns text into token ids."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.memory import TOKENIZER_COPIES, TOKENIZER_LIBRARY, Terms
from shardtool._core.runtime.context import Context
from shardtool._dataset.side_tables import tokenizer_name
from shardtool._options.declare import names, path
from shardtool._rows.materialise import computed
from shardtool._rows.rows import Rows
from shardtool._rows.views import Change, beside
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.tokenizer import TEXT_BYTES, TOKENS, in_portions, tokenizer_of
from shardtool._steps.shared.tokenizer_files import definition_of, fitted_entry


class TokenizerStep(Step):
    """A step whose tokenizer the dataset keeps."""

    allocates_on_threads = True

    @abstractmethod
    def definition(self, environment: Environment) -> bytes: ...

    def libraries(self, environment: Environment) -> Terms:
        definition = self.definition(environment)
        library = TOKENIZER_LIBRARY + tokenizer_of(definition).memory
        copies = TOKENIZER_COPIES * len(definition)
        return {"tokenizers": library, tokenizer_name(definition): copies}

    def fingerprint(self, environment: Environment) -> Any:
        return tokenizer_name(self.definition(environment))

    def as_stored(self, environment: Environment) -> Self:
        return self.with_paths(lambda path: tokenizer_name(self.definition(environment)))


def tokenizer_setting() -> Any:
    return path(
        "A saved tokenizer's folder, its tokenizer.json, or a name on Hugging Face.",
        "TOKENIZER",
        keyword="with",
        is_required=True,
    )


def keep_tokenizer(definition: bytes, keys: Iterable[str], execution: Execution) -> None:
    execution.keep_file(tokenizer_name(definition), definition)
    execution.fitted.update(dict.fromkeys(keys, fitted_entry(definition)))


@frozen
class Tokenize(TokenizerStep):
    """Turn text into a list of int32 token ids, which are those that transformers gives.

    The dataset keeps the tokenizer. This needs the extra `text`.
    """

    name, example = "tokenize", "tokenize text with=openai-community/gpt2"

    columns: tuple[str, ...] = names("Columns of text.", "COL", is_required=True)
    tokenizer: str = tokenizer_setting()

    @property
    def reads(self) -> Sequence[str]:
        return self.columns

    def definition(self, environment: Environment) -> bytes:
        return definition_of(self.tokenizer, environment)

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        texts = before.pick(self.columns, self.name)
        for field in before.plain(texts):
            if field.type not in (pa.string(), pa.null()):
                raise UsageError(
                    f"tokenize needs text, and {field.name!r} is {format_type(field.type)}."
                )
        definition, keys = self.definition(environment), before.keys_for(texts)
        new, compute = [pa.field(name, TOKENS) for name in texts], _Tokens(definition)

        def run(rows: Rows, execution: Execution) -> Rows:
            """The tokens are staged, since rows may be read again and this is the costly part."""
            keep_tokenizer(definition, keys.values(), execution)
            tokens = computed(
                rows.only(texts), compute, pa.schema(new), execution.workers, "Tokenizing"
            )
            return beside(rows, tokens, rows.selection.changed(new))

        after = before.changed(new).having_learnt(keys)
        return StepPlan(
            replace(self, columns=texts),
            replace(after, tokenizers={**after.tokenizers, **dict.fromkeys(texts, definition)}),
            run,
            {name: (name,) for name in texts},
            lambda wanted: Change(wanted, wanted, compute),
            memory=TEXT_BYTES * tokenizer_of(definition).copies,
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

        def encode(start: int, stop: int) -> pa.Array:
            return tokenizer.encode(texts[start:stop].drop_null().to_pylist())

        found = in_portions(encode, arrays.lengths(texts), tokenizer.copies, name, context)
        rows = np.flatnonzero(arrays.numbers(texts.is_valid()))
        return arrays.spread(pa.concat_arrays(found), rows, len(texts))
