"""What is known of the rows between two steps, before any of them is read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow.schema import is_nested
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.storage import Place
from shardtool._core.words import listed
from shardtool._rows.order.keys import Key
from shardtool._rows.references import PREFIX
from shardtool._rows.selection import Selection
from shardtool._sources.upstream import Upstream

if TYPE_CHECKING:
    from shardtool._steps.planner.base import Step


@frozen
class Shape:
    columns: Selection
    history: tuple["Step", ...] = ()  # This job's earlier steps are here, resolved.
    upstream_samples: int = 0  # The jobs that made the input took so many samples by a key.
    splits: tuple[str, ...] | None = ()  # It is None where only the rows can tell the names.
    splits_by_row: bool = False  # Rows of different splits then lie side by side.
    grouping: Key | None = None  # The rows are still in the groups that this key made.
    unread: frozenset[str] = frozenset()  # In these columns, references stand in for files' bytes.
    unparsed: frozenset[str] = frozenset()  # No step needs these columns of the input.
    # Each column that holds ids or scaled values has its key in the manifest's `fitted` here.
    fitted: Mapping[str, str] = field(default_factory=dict)
    fitted_keys: frozenset[str] = frozenset()  # These keys are taken.
    # Each column of tokens has its tokenizer's definition here, or the file that holds that.
    tokenizers: Mapping[str, bytes | Place] = field(default_factory=dict)
    padding: Mapping[str, int] = field(default_factory=dict)  # The keys are columns.

    @property
    def schema(self) -> pa.Schema:
        return self.columns.schema

    @property
    def names(self) -> list[str]:
        return self.columns.schema.names

    def plain(self, columns: Sequence[str]) -> pa.Schema:
        return self.columns.only(columns).plain

    def pick(self, patterns: Sequence[str], label: str) -> tuple[str, ...]:
        return tuple(names.match(patterns, self.names, label))

    def keys(self, patterns: Sequence[str], label: str) -> tuple[str, ...]:
        """Like `pick`, for columns that rows are hashed or sorted by."""
        found = self.pick(patterns, label)
        if nested := [each.name for each in self.plain(found) if is_nested(each.type)]:
            raise UsageError(f"{label}: {listed(nested)} is nested. Cast it to json first.")
        return found

    def count_of(self, kind: type) -> int:
        """How many steps of a kind came before, which tells a repeated step from its twins."""
        return sum(isinstance(step, kind) for step in self.history)

    def changed(self, new: Sequence[pa.Field] = (), gone: Collection[str] = ()) -> "Shape":
        """With columns added or replaced, and others left out."""
        kept = set(self.names).difference(gone, (each.name for each in new))
        return self._with(self.columns.changed(new, gone), {name: name for name in kept})

    def only(self, kept: Sequence[str]) -> "Shape":
        return self._with(self.columns.only(kept), {name: name for name in kept})

    def with_names(self, new: Mapping[str, str]) -> "Shape":
        renamed = {name: new.get(name, name) for name in self.names}
        return self._with(self.columns.with_names(new), renamed)

    def _with(self, columns: Selection, kept: Mapping[str, str]) -> "Shape":
        """`kept` gives the new name of each column whose values stay as they are."""

        def carried(facts: Mapping) -> dict:
            return {kept[name]: fact for name, fact in facts.items() if name in kept}

        key = self.grouping
        if key and any(kept.get(name) != name for name in (*key.group_by, *dict(key.sort_by))):
            key = Key()  # The groups stay whole, but no later step can name their key.
        return replace(
            self,
            columns=columns,
            grouping=key,
            unread=frozenset(kept[name] for name in self.unread if name in kept),
            fitted=carried(self.fitted),
            tokenizers=carried(self.tokenizers),
            padding=carried(self.padding),
        )

    def keys_for(self, columns: Sequence[str]) -> dict[str, str]:
        """What is learnt about a column is stored under its name, with a number from the second
        time on."""
        keys = {}
        for name in columns:
            number, keys[name] = 1, name
            while keys[name] in self.fitted_keys:
                number += 1
                keys[name] = f"{name}#{number}"
        return keys

    def having_learnt(self, keys: Mapping[str, str]) -> "Shape":
        taken = self.fitted_keys.union(keys.values())
        return replace(self, fitted={**self.fitted, **keys}, fitted_keys=taken)


def first_shape(
    selection: Selection,
    upstream: Upstream = Upstream(),  # noqa: B008 - It is frozen.
    splits: Sequence[str] = (),
    unparsed: frozenset[str] = frozenset(),
) -> Shape:
    """The shape of the rows as they are read."""
    visible, every = selection.output.names, set(selection.schema.names)
    fitted = {name: key for name, key in upstream.fitted_columns.items() if name in every}
    tokenizers = {
        name: upstream.folder / upstream.fitted[key]["tokenizer"]
        for name, key in fitted.items()
        if upstream.folder and "tokenizer" in upstream.fitted[key]
    }
    return Shape(
        selection if len(visible) == len(every) else selection.only(visible),
        upstream_samples=upstream.keyed_samples,
        splits=tuple(splits),
        unread=frozenset(name for name in visible if PREFIX + name in every),
        unparsed=unparsed,
        fitted=fitted,
        fitted_keys=frozenset(upstream.fitted),
        tokenizers=tokenizers,
        padding={name: value for name, value in upstream.padding.items() if name in every},
    )
