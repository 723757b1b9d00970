"""The step that joins lists of tokens into rows for a language model."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_listlike, item_type
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, UsageError
from shardtool._core.names import match_any
from shardtool._core.storage import Place
from shardtool._core.words import MB, brief, counted, listed
from shardtool._dataset.side_tables import tokenizer_name
from shardtool._options.declare import flag, names, option
from shardtool._rows.materialise import as_rows, computed
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.splits import by_split, in_split
from shardtool._rows.views import Change, beside
from shardtool._steps import parse_step
from shardtool._steps.pack.cut import cut_rows
from shardtool._steps.pack.documents import SIZE, Documents, Measuring
from shardtool._steps.pack.whole import SEQ_LENGTHS, whole_rows
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.bad_rows import FAULTS, without_bad_rows
from shardtool._steps.shared.tokenizer import IDS, LABELS, Tokenizer, tokenizer_of

_NO_SEPARATOR = "none"
_SOUNDS_LIKE_END = re.compile(r"(?i)end_?of_?text|eos|</s>")
_ONE_WINDOW = 16 * MB  # Choosing the rows for a window of documents takes this much.


@frozen
class Pack(Step):
    """Join the documents of each split into rows of N tokens.

    Each document is followed by the tokenizer's end token, unless it ends in that already. The
    rows are tensors, and the tokens at the end of a split that fill no tensor are dropped. With
    whole=true they are lists of at most N, beside the lengths of their documents in seq_lengths.
    All other columns are dropped.
    """

    name, example, moves_rows = "pack", "pack text length=1024", True

    columns: tuple[str, ...] = names(
        "Lists of equal length. The default is input_ids and labels, or the only list of integers."
    )
    length: int = option("The tokens in a row.", "N", least=1, is_required=True)
    separator: str | None = option("A token, or an id, in place of the end token.", "TOKEN|none")
    whole: bool = flag("Cut no document. A longer one than N is a bad row.", metavar="true")

    @property
    def reads(self) -> Sequence[str]:
        return self.columns or ["*"]

    @property
    def new_names(self) -> Sequence[str]:
        return [SEQ_LENGTHS.name] if self.whole else []

    def needs(self, wanted: set[str], names: Sequence[str]) -> set[str]:
        return match_any(self.reads, names)

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        step = replace(self, columns=self._columns(before))
        if step.separator is None and _had_no_separator(environment, before.count_of(Pack)):
            step = replace(step, separator=_NO_SEPARATOR)
        schema = step._schema(before)
        after = replace(
            before.only(step.columns),
            columns=Selection.whole(schema),
            grouping=None,
            splits_by_row=False,
        )
        makes = dict.fromkeys(schema.names, step.columns)
        if environment.is_serving:
            return StepPlan(step, after, makes=makes, serve=_refuse_to_serve)
        return StepPlan(
            step,
            after,
            partial(step._run, step._documents(before), schema, environment),
            makes,
            memory=_ONE_WINDOW if self.whole else 0,
            sorts=self.whole,
            drops_rows=True,
            finds_bad_rows=True,
            is_slow=True,
        )

    def _columns(self, before: Shape) -> tuple[str, ...]:
        chosen = before.plain(before.pick(self.reads, self.name))
        lists = {f.name: item_type(f.type) for f in chosen if is_listlike(f.type)}
        tokens = [name for name, item in lists.items() if pa.types.is_integer(item)]
        if not self.columns and IDS in tokens:
            return tuple(name for name in tokens if name in (IDS, LABELS))
        if not tokens or (len(tokens) > 1 and not self.columns):
            raise UsageError(
                f"pack needs one column of tokens, and there are {listed(tokens) or 'none'}. "
                "Tokenize a text first, or name the lists of integers to pack."
            )
        if not self.columns:
            return tuple(tokens)
        numbers = {*tokens, *(name for name, item in lists.items() if pa.types.is_floating(item))}
        if others := [name for name in chosen.names if name not in numbers]:
            raise UsageError(f"pack takes lists of numbers, and not {listed(others)}.")
        if self.whole and SEQ_LENGTHS.name in chosen.names:
            raise UsageError(f"pack makes {SEQ_LENGTHS.name!r} itself, so leave that out.")
        return tuple(chosen.names)

    def _schema(self, before: Shape) -> pa.Schema:
        items = {field.name: item_type(field.type) for field in before.plain(self.columns)}
        if self.whole:
            return pa.schema([*((n, pa.list_(item)) for n, item in items.items()), SEQ_LENGTHS])
        return pa.schema((n, pa.fixed_shape_tensor(i, [self.length])) for n, i in items.items())

    def _documents(self, before: Shape) -> Documents:
        items = {field.name: item_type(field.type) for field in before.plain(self.columns)}
        integers = [name for name, item in items.items() if pa.types.is_integer(item)]
        # The tokens are the first list that a tokenizer made, or else the likeliest by its name.
        tokens = min(integers, key=lambda n: (n not in before.tokenizers, n != IDS, n == LABELS))
        tokenizer = None
        if tokens in before.tokenizers and self.separator != _NO_SEPARATOR:
            tokenizer = tokenizer_of(_definition(before.tokenizers[tokens]))
        separator = self._separator_id(tokens, tokenizer)
        for name in {tokens, LABELS}.intersection(integers):
            if (separator or 0) > np.iinfo(arrays.numpy_type(items[name])).max:
                raise UsageError(f"pack: the separator {separator} does not fit in {items[name]}.")
        ends, reach = [separator or 0], 1
        if tokenizer and self.separator is None and _is_for_chat(tokenizer):
            # A template ends a conversation with a token of its own, and often a line feed.
            ends, reach = [*ends, *tokenizer.special_ids.values()], 2
        return Documents(self.columns, tokens, separator, tuple(ends), reach, dict(before.padding))

    def _separator_id(self, column: str, tokenizer: Tokenizer | None) -> int | None:
        """Digits are an id, though most tokenizers also have a token that is spelled so."""
        if (token := self.separator) == _NO_SEPARATOR:
            return None
        if token is None:
            end = tokenizer.end_id if tokenizer else None
            if end is None and not (tokenizer and _is_for_chat(tokenizer)):
                raise _no_end_token(column, tokenizer)
            return end
        is_id = token.isascii() and token.isdecimal()
        if tokenizer is None:
            if not is_id:
                raise UsageError("pack: the separator must be an id, where no tokenizer is known.")
            return int(token)
        found = int(token) if is_id else tokenizer.token_to_id(token)
        if found is None or found >= 2**31 or tokenizer.id_to_token(found) is None:
            raise UsageError(
                f"pack: the separator {brief(token)} is neither one of the tokenizer's tokens nor "
                "the id of one."
            )
        return found

    def _run(
        self,
        documents: Documents,
        schema: pa.Schema,
        environment: Environment,
        rows: Rows,
        execution: Execution,
    ) -> Rows:
        rows = self._measured(rows, documents, environment.skips_bad_rows, execution)
        splits, parts, lost = by_split(rows, list(execution.splits), execution.workers), [], 0
        for own in (each for each in splits if len(each.rows)):
            if self.whole:
                piece, rest = whole_rows(own.rows, documents, self.length, execution.workers), 0
            else:
                piece, rest = cut_rows(own.rows, documents, schema, execution.context)
            if rest and not piece.rows and own.split and not environment.base:
                raise DataError(
                    f"The split {own.split} has {counted(rest, 'token')}, too few for a row of "
                    f"{self.length:,}, so pack would leave it empty. Give it more rows, or pack "
                    "with a smaller length or with whole=true."
                )
            parts += in_split(as_rows([piece], schema, "the packed rows"), own.split).parts
            lost += rest
        if not self.whole:
            execution.dropped["pack_tokens"] += lost
        if lost:
            where = "the ends of the splits" if len(splits) > 1 else "the end"
            execution.tell(
                f"Dropped {counted(lost, 'token')} at {where}, too few for a row of {self.length}."
            )
        return Rows(parts, Selection.whole(schema))

    def _measured(
        self, rows: Rows, documents: Documents, skips: bool, execution: Execution
    ) -> Rows:
        """With the column SIZE, and without the bad rows."""
        most = self.length if self.whole else None
        measure = Measuring(documents, most, skips, execution.rejects is not None)
        schema = pa.schema([*FAULTS, SIZE] if skips else [SIZE])
        found = computed(rows.only(self.columns), measure, schema, execution.workers, "Packing")
        rows = beside(rows, found.only([SIZE.name]), rows.selection.changed([SIZE]))
        return without_bad_rows(rows, found, execution) if skips else rows


def _definition(kept: bytes | Place) -> bytes:
    if isinstance(kept, bytes):
        return kept
    if (definition := kept.read()) is None or tokenizer_name(definition) != kept.name:
        raise DataError(f"{kept}, the tokenizer of the input, is missing or damaged.")
    return definition


def _is_for_chat(tokenizer: Tokenizer) -> bool:
    return "chat_templates" in tokenizer.settings


def _had_no_separator(environment: Environment, earlier: int) -> bool:
    """An append goes on as its dataset began, and before recipes there was none by default."""
    if environment.base is None:
        return False
    if not (recipe := environment.base.manifest.recipe):
        return True
    packs = [step for step in map(parse_step, recipe.get("steps", ())) if isinstance(step, Pack)]
    return any(step.separator == _NO_SEPARATOR for step in packs[earlier : earlier + 1])


def _no_end_token(column: str, tokenizer: Tokenizer | None) -> UsageError:
    if tokenizer is None:
        why, what = f"no tokenizer is known for {column!r}", "Give its id"
    else:
        likely = [token for token in tokenizer.special_ids if _SOUNDS_LIKE_END.search(token)]
        why = "the tokenizer came with no tokenizer_config.json that names one"
        what = f"Name it, such as {likely[0]}," if likely else "Name it"
    return UsageError(
        f"pack keeps documents apart with an end token, and {why}. {what} with separator= "
        "(--pack-separator), or give none there to let the documents run together."
    )


def _refuse_to_serve(wanted: list[str]) -> Change:
    raise UsageError(
        "prepare cannot pack, as a packed row is made of many documents. To serve a text, "
        "tokenize it with the dataset's tokenizer."
    )
