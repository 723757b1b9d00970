"""Which columns are read from the pieces, and under which names and types they come out."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.conform import FAILURES, conform, exactly, first_failure, rounding
from shardtool._core.arrow.meanings import CLASS, Meaning
from shardtool._core.arrow.schema import is_nested, plain_schema, plain_type
from shardtool._core.arrow.sizes import item_bytes, width_and_leaves
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, DataError
from shardtool._core.memory import inflated_batch
from shardtool._core.words import brief, listed

Conversion = Callable[[pa.Array], pa.Array]
_SKIP = "--skip-bad-rows drops such rows."
_SPELLED_ITEM = 24  # An item of a list takes so many bytes as JSON text.


@frozen
class Selection:
    """Every field but `sources` names a column as `schema` does."""

    schema: pa.Schema  # These are the true types, and batches have their plain forms.
    sources: tuple[str, ...]  # A piece knows each column by this name.
    cast: frozenset[str] = frozenset()
    as_json: tuple[tuple[str, pa.DataType], ...] = ()  # Each has the type that it had before.
    clashes: tuple[tuple[str, str], ...] = ()  # Each says how the files' types differ.
    meanings: tuple[tuple[str, Meaning], ...] = ()

    @classmethod
    def whole(cls, schema: pa.Schema) -> "Selection":
        return cls(schema, tuple(schema.names))

    def only(self, kept: Sequence[str]) -> "Selection":
        if (key := tuple(kept)) not in self._subsets:
            positions = list(map(self.schema.get_field_index, key))
            assert -1 not in positions
            chosen = set(key)
            self._subsets[key] = Selection(
                pa.schema(map(self.schema.field, positions)),
                tuple(self.sources[position] for position in positions),
                self.cast & chosen,
                *(
                    tuple(pair for pair in pairs if pair[0] in chosen)
                    for pairs in (self.as_json, self.clashes, self.meanings)
                ),  # type: ignore[arg-type]
            )
        return self._subsets[key]

    @cached_property
    def _subsets(self) -> dict[tuple[str, ...], "Selection"]:
        """Each of thousands of parts may ask for the same subset."""
        return {}

    @cached_property
    def is_as_read(self) -> bool:
        return not self.cast and self.sources == tuple(self.schema.names)

    def with_names(self, new: Mapping[str, str]) -> "Selection":
        def moved(pairs: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
            return tuple((new.get(name, name), value) for name, value in pairs)

        return Selection(
            pa.schema(field.with_name(new.get(field.name, field.name)) for field in self.schema),
            self.sources,
            frozenset(new.get(name, name) for name in self.cast),
            moved(self.as_json),
            moved(self.clashes),
            moved(self.meanings),
        )

    def changed(self, new: Sequence[pa.Field] = (), gone: Collection[str] = ()) -> "Selection":
        """The columns of a view that adds or replaces some, and leaves others out."""
        made = {field.name: field for field in new}
        fields = {field.name: field for field in self.schema if field.name not in gone} | made
        # A column that is made anew holds other class numbers, but may hold the same files.
        meanings = tuple(
            (name, meaning)
            for name, meaning in self.meanings
            if name in fields and (name not in made or meaning.kind != CLASS)
        )
        return Selection(pa.schema(fields.values()), tuple(fields), meanings=meanings)

    @cached_property
    def output(self) -> pa.Schema:
        """The columns that users see, without those that a job keeps for itself."""
        return pa.schema(field for field in self.schema if not names.is_internal(field.name))

    @property
    def output_meanings(self) -> dict[str, Meaning]:
        return {
            n: meaning for n, meaning in self.meanings if meaning.fits(self.schema.field(n).type)
        }

    def retyped(self, fields: Sequence[pa.Field], as_json: Collection[str] = ()) -> "Selection":
        """Readers are asked for these types, so that text is cast from its own spelling."""
        new = {field.name: field for field in fields}
        return replace(
            self,
            schema=pa.schema(new.get(field.name, field) for field in self.schema),
            cast=self.cast.union(new),
            as_json=(*self.as_json, *((name, self.plain.field(name).type) for name in as_json)),
            clashes=tuple((name, why) for name, why in self.clashes if name not in new),
        )

    def checked(self) -> "Selection":
        if self.clashes:
            raise unusable(dict(self.clashes))
        return self

    @cached_property
    def plain(self) -> pa.Schema:
        return plain_schema(self.schema)

    @cached_property
    def wanted(self) -> pa.Schema:
        """What to ask of a piece."""
        before = dict(self.as_json)
        types = [before.get(field.name, field.type) for field in self.plain]
        return pa.schema(zip(self.sources, types, strict=True))

    @cached_property
    def _checks_values(self) -> bool:
        return bool(self.as_json) or any(
            not f.nullable and f.name in self.cast for f in self.schema
        )

    def within_size(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Slices that stay small once `apply` has filled in their nulls and cast their values."""
        if batch.schema.equals(self.wanted) and not self.as_json:
            yield batch
            return
        width, leaves = width_and_leaves(self.wanted)
        least, wanted = _SPELLED_ITEM if self.as_json else 0, self.wanted
        sizes = np.full(batch.num_rows, width, np.int64)
        for field, column in zip(batch.schema, batch.columns, strict=True):
            if is_nested(field.type) and field.name in self.source_names:
                sizes += item_bytes(column, wanted.field(field.name).type, least)
        cuts = arrays.cuts_of(arrays.edges_of(sizes), inflated_batch(leaves))
        for start, stop in pairwise(cuts.tolist()):
            yield batch.slice(start, stop - start)

    @cached_property
    def source_names(self) -> frozenset[str]:
        return frozenset(self.sources)

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A piece's batch in the plain output schema. Raises BadValue."""
        if batch.schema.equals(self.wanted) and not self._checks_values:
            same_names = self.wanted.equals(self.plain)
            return batch if same_names else batch.rename_columns(self.plain.names)
        columns = [convert(column) for column, convert in self.conversions(batch)]
        return pa.RecordBatch.from_arrays(columns, schema=self.plain)

    def conversions(self, batch: pa.RecordBatch) -> Iterator[tuple[pa.Array, Conversion]]:
        """Each column as a piece gave it, and what brings it to its type or raises BadValue."""
        given = dict(zip(batch.schema.names, batch.columns, strict=True))
        absent = pa.nulls(batch.num_rows)
        for source, field, kind in zip(self.sources, self.schema, self.plain.types, strict=True):
            column = given.get(source, absent)
            is_ready = column.type == kind and field.name not in self.cast
            yield (
                column,
                _as_it_is if is_ready else partial(self._converted, field=field, kind=kind),
            )

    def _converted(self, column: pa.Array, field: pa.Field, kind: pa.DataType) -> pa.Array:
        if field.name in dict(self.as_json):
            return jsontext.to_json(conform(column, plain_type(column.type))).view(pa.string())
        asked = field.name in self.cast
        if asked and not field.nullable and column.null_count:
            row = int(arrays.numbers(column.is_null()).argmax())
            raise BadValue(row, field.name, "a null, where --schema says there are none", _SKIP)
        convert = partial(conform, kind=kind, leaf=rounding if asked else exactly)
        with suppress(*FAILURES):
            return convert(column)
        row, reason = first_failure(column, convert), ""
        try:
            convert(column[row : row + 1])
        except FAILURES as error:  # The value is tried alone, or Arrow might speak of another.
            reason = " (" + str(error).partition("\n")[0][:200] + ")"
        hint = f"Choose another type. {_SKIP}" if asked else "Choose its type with --cast."
        problem = f"cannot cast {_shown(column[row])} to {format_type(field.type)}{reason}"
        raise BadValue(row, field.name, problem, hint)


def _as_it_is(column: pa.Array) -> pa.Array:
    return column


def _shown(value: pa.Scalar) -> str:
    try:
        return brief(value.as_py())
    except (ValueError, OverflowError):
        return "the value"


def unusable(problems: dict[str, str]) -> DataError:
    """`problems` says, by column, why it cannot be read."""
    first, *others = problems
    more = f" Also unreadable: {listed(others, 30)}." if others else ""
    return DataError(problems[first] + more)
