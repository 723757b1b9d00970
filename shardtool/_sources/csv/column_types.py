"""From the readings that all cells allow to one reading for each column, and its values."""

from collections import Counter, defaultdict
from functools import cached_property

import pyarrow as pa

from shardtool._core.arrow.schema import is_bytes
from shardtool._core.classes import frozen
from shardtool._core.notices import Notice
from shardtool._options.reading import Reading
from shardtool._sources.csv.evidence import Readings, cleaned
from shardtool._sources.csv.styles import KINDS, STYLES

Choice = tuple[str, str] | None  # a style and a kind, or None for text
_POINT, _COMMA = ("point", "grouped point"), ("comma", "grouped comma")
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
    "zoned": "times with an offset are converted to UTC in {names}",
}


def choose(
    columns: dict[str, Readings | None], reading: Reading, delimiter: bytes
) -> tuple[dict[str, Choice], list[Notice]]:
    """One file's choices, and remarks on them. A column in doubt follows the file's others."""
    styles = {name: {style for style, _ in found or ()} for name, found in columns.items()}
    seen = [s for s in styles.values() if s != {"grouped comma"}]
    seen += [s for name, s in styles.items() if columns[name] == {("grouped comma", "float64")}]
    marks = _proven(seen, {".": _POINT, ",": _COMMA})
    mark = reading.decimal or _only(marks)
    order = reading.date_order or _only(_proven(seen, {"dmy": ("dmy",), "mdy": ("mdy",)}))
    # Where most columns have points, and no semicolons tell of another locale, 3,20 is a list.
    has_lists = marks["."] >= max(1, marks[","]) and delimiter != b";" and not reading.decimal
    choices, remarks = {}, defaultdict(list)
    for name, found in columns.items():
        style, remark = _style(styles[name], found or frozenset(), mark, order, reading, delimiter)
        if has_lists and style in _COMMA:
            style, remark = None, "both marks"
        kind = next((kind for kind in KINDS if (style, kind) in (found or ())), None)
        choices[name] = (style, kind) if style and kind else None
        remarks["zoned" if "zoned" in (kind or "") else remark or style].append(name)
    return choices, [
        Notice(text, tuple(remarks[key])) for key, text in _REMARKS.items() if remarks[key]
    ]


def _proven(columns: list[set[str]], sides: dict[str, tuple[str, ...]]) -> Counter[str]:
    """For how many columns each side is the only one."""
    allowed = [[side for side, styles in sides.items() if c & set(styles)] for c in columns]
    return Counter(sides[0] for sides in allowed if len(sides) == 1)


def _only(sides: Counter[str]) -> str | None:
    return min(sides) if len(sides) == 1 else None


def _style(
    styles: set[str],
    found: Readings,
    mark: str | None,
    order: str | None,
    reading: Reading,
    delimiter: bytes,
) -> tuple[str | None, str | None]:
    if {"point", "comma"} <= styles:  # no mark at all
        return "point", None
    point, comma = (next((s for s in side if s in styles), None) for side in (_POINT, _COMMA))
    if reading.decimal:
        point, comma = (point, None) if mark == "." else (None, comma)
    if point and comma:
        if mark == "," and point == "point" and delimiter == b",":  # the commas may be lists
            return None, "unsure thousands"
        if mark:
            return point if mark == "." else comma, None
        if point == "point":
            return point, "unsure point" if delimiter == b";" else None
        if comma == "comma":
            return (comma, None) if delimiter == b";" else (None, "unsure mark")
    elif comma == "grouped comma" and mark != "," and (comma, "int64") in found:
        return None, None  # as likely an address or a list, such as 10.100.200.250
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

    @cached_property
    def _direct(self) -> dict[str, tuple[pa.DataType, ...]]:
        """The types that Arrow's cast gives each column rightly, if it gives them at all."""
        plain = {("point", kind): (KINDS[kind], pa.string()) for kind in ("int64", "float64")}
        return {
            name: plain.get(choice or ("", ""), (pa.string(),)) for name, choice in self.choices
        }

    def _column(self, cells: pa.Array, choice: Choice, wanted: pa.DataType) -> pa.Array:
        if pa.types.is_string(wanted) or is_bytes(wanted):
            return cells.cast(pa.string())  # as it was spelled
        if pa.types.is_integer(cells.type):
            return cells
        cells = cleaned(cells, self.null_words)
        if choice is None:
            return cells
        cells = STYLES[choice[0]].standard(cells)
        # A decimal is cast from the digits, which a float would have rounded.
        return cells if pa.types.is_decimal(wanted) else cells.cast(KINDS[choice[1]])
