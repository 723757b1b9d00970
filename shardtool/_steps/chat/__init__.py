"""The step that turns conversations into tokens, with labels for the assistant's turns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Self

import pyarrow as pa

from shardtool._core.arrow.blocks import Scale
from shardtool._core.arrow.schema import is_listlike, item_type, walk
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, UsageError, import_extra
from shardtool._core.memory import Terms
from shardtool._core.names import match_any
from shardtool._core.runtime.context import Context
from shardtool._core.storage.secrets import public_url
from shardtool._core.words import MB, listed
from shardtool._options.declare import option, path
from shardtool._rows.materialise import computed
from shardtool._rows.rows import Rows
from shardtool._rows.views import Change, beside
from shardtool._steps.planner.base import StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.bad_rows import FAULTS, faults_in, without_bad_rows
from shardtool._steps.shared.tokenizer import (
    IDS,
    IGNORED,
    LABELS,
    TEXT_BYTES,
    TOKENS,
    in_portions,
    tokenizer_of,
)
from shardtool._steps.shared.tokenizer_files import chat_definition_of
from shardtool._steps.tokenize import TokenizerStep, keep_tokenizer, tokenizer_setting

_TOOLS = "tools"
_MADE = pa.schema([(IDS, TOKENS), (LABELS, TOKENS)])
_TEMPLATE_ENGINE = 16 * MB  # This is jinja2, with the layouts that are kept for reuse.
_RENDERING_COPIES = 30  # Of a conversation, as objects, as an outline and as text.


@frozen
class Chat(TokenizerStep):
    """Turn a list of messages into input_ids, and labels for the assistant's turns.

    Messages have role and content, or ShareGPT's from and value. The template also gets the
    column tools, if there is one. Both columns may be JSON text, and both are dropped. Outside
    the assistant's turns, labels are -100. This needs the extra `text`.
    """

    name, example = "chat", "chat messages with=HuggingFaceTB/SmolLM2-135M-Instruct"

    column: str = option("The column of messages.", "COL", is_required=True)
    tokenizer: str = tokenizer_setting()
    template: str | None = path("A Jinja template, in place of the tokenizer's own.", "FILE")

    @property
    def reads(self) -> Sequence[str]:
        return [self.column]

    @property
    def new_names(self) -> Sequence[str]:
        return _MADE.names

    def needs(self, wanted: set[str], names: Sequence[str]) -> set[str]:
        return wanted | match_any([self.column, _TOOLS], names)

    def definition(self, environment: Environment) -> bytes:
        return chat_definition_of(self.tokenizer, self.template, environment)

    def libraries(self, environment: Environment) -> Terms:
        return super().libraries(environment) | {"jinja2": _TEMPLATE_ENGINE}

    def as_stored(self, environment: Environment) -> Self:
        """The stored tokenizer holds the template."""
        return replace(super().as_stored(environment), template=None)

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        column, definition = self._column(before), self._checked_definition(environment)
        needs = [column, _TOOLS] if _TOOLS in before.names and column != _TOOLS else [column]
        if taken := [name for name in _MADE.names if name in before.names and name not in needs]:
            raise UsageError(f"chat would replace {listed(taken)}. Rename or drop that first.")
        skips, keys = environment.skips_bad_rows, before.keys_for([IDS])
        gone = [name for name in needs if name not in _MADE.names]

        def run(rows: Rows, execution: Execution) -> Rows:
            keep_tokenizer(definition, keys.values(), execution)
            compute = _Conversations(definition, True, skips, execution.rejects is not None)
            schema = pa.schema([*_MADE, *FAULTS]) if skips else _MADE
            made = computed(rows.only(needs), compute, schema, execution.workers, "Tokenizing")
            rows = beside(rows, made.only(_MADE.names), rows.selection.changed(list(_MADE), gone))
            return without_bad_rows(rows, made, execution) if skips else rows

        after = before.changed(list(_MADE), gone).having_learnt(keys)
        copies = tokenizer_of(definition).copies + _RENDERING_COPIES
        return StepPlan(
            replace(self, column=column),
            replace(
                after,
                tokenizers={**after.tokenizers, IDS: definition},
                padding={**after.padding, LABELS: IGNORED},
            ),
            run,
            dict.fromkeys(_MADE.names, needs),
            lambda wanted: Change(needs, _MADE.names, _Conversations(definition)),
            memory=TEXT_BYTES * copies,
            row_copies=copies,
            drops_rows=skips,
            finds_bad_rows=True,
            is_slow=True,
            notice=_struct_notice(before.plain(needs)),
        )

    def _column(self, before: Shape) -> str:
        name, *others = before.pick([self.column], self.name)
        if others:
            raise UsageError(f"chat takes one column, and not {listed([name, *others])}.")
        kind = before.plain([name]).field(0).type
        item = item_type(kind) if is_listlike(kind) else None
        is_list = item is not None and (pa.types.is_struct(item) or pa.types.is_null(item))
        if not is_list and kind not in (pa.string(), pa.null()):
            raise UsageError(f"chat needs lists of messages, and {name!r} is {format_type(kind)}.")
        return name

    def _checked_definition(self, environment: Environment) -> bytes:
        import_extra("jinja2", "text", "chat")
        from shardtool._steps.chat.encoding import encoder_of

        definition = self.definition(environment)
        if "default" not in tokenizer_of(definition).settings.get("chat_templates", ()):
            raise UsageError(
                f"chat: {public_url(self.tokenizer)} has no chat template. Name a file that "
                "holds one with template=."
            )
        encoder_of(definition)
        return definition


def _struct_notice(schema: pa.Schema) -> str:
    def has_inner_struct(kind: pa.DataType) -> bool:
        return sum(map(pa.types.is_struct, walk(kind))) > 2

    if not (nested := [field.name for field in schema if has_inner_struct(field.type)]):
        return ""
    return (
        f"chat: the objects in {listed(nested)} are structs, so the template sees their keys in "
        "one order for all rows, and no key whose value is null. JSON text keeps each as it is."
    )


@frozen
class _Conversations:
    definition: bytes
    needs_answer: bool = False  # A conversation that is served may end before the first answer.
    skips_bad_rows: bool = False
    lists_bad_rows: bool = False

    def __call__(
        self, batch: pa.RecordBatch, first: int, context: Context
    ) -> Iterator[pa.RecordBatch]:
        from shardtool._steps.chat.encoding import encoder_of

        encoder, name = encoder_of(self.definition), batch.schema.names[0]
        bad: list[BadValue] = []

        def encode(start: int, stop: int) -> pa.RecordBatch:
            messages, *tools = (column[start:stop].to_pylist() for column in batch.columns)
            rows = zip(messages, tools[0] if tools else repeat(None), strict=False)
            ids, labels, problems = encoder.encode(rows, self.needs_answer)
            for row, problem in sorted(problems.items()):
                bad.append(BadValue(start + row, name, problem, "--skip-bad-rows drops such rows."))
            if bad and not self.skips_bad_rows:
                raise bad[0]
            return pa.record_batch([ids, labels], schema=_MADE)

        copies = tokenizer_of(self.definition).copies + _RENDERING_COPIES
        sizes = Scale(batch.schema)(batch)
        made = pa.concat_batches(in_portions(encode, sizes, copies, name, context))
        if self.skips_bad_rows:
            faults = faults_in(batch, bad, self.lists_bad_rows)
            made = pa.record_batch([*made.columns, *faults.columns], _MADE.names + FAULTS.names)
        yield made
