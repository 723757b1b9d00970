"""Tables and a chart from the benchmark's results: python bench_report.py RESULTS.json FOLDER

Where FOLDER has a performance.md, as docs/ does, each table that has results replaces its part.
"""

import json
import math
import re
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

Results = dict[str, dict[str, dict[str, float]]]
FORMATS = {"tfrecord": "GZIP TFRecord", "parquet": "Parquet", "webdataset": "WebDataset"}
S3_JOBS = {"small-files": "1,000 small files", "loading": "Loading clicks, shuffled"}


def section(results: Results, name: str) -> Iterator[tuple[list[str], dict[str, dict[str, float]]]]:
    """Each case in it: the words of its name after the first, and what each side did."""
    for case, tools in results.items():
        first, *words = case.split()
        if first == name:
            yield words, tools


def conversions(results: Results, name: str) -> list[tuple[str, str, Any]]:
    """The format, the job and the sides of each case."""
    found = []
    for (workload, format, *steps), tools in section(results, name):
        job = workload.split(".")[0] + (f": {' '.join(steps)}" if steps else "")
        found.append((FORMATS[format], job, tools))
    return sorted(found, key=lambda each: each[0])


def cells(found: dict[str, float]) -> str:
    if not found["bytes"]:  # the limit, which writes nothing and maps what it compresses
        return f"{found['seconds']:.1f} | |"
    return f"{found['seconds']:.1f} | {found['peak'] / 1e6:,.0f} | {found['bytes'] / 1e6:,.0f}"


def comparison(results: Results, name: str) -> Iterator[str]:
    for label, job, tools in conversions(results, name):
        lead = f"| {label} | {job} | {cells(tools['shardtool'])} |"
        peers = {tool: found for tool, found in tools.items() if tool != "shardtool"}
        for tool, found in peers.items():
            yield f"{lead} {tool} | {cells(found)} | {found['speed']:.2f}x |"
            lead = "| | | | | |"
        if not peers:
            yield f"{lead} | | | | |"


def tight(results: Results, name: str) -> Iterator[str]:
    for _, job, tools in conversions(results, name):
        yield f"| {job} | {cells(tools['shardtool'])} |"


def loading(results: Results, name: str) -> Iterator[str]:
    for (format, framework), tools in section(results, name):
        for peer in [tool for tool in tools if tool != "shardtool"]:
            ours, theirs = (tools[tool]["rows_per_second"] for tool in ("shardtool", peer))
            rates = f"{ours:,.0f} | {peer} | {theirs:,.0f} | {tools[peer]['speed']:.2f}x"
            yield f"| {FORMATS[format]} | {framework} | {rates} |"


def on_s3(results: Results, name: str) -> Iterator[str]:
    for (job, format), tools in section(results, name):
        near, far = tools.values()
        figures = f"{near['seconds']:.1f} | {far['seconds']:.1f} | {far['speed']:.2f}"
        yield f"| {S3_JOBS.get(job, job.split('.')[0])} | {FORMATS[format]} | {figures} |"


def gil(results: Results, name: str) -> Iterator[str]:
    for (workload,), tools in section(results, name):
        yield f"| {workload.split('.')[0]} | {tools['shardtool']['share']:.0%} |"


COMPARISON = (
    "| Output | Job | s | Peak MB | Size MB | Peer | s | Peak MB | Size MB | Speed |\n"
    "|---|---|--:|--:|--:|---|--:|--:|--:|--:|"
)
TABLES = {
    "fastest": (comparison, COMPARISON),
    "convert": (comparison, COMPARISON),
    "tight": (tight, "| Workload | s | Peak MB | Size MB |\n|---|--:|--:|--:|"),
    "steps": (comparison, COMPARISON),
    "load": (
        loading,
        "| Shards | Into | Rows/s | Peer | Rows/s | Speed |\n|---|---|--:|---|--:|--:|",
    ),
    "s3": (on_s3, "| Job | Format | s | s with latency | Times as long |\n|---|---|--:|--:|--:|"),
    "gil": (gil, "| Workload | Share |\n|---|--:|"),
}


def parts_of_page(results: Results) -> Iterator[tuple[str, str]]:
    """The name and the text of each part that has results."""
    for name, (make_rows, head) in TABLES.items():
        if rows := list(make_rows(results, name)):
            yield name, "\n".join([head, *rows])
    if start := results.get("start-up"):
        seconds, ratio = start["shardtool"]["seconds"], 1 / start["pyarrow"]["speed"]
        text = f"A CSV of two lines converts in {seconds:.2f} s, which is {ratio:.2f} times as long"
        yield "start-up", f"{text} as importing `pyarrow.parquet`."
    if index := results.get("load tfrecord index", {}).get("shardtool"):
        text = (
            f"`ds[i]` in one GZIP TFRecord shard of a million clicks rows: {index['median_ms']:.0f}"
        )
        slowest = f"and {index['slowest_ms']:.0f} ms at the most."
        yield "index", f"{text} ms at the median of 200 random rows, {slowest}"
    if resume := results.get("resume", {}).get("shardtool"):
        text = f"Resuming scenes, killed after 32 of 40 shards: {resume['rerun']:.1f} s, which is"
        yield "resume", f"{text} {resume['rerun'] / resume['whole']:.2f} of a whole run."


def with_part(page: str, name: str, text: str) -> str:
    marked = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.S)
    return marked.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page)


def chart(results: Results) -> str:
    """A bar for each peer, from 1x on a log scale: right where we win, left where we lose."""
    bars = [
        (f"{job} to {label}, against {tool.partition(',')[0]}", found["speed"])
        for name in ("fastest", "convert")
        for label, job, tools in conversions(results, name)
        for tool, found in tools.items()
        if tool not in ("shardtool", "Limit")
    ]
    origin, per_decade, height = 480, 130, 22 * len(bars) + 50
    parts = [f'<rect width="780" height="{height}" fill="white"/>']
    parts += ['<text x="10" y="22" font-weight="bold">Speed against the peer (log scale)</text>']
    for number, (label, ratio) in enumerate(bars):
        top, length = 38 + 22 * number, per_decade * math.log10(ratio)
        colour = "#2a7f62" if ratio >= 1 else "#c8553d"
        parts += [
            f'<text x="10" y="{top + 12}">{escape(label)}</text>',
            f'<rect x="{origin + min(0, length):.0f}" y="{top}" '
            f'width="{abs(length):.0f}" height="15" fill="{colour}"/>',
            f'<text x="{origin + max(0, length) + 6:.0f}" y="{top + 12}">'
            f"{ratio:.{1 + (ratio < 2)}f}x</text>",
        ]
    parts += [f'<path d="M{origin} 34V{height - 12}" stroke="#555"/>']
    settings = f'width="780" height="{height}" font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {settings}>'
    return "\n".join([opening, *parts, "</svg>\n"])


if __name__ == "__main__":
    measured, folder = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    page = folder / "performance.md"
    (folder / "speed.svg").write_text(chart(measured))
    for part, text in parts_of_page(measured):
        print(f"{part}:\n{text}\n")
        if page.exists():
            page.write_text(with_part(page.read_text(), part, text))
