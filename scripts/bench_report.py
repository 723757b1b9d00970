"""Tables and a chart from the benchmark's results: python bench_report.py RESULTS.json FOLDER

Where FOLDER has a performance.md, as docs/ does, the tables in it are replaced.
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
MARKED = re.compile(r"(<!-- results -->\n).*(<!-- end of results -->)", re.S)


def conversions(results: Results, memory: str, kind: str = "") -> Iterator[tuple[str, str, Any]]:
    """`kind` is how a case's name goes on: not at all, with "--", or with "steps"."""
    for format, label in FORMATS.items():
        for case, tools in results.items():
            workload, *words = case.split()
            workload, rest = workload.split(".")[0], " ".join(words[2:])
            if words[:2] == [format, memory] and (rest.startswith(kind) if kind else not rest):
                shown = {"": workload, "--": f"`{rest}`", "steps": rest.replace("steps", workload)}
                yield label, shown[kind], tools


def cells(found: dict[str, float]) -> str:
    if not found["bytes"]:  # the limit, which writes nothing and maps what it compresses
        return f"{found['seconds']:.1f} | |"
    return f"{found['seconds']:.1f} | {found['peak'] / 1e6:,.0f} | {found['bytes'] / 1e6:,.0f}"


def comparison(rows: Iterator[tuple[str, str, Any]], subject: str) -> Iterator[str]:
    yield f"| Output | {subject} | s | Peak MB | Size MB | Peer | s | Peak MB | Size MB | Speed |"
    yield "|---|---|--:|--:|--:|---|--:|--:|--:|--:|"
    for label, name, tools in rows:
        lead = f"| {label} | {name} | {cells(tools['shardtool'])} |"
        peers = {tool: found for tool, found in tools.items() if tool != "shardtool"}
        for tool, found in peers.items():
            yield f"{lead} {tool} | {cells(found)} | {found['speed']:.2f}x |"
            lead = "| | | | | |"
        if not peers:
            yield f"{lead} | | | | |"


def tables(results: Results) -> Iterator[str]:
    yield "### Converting, with `--max-memory 512MB`\n"
    yield from comparison(conversions(results, "512MB"), "Workload")
    yield "\n### To GZIP TFRecord, with `--max-memory 256MB`\n"
    yield "| Workload | s | Peak MB | Size MB |\n|---|--:|--:|--:|"
    for _, name, tools in conversions(results, "256MB"):
        yield f"| {name} | {cells(tools['shardtool'])} |"
    yield "\n### Ordering events, both sides within 512MB\n"
    yield from comparison(conversions(results, "512MB", "--"), "Options")
    yield "\n### Steps, with `--max-memory 512MB`\n"
    yield from comparison(conversions(results, "512MB", "steps"), "Job")
    yield "\n### Loading clicks\n"
    yield "| Shards | Into | Rows/s | Peer | Rows/s | Speed |\n|---|---|--:|---|--:|--:|"
    for case, tools in results.items():
        for peer in [tool for tool in tools if case.startswith("load") and tool != "shardtool"]:
            _, format, framework = case.split()
            ours, theirs = (tools[tool]["rows_per_second"] for tool in ("shardtool", peer))
            rates = f"{ours:,.0f} | {peer} | {theirs:,.0f} | {tools[peer]['speed']:.2f}x"
            yield f"| {FORMATS[format]} | {framework} | {rates} |"
    yield "\n### On S3, with and without 30 ms of latency\n"
    yield "| Job | Format | s | s with latency | Times as long |\n|---|---|--:|--:|--:|"
    for case, tools in results.items():
        if case.startswith("s3"):
            (_, job, format), (near, far) = case.split(), tools.values()
            figures = f"{near['seconds']:.1f} | {far['seconds']:.1f} | {far['speed']:.2f}"
            yield f"| {S3_JOBS.get(job, job.split('.')[0])} | {FORMATS[format]} | {figures} |"
    yield "\n### The share of CPU time that holds the GIL, to GZIP TFRecord\n"
    yield "| Workload | Whole command | Without the imports |\n|---|--:|--:|"
    for case, tools in results.items():
        if case.startswith("gil"):
            name, found = case.split()[1].split(".")[0], tools["shardtool"]
            yield f"| {name} | {found['share']:.0%} | {found['past_imports']:.0%} |"
    yield "\n### Other figures"
    if start := results.get("start-up"):
        yield (
            f"\nA CSV of two lines converts in {start['shardtool']['seconds']:.2f} s, which is "
            f"{1 / start['pyarrow']['speed']:.2f} times as long as importing `pyarrow.parquet`."
        )
    if index := results.get("load tfrecord index", {}).get("shardtool"):
        yield (
            f"\n`ds[i]` in one GZIP TFRecord shard of a million clicks rows: "
            f"{index['median_ms']:.0f} ms at the median of 200 random rows, "
            f"and {index['slowest_ms']:.0f} ms at the most."
        )
    if resume := results.get("resume", {}).get("shardtool"):
        yield (
            f"\nResuming scenes, killed after 32 of 40 shards: {resume['rerun']:.1f} s, which is "
            f"{resume['rerun'] / resume['whole']:.2f} of a whole run."
        )


def chart(results: Results) -> str:
    """A bar for each peer, from 1x on a log scale: right where we win, left where we lose."""
    bars = [
        (f"{name} to {label}, against {tool}", found["speed"])
        for label, name, tools in conversions(results, "512MB")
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
    text, page = "\n".join(tables(measured)) + "\n", folder / "performance.md"
    print(text)
    (folder / "speed.svg").write_text(chart(measured))
    if page.exists():
        page.write_text(MARKED.sub(lambda found: found[1] + text + found[2], page.read_text()))
