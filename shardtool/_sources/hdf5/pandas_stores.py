"""The columns of a pandas frame or series. What pandas pickled is never read."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import h5py

from shardtool._core.arrow.periods import MONTHS, WEEKDAYS
from shardtool._core.notices import Notice
from shardtool._sources.hdf5.columns import Column, Stored
from shardtool._sources.hdf5.files import attribute, flag, load_filters
from shardtool._sources.hdf5.pickles import Call, parsed

PICKLED = (
    "pandas pickled it, and a pickle can run any code; save the frame with to_parquet(), "
    "or with to_hdf(format='table', data_columns=True)"
)
_UNKNOWN_PERIODS = "it holds periods of an unknown length, which would be read as ordinal numbers."
_FREQUENCIES = {
    "YearEnd": "Y", "QuarterEnd": "Q", "MonthEnd": "M", "Week": "W", "BusinessDay": "B", "Day": "D",
    "Hour": "h", "Minute": "min", "Second": "s", "Milli": "ms", "Micro": "us", "Nano": "ns",
}  # fmt: skip
_BLOCKS = Notice(
    "pandas keeps the names of these columns in a pickle, which is never read, so they come in "
    "blocks of one type (values_block_0 and so on); to keep the names, save the frame with "
    "data_columns=True or to_parquet()"
)
Found = tuple[Column, str]  # The text says why the column is unreadable, if it is.


def frame_columns(group: h5py.Group, path: str, notices: list[Notice]) -> Iterator[Found]:
    group.visititems(lambda _, node: load_filters(node) if isinstance(node, h5py.Dataset) else None)
    if "table" in group:
        return _table_columns(group, path, notices)
    return _fixed_columns(group, path)


def _meant(column: Column, kind: str, zone: str, is_bool: bool = False) -> Column:
    """pandas stores times as integers and booleans as bytes, and says so in attributes."""
    if found := re.match(r"(datetime|timedelta)64(?:\[(\w+))?", kind):
        meaning = f"{'M' if found[1] == 'datetime' else 'm'}8[{found[2] or 'ns'}]"
        # A zone is a name, or else a pickle. The stored times are in UTC either way.
        name = zone if re.fullmatch(r"(?!dateutil)[\w/+-]+", zone) else "UTC"
        return replace(column, meaning=meaning, zone=name if zone not in ("", "N.") else None)
    if kind == "date":
        return replace(column, meaning="ordinal")
    return replace(column, meaning="bool") if is_bool or kind == "bool" else column


def _as_periods(column: Column, offset: Any) -> Column:
    """`offset` is the parsed pickle of their frequency."""
    match offset:
        case Call(str(function), [_, _, *settings]) if function.split()[-1] in _FREQUENCIES:
            unit = _FREQUENCIES[function.split()[-1]]
        case _:
            return replace(column, doubt=_UNKNOWN_PERIODS)
    match unit, settings:
        case "Y" | "Q", [int(last_month), *_]:
            return replace(column, period=f"{unit}-{MONTHS[(last_month - 1) % 12]}")
        case "W", [int(last_day), *_]:  # pandas counts from Monday.
            return replace(column, period=f"W-{WEEKDAYS[(last_day + 1) % 7]}")
        case "Y" | "Q" | "W", _:
            return replace(column, doubt=_UNKNOWN_PERIODS)
    return replace(column, period=unit)


def _zone_name(zone: Any) -> str:
    """From its parsed pickle, or empty for none. The stored times are in UTC, whichever it is."""
    match zone:
        case None:
            return ""
        case str(name) | Call(_, [str(name), *_]):
            return name
    return "UTC"


def _fixed_columns(group: h5py.Group, path: str) -> Iterator[Found]:
    def column(name: str, dataset: str, position: int | None = None) -> Found:
        node = group[dataset]
        kind = attribute(node, "value_type") or attribute(node, "kind")
        is_bool = node.id.get_type().get_class() == h5py.h5t.BITFIELD
        is_pickled = attribute(node, "PSEUDOATOM") == "object"
        rows_last = node.ndim == 2 and not flag(node, "transposed", True)
        stored = Stored(posixpath.join(path, dataset), rows_last)
        found = Column(name, stored, position=position if node.ndim == 2 else None)
        problem = "it is empty" if "shape" in node.attrs else PICKLED if is_pickled else ""
        if attribute(node, "index_class") == "period":
            found = _as_periods(found, parsed(attribute(node, "freq")))
        return _meant(found, kind, attribute(node, "tz"), is_bool), problem

    is_series = attribute(group, "pandas_type") == "series"
    axis = "index" if is_series else "axis1"
    if axis in group:
        found, problem = column(_index_name(group[axis], "index"), axis)
        if f"{axis}_categories" in group:
            labels = tuple(_labels(group[f"{axis}_categories"]))
            found = replace(found, labels=labels, is_ordered=flag(group[axis], "ordered"))
        yield found, problem
    for level in range(int(group.attrs.get(f"{axis}_nlevels", 0))):
        values = group[f"{axis}_level{level}"]
        found, _ = column(_index_name(values, f"level_{level}"), f"{axis}_label{level}")
        if attribute(values, "PSEUDOATOM"):
            yield found, PICKLED
        else:
            yield replace(found, labels=tuple(_labels(values))), ""
    if is_series:
        yield column(_index_name(group, "values"), "values")
        return
    columns = {}
    for block in range(int(group.attrs["nblocks"])):
        for position, name in enumerate(_axis_names(group, f"block{block}_items")):
            columns[name] = column(name, f"block{block}_values", position)
    yield from (columns[name] for name in _axis_names(group, "axis0"))


def _index_name(node: h5py.HLObject, default: str) -> str:
    name = attribute(node, "name")
    return default if not name or name == "N." or "\n" in name else name


def _labels(dataset: h5py.Dataset, field: str | None = None) -> list[object]:
    if attribute(dataset, "PSEUDOATOM"):
        raise LookupError(f"its labels cannot be read: {PICKLED}")
    values = dataset[field] if field else dataset[()]
    names = [f"{field}_dtype"] if field else ["kind", "value_type"]
    kind = "".join(attribute(dataset, name) for name in names)
    if (meaning := _meant(Column("", Stored("")), kind, "").meaning).startswith(("M8", "m8")):
        return list(values.astype(meaning))
    try:
        return [each.decode() if isinstance(each, bytes) else each for each in values.tolist()]
    except UnicodeDecodeError:
        raise LookupError("its labels are not UTF-8; save the frame with to_parquet()") from None


def _axis_names(group: h5py.Group, axis: str) -> list[str]:
    def names(dataset: h5py.Dataset) -> list[str]:
        return list(map(str, _labels(dataset)))

    if axis in group:
        return names(group[axis])
    levels = []
    for level in range(int(group.attrs[f"{axis}_nlevels"])):
        known = names(group[f"{axis}_level{level}"])
        levels.append([known[code] for code in group[f"{axis}_label{level}"][()]])
    return ["/".join(parts) for parts in zip(*levels, strict=True)]


def _table_columns(group: h5py.Group, path: str, notices: list[Notice]) -> Iterator[Found]:
    table = group["table"]
    stored = Stored(posixpath.join(path, "table"))
    if any(name.startswith("values_block_") for name in table.dtype.names):
        notices.append(_BLOCKS)
    info = parsed(attribute(group, "info"))
    for name in table.dtype.names:
        notes = info.get(name) if isinstance(info, dict) else None
        notes = notes if isinstance(notes, dict) else {}
        null = attribute(table, f"{name}_nan_rep") or attribute(group, "nan_rep")  # N. is None
        position = 0 if table.dtype[name].shape == (1,) else None
        column = Column(
            name, stored, field=name, position=position, null_text=None if null == "N." else null
        )
        kind = attribute(table, f"{name}_dtype") or attribute(table, f"{name}_kind")
        column = _meant(column, kind, _zone_name(notes.get("tz")) or ("UTC" if "," in kind else ""))
        if kind == "integer" and notes.get("freq"):
            column = _as_periods(column, notes["freq"])
        if attribute(table, f"{name}_meta") == "category":
            # pandas writes no such table where there are no categories.
            known = group.get(f"meta/{name}/meta/table")
            labels = [] if known is None else _labels(known, "values")
            column = replace(column, labels=tuple(labels), is_ordered=bool(notes.get("ordered")))
        yield column, ""
