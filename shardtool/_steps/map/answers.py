"""What the user's function returned, as Arrow columns.

A column of the input that it hands back untouched, or does not name, is not stored. Where that is
so for only some rows, a hidden column marks those that keep the input's value.
"""

import pickle
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import field
from functools import reduce
from operator import is_
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.ragged import merged, untensored
from shardtool._core.arrow.schema import plain_type, true_type
from shardtool._core.classes import mutable
from shardtool._core.errors import ShardtoolError
from shardtool._core.names import INTERNAL, is_internal
from shardtool._sources.objects import tables, values
from shardtool._steps.map.arguments import column_for_batch, notice_pandas

KEEPS = f"{INTERNAL}keeps "  # A column's name follows. Alone, it speaks for the columns not stored.
SAME = object()  # It stands for the input's own value.
IMMUTABLE = {str, bytes, int, float, bool, type(None)}
FAILURES = (*values.FAILURES, ShardtoolError)
# Values of these types come back from Python with the type that they had.
_AS_IN_PYTHON = (pa.string(), pa.binary(), pa.int64(), pa.float64(), pa.bool_())
_ALL_AT_ONCE = 2**40


@mutable
class Answer:
    """Rows that the function made."""

    rows: int
    columns: dict[str, pa.Array] = field(default_factory=dict)
    keeps: dict[str, np.ndarray] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)  # It returned these, changed or not.
    images: set[str] = field(default_factory=set)
    is_resized: bool = False  # Its rows are not those of the input, so they keep nothing.

    def add(self, name: str, snapshots: list[Any]) -> None:
        self.columns[name] = values.column_of(snapshots)
        if values.meaning_of(snapshots):
            self.images.add(name)

    def keeps_of(self, name: str) -> np.ndarray:
        if name in self.keeps:
            return self.keeps[name]
        return np.full(self.rows, not (name in self.columns or self.is_resized))


def is_unchanged(value: Any, fresh: Any) -> bool:
    """Whether a list, dict or array that the function was given still holds what it did."""
    try:
        if not isinstance(value, np.ndarray) and value == fresh:
            return True
    except ValueError:  # Arrays inside it cannot be compared so, and neither can NaN.
        pass
    try:
        return pickle.dumps(value) == pickle.dumps(fresh)
    except Exception:
        return False


def checked_names(names: Iterable[Any]) -> list[str]:
    for name in (names := list(names)):
        if not isinstance(name, str) or not name or is_internal(name):
            raise TypeError(f"{name!r} cannot be the name of a column")
    return names


def of_rows(
    rows: list[dict], sources: Mapping[str, list[Any]], given: pa.Schema, known: Container[str]
) -> Answer:
    """`rows` holds snapshots, and `sources` the given values for each. Raises one of FAILURES."""
    notice_pandas()
    answer = Answer(len(rows), names=checked_names({n: None for row in rows for n in row}))
    for name in answer.names:
        if name not in known:
            answer.add(name, [row.get(name) for row in rows])
            continue
        found = [row.get(name, SAME) for row in rows]
        keeps = np.fromiter((each is SAME for each in found), bool, len(rows))
        if name in sources:
            is_same = keeps | np.fromiter(map(is_, found, sources[name]), bool, len(rows))
            if is_same.all() or given.field(name).type not in _AS_IN_PYTHON:
                keeps = is_same
        if keeps.all():
            continue
        if keeps.any():
            found = [None if kept else each for each, kept in zip(found, keeps, strict=True)]
            answer.keeps[name] = keeps
        answer.add(name, found)
    return answer


def of_batch(result: Any, argument: Any, batch: pa.RecordBatch) -> Answer:
    """`argument` holds the columns as the function got them. Raises one of FAILURES."""
    notice_pandas()
    if isinstance(result, list) and all(isinstance(row, Mapping) for row in result):
        names = {name: None for row in result for name in row}
        result = {name: [row.get(name) for row in result] for name in names} if result else None
    if result is None:
        return Answer(0)
    if not tables.is_table(result):
        raise TypeError(f"it is a {type(result).__name__}, and not a dict of columns or a table")
    answer = Answer(len(batch))
    if isinstance(result, Mapping):
        answer.names = checked_names(result)
        handed_back = [
            name
            for name, column in result.items()
            if column is argument.get(name)
            and is_unchanged(column, column_for_batch(batch[name], name))
        ]
        _add_columns(answer, {n: c for n, c in result.items() if n not in handed_back})
        answer.columns |= {name: batch[name] for name in handed_back}
        answer.columns = {name: answer.columns[name] for name in answer.names}
    else:
        _add_table(answer, result)
        answer.names = checked_names(answer.columns)
    if len(lengths := {len(column) for column in answer.columns.values()}) > 1:
        shown = ", ".join(f"{name} ({len(each):,})" for name, each in answer.columns.items())
        raise ValueError(f"its columns differ in length: {shown}")
    if lengths - {len(batch)}:
        answer.rows, answer.is_resized = lengths.pop(), True
        return answer
    for name in set(answer.columns).intersection(batch.schema.names):
        if answer.columns[name].equals(batch[name]):
            del answer.columns[name]
    return answer


def _add_columns(answer: Answer, columns: Mapping[str, Any]) -> None:
    for name, column in columns.items():
        if type(column) is list and IMMUTABLE.issuperset(map(type, column)):
            answer.add(name, column)
        else:
            _add_table(answer, {name: column})


def _add_table(answer: Answer, table: Any) -> None:
    found: dict[str, list[pa.Array]] = {}
    if isinstance(table, pa.Table) and not len(table):  # It has no batch to show its columns.
        table = pa.record_batch([pa.nulls(0)] * table.num_columns, table.schema.names)
    for part in tables.parts_of(table, _ALL_AT_ONCE):
        if isinstance(part, pa.RecordBatch):
            part = dict(zip(part.schema.names, part.columns, strict=True))
        for name, column in part.items():
            if isinstance(column, list):
                answer.add(name, column)
                column = answer.columns[name]
            found.setdefault(name, []).append(conform(column, plain_type(true_type(column.type))))
    answer.columns |= {name: _joined(parts) for name, parts in found.items()}


def _joined(parts: list[pa.Array]) -> pa.Array:
    kind = reduce(merged, (part.type for part in parts))
    return pa.concat_arrays([in_type(part, kind) for part in parts])


def in_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    return column if column.type == kind else conform(untensored(column, kind), kind)


def joined(answers: Sequence[Answer], known: Container[str]) -> Answer:
    """Raises ValueError if the types of a column do not mix."""
    if len(answers) == 1 and not answers[0].is_resized:
        return answers[0]
    whole = Answer(sum(each.rows for each in answers))
    whole.names = list({name: None for each in answers for name in each.names})
    whole.images = {name for each in answers for name in each.images}
    for name in whole.names:
        if any(name in each.columns for each in answers):
            try:
                parts = [each.columns.get(name, pa.nulls(each.rows)) for each in answers]
                whole.columns[name] = _joined(parts)
            except ValueError as error:
                raise ValueError(f"in column {name!r}, {error}") from None
            if name in known:
                whole.keeps[name] = np.concatenate([each.keeps_of(name) for each in answers])
    if any(each.is_resized for each in answers):
        whole.is_resized = True
        whole.keeps[""] = np.concatenate([each.keeps_of("") for each in answers])
    return whole


def stored(answer: Answer, sources: pa.RecordBatch, picks: np.ndarray) -> tuple[Any, dict]:
    """A batch and its notes. Each of its rows was made of the row of `sources` that `picks` has."""
    columns = {n: conform(each, plain_type(each.type)) for n, each in answer.columns.items()}
    marks = {KEEPS + n: pa.array(own) for n, own in answer.keeps.items() if own.any()}
    marks[KEEPS] = pa.array(answer.keeps.get("", np.ones(answer.rows, bool)))

    def keeps_only_nulls(name: str) -> bool:
        if not (sources[name].null_count or answer.is_resized):
            return False
        keeps = answer.keeps.get(name if name in columns else "", answer.keeps_of(name))
        return not arrays.numbers(sources[name].is_valid())[picks[keeps]].any()

    notes = {
        "names": answer.names,
        "images": sorted(answer.images),
        "is_resized": answer.is_resized,
        "keeps_only_nulls": list(filter(keeps_only_nulls, sources.schema.names)),
    }
    return pa.record_batch(columns | marks), notes
