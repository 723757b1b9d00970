"""The report of `inspect`, laid out for 80 columns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from statistics import median
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from shardtool._cli.profile import BARS, profile_lines
from shardtool._core.arrow.typetext import format_type
from shardtool._core.words import counted, format_size, printable
from shardtool._diagnose.families import common_folder
from shardtool._diagnose.files import Described
from shardtool._diagnose.findings import Finding
from shardtool._diagnose.report import Report, Table
from shardtool._diagnose.wording import shell_word

_MOST_COLUMNS, _MOST_LINES = 40, 8
_LEFT = ("column", "type", "file", "dataset", "filters", "split", "")


def print_report(report: Report, shows_profile: bool) -> None:
    page = _Page()
    for table in report.tables:
        if table.files and not all(each.error for each in table.files):
            page.table(table)
            page.contents(table, shows_profile)
    page.findings(report)


class _Page:
    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False)

    def _line(self, text: str, style: str = "", indent: int = 0) -> None:
        for line in Text(printable(text), style).wrap(self._console, self._console.width - indent):
            line.rstrip()
            self._console.print(Text(" " * indent) + line)

    def _grid(
        self, title: str, heads: Sequence[str], rows: Sequence[Sequence[str]], most: int
    ) -> None:
        self._console.print()
        self._line(title, "bold")
        grid = Grid(box=None, header_style="dim", pad_edge=False, padding=(0, 1))
        for head in heads:
            is_left = head in _LEFT
            grid.add_column(
                head, justify="left" if is_left else "right", no_wrap=not is_left, overflow="fold"
            )
        for row in rows[:most]:
            grid.add_row(*(Text(_shortened(printable(cell))) for cell in row))
        self._console.print(Padding(grid, (0, 0, 0, 2), expand=False))
        if len(rows) > most:
            self._line(f"and {len(rows) - most:,} more; --json has them all", "dim", 2)

    def table(self, table: Table) -> None:
        files = [each for each in table.files if not each.error]
        first = files[0]
        self._line(table.name, "bold")
        self._line(", ".join(_overview(table, files)), indent=2)
        if "delimiter" in first.details:
            self._line(_dialect(first.details), indent=2)
        for notice in table.notices:
            for line in notice.removeprefix(f"{table.name}: ").split("\n"):
                self._line(line, "yellow", 2)
        if "datasets" in first.details:
            self._datasets(first)
        if first.schema is not None and len(first.schema):
            title = {"tfrecord": "Features", "webdataset": "Members and fields"}.get(
                first.file.format, "Columns"
            )
            self._grid(title, ["column", "type"], _column_runs(first), _MOST_COLUMNS)
        if "row_groups" in first.details:
            self._row_groups(files)
        if len(files) > 1:
            self._files(files)
        if table.manifest and not table.contents:
            for split, columns in table.manifest.stats.items():
                heads = ["column", "nulls", "min", "max", "mean", "std", "distinct"]
                rows = [[name, *_statistics(found)] for name, found in columns.items()]
                self._grid(f"Statistics: {split}", heads, rows, _MOST_COLUMNS // 2)
        self._console.print()

    def contents(self, table: Table, shows_profile: bool) -> None:
        if not (contents := table.contents):
            return
        if shows_profile:
            can_draw = self._console.encoding.startswith("utf")
            for line in profile_lines(contents.figures, contents.marked, can_draw):
                self._line(*line)
        for notice in contents.notices:
            self._line(notice, "yellow", 2)
        if shows_profile or contents.notices:
            self._console.print()

    def _datasets(self, described: Described) -> None:
        rows, shown = [], ()
        for each in described.details["datasets"]:
            *groups, name = each["path"].split("/")
            for depth in range(len(groups)):
                if tuple(groups[: depth + 1]) != shown[: depth + 1]:
                    rows.append(["  " * depth + groups[depth] + "/"])
            shown = tuple(groups)
            growth = f"{each['growth']:,.0f}x" if each["growth"] else ""
            storage = [_shape(each["chunks"] or ()), "+".join(each["filters"]), growth]
            rows.append(["  " * len(groups) + name, _shape(each["shape"]), each["type"], *storage])
        rows += [[name, "", "broken link"] for name in described.details["broken_links"]]
        heads = ["dataset", "shape", "type", "chunks", "filters", "growth"]
        self._grid("Datasets", heads, rows, 2 * _MOST_COLUMNS)

    def _row_groups(self, files: list[Described]) -> None:
        groups = [group for each in files for group in each.details["row_groups"]]
        about = "~" if any(each.details["decoded_estimated"] for each in files) else ""

        def cells(rows: float, stored: float, decoded: float) -> list[str]:
            return [f"{rows:,.0f}", format_size(stored), about + format_size(decoded)]

        values = [(g["rows"], g["bytes"], g["decoded_bytes"]) for g in groups]
        rows = [[str(number), *cells(*each)] for number, each in enumerate(values)]
        if len(groups) > _MOST_LINES:
            picks: dict[str, Any] = {"least": min, "median": median, "most": max}
            rows = [
                [name, *cells(*map(pick, zip(*values, strict=True)))]
                for name, pick in picks.items()
            ]
        self._grid(
            counted(len(groups), "row group"), ["", "rows", "on disk", "decoded"], rows, _MOST_LINES
        )
        self._spread([each[2] for each in values])
        stored: Counter[str] = Counter()
        decoded: Counter[str] = Counter()
        for column in (column for each in files for column in each.details["columns"]):
            stored[column["name"]] += column["bytes"]
            decoded[column["name"]] += column["decoded_bytes"]
        rows = [
            [
                name,
                format_size(stored[name]),
                about + format_size(size),
                f"{size / (decoded.total() or 1):.0%}",
            ]
            for name, size in decoded.most_common(5)
        ]
        self._grid("Heaviest columns", ["column", "on disk", "decoded", "share"], rows, 5)

    def _files(self, files: list[Described]) -> None:
        folder = str(common_folder(files)).rstrip("/") + "/"
        rows = [
            [
                each.file.name.removeprefix(folder),
                f"{'~' if each.is_estimate else ''}{each.rows or 0:,}",
                format_size(each.file.stat.size),
            ]
            for each in files
        ]
        self._grid(counted(len(files), "file"), ["file", "rows", "on disk"], rows, _MOST_LINES)
        self._spread([each.file.stat.size for each in files])

    def _spread(self, sizes: list[int]) -> None:
        if len(sizes) > 1 and max(sizes) and self._console.encoding.startswith("utf"):
            step = -(-len(sizes) // 64)
            tallest = [max(sizes[at : at + step]) for at in range(0, len(sizes), step)]
            bars = "".join(BARS[size * (len(BARS) - 1) // max(tallest)] for size in tallest)
            self._line(f"sizes {bars}", "cyan", 2)

    def findings(self, report: Report) -> None:
        if not report.findings:
            if not report.errors:
                self._line("No findings.", "green")
            return
        self._line(counted(len(report.findings), "finding"), "bold")
        for command, group in groupby(report.findings, lambda finding: finding.command):
            self._finding_group(group, command)

    def _finding_group(self, findings: Iterable[Finding], command: list[str] | None) -> None:
        for finding in findings:
            self._line(finding.code, "bold red", 2)
            self._line(finding.reason, indent=4)
        if command:
            self._line("Fix:", "bold green", 2)
            # On one line, however long, so that it can be copied.
            self._console.print(Text("    " + " ".join(map(shell_word, command))), soft_wrap=True)


def _shortened(text: str) -> str:
    return text if len(text) <= 120 else text[:117] + "..."


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _overview(table: Table, files: list[Described]) -> Iterable[str]:
    first = files[0]
    yield first.file.kind.label + (" dataset" if table.manifest else "")
    if first.rows is not None:
        noun = {"tfrecord": "record", "webdataset": "sample"}.get(first.file.format, "row")
        is_estimate = any(each.is_estimate for each in files)
        yield (
            ("about " if is_estimate else "")
            + counted(sum(each.rows or 0 for each in files), noun)
            + (" (estimated from a sample, as are the types)" if is_estimate else "")
        )
    if first.schema is not None:
        yield counted(len(first.schema), "column")
    codec = first.details.get("codec") or first.file.compression or "none"
    size = format_size(sum(each.file.stat.size for each in files))
    yield f"{size} on disk" if codec == "none" else f"{size} on disk ({codec})"
    if "decoded_bytes" in first.details:
        size = format_size(sum(each.details["decoded_bytes"] for each in files))
        is_estimate = any(each.details["decoded_estimated"] for each in files)
        yield f"~{size} decoded (an estimate)" if is_estimate else f"{size} decoded"
    if table.manifest:
        yield from (
            f"{name}: {counted(rows, 'row')}" for name, rows in table.manifest.splits.items()
        )


def _dialect(details: dict[str, Any]) -> str:
    header = "a header" if details["header"] else "no header"
    return (
        f"delimiter {details['delimiter']!r}, quote {details['quote']!r}, {details['encoding']}, "
        f"{header}, data from line {details['first_data_line']}"
    )


def _column_runs(described: Described) -> list[list[str]]:
    """In a wide table, a run of columns of one type takes one line."""
    rows, fields = [], list(described.schema or ())
    for kind, run in groupby(fields, lambda field: format_type(field.type)):
        names = [field.name for field in run]
        if len(names) > 3 and len(fields) > 24:
            names = [f"{names[0]} ... {names[-1]} ({len(names):,} columns)"]
        rows += [[name, kind] for name in names]
    return rows


def _statistics(found: dict[str, Any]) -> list[str]:
    def cell(value: Any) -> str:
        if isinstance(value, float) or (isinstance(value, int) and abs(value) >= 10**9):
            return f"{value:.4g}"
        text = "" if value is None else printable(str(value))
        return text if len(text) <= 10 else text[:10] if text[4:5] == "-" else text[:7] + "..."

    return [cell(found.get(name)) for name in ("nulls", "min", "max", "mean", "std", "distinct")]
