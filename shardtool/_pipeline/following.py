"""--append: giving the new rows the columns and types of the whole dataset."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardtool._core.arrow.meanings import Meaning
from shardtool._core.arrow.schema import plain_schema, plain_type, walk
from shardtool._core.arrow.typetext import format_type
from shardtool._core.arrow.unify import unify
from shardtool._core.errors import DataError
from shardtool._core.words import listed
from shardtool._options.output import Encoding
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import settled
from shardtool._sources.uniting import APPEND_CLASH
from shardtool._steps.planner.base import StepPlan
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.planner.stored import StoredDataset

_TO_TELL = {
    "parquet": (
        "DuckDB needs union_by_name=true, Spark mergeSchema, and pyarrow, pandas and Polars the "
        "schema of a new shard."
    ),
    "tfrecord": "TensorFlow needs the new feature spec from `shardtool schema`.",
    "webdataset": (
        "Older samples stay as they are, and Hugging Face takes a tar's columns from those."
    ),
}


def following(before: Shape, base: StoredDataset, encoding: Encoding) -> StepPlan:
    old, new = base.manifest.schema, before.schema
    if lost := [name for name in old.names if new.get_field_index(name) < 0]:
        raise DataError(
            f"The new rows lack {listed(lost)}, which {base.folder} has. {APPEND_CLASH}"
        )
    fields = {each.name: _united(each, new.field(each.name), base, encoding) for each in old}
    wider = [fields[f.name] for f in old if plain_type(f.type) != plain_type(fields[f.name].type)]
    late = [field.with_nullable(True) for field in new if field.name not in fields]
    schema = pa.schema([*fields.values(), *late])
    if encoding.format == "tfrecord":
        from shardtool._formats.tfrecord.features import append_clash

        if clash := append_clash(base.manifest.layout, plain_schema(schema), encoding):
            raise DataError(f"The new rows cannot join {base.folder}. {clash} {APPEND_CLASH}")
    changes = (
        [f"{listed(f.name for f in late)} is new, and null in the older shards."] if late else []
    )
    changes += [
        f"{each.name!r} is {format_type(each.type)} from now on, and "
        f"{format_type(old.field(each.name).type)} in the older shards."
        for each in wider[:8]
    ]
    notice = f"{' '.join(changes)} shardtool reads all shards alike. {_TO_TELL[encoding.format]}"
    columns = replace(Selection.whole(schema), meanings=_meanings(before, base))
    run = partial(_retyped, schema, pa.schema(wider), base)
    return StepPlan(None, replace(before, columns=columns), run, notice=notice if changes else "")


def _united(old: pa.Field, new: pa.Field, base: StoredDataset, encoding: Encoding) -> pa.Field:
    nullable = old.nullable or new.nullable
    if plain_type(old.type) == plain_type(new.type):  # A dictionary may need a wider index.
        return (new if pa.types.is_dictionary(new.type) else old).with_nullable(nullable)
    why = ""
    try:
        kind = unify(old.type, new.type)
        if not (why := _against(plain_type(old.type), plain_type(kind), encoding)):
            return pa.field(old.name, kind, nullable)
    except ValueError:
        pass
    raise DataError(
        f"Column {old.name!r} is {format_type(old.type)} in {base.folder} and "
        f"{format_type(new.type)} in the new rows{why}. {APPEND_CLASH}"
    )


def _against(old: pa.DataType, new: pa.DataType, encoding: Encoding) -> str:
    """Why shards of these two types cannot be read together, or nothing."""
    if old == new or old == pa.null():
        return ""
    if encoding.reader:
        return f", and --for {encoding.reader} needs one type in all shards"
    if encoding.format == "tfrecord":
        from shardtool._formats.tfrecord.features import features_of

        was, now = (dict(features_of("", kind, encoding.lossless)) for kind in (old, new))
        units = set(filter(pa.types.is_temporal, walk(old)))
        if not (was.items() <= now.items() and units <= set(walk(new))):
            return ", and no feature spec of TensorFlow's would read both"
    return ""


def _meanings(before: Shape, base: StoredDataset) -> tuple[tuple[str, Meaning], ...]:
    """The same integer must stand for the same class in all shards."""
    found = before.columns.output_meanings
    for name, old in base.manifest.meanings.items():
        if found.setdefault(name, old).classes[: len(old.classes)] != old.classes:
            raise DataError(
                f"The numbers in {name!r} stand for other classes than in {base.folder}."
            )
    return tuple((name, found[name]) for name in before.names if name in found)


def _retyped(
    schema: pa.Schema, wider: pa.Schema, base: StoredDataset, rows: Rows, execution: Execution
) -> Rows:
    if len(wider) and not execution.is_dry:
        _check_older_values(wider, base, execution)
    wanted = {field.name: field for field in schema}
    own = pa.schema(wanted.get(field.name, field) for field in rows.schema)
    return rows if own.equals(rows.schema) else Rows(settled(rows).parts, Selection.whole(own))


def _check_older_values(wider: pa.Schema, base: StoredDataset, execution: Execution) -> None:
    """A float cannot hold every integer, nor nanoseconds every time."""
    try:
        for _ in base.rows(wider, execution.context).read(execution.context):
            pass
    except DataError as error:
        problem = str(error).removesuffix(" Choose its type with --cast.")
        raise DataError(f"The new rows need a wider type. {problem} {APPEND_CLASH}") from None
