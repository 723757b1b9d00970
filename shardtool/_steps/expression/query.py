"""Any expression, as the queries that DuckDB runs for it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_listlike, plain_type, true_type, walk
from shardtool._core.classes import frozen
from shardtool._steps.expression import engine, growth, numbers, trees, zones
from shardtool._steps.expression.engine import UTC

# DuckDB hands these to Arrow as bytes that only it can read, or with a part left out.
_INEXACT = {
    "bignum": "an integer of more than 38 digits",
    "bit": "a string of bits",
    "geometry": "a geometry",
    "time with time zone": "a time of day with a zone",
    "variant": "a variant",
}


@frozen
class Query:
    sql: str
    zone: str
    type: pa.DataType
    # These are computed first. Each is a name, its SQL and its zone.
    parts: tuple[tuple[str, str, str], ...]
    sizes: tuple[str, ...]  # SQL for the bytes by which a row grows, from growth.py

    def evaluate(self, batch: pa.RecordBatch) -> pa.Array:
        """Raises ValueError."""
        for name, sql, zone in self.parts:
            batch = batch.append_column(name, engine.evaluate(sql, batch, zone))
        values = engine.evaluate(self.sql, batch, self.zone)
        _check_times(values)
        return values

    def cut(
        self, batch: pa.RecordBatch, limit: int, check_row: Callable[[int], None], done: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """Slices that grow by at most `limit` bytes, or single rows that `check_row` has passed."""
        if done == len(self.sizes):
            yield batch
            return
        sizes = np.zeros(len(batch))
        with suppress(ValueError):  # The expression itself then fails too, and names the row.
            found = engine.evaluate(self.sizes[done], batch, self.zone)
            sizes = np.nan_to_num(found.to_numpy(zero_copy_only=False), posinf=0)
        check_row(int(sizes.max()))
        ends, start = np.cumsum(sizes), 0
        while start < len(batch):
            before = ends[start - 1] if start else 0
            stop = max(start + 1, int(ends.searchsorted(before + limit, "right")))
            yield from self.cut(batch[start:stop], limit, check_row, done + 1)
            start = stop


@lru_cache(maxsize=1024)
def query_for(text: str, columns: pa.Schema) -> Query:
    """Raises ValueError."""
    no_rows = pa.RecordBatch.from_pylist([], columns)
    engine.type_of(text, no_rows)  # Its errors show the user's own words.
    scope, tree = trees.Scope(no_rows), trees.without_methods(engine.parse(text))
    tree = numbers.with_float_literals(tree, scope)
    tree = numbers.with_64_bit_sums(tree, scope)
    tree = numbers.with_ieee_nan(tree, scope)
    if found := zones.zones_in(tree, columns):
        tree = zones.with_elapsed_time(tree, scope)
    tree = _held_exactly(tree, scope)
    sizes = [f"({trees.sql_of(size)})::DOUBLE" for size in growth.sizes_in(tree, scope)]
    tree, parts = zones.split_by_zone(tree, scope) if len(found) > 1 else (tree, {})
    zone = found.pop() if len(found) == 1 else UTC
    named = tuple((name, trees.sql_of(part), own) for name, (part, own) in parts.items())
    query = Query(trees.sql_of(tree), zone, pa.null(), named, tuple(dict.fromkeys(sizes)))
    kind = query.evaluate(no_rows).type
    try:
        return replace(query, type=zones.in_zone(plain_type(true_type(kind)), zone))
    except ValueError as error:
        raise ValueError(f"{error}. epoch() gives an interval's seconds") from None


def _held_exactly(tree: engine.Node, scope: trees.Scope) -> engine.Node:
    """Arrow gets 128-bit integers as decimals of 38 digits. A cast fails for those with 39."""
    for kind in sorted(scope.types_in(tree)):
        if kind in _INEXACT:
            raise ValueError(f"a column cannot hold {_INEXACT[kind]}. Cast it, as with ::varchar")
        if kind in ("hugeint", "uhugeint"):
            tree = trees.build(f"replace_type(x, NULL::{kind}, NULL::DECIMAL(38, 0))", x=tree)
    return tree


def _check_times(values: pa.Array) -> None:
    """DuckDB's 'infinity' and '24:00' reach Arrow as numbers that no reader takes for times."""
    kind = values.type
    if not any(map(pa.types.is_temporal, walk(kind))):
        return
    if is_listlike(kind):
        _check_times(arrays.list_parts(values)[1])
    elif pa.types.is_struct(kind):
        for field in values.flatten():
            _check_times(field)
    elif pa.types.is_time(kind):
        values.validate(full=True)
    elif pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        ticks = values.view(f"int{kind.bit_width}").drop_null().to_numpy()
        if (np.abs(ticks) == np.iinfo(ticks.dtype).max).any():
            raise ValueError("a column cannot hold an infinite time")
