"""What a loader draws from: one dataset, or a mix of several."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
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
from shardtool._loaders.spans import lengths_of
from shardtool._options.values import check_least


@frozen
class Feed:
    handles: tuple[Handle, ...]
    total: int  # An epoch has so many rows.
    # In a mix, these are the rows that each dataset gives to an epoch.
    quotas: tuple[int, ...] = ()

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
        total = sum(sizes) if rows is None else int(rows)
        feed = cls(tuple(handles), total, _apportioned(total, weights))
        feed.schema  # noqa: B018 - it refuses those that do not fit
        return feed

    def __reduce__(self) -> tuple:
        return Feed, (self.handles, self.total, self.quotas)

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
        facts = [handle.mark for handle in self.handles], self.total, self.quotas
        return hashlib.sha256(repr((facts, self.schema.names)).encode()).hexdigest()[:16]

    @cached_property
    def row_bytes(self) -> int:
        """Roughly, and from the data alone, so that an order may depend on it."""
        return max(int(handle.first_units[:, 2].max(initial=1)) for handle in self.handles)

    @cached_property
    def unit_rows(self) -> int:
        """Roughly the most rows that must be decoded to reach one of them."""
        return max(int(lengths_of(handle.first_units).max(initial=1)) for handle in self.handles)

    @contextmanager
    def watched(self) -> Iterator[None]:
        with ExitStack() as stack:
            for handle in self.handles:
                stack.enter_context(handle.watched())
            yield

    def draws_before(self, positions: np.ndarray) -> np.ndarray:
        """For each dataset, how many of an epoch's rows before these positions are its own.

        Each takes evenly from the positions that the ones before it have left.
        """
        if not self.quotas:
            return positions[None]
        # Python's integers are slower, but the products of large epochs pass 64 bits.
        left, pool, found = (
            positions.astype(object if self.total >> 31 else np.int64),
            self.total,
            [],
        )
        for quota in self.quotas:
            found.append((left * quota + pool // 2) // max(1, pool))
            left, pool = left - found[-1], pool - quota
        return np.array(found, np.int64)


def _apportioned(total: int, weights: Sequence[float]) -> tuple[int, ...]:
    """Whole numbers that add up to the total. The odd rows go to the largest remainders."""
    exact = [Fraction(np.asarray(weight).item()) for weight in weights]
    whole = sum(exact)
    shares = [total * weight / whole for weight in exact]
    quotas = list(map(math.floor, shares))
    by_remainder = sorted(range(len(shares)), key=lambda at: quotas[at] - shares[at])
    for at in by_remainder[: total - sum(quotas)]:
        quotas[at] += 1
    return tuple(quotas)
