"""How a dataset was made, and how its files and row groups lie on disk."""

from collections.abc import Iterator

from shardtool._core.words import counted, format_size
from shardtool._dataset.manifest import BAD, Manifest
from shardtool._diagnose.files import Described
from shardtool._diagnose.page.markup import Html, joined, short, tag
from shardtool._diagnose.wording import ALL, marked, share

_MOST_STEPS = 100
_MOST_NAMED_FILES = 24
_MOST_BARS = 300
_MOST_GROUPS = 150  # The bar of one file shows at most so many.


def recipe_section(manifest: Manifest) -> Html:
    if manifest.rows_read is None:
        return Html()
    stages = [("read", 0, manifest.rows_read)]
    stages += list(_steps(manifest, manifest.rows_read))[:_MOST_STEPS]
    stages.append((f"write {manifest.format}", manifest.rows, manifest.rows))
    most = max(max(before, after) for _, before, after in stages) or 1
    rows = []
    for number, (step, before, after) in enumerate(stages):
        lost = max(0, before - after)
        change = f"−{lost:,} · {share(lost, before)}" if lost else ""
        if number and after > before:
            change = f"+{after - before:,}"
        bar = [
            tag(s, style=f"width:{100 * n / most:.2f}%")
            for s, n in (("i", after), ("i.lost", lost))
            if n
        ]
        rows.append(
            tag(
                "tr",
                tag("td", tag("code", short(step, 400))),
                tag("td.track", tag("div", bar)),
                tag("td.number", counted(after, "row")),
                tag("td.number.dropped", change),
            )
        )
    return tag("div.panel.scrolls", tag("table.recipe", rows))


def _steps(manifest: Manifest, rows: int) -> Iterator[tuple[str, int, int]]:
    """Each with the rows before and after it. Older datasets record only what was dropped."""
    if steps := manifest.recipe.get("steps"):
        counts = manifest.step_rows or [[rows, rows]] * len(steps)
        if manifest.dropped.get(BAD) and counts[0][0] < rows:
            yield "skip bad rows", rows, counts[0][0]
        for step, (before, after) in zip(steps, counts, strict=False):
            yield step, before, after
        return
    for step, dropped in manifest.dropped.items():
        if dropped:
            yield "skip bad rows" if step == BAD else step, rows, rows - dropped
            rows -= dropped


def files_section(files: list[Described], colours: dict[str, str]) -> Html:
    sizes = [each.file.stat.size for each in files]
    groups = sum(len(each.details.get("row_groups", ())) for each in files)
    facts = f"{counted(len(files), 'file')} of {format_size(min(sizes))}"
    if max(sizes) > min(sizes):
        facts += f" to {format_size(max(sizes))}"
    if groups:
        facts += f", in {counted(groups, 'row group')}"
    if len(files) > _MOST_NAMED_FILES:
        picture = _skyline(files, colours)
    else:
        picture = tag("table.files", (_file(each, max(sizes) or 1, colours) for each in files))
        facts += ". Each block is a row group" if groups > len(files) else ""
    return joined(tag("div.panel.scrolls", picture), tag("p.faint", f"{facts}."))


def _colour(each: Described, colours: dict[str, str]) -> str:
    return colours.get(each.split or ALL, "other")


def _rows(each: Described) -> str:
    return marked(counted(each.rows or 0, "row"), each.is_estimate)


def _file(each: Described, largest: int, colours: dict[str, str]) -> Html:
    groups = each.details.get("row_groups", [])
    if len(groups) > _MOST_GROUPS:
        blocks = [tag("i.dense", title=counted(len(groups), "row group"))]
    else:
        blocks = [
            tag(
                "i",
                style=f"flex-grow:{max(1, group['bytes'])}",
                title=f"{counted(group['rows'], 'row')}, {format_size(group['bytes'])} on disk, "
                f"{format_size(group['decoded_bytes'])} decoded",
            )
            for group in groups
        ]
    width = f"width:{100 * each.file.stat.size / largest:.1f}%"
    name = each.file.name if each.file.is_copy else each.file.relative or each.file.place.name
    return tag(
        "tr",
        tag("td", tag("code", short(name, 80))),
        tag("td.track", tag(f"div.{_colour(each, colours)}", blocks or tag("i"), style=width)),
        tag("td.number", _rows(each)),
        tag("td.number", format_size(each.file.stat.size)),
    )


def _skyline(files: list[Described], colours: dict[str, str]) -> Html:
    """An upright bar for each file, or for the largest of each run of files."""
    step = -(-len(files) // _MOST_BARS)
    runs = (files[start : start + step] for start in range(0, len(files), step))
    shown = [max(run, key=lambda each: each.file.stat.size) for run in runs]
    largest = max(each.file.stat.size for each in shown) or 1
    bars = (
        tag(
            f"i.{_colour(each, colours)}",
            style=f"height:{100 * each.file.stat.size / largest:.0f}%",
            title=f"{each.file.place.name}: {_rows(each)}, {format_size(each.file.stat.size)}",
        )
        for each in shown
    )
    return tag("div.skyline", bars)
