"""What a loader draws from: one dataset, or a mix of several."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.schema import plain_schema
from shardtool._core.arrow.typetext import format_type
from shardtool._core.arrow.unify import unify
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.words import listed
from shardtool._loaders.handle import Handle
from shardtool._options.values import check_least

_WHOLE = 1 << 24  # what the weights add up to, as integers


@frozen
class Feed:
    handles: tuple[Handle, ...]
    total: int  # rows in an epoch
    weights: tuple[int, ...] = ()  # none for one dataset, whose every epoch starts afresh

    @classmethod
    def mixed(
        cls, handles: Sequence[Handle], weights: Iterable[float] | None, rows: int | None
    ) -> "Feed":
        sizes = [len(handle.rows) for handle in handles]
        weights = list(sizes if weights is None else weights)
        check_least(rows, 0, "rows")
        if len(weights) != len(handles) or not handles:
            raise UsageError(f"mix needs a weight for each of its {len(handles)} datasets.")
        if not (min(weights) >= 0 and 0 < sum(weights) < math.inf):
            raise UsageError(f"mix takes weights of 0 or more, and one above 0, not {weights}.")
        for handle, size, weight in zip(handles, sizes, weights, strict=True):
            if weight and not size:
                raise UsageError(f"mix cannot draw from {handle.name}, which has no rows.")
        whole = tuple(math.ceil(weight / sum(weights) * _WHOLE) for weight in weights)
        feed = cls(tuple(handles), sum(sizes) if rows is None else int(rows), whole)
        feed.schema  # noqa: B018 - it refuses those that do not fit
        return feed

    def __reduce__(self) -> tuple:
        return Feed, (self.handles, self.total, self.weights)

    @cached_property
    def schema(self) -> pa.Schema:
        first, *others = self.handles
        schema = first.rows.schema
        for other in others:
            own = other.rows.schema
            if odd := sorted(set(schema.names) ^ set(own.names)):
                raise UsageError(
                    f"mix: only one of {first.name} and {other.name} has {listed(odd)}. "
                    "Open them with the same columns=."
                )
            schema = pa.schema(self._united(field, other) for field in schema)
        return schema

    def _united(self, field: pa.Field, other: Handle) -> pa.Field:
        name, kind = field.name, other.rows.schema.field(field.name).type
        first = self.handles[0]
        if len({first.meaning_of(name), other.meaning_of(name)} - {None}) > 1:
            raise UsageError(
                f"mix: the ids in {name!r} stand for other things in {other.name} than in "
                f"{first.name}. Convert them together, or one with --fitted."
            )
        try:
            return pa.field(name, unify(field.type, kind))
        except ValueError:
            raise UsageError(
                f"mix: {name!r} is {format_type(kind)} in {other.name}, and "
                f"{format_type(field.type)} in {first.name}. Convert one with --cast."
            ) from None

    @cached_property
    def plain(self) -> pa.Schema:
        return plain_schema(self.schema)

    @cached_property
    def nulls(self) -> frozenset[str]:
        return frozenset(name for handle in self.handles for name in handle.nulls)

    @cached_property
    def mark(self) -> str:
        """Tells its rows from any others, wherever they lie."""
        facts = [handle.mark for handle in self.handles], self.total, self.weights
        return hashlib.sha256(repr((facts, self.schema.names)).encode()).hexdigest()[:16]

    def draws_before(self, positions: np.ndarray) -> np.ndarray:
        """For each dataset, how many of a stream's rows before these positions are its own.

        Each takes evenly from the positions that the ones before it have left.
        """
        left, pool, found = np.asarray(positions, np.int64), sum(self.weights) or 1, []
        for weight in self.weights or (1,):
            found.append((left * weight + pool // 2) // max(1, pool))
            left, pool = left - found[-1], pool - weight
        return np.array(found)
