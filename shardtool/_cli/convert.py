"""shardtool convert"""

import sys
import time
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from shardtool._cli.command import Options, flag, option
from shardtool._cli.terminal import Display, print_json, say
from shardtool._core.errors import UsageError
from shardtool._core.words import counted, format_size, printable

if TYPE_CHECKING:
    from shardtool._pipeline.plan import Plan
    from shardtool._pipeline.run import Done

OUT, SHARDS, COLUMNS, ROWS, RUN = "Output", "Shards", "Columns", "Rows", "Running"
Texts = list[str] | None
_SHOWN = 12


def convert(
    reading: Options,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Files, folders, globs, URLs, or - for standard input."
        ),
    ],
    output: Annotated[
        str, option(OUT, "A folder or URL; - streams one shard.", "OUT", "--output", "-o")
    ],
    format: Annotated[
        str | None,
        option(OUT, "parquet (default), tfrecord or webdataset.", "NAME", "--format", "-f"),
    ] = None,
    compression: Annotated[
        str | None, option(OUT, "Default: zstd, gzip, none, by format.", "CODEC")
    ] = None,
    compression_level: Annotated[
        int | None, option(OUT, "Higher is smaller and slower.", "N")
    ] = None,
    lossless: Annotated[bool, flag(OUT, "TFRecord: keep float64 exact.", "--lossless")] = False,
    key: Annotated[str | None, option(OUT, "WebDataset: the sample key.", "COL")] = None,
    member: Annotated[Texts, option(OUT, "WebDataset: a member of its own.", "COL=EXT")] = None,
    overwrite: Annotated[bool, flag(OUT, "Replace another dataset at OUT.", "--overwrite")] = False,
    allow_empty: Annotated[
        bool, flag(OUT, "Accept an input with no rows.", "--allow-empty")
    ] = False,
    num_shards: Annotated[int | None, option(SHARDS, "Exactly this many shards.", "N")] = None,
    shard_rows: Annotated[int | None, option(SHARDS, "Rows in each but the last.", "N")] = None,
    shard_size: Annotated[
        str | None, option(SHARDS, "A target on disk. Default: 256MB.", "SIZE")
    ] = None,
    row_group_size: Annotated[
        str | None, option(SHARDS, "Parquet: rows, or decoded bytes. Default: 32MB.", "N|SIZE")
    ] = None,
    columns: Annotated[Texts, option(COLUMNS, "Keep these, in this order.", "COLS")] = None,
    drop: Annotated[Texts, option(COLUMNS, "Leave these out: `'id,tmp_*'`.", "COLS")] = None,
    rename: Annotated[Texts, option(COLUMNS, "Rename a column.", "OLD=NEW")] = None,
    cast: Annotated[Texts, option(COLUMNS, "Change types: `'f_*=float16'`.", "COLS=TYPE")] = None,
    schema: Annotated[
        str | None, option(COLUMNS, "Pin types, from `shardtool schema`.", "FILE")
    ] = None,
    limit: Annotated[int | None, option(ROWS, "Only the first N rows.", "N")] = None,
    shuffle: Annotated[bool, flag(ROWS, "Shuffle across all shards.", "--shuffle")] = False,
    seed: Annotated[int | None, option(ROWS, "For the shuffle. Default: 0.", "N")] = None,
    group_by: Annotated[Texts, option(ROWS, "Keep a key's rows together.", "COLS")] = None,
    sort_by: Annotated[Texts, option(ROWS, "Sort, within groups if any.", "COLS")] = None,
    split: Annotated[Texts, option(ROWS, "Such as train=0.9,test=0.1.", "NAME=PART")] = None,
    split_key: Annotated[Texts, option(ROWS, "What decides a row's split.", "COLS")] = None,
    stats: Annotated[bool, flag(ROWS, "Put statistics in the manifest.", "--stats")] = False,
    max_memory: Annotated[
        str | None, option(RUN, "For all processes. Default: half the machine's.", "SIZE")
    ] = None,
    workers: Annotated[int | None, option(RUN, "Cores to use. Default: all.", "N")] = None,
    scratch: Annotated[str | None, option(RUN, "For temporary data.", "DIR")] = None,
    engine: Annotated[str | None, option(RUN, "local (default) or ray.", "NAME")] = None,
    dry_run: Annotated[bool, flag(RUN, "Show the plan; write nothing.", "--dry-run")] = False,
    json: Annotated[bool, flag(RUN, "Print the manifest, or the plan.", "--json")] = False,
    quiet: Annotated[bool, flag(RUN, "Print nothing but errors.", "--quiet", "-q")] = False,
) -> None:
    """Write inputs as a sharded dataset.

    Examples:

    ```
    shardtool convert 'logs/*.csv' -o out -f tfrecord --num-shards 8
    shardtool convert scenes.h5 -o s3://bucket/scenes -f webdataset
    shardtool convert big.parquet -o out --shuffle --split train=.9,test=.1
    ```
    """
    options = {**locals(), **reading}
    del options["json"], options["quiet"]
    started = time.monotonic()
    from shardtool._pipeline.job import make_job
    from shardtool._pipeline.run import Done, run

    job = make_job(inputs, output, options)
    if output == "-" and not dry_run and (json or sys.stdout.isatty()):
        raise UsageError(
            "-o - writes a shard to standard output: redirect it, and leave out --json."
        )
    # Ray prints its warnings, such as of a node that died, on standard output.
    with Display(quiet) as display, redirect_stdout(sys.stdout if output == "-" else sys.stderr):
        result = run(job, display)
    if json:
        print_json(result.to_json())
    if not isinstance(result, Done):
        if not json:
            _print_plan(result)
    elif not quiet:
        say("", _summary(result, time.monotonic() - started))


def _summary(done: "Done", seconds: float) -> str:
    manifest = done.manifest
    size = format_size(sum(shard.bytes for shard in manifest.shards))
    shards = counted(len(manifest.shards), f"{manifest.format} shard")
    what = f"{counted(manifest.rows, 'row')} in {shards}"
    if done.was_up_to_date:
        return f"{done.where} is up to date: {what}."
    lines = [f"Wrote {what} ({size}) to {done.where} in {seconds:.1f} s."]
    if manifest.splits:
        lines.append(
            "  " + ", ".join(f"{name}: {rows:,}" for name, rows in manifest.splits.items())
        )
    if done.kept_shards:
        lines.append(f"  Resumed: kept {counted(done.kept_shards, 'shard')} from an earlier run.")
    if manifest.skipped_rows:
        lines.append(f"  Skipped {counted(manifest.skipped_rows, 'bad row')}.")
    return "\n".join(lines)


def _print_plan(plan: "Plan") -> None:
    shards = f"{'an estimated ' * plan.is_estimate}{counted(len(plan.shards), 'shard')}"
    print(
        f"Would write {counted(plan.rows, 'row')} as {plan.format} "
        f"({plan.compression}) in {shards}."
    )
    columns = [f"{c['name']}: {c['type']}" for c in plan.to_json()["schema"]["columns"]]
    ranges = [
        f"{s['path']}  {counted(s['rows'], 'row')} from row {s['first_row']:,}" for s in plan.shards
    ]
    for title, lines, most in (("Columns", columns, 5 * _SHOWN), ("Shards", ranges, _SHOWN)):
        print(f"\n{title}")
        for line in lines[:most] + [f"and {len(lines) - most:,} more"] * (len(lines) > most):
            print(f"  {printable(line)}")
