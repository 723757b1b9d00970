"""Taking deleted rows out of what lies beside the shards: statistics, vocabularies and keys."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_listlike
from shardtool._core.arrow.unify import unify
from shardtool._core.arrow.windows import Window, columns_with_nulls
from shardtool._core.names import match_any
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._core.words import listed
from shardtool._dataset.manifest import Manifest
from shardtool._dataset.side_tables import KEYS, VOCABULARY, read_table, write_table
from shardtool._pipeline.rewrite.replacing import OpenDataset
from shardtool._pipeline.stats import stats_after_deleting
from shardtool._rows.materialise import Workers, computed
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import masked
from shardtool._steps import parse_step
from shardtool._steps.categorify import Categorify
from shardtool._steps.dedupe import Dedupe
from shardtool._steps.planner.base import Step
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.planning import numbered_names
from shardtool._steps.rename import Rename
from shardtool._steps.shared import kept_keys, lookup, near
from shardtool._steps.shared.vocabulary import UNSEEN
from shardtool._steps.stack import Stack

# These steps read a column, and leave its values as they are.
_PRESERVING = ("cast", "collect", "derive", "join", "map")
Location = tuple[str, int | None]  # This is a column, and a position if that is a stacked tensor.


def forget(
    dataset: OpenDataset, gone: Rows, has_searched: bool, new: Manifest, shards: list[Rows]
) -> tuple[Manifest, dict[str, Place]]:
    """`gone` has the deleted rows, and `shards` those of each shard of the `new` manifest."""
    old, execution = dataset.manifest, Execution(dataset.engine)
    left = replace(gone, parts=[part for rows in shards for part in rows.parts])
    fitted = {
        key: _vocabulary_without(key, dataset, gone, left, execution) if "file" in entry else entry
        for key, entry in new.fitted.items()
    }
    keys = {place: _keys_without(place, dataset, gone, execution) for place in new.kept_keys}
    new = replace(new, fitted=fitted, kept_keys=keys)
    if old.stats:
        stats = stats_after_deleting(dataset.stored, new, shards, dataset.engine, execution)
        new = replace(new, stats=stats)
    if has_searched and new.nulls:  # Loaders would go on expecting nulls that have been deleted.
        cleared = _with_nulls(gone, new.nulls, execution.context)
        cleared -= _with_nulls(left, list(cleared), execution.context)
        new = replace(new, nulls=[name for name in new.nulls if name not in cleared])
    return replace(new, before=old.history_for(new)), execution.side_files


def _with_nulls(rows: Rows, columns: Sequence[str], context: Context) -> set[str]:
    found: set[str] = set()
    if not columns:
        return found
    with closing(rows.only(columns).read(context)) as batches:  # type: ignore[type-var]
        for batch in batches:
            found.update(columns[at] for at in columns_with_nulls([Window.whole(batch)]))
            if len(found) == len(columns):
                break
    return found


def _traced(name: str, steps: Sequence[Step], manifest: Manifest) -> Location | None:
    """Where the shards have the values that a column had before these steps."""
    position = None
    for step in steps:
        if isinstance(step, Rename):
            name = dict(step.changes).get(name, name)
        elif isinstance(step, Stack):
            for tensor in step.new_names:
                if name in (columns := ",".join(step.patterns_for(tensor)).split(",")):
                    name, position = tensor, columns.index(name)
                    break
        elif name in step.new_names or (
            step.makes_columns and step.name not in _PRESERVING and match_any(step.reads, [name])
        ):
            return None
    return (name, position) if name in manifest.schema.names else None


def _ids_location(key: str, manifest: Manifest) -> Location | None:
    for column, own in manifest.fitted_by_column.items():
        if own == key:
            return column, None
    steps = list(map(parse_step, manifest.all_steps))
    for at, step in enumerate(steps):
        if isinstance(step, Categorify) and key in step.columns:
            later = steps[at + 1 :]
            # A user's function may have given the ids any other meaning.
            return None if any(s.runs_code for s in later) else _traced(key, later, manifest)
    return None


def _ids(column: pa.Array, position: int | None, size: int) -> np.ndarray:
    """Those that stand for a value, in lists too."""
    width = 1
    while is_listlike(column.type):
        lengths, column = arrays.list_parts(column)
        width = int(lengths.max(initial=1))
    ids = arrays.numbers(column.cast(pa.int64()).fill_null(0))
    ids = ids if position is None else ids[position::width]
    return ids[(ids > UNSEEN) & (ids < size)]


def _vocabulary_without(
    key: str, dataset: OpenDataset, gone: Rows, left: Rows, execution: Execution
) -> dict[str, Any]:
    """A value whose last row is gone becomes a null, so that the others keep their ids."""
    manifest, context = dataset.manifest, execution.context
    entry = manifest.fitted[key]
    if not (location := _ids_location(key, manifest)):
        execution.tell(
            f"No column has the ids of {key!r} as categorify made them, so its vocabulary "
            f"{entry['file']} still holds the values of the deleted rows."
        )
        return entry
    (column, position), is_forgotten = location, np.zeros(entry["size"], bool)
    for rows, is_gone in ((gone, True), (left, False)):
        for batch in rows.only([column]).read(context):
            is_forgotten[_ids(batch.column(0), position, len(is_forgotten))] = is_gone
            if not is_gone and not is_forgotten.any():
                return entry
    if not is_forgotten.any():
        return entry

    def with_holes() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in _stored(dataset, entry["file"]):
            holes = is_forgotten[start : start + len(batch)]
            # Taking copies the other values, where a mask would leave these bytes in the file.
            yield batch.take(pa.array(np.arange(len(batch)), mask=holes))
            start += len(batch)

    place, schema = context.scratch.new_file(), next(_stored(dataset, entry["file"])).schema
    name = write_table(place, VOCABULARY, schema, with_holes())
    execution.side_files[name] = place
    return entry | {"file": name, "extends": [*entry.get("extends", ()), entry["file"]]}


def _stored(dataset: OpenDataset, name: str) -> Iterator[pa.RecordBatch]:
    return read_table(dataset.stored.folder, dataset.manifest.side_file(name), "a table")


def _keys_without(place: str, dataset: OpenDataset, gone: Rows, execution: Execution) -> list[str]:
    """The files of the keys that a dedupe step keeps for the next append."""
    names, workers = dataset.manifest.kept_keys[place], execution.workers
    digests, keys = _stored_keys(dataset, names)
    if keys is None:
        return names
    deleted, left = _keys_of(gone, keys.schema, place, dataset), keys
    if deleted is not None:
        left = _lacking_in(deleted, keys, workers)
    if deleted is None or len(_lacking_in(keys, deleted, workers)):
        execution.tell(
            f"The shards do not tell the deleted rows' {listed(keys.schema.names)} as dedupe saw "
            "it. Its list of keys now has only hashes, by which an append still drops repeats."
        )
        if keys.schema.names != [near.SKETCH.name]:
            left = kept_keys.digests_of(left, workers)
    return (
        names if left is keys else list(dict.fromkeys([*digests, execution.keep_table(KEYS, left)]))
    )


def _lacking_in(table: Rows, values: Rows, workers: Workers) -> Rows:
    return masked(values, lookup.absent(lookup.positions(values, table, workers), workers))


def _stored_keys(dataset: OpenDataset, names: Sequence[str]) -> tuple[list[str], Rows | None]:
    """The files that hold digests, and the keys in all the others."""
    tables = kept_keys.read_keys(dataset.stored, names, dataset.engine.context)
    digests = [name for name, table in tables.items() if kept_keys.are_digests(table)]
    plain = [table for name, table in tables.items() if name not in digests]
    # Types only ever widen, so those of the last table fit all.
    return digests, kept_keys.joined(plain, plain[-1].schema) if plain else None


def with_joined_keys(
    dataset: OpenDataset, new: Manifest, shards: list[Rows]
) -> tuple[Manifest, dict[str, Place]]:
    """Each append adds a small file of keys too, and the next one opens them all."""
    execution, joined = Execution(dataset.engine), dict(new.kept_keys)
    for place, names in new.kept_keys.items():
        digests, keys = _stored_keys(dataset, names) if len(names) > 1 else ([], None)
        if keys is not None:
            joined[place] = [*digests, execution.keep_table(KEYS, keys)]
    return replace(new, kept_keys=joined), execution.side_files


def _keys_of(gone: Rows, schema: pa.Schema, place: str, dataset: OpenDataset) -> Rows | None:
    """The deleted rows' keys as the step saw them, if their columns tell those."""
    manifest = dataset.manifest
    steps = list(map(parse_step, manifest.recipe.get("steps", [])))
    places = numbered_names([step.name for step in steps])
    later = steps[places.index(place) + 1 :] if place in places else []
    step = steps[places.index(place)] if place in places else None
    if isinstance(step, Dedupe) and step.near is not None:
        location = _traced(step.columns[0], later, manifest)
        if location is None or gone.selection.plain.field(location[0]).type != pa.string():
            return None
        return near.sketches_of(gone.only([location[0]]), dataset.engine)
    columns, vocabularies = [], {}
    for field in schema:
        encoding = [s for s in later if isinstance(s, Categorify) and field.name in s.columns]
        location = _traced(field.name, [s for s in later if s not in encoding[:1]], manifest)
        if location is None or location[1] is not None:
            return None
        column, entry = location[0], manifest.learnt_for_columns.get(location[0], {})
        kind = gone.selection.plain.field(column).type
        # Without a recipe the steps are not known, but the flags ran dedupe before categorify.
        if "file" in entry and (encoding or not steps) and not is_listlike(kind):
            values = pa.concat_arrays([b.column(0) for b in _stored(dataset, entry["file"])])
            vocabularies[column], kind = values, values.type
        elif encoding or (entry and not steps):
            return None
        try:
            unify(kind, field.type)
        except ValueError:
            return None
        columns.append(column)
    decode = partial(_decoded, vocabularies, schema)
    return computed(gone.only(columns), decode, schema, dataset.engine, "Reading keys")


def _decoded(
    vocabularies: dict[str, pa.Array],
    schema: pa.Schema,
    batch: pa.RecordBatch,
    first: int,
    context: Context,
) -> Iterator[pa.RecordBatch]:
    columns = [
        vocabularies[name].take(column) if name in vocabularies else column
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    ]
    yield Selection.whole(schema).apply(pa.record_batch(columns, schema.names))
