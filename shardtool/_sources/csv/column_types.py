"""From the readings that all cells allow to one reading for each column, and its values."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import is_bytes
from shardtool._core.classes import frozen
from shardtool._core.notices import Notice
from shardtool._options.reading import Reading
from shardtool._sources.csv.cells import KEEP, SKIP, TO_DATES, TO_FLOATS, TO_INTEGERS
from shardtool._sources.csv.evidence import (
    CODE,
    DECIMALS,
    MEASURE,
    PADDED,
    VERSION,
    Readings,
    cleaned,
)
from shardtool._sources.csv.styles import KINDS, STYLES

Choice = tuple[str, str] | None  # This is a style and a kind, or None for text.
_POINT, _COMMA = ("point", "grouped point"), ("comma", "grouped comma")
_STEPS = {pa.float64().id: TO_FLOATS, pa.date32().id: TO_DATES}
_REMARKS = {
    "comma": "a decimal comma in {names} (--decimal . keeps them as text)",
    "grouped point": "thousands separators in {names}",
    "grouped comma": "a decimal comma and thousands separators in {names}",
    "dmy": "dates with the day first in {names}",
    "mdy": "dates with the month first in {names}",
    "unsure point": "a point is taken as the decimal mark in {names} (--decimal , says otherwise)",
    "unsure mark": "{names} kept as text, as the comma may mark thousands or decimals "
    "(--decimal . or --decimal , says which)",
    "unsure thousands": "{names} kept as text, as the point may mark thousands or decimals "
    "(--decimal , or --decimal . says which)",
    "both marks": "{names} kept as text, as other columns have decimal points (see --decimal)",
    "unsure order": "{names} kept as text, as the day or the month may come first "
    "(--date-order dmy or mdy says which)",
    "codes": "{names} kept as text, as cells such as 12E3 may be codes "
    "(--cast NAME=float64 reads numbers)",
    "lists": "{names} kept as text, as cells such as 2,10 and 2,1 may be lists "
    "(--decimal , reads numbers)",
    "versions": "{names} kept as text, as cells such as 2.10 and 2.1 may differ "
    "(--cast NAME=float64 reads numbers)",
    "zoned": "times with an offset are converted to UTC in {names}",
}


def choose(
    columns: dict[str, Readings | None],
    marks: Mapping[str, set[str]],
    reading: Reading,
    delimiter: bytes,
    usual: tuple[str | None, str | None],
) -> tuple[dict[str, Choice], list[Notice]]:
    """One file's choices, and remarks on them. A column in doubt follows the file's others.

    Failing that, it follows `usual`: the --decimal and --date-order of a dataset's earlier runs.
    """
    may_have_lists = delimiter != b";" and not reading.decimal
    # Columns that show the same are judged together, as a table may have thousands.
    shown = {name: (found, frozenset(marks.get(name, ()))) for name, found in columns.items()}
    groups = Counter(shown.values())
    votes: Counter[str] = Counter()
    for (found, own_marks), count in groups.items():
        for side in _proven_sides(found):
            if not (side == "," and may_have_lists and _is_uneven(own_marks)):
                votes[side] += count
    mark = reading.decimal or _only(votes, (".", ",")) or usual[0]
    order = reading.date_order or _only(votes, ("dmy", "mdy")) or usual[1]

    def judged(found: Readings, own_marks: frozenset[str]) -> tuple[Choice, str | None]:
        style, remark = _style({s for s, _ in found}, found, mark, order, reading, delimiter)
        kind = next((kind for kind in KINDS if (style, kind) in found), None)
        if not (style and kind):
            return None, remark
        if style in _COMMA and may_have_lists:
            # Where most columns have points, 3,20 is a list.
            if votes["."] >= max(1, votes[","]):
                return None, "both marks"
            if not votes[","] and _is_uneven(own_marks):
                return None, "lists"
        if CODE in own_marks and MEASURE not in own_marks:
            return None, "codes"
        if style == "point" and VERSION in own_marks and _is_uneven(own_marks):
            return None, "versions"
        return (style, kind), "zoned" if "zoned" in kind else remark or style

    verdicts = {key: judged(key[0] or frozenset(), key[1]) for key in groups}
    choices, remarks = {}, defaultdict(list)
    for name, key in shown.items():
        choices[name], remark = verdicts[key]
        remarks[remark].append(name)
    return choices, [
        Notice(text, tuple(remarks[key])) for key, text in _REMARKS.items() if remarks[key]
    ]


def sides_of(style: str) -> tuple[str | None, str | None]:
    """The values of --decimal and --date-order that a style stands for."""
    mark = "." if style in _POINT else "," if style in _COMMA else None
    return mark, style if style in ("dmy", "mdy") else None


def narrowed(found: Readings | None, reading: Reading) -> Readings | None:
    """Without what the options rule out. Plain integers are right under either decimal mark."""
    given = reading.decimal, reading.date_order
    if not found or not any(given) or {"point", "comma"} <= {style for style, _ in found}:
        return found

    def is_allowed(style: str) -> bool:
        pairs = zip(sides_of(style), given, strict=True)
        return all(own == asked for own, asked in pairs if own and asked)

    return frozenset(each for each in found if is_allowed(each[0]))


def _proven_sides(found: Readings | None) -> list[str]:
    """The decimal mark, or the order of dates, if a column allows only one."""
    styles = {style for style, _ in found or ()}
    if styles == {"grouped comma"} and found != {("grouped comma", "float64")}:
        return []  # It is as likely to hold addresses, such as 10.100.200.250.
    sides = {side for style in styles for side in sides_of(style) if side}
    return list(sides) if len(sides) == 1 else []


def _is_uneven(marks: frozenset[str]) -> bool:
    """Programs print numbers with a fixed count of decimals, or with no zero at their end."""
    return PADDED in marks and sum(mark.endswith(DECIMALS) for mark in marks) > 1


def _only(votes: Counter[str], sides: tuple[str, str]) -> str | None:
    proven = [side for side in sides if votes[side]]
    return proven[0] if len(proven) == 1 else None


def _style(
    styles: set[str],
    found: Readings,
    mark: str | None,
    order: str | None,
    reading: Reading,
    delimiter: bytes,
) -> tuple[str | None, str | None]:
    if {"point", "comma"} <= styles:  # No cell has a decimal mark at all.
        return "point", None
    point, comma = (next((s for s in side if s in styles), None) for side in (_POINT, _COMMA))
    if reading.decimal:
        point, comma = (point, None) if mark == "." else (None, comma)
    if point and comma:
        # The commas may separate the items of lists.
        if mark == "," and point == "point" and delimiter == b",":
            return None, "unsure thousands"
        if mark:
            return point if mark == "." else comma, None
        if point == "point":
            return point, "unsure point" if delimiter == b";" else None
        if comma == "comma":
            return (comma, None) if delimiter == b";" else (None, "unsure mark")
    elif comma == "grouped comma" and mark != "," and (comma, "int64") in found:
        return None, None  # It may as well be an address or a list, such as 10.100.200.250.
    if point or comma:
        return point or comma, None
    if styles >= {"dmy", "mdy"}:
        return (order, None) if order else (None, "unsure order")
    if reading.date_order:
        styles = styles - ({"dmy", "mdy"} - {order})
    return next((name for name in STYLES if name in styles), None), None


def _cast_together(cells: pa.RecordBatch, kinds: list[pa.DataType]) -> list[pa.Array]:
    """In one call, as a wide table has thousands of columns. None, if a cell needs cleaning."""
    if not kinds or cells.schema.types == kinds:
        return cells.columns
    try:
        target = pa.struct(zip(cells.schema.names, kinds, strict=True))
        return cells.to_struct_array().cast(target).flatten()
    except pa.ArrowInvalid:
        return []


@frozen
class Typing:
    """Gives staged cells their types."""

    choices: tuple[tuple[str, Choice], ...]
    null_words: tuple[str, ...]

    def __call__(self, batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
        if batch.schema.equals(wanted):
            return batch
        names, kinds, direct = wanted.names, wanted.types, self._direct
        chosen = [at for at, name in enumerate(names) if kinds[at] in direct[name]]
        cast = _cast_together(
            batch.select([names[at] for at in chosen]), [kinds[at] for at in chosen]
        )
        if len(cast) == len(names):
            return pa.record_batch(cast, names)
        done, choices = dict(zip(chosen, cast, strict=False)), dict(self.choices)
        columns = [
            done[at] if at in done else self._column(batch.column(name), choices[name], kinds[at])
            for at, name in enumerate(names)
        ]
        return pa.record_batch(columns, names)

    def plan(self, names: tuple[str, ...], wanted: pa.Schema) -> tuple[bytes, tuple[str, ...]]:
        """What the kernel should do with each of a file's columns, and those that it then gives."""
        latest = self._latest_plan[0]
        if latest is None or latest[0] != names or not latest[1].equals(wanted):
            kinds = dict(zip(wanted.names, wanted.types, strict=True))
            plan = bytes(self._step(name, kinds[name]) if name in kinds else SKIP for name in names)
            given = tuple(name for name in names if name in kinds)
            latest = self._latest_plan[0] = names, wanted, (plan, given)
        return latest[2]

    def _step(self, name: str, kind: pa.DataType) -> int:
        if pa.types.is_integer(kind):
            return TO_INTEGERS
        return _STEPS.get(kind.id, KEEP) if kind in self._direct[name] else KEEP

    @cached_property
    def _latest_plan(self) -> list[Any]:
        """Thousands of files ask for the same."""
        return [None]

    @cached_property
    def _direct(self) -> dict[str, tuple[pa.DataType, ...]]:
        """The types that Arrow's cast gives each column rightly, if it gives them at all."""
        pairs = [("point", "int64"), ("point", "float64"), ("bool", "bool")]
        pairs += [("iso", kind) for kind in ("date", "time", "zoned time")]
        plain = {(style, kind): (KINDS[kind], pa.string()) for style, kind in pairs}
        return {
            name: plain.get(choice or ("", ""), (pa.string(),)) for name, choice in self.choices
        }

    def _column(self, cells: pa.Array, choice: Choice, wanted: pa.DataType) -> pa.Array:
        if pa.types.is_string(wanted) or is_bytes(wanted):
            return cells.cast(pa.string())  # Each cell stays as it was spelled.
        if pa.types.is_null(wanted):
            return pa.nulls(len(cells)) if cells.null_count == len(cells) else cells
        if not pa.types.is_string(cells.type):  # The kernel has given it a type.
            return cells
        cells = cleaned(cells, self.null_words)
        if choice is None:
            return cells
        cells = STYLES[choice[0]].standard(cells)
        # A decimal is cast from the digits, which a float would have rounded.
        return cells if pa.types.is_decimal(wanted) else cells.cast(KINDS[choice[1]])
