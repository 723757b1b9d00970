"""What the writer does to rows so that their format, or the reader of --for, can take them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.conform import FAILURES, conform, first_failure
from shardtool._core.arrow.meanings import WRAPPED_FILE
from shardtool._core.arrow.ragged import untensored
from shardtool._core.arrow.schema import is_nested, plain_type
from shardtool._core.arrow.typetext import format_type
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.names import distinct, match_any
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief, listed
from shardtool._options.output import Encoding
from shardtool._rows.views import Change
from shardtool._steps.planner.base import StepPlan, row_by_row
from shardtool._steps.planner.shape import Shape
from shardtool._targets import target_named
from shardtool._targets.base import AS_JSON, described


def adaptations(shape: Shape, encoding: Encoding) -> Iterator[StepPlan]:
    takes_bytes = encoding.format == "webdataset" or encoding.reader == "tfds"
    if takes_bytes and (plan := _unwrapping(shape)):
        yield plan
        shape = plan.after
    if encoding.reader and (plan := _for_reader(shape, encoding)):
        yield plan


def _unwrapping(before: Shape) -> StepPlan | None:
    """Hugging Face's media are structs. Records and tars get the bytes alone."""
    plain = before.columns.plain
    media = [
        name for name in before.columns.output_meanings if plain.field(name).type == WRAPPED_FILE
    ]
    if not media:
        return None
    paths = distinct([*before.names, *(f"{name}_path" for name in media)])[len(before.names) :]
    fields = [pa.field(name, pa.binary()) for name in media]
    return row_by_row(
        None,
        before.changed(fields + [pa.field(name, pa.string()) for name in paths]),
        Change(media, media + paths, partial(_unwrapped, media + paths), ignores_numbers=True),
        notice=f"{listed(media)} now hold the files' bytes alone, and {listed(paths)} their paths.",
    )


def _unwrapped(
    names: list[str], batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    files, paths = zip(*(column.flatten() for column in batch.columns), strict=True)
    for name, own, path in zip(names, files, paths, strict=False):
        is_lacking = arrays.numbers(own.is_null()) & arrays.numbers(path.is_valid())
        if is_lacking.any():
            row = int(is_lacking.argmax())
            problem = f"it holds only the path {brief(path[row].as_py())}, and not the file's bytes"
            hint = f"Add the files with the steps 'derive {name}={name}.path' and 'embed {name}'."
            raise BadValue(row, name, problem, hint)
    yield pa.record_batch([*files, *paths], names)


def _for_reader(before: Shape, encoding: Encoding) -> StepPlan | None:
    target, flag = target_named(encoding.reader or ""), f"--for {encoding.reader}"
    if twins := target.twins(before.names):
        raise UsageError(f"{flag} cannot tell {listed(twins)} from other columns. Use --rename.")
    if not (types := target.changes(before.schema, encoding)):
        return None
    typing = (step for step in before.history if step.name in ("cast", "standardize"))
    for name in sorted(match_any([each for step in typing for each in step.reads], list(types))):
        if not is_nested(kind := before.schema.field(name).type):
            raise UsageError(
                f"{flag} cannot load {format_type(kind)}, which is asked for {name!r}."
            )
    columns = before.columns.changed(
        [pa.field(n, kind or pa.string()) for n, kind in types.items()]
    )
    after = replace(before, columns=replace(columns, meanings=before.columns.meanings))

    def change_for(names: list[str]) -> Change:
        return Change(names, names, partial(_adapted, types), ignores_numbers=True)

    return row_by_row(
        None,
        after,
        change_for(list(types)),
        {name: (name,) for name in types},
        serve=change_for,
        notice=f"{flag} stores {described(types)}.",
    )


def _adapted(
    types: dict[str, pa.DataType | None], batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    names = batch.schema.names
    yield pa.record_batch([_column(batch[name], name, types[name]) for name in names], names)


def _column(column: pa.Array, name: str, kind: pa.DataType | None) -> pa.Array:
    if kind is AS_JSON:
        return jsontext.to_json(column).view(pa.string())

    def convert(values: pa.Array) -> pa.Array:
        return conform(untensored(values, kind), plain_type(kind))

    try:
        return convert(column)
    except FAILURES:
        problem = f"--for needs it as {format_type(kind)}, which would change its value"
        hint = "To accept that, round it with derive."
        raise BadValue(first_failure(column, convert), name, problem, hint) from None
