"""The sample rows: a gallery where there are images, and otherwise a table."""

from base64 import b64encode
from itertools import chain, groupby, zip_longest

from shardtool._diagnose.page.markup import Html, joined, short, swatch, tag, within
from shardtool._diagnose.profile.samples import Cell, SampleRow

_MOST_CAPTIONS = 4


def rows_section(samples: list[SampleRow], colours: dict[str, str], room: int) -> Html:
    has_images = any(c.kind == "image" and c.data for row in samples for c in row.cells.values())
    draw = _tile if has_images else _table_row
    # The splits take turns at the room, so that none is left out where it runs short.
    by_split = [list(rows) for _, rows in groupby(samples, lambda row: row.split)]
    in_turn = [row for row in chain.from_iterable(zip_longest(*by_split)) if row]
    drawn = within(room, (draw(row, colours) for row in in_turn))
    by_row = {(row.split, row.number): each for row, each in zip(in_turn, drawn, strict=False)}
    shown = [by_row.get((row.split, row.number)) for row in samples]
    if has_images:
        return tag("div.gallery", shown)
    head = tag("tr", tag("th", "row"), (tag("th", short(name, 60)) for name in samples[0].cells))
    return tag("div.panel.scrolls", tag("table.rows", head, shown))


def _place(row: SampleRow, colours: dict[str, str]) -> Html:
    return joined(swatch(row.split, colours) if len(colours) > 1 else "", f" {row.number + 1:,}")


def _content(cell: Cell) -> Html:
    if cell.text is None:
        return tag("span.faint.null", "null")
    if not cell.data:
        return tag("span.class", cell.text) if cell.kind == "class" else joined(cell.text)
    source = f"data:{cell.media_type};base64,{b64encode(cell.data).decode()}"
    if cell.media_type.startswith("image"):
        return tag("img", src=source, alt=cell.text, title=cell.text)
    return joined(
        tag("audio", src=source, controls="", preload="metadata"), tag("small", cell.text)
    )


def _table_row(row: SampleRow, colours: dict[str, str]) -> Html:
    cells = (tag(f"td.{cell.kind}-cell", _content(cell)) for cell in row.cells.values())
    return tag("tr", tag("td.place", _place(row, colours)), cells)


def _tile(row: SampleRow, colours: dict[str, str]) -> Html:
    images = [cell for cell in row.cells.values() if cell.kind == "image"]
    classes = [_content(cell) for cell in row.cells.values() if cell.kind == "class"]
    others = [
        tag(
            "small", tag("span.faint", f"{short(name, 30)} "), _content(cell), title=cell.text or ""
        )
        for name, cell in row.cells.items()
        if cell.kind not in ("image", "class")
    ]
    return tag(
        "figure.tile.panel",
        (tag("div.picture", _content(cell)) for cell in images),
        tag(
            "figcaption",
            tag("div", tag("span", classes), tag("small.place", _place(row, colours))),
            others[:_MOST_CAPTIONS],
            tag("small.faint", images[0].text),
        ),
    )
