"""Figures and commands in words, the same on a terminal and on the page."""

import re
import shlex
from typing import Any

from shardtool._core.words import format_size

ALL = "all"  # This stands for the name of the split where the input has none.


def figure(value: Any, measure: str = "") -> str:
    """A number in about four digits, or a time to the second."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return re.sub(r"^(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d).*", r"\1 \2", value)
    if measure == "bytes":
        return format_size(value)
    if 1000 <= abs(value) < 1e12 or (isinstance(value, int) and abs(value) < 1000):
        return f"{value:,.0f}"
    return f"{value:.4g}"


def value_text(value: Any) -> str:
    """One of a column's own values, with all its digits."""
    if isinstance(value, str):
        return value or '""'
    return str(value).lower()


def share(part: float, whole: float) -> str:
    """It never rounds to none or to all."""
    fraction = part / whole if whole else 0
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return f"{fraction:.1%}" if 0 < fraction < 0.0995 or 0.99 < fraction < 1 else f"{fraction:.0%}"


def marked(text: str, is_estimate: bool) -> str:
    return f"~{text}" if is_estimate and text else text


def is_categorical(column: dict[str, Any], measure: str) -> bool:
    """Whether its commonest values say more than a histogram would."""
    found = column["measures"][measure]
    if "edges" not in found or not found.get("commonest"):
        return "edges" not in found
    return column["is_label"] or (len(found["commonest"]) <= 6 and lists_all(found))


def has_favourites(measure: dict[str, Any]) -> bool:
    """Whether one number is so common that the histogram, which hides it in a bin, misleads."""
    total = sum(own["count"] for own in measure["splits"].values())
    top = [sum(each["counts"].values()) for each in measure.get("commonest", ())[:1]]
    return sum(top) >= max(10, total / 10)


def telling(column: dict[str, Any]) -> list[str]:
    """The measures to show. The lengths of a few texts that are all listed say nothing more."""
    measures = column["measures"]
    is_single_text = column["kind"] == "text" and not column["is_list"]
    is_listed = is_single_text and "value" in measures and lists_all(measures["value"])
    return [name for name in measures if not (is_listed and name == "length")]


def lists_all(measure: dict[str, Any]) -> bool:
    listed = sum(count for each in measure["commonest"] for count in each["counts"].values())
    splits = measure["splits"].values()
    return listed == sum(own["count"] for own in splits) and not any(s["estimated"] for s in splits)


def constant_of(measure: dict[str, Any]) -> Any:
    """The one number that it has in all splits, or else None."""
    extremes = {own.get(end) for own in measure["splits"].values() for end in ("min", "max")}
    return extremes.pop() if len(extremes) == 1 else None


def facts(summary: dict[str, Any]) -> list[str]:
    """What is worth saying of one column in one split, beside its distribution."""
    found, rows = [], summary["count"] + summary["nulls"]
    if summary["nulls"]:
        found.append(f"{summary['nulls']:,} null ({share(summary['nulls'], rows)})")
    else:
        found.append("no nulls")
    if summary.get("non_finite"):
        found.append(f"{summary['non_finite']:,} NaN or infinite")
    if summary.get("undecodable"):
        found.append(f"{summary['undecodable']:,} damaged")
    if summary["distinct"]:
        found.append(marked(f"{summary['distinct']:,} distinct", summary["distinct_estimated"]))
    if summary["mean"] is not None:
        found += [f"mean {figure(summary['mean'])}", f"std {figure(summary['std'])}"]
    return found


def shell_word(word: str) -> str:
    """Quoted for a shell, with any control character spelled out."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    return (
        "$'"
        + "".join(chr(b) if 32 <= b < 127 and b not in b"\\'" else f"\\x{b:02x}" for b in data)
        + "'"
    )
