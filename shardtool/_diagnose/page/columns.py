"""The columns: a card for each of the first, and a line for each of the rest."""

from collections.abc import Iterator
from typing import Any

from shardtool._diagnose import wording
from shardtool._diagnose.page.markup import (
    Html,
    joined,
    left_out,
    short,
    size_of,
    swatch,
    tag,
    within,
)
from shardtool._diagnose.wording import figure, marked, share

Figures = dict[str, Any]
_MOST_CARDS, _MOST_VALUES, _MOST_CLASSES = 60, 8, 24
_FEW_CARDS = 12
_HEIGHT = 50  # This is in a chart's own units, in which a bin is 1 wide.
_TITLES = {"bytes": "size", "rate": "sample rate", "value": ""}


def columns_section(
    figures: Figures, marks: dict[str, list[str]], colours: dict[str, str], room: int
) -> Html:
    columns = figures["columns"]
    is_wide = len(columns) > _FEW_CARDS
    if is_wide:
        columns = sorted(columns, key=lambda c: (c["name"] not in marks, not c["is_label"]))
    first = columns[: _MOST_CARDS if len(columns) <= _MOST_CARDS else _FEW_CARDS]
    cards = within(room // 2, (_card(c, marks.get(c["name"], []), colours) for c in first))
    rest = columns[len(cards) :]
    lines = within(
        room - size_of(cards), (_line(c, marks.get(c["name"], []), colours) for c in rest)
    )
    heads = tag(
        "div.line.faint", (tag("span", h) for h in ("column", "type", "null", "median", "values"))
    )
    search = tag(
        "input.search", type="search", placeholder="Find a column", aria_label="Find a column"
    )
    return joined(
        search if is_wide else None,
        tag("div.cards", cards),
        tag("div.lines.panel", heads, lines) if lines else None,
        left_out(len(rest) - len(lines), "columns"),
        tag("p.faint", "Charts show each split's own shares. ~ marks an estimate."),
    )


def _badges(codes: list[str]) -> Iterator[Html]:
    return (tag("span.code", code) for code in codes)


def _card(column: Figures, codes: list[str], colours: dict[str, str]) -> Html:
    kind = column["kind"] if column["kind"] in ("class", "image", "audio", "video") else None
    head = tag(
        "header",
        tag("h3.name", short(column["name"])),
        _badges(codes),
        tag("span.type", kind or short(column["type"], 60)),
    )
    charts = [_chart(column, name, colours) for name in wording.telling(column)]
    spelling = "article.card.panel.column" + (".flagged" if codes else "")
    return tag(spelling, head, charts, _table(column, colours))


def _chart(column: Figures, name: str, colours: dict[str, str]) -> Html:
    measure, title = column["measures"][name], _TITLES.get(name, name)
    is_categorical = wording.is_categorical(column, name)
    constant = wording.constant_of(measure)
    if name == "format" and len(measure["commonest"]) == 1:
        constant = measure["commonest"][0]["value"]
    if constant is not None and not column["is_label"]:
        return tag(
            "p.constant",
            tag("span.faint", f"{title or 'value'}: always "),
            figure(constant, name),
        )
    if is_categorical:
        chart = _bars(measure, _MOST_CLASSES if column["is_label"] else _MOST_VALUES, colours)
    else:
        chart = joined(
            _histogram(measure, colours, _bin_titles(measure, name)), _axis(measure, name)
        )
        if wording.has_favourites(measure):
            chart = joined(
                chart, tag("figcaption.commonest", "commonest"), _bars(measure, 3, colours)
            )
    spelling = "figure" if name == "value" else "figure.minor"
    return tag(spelling, tag("figcaption", title) if title else None, chart) if chart else Html()


def _histogram(measure: Figures, colours: dict[str, str], titles: Html | None = None) -> Html:
    shares = {
        colours[split]: [count / own["count"] for count in own["histogram"]]
        for split, own in measure["splits"].items()
        if split in colours
    }
    tallest = max(map(max, shares.values()), default=1)
    paths = []
    for colour, own in shares.items():
        # A bin that holds anything stays visible.
        tops = (_HEIGHT - max(int(part > 0), round(part / tallest * (_HEIGHT - 1))) for part in own)
        outline = "".join(f"V{top}h1" for top in tops)
        paths.append(tag(f"path.{colour}", d=f"M0 {_HEIGHT}{outline}V{_HEIGHT}"))
    box = f"0 0 {len(measure['edges']) - 1} {_HEIGHT}"
    return tag("svg", paths, titles, viewBox=box, preserveAspectRatio="none")


def _ends(measure: Figures, name: str) -> list[tuple[str, str]]:
    """The least and the greatest value of each bin, in words."""
    edges, splits = measure["edges"], measure["splits"].values()
    highs = [edge - 1 if isinstance(edge, int) else edge for edge in edges[1:]]
    ends = [
        (figure(low, name), figure(high, name)) for low, high in zip(edges, highs, strict=False)
    ]
    # Times that have no date are spelled as numbers, which cannot be compared with the others.
    if len({isinstance(v, str) for own in splits for v in (own["min"], own["max"], *edges)}) == 1:
        greatest = max(own["max"] for own in splits)
        if min(own["min"] for own in splits) < edges[0]:
            ends[0] = f"≤ {ends[0][0]}", ends[0][1]
        last = f"≥ {ends[-1][1]}" if greatest > highs[-1] else figure(greatest, name)
        ends[-1] = ends[-1][0], last
    return ends


def _bin_titles(measure: Figures, name: str) -> Html:
    """A pointer that rests on a bin is told its range and its counts."""
    bins = []
    for number, (low, high) in enumerate(_ends(measure, name)):
        counts = [
            f"{split}: {marked(format(own['histogram'][number], ','), own['estimated'])}"
            for split, own in list(measure["splits"].items())[:6]
        ]
        title = "\n".join([low if low == high else f"{low} to {high}", *counts])
        bins.append(tag("rect", tag("title", title), x=number, width=1, height=_HEIGHT))
    return joined(bins)


def _axis(measure: Figures, name: str) -> Html:
    ends = _ends(measure, name)
    has_middle = len(ends) % 2 == 0 and len(ends) > 10 and not isinstance(measure["edges"][0], str)
    labels = [ends[0][0], ends[len(ends) // 2][0] if has_middle else "", ends[-1][1]]
    return tag("div.axis", (tag("span", label) for label in labels))


def _bars(measure: Figures, most: int, colours: dict[str, str]) -> Html:
    splits = {split: own for split, own in measure["splits"].items() if split in colours}
    shown = measure["commonest"][:most]
    parts = [[each["counts"][s] / own["count"] for s, own in splits.items()] for each in shown]
    widest = max((part for own in parts for part in own), default=0) or 1
    rows = []
    for each, own_parts in zip(shown, parts, strict=True):
        bars = []
        for (split, own), part in zip(splits.items(), own_parts, strict=True):
            count = each["counts"][split]
            amount = f"{marked(f'{count:,}', own['estimated'])} · {share(count, own['count'])}"
            bar = tag(f"i.{colours[split]}", style=f"--part:{part / widest:.3f}")
            bars.append(tag("div.bar", bar, amount))
        text = wording.value_text(each["value"])
        rows += [tag("div.value", short(text, 60), title=short(text)), tag("div", bars)]
    others = len(measure["commonest"]) - len(shown)
    is_cut = others and wording.lists_all(measure)
    more = tag("div.faint.more", f"and {others:,} more") if is_cut else None
    return joined(tag("div.bars", rows), more) if rows else Html()


def _main_spread(column: Figures) -> tuple[str, Figures | None]:
    """The measure whose quantiles say most of the column."""
    for name in wording.telling(column):
        if "edges" in column["measures"][name]:
            return name, column["measures"][name]
    return "", None


def _table(column: Figures, colours: dict[str, str]) -> Html:
    name, measure = _main_spread(column)
    by_split = {}
    for split in colours:
        summary = column["splits"][split]
        rows = summary["count"] + summary["nulls"]
        cells = {
            "null": f"{summary['nulls']:,} · {share(summary['nulls'], rows)}"
            if summary["nulls"]
            else "0"
        }
        for key, title in (("non_finite", "NaN or infinite"), ("undecodable", "damaged")):
            if any(own.get(key) for own in column["splits"].values()):
                cells[title] = f"{summary.get(key, 0):,}"
        if summary["distinct"] is not None:
            cells["distinct"] = marked(f"{summary['distinct']:,}", summary["distinct_estimated"])
        own = measure and measure["splits"].get(split)
        if measure and own and wording.constant_of(measure) is None and not column["is_label"]:
            of = f" {_TITLES.get(name, name)}".rstrip()
            cells[f"min{of}"] = figure(own["min"], name)
            cells[f"median{of}"] = marked(figure(own["p50"], name), own["estimated"])
            cells[f"max{of}"] = figure(own["max"], name)
        if summary["mean"] is not None and not column["is_label"]:
            cells |= {"mean": figure(summary["mean"]), "std": figure(summary["std"])}
        by_split[split] = cells
    titles = dict.fromkeys(title for cells in by_split.values() for title in cells)
    head = tag("tr", tag("th"), (tag("th", swatch(split, colours)) for split in by_split))
    body = (
        tag("tr", tag("th", title), (tag("td", own.get(title, "")) for own in by_split.values()))
        for title in titles
    )
    return tag("div.figures", tag("table", head if len(by_split) > 1 else None, body))


def _line(column: Figures, codes: list[str], colours: dict[str, str]) -> Html:
    summaries = column["splits"].values()
    nulls, present = (sum(own[key] for own in summaries) for key in ("nulls", "count"))
    name, measure = _main_spread(column)
    middle, chart = "", None
    if measure:
        own = next(iter(measure["splits"].values()))
        middle = marked(figure(own["p50"], name), own["estimated"])
        middle += "" if name == "value" else f" ({_TITLES.get(name, name)})"
        chart = _histogram(measure, dict(list(colours.items())[:3]))
    else:
        commonest = column["measures"].get("value", {}).get("commonest", [])[:5]
        chart = tag(
            "i.faint", ", ".join(short(wording.value_text(e["value"]), 20) for e in commonest)
        )
    return tag(
        "div.line.column",
        tag("b.name", short(column["name"], 80), _badges(codes)),
        (
            tag("i", text)
            for text in (short(column["type"], 40), share(nulls, nulls + present), middle)
        ),
        chart,
    )
