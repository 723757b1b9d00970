"""inspect --html: the report as one page, which fetches nothing."""

import hashlib
from base64 import b64encode
from collections.abc import Iterator
from importlib.resources import files
from itertools import groupby

from shardtool._core.version import __version__
from shardtool._core.words import counted, format_size
from shardtool._diagnose.page.columns import columns_section
from shardtool._diagnose.page.markup import (
    Content,
    Html,
    colours_of,
    left_out,
    short,
    size_of,
    swatch,
    tag,
    within,
)
from shardtool._diagnose.page.rows import rows_section
from shardtool._diagnose.page.storage import files_section, recipe_section
from shardtool._diagnose.report import Report, Table
from shardtool._diagnose.wording import ALL, share, shell_word

_ROOM = 4_800_000  # All but the style sheet and the heading must fit in so many bytes.
_FINDINGS_ROOM = 400_000
_MOST_TABLES, _MOST_NOTICES, _MOST_SPLITS = 12, 30, 30
_SCRIPT = """
for (const box of document.querySelectorAll(".search")) box.addEventListener("input", () => {
  const wanted = box.value.toLowerCase();
  for (const column of box.parentNode.querySelectorAll(".column"))
    column.hidden = !column.querySelector(".name").textContent.toLowerCase().includes(wanted);
});
"""


def page_of(report: Report) -> str:
    tables = [table for table in report.tables if any(not each.error for each in table.files)]
    shown = tables[:_MOST_TABLES]
    title = short(", ".join(table.name for table in shown)) or "No table"
    findings = _section("Findings", *_findings(report))
    room = (_ROOM - size_of([findings])) // max(1, len(shown))
    if len(shown) == 1:
        body = [_heading(shown[0]), findings, *_sections(shown[0], room)]
    else:
        body = [tag("h1", counted(len(tables), "table")), findings]
        for table in shown:
            body.append(tag("div.table", _heading(table), _sections(table, room)))
    digest = b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    policy = (
        "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; "
        f"script-src 'sha256-{digest}'"
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} · shardtool inspect"),
        tag("style", Html((files(__name__) / "style.css").read_text("utf-8"))),
    )
    footer = tag("footer.faint", f"Made by shardtool {__version__}.")
    main = tag("main", body, left_out(len(tables) - len(shown), "tables"), footer)
    return "<!doctype html>\n" + tag(
        "html", head, tag("body", main, tag("script", Html(_SCRIPT))), lang="en"
    )


def _section(title: str, *contents: Content) -> Html:
    return tag("section", tag("h2", title), contents)


def _findings(report: Report) -> Iterator[Html]:
    def cards() -> Iterator[Html]:
        for error in report.errors:
            yield tag("div.finding.panel", tag("div", tag("span.code", "error"), tag("p", error)))
        for command, findings in groupby(report.findings, lambda finding: finding.command):
            reasons = [tag("div", tag("span.code", f.code), tag("p", f.reason)) for f in findings]
            fix = command and tag("div", tag("span.code.fix", "fix"), _command(command))
            yield tag("div.finding.panel", reasons, fix)

    every = list(cards())
    yield from (shown := within(_FINDINGS_ROOM, every))
    yield left_out(len(every) - len(shown), "findings")
    if not every:
        yield tag("p.clean.panel", "No findings.")
    notices = list(report.notices)
    for table in report.tables:
        notices += [*table.notices, *(table.contents.notices if table.contents else ())]
    yield from (tag("p.notice", short(notice, 2000)) for notice in notices[:_MOST_NOTICES])


def _command(words: list[str]) -> Html:
    """Each word is a box of its own, so that no line breaks between the dashes of a flag."""
    return tag("pre", Html(" ".join(tag("span", shell_word(word)) for word in words)))


def _sizes(table: Table) -> dict[str, int]:
    if table.contents:
        return table.contents.figures["splits"]
    return {ALL: sum(each.rows or 0 for each in table.files)}


def _colours(table: Table) -> dict[str, str]:
    return colours_of(split for split, rows in _sizes(table).items() if rows)


def _heading(table: Table) -> Html:
    sound = [each for each in table.files if not each.error]
    sizes, colours = _sizes(table), _colours(table)
    total = sum(sizes.values())
    columns = {name for each in sound if each.schema is not None for name in each.schema.names}
    facts = [
        sound[0].file.kind.label + (" dataset" if table.manifest else ""),
        counted(total, "row"),
        counted(len(table.contents.figures["columns"] if table.contents else columns), "column"),
        format_size(sum(each.file.stat.size for each in sound)),
    ]
    heading = [tag("h1", short(table.name)), tag("p.facts", " · ".join(facts))]
    if list(sizes) != [ALL]:
        splits = list(sizes.items())[:_MOST_SPLITS]
        bar = (tag(f"i.{colours.get(s, 'other')}", style=f"flex-grow:{n}") for s, n in splits if n)
        legend = (
            tag(
                "span",
                swatch(split, colours),
                tag("span.faint", f" {rows:,} · {share(rows, total)}"),
            )
            for split, rows in splits
        )
        heading += [tag("div.splits", bar), tag("p.legend", legend)]
    return tag("header", heading)


def _sections(table: Table, room: int) -> list[Html]:
    colours, contents = _colours(table), table.contents
    recipe = recipe_section(table.manifest) if table.manifest else Html()
    before = [_section("Recipe", recipe)] if recipe else []
    after = []
    if stored := [each for each in table.files if not (each.error or each.file.listing)]:
        after.append(
            _section("Shards" if table.manifest else "Files", files_section(stored, colours))
        )
    if not contents:
        return before + after
    if contents.samples:
        after.append(_section("Sample rows", rows_section(contents.samples, colours, room // 2)))
    left = room - size_of(before + after)
    columns = columns_section(contents.figures, contents.marked, colours, left)
    return [*before, _section("Columns", columns), *after]
