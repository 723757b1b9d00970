"""The profile of `inspect --stats` as lines of text: a few for each column."""

from collections.abc import Iterator
from typing import Any

from shardtool._core.words import printable
from shardtool._diagnose import wording
from shardtool._diagnose.wording import ALL

BARS = "▁▂▃▄▅▆▇█"
_MOST_COLUMNS, _MOST_VALUES, _MOST_CLASSES, _MOST_SPLITS = 30, 5, 20, 8
_LONGEST_VALUE = 30

Line = tuple[str, str, int]  # The text, its style and its indent.


def profile_lines(
    figures: dict[str, Any], marked: dict[str, list[str]], can_draw: bool
) -> Iterator[Line]:
    sizes = {split: rows for split, rows in figures["splits"].items() if rows}
    splits = list(sizes)[:_MOST_SPLITS]
    counts = ", ".join(f"{split} {rows:,}" for split, rows in figures["splits"].items())
    yield "Profile" if list(sizes) in ([], [ALL]) else f"Profile by split ({counts})", "bold", 0
    yield "~ marks an estimate. Spreads are min | quartiles | max.", "dim", 2
    columns = figures["columns"]
    if len(columns) > _MOST_COLUMNS:
        columns = sorted(columns, key=lambda column: column["name"] not in marked)
    for column in columns[:_MOST_COLUMNS]:
        kind = f", {column['kind']}" if column["kind"] in ("class", "image", "audio") else ""
        codes = "".join(f" [{code}]" for code in marked.get(column["name"], ()))
        yield f"{column['name'][:120]} ({column['type'][:120]}{kind}){codes}", "bold", 2
        for split in splits:
            label = "" if split == ALL else f"{split}: "
            yield label + ", ".join(wording.facts(column["splits"][split])), "", 4
            for measure in wording.telling(column):
                for text in _measure(column, measure, split, can_draw):
                    yield text, "cyan", 6
    left_out = [
        f"{len(names) - most:,} more {noun}"
        for noun, names, most in (
            ("columns", columns, _MOST_COLUMNS),
            ("splits", sizes, _MOST_SPLITS),
        )
        if len(names) > most
    ]
    if left_out:
        yield f"and {' and '.join(left_out)}; --json has them all", "dim", 2


def _measure(column: dict[str, Any], name: str, split: str, can_draw: bool) -> Iterator[str]:
    measure = column["measures"][name]
    if (own := measure["splits"].get(split)) is None:
        return
    label = "" if name == "value" else f"{name} "
    if wording.is_categorical(column, name):
        if measure["commonest"]:
            most = _MOST_CLASSES if column["is_label"] else _MOST_VALUES
            yield label + _commonest(measure, split, most)
        return
    low, high = wording.figure(own["min"], name), wording.figure(own["max"], name)
    if own["min"] == own["max"]:
        yield f"{label}always {low}"
        return
    if isinstance(own["min"], str):  # Five times would not fit on a line.
        spread = f"{low} to {high}"
    else:
        quartiles = [wording.figure(own[key], name) for key in ("p25", "p50", "p75")]
        middle = "  ".join(wording.marked(each, own["estimated"]) for each in quartiles)
        spread = f"{low} | {middle} | {high}"
    yield f"{label}{_bars(own['histogram'])}  {spread}" if can_draw else label + spread
    if wording.has_favourites(measure):
        yield f"commonest {_commonest(measure, split, 3)}"


def _commonest(measure: dict[str, Any], split: str, most: int) -> str:
    own, parts = measure["splits"][split], []
    for each in measure["commonest"][:most]:
        value, count = printable(wording.value_text(each["value"])), each["counts"][split]
        value = value if len(value) <= _LONGEST_VALUE else value[: _LONGEST_VALUE - 3] + "..."
        amount = wording.marked(f"{count:,}", own["estimated"])
        parts.append(f"{value}: {amount} ({wording.share(count, own['count'])})")
    return ", ".join([*parts, "..."] if len(measure["commonest"]) > most else parts)


def _bars(counts: list[int]) -> str:
    """An empty bin is a dot, so that a rare value is not taken for none."""
    tallest = max(counts) or 1
    return "".join(
        BARS[round(count / tallest * (len(BARS) - 1))] if count else "·" for count in counts
    )
