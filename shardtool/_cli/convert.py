"""shardtool convert"""

import gc
import sys
import time
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardtool._cli.command import begin_work
from shardtool._cli.parameters import flag, option
from shardtool._cli.terminal import Display, print_json, say
from shardtool._core.errors import UsageError
from shardtool._core.words import counted, format_size, printable
from shardtool._options.declare import Given
from shardtool._options.panels import HELP, OUTPUT, RUNNING

if TYPE_CHECKING:
    from shardtool._pipeline.preview import Preview
    from shardtool._pipeline.run import Done

_SHOWN = 12


def convert(
    given: Given,
    inputs: Annotated[list[str] | None, typer.Argument(metavar="INPUT", hidden=True)] = None,
    output: Annotated[
        str | None, option(OUTPUT, "A folder or URL; - streams one shard.", "OUT", "--output", "-o")
    ] = None,
    help_all: Annotated[bool, flag(HELP, "Show every option.", "--help-all")] = False,
    json: Annotated[bool, flag(RUNNING, "Print the manifest, or the plan.", "--json")] = False,
    quiet: Annotated[bool, flag(RUNNING, "Print nothing but errors.", "--quiet", "-q")] = False,
) -> None:
    """Write inputs as a sharded dataset.

    An INPUT is a file, a folder, a glob, a URL, or - for standard input.

    Examples:

    ```
    shardtool convert 'logs/*.csv' -o out -f tfrecord --num-shards 8
    shardtool convert photos/ -o s3://bucket/photos -f webdataset
    shardtool convert big.parquet -o out --step 'where price > 10' \\
        --step 'split train=.9,test=.1' --step shuffle
    ```
    """
    started = time.monotonic()
    from shardtool._pipeline.job import make_job
    from shardtool._pipeline.run import Done, run

    gc.freeze()  # The first collection would otherwise go through all that was imported.
    job = make_job(inputs or [], output, given)
    begin_work(job.recipe.allocates_on_threads)
    if job.output == "-" and not job.running.dry_run and (json or sys.stdout.isatty()):
        raise UsageError(
            "-o - writes a shard to standard output: redirect it, and leave out --json."
        )
    # Ray prints its warnings, such as of a node that died, on standard output.
    with (
        Display(quiet) as display,
        redirect_stdout(sys.stdout if job.output == "-" else sys.stderr),
    ):
        result = run(job, display)
    if json:
        print_json(result.to_json())
    if not isinstance(result, Done):
        if not json:
            _print_plan(result)
    elif not quiet:
        say("", _summary(result, time.monotonic() - started, bool(job.recipe.flags)))


def _summary(done: "Done", seconds: float, has_flags: bool) -> str:
    manifest = done.manifest
    size = format_size(sum(shard.bytes for shard in manifest.shards))
    shards = counted(len(manifest.shards), f"{manifest.format} shard")
    what = f"{counted(manifest.rows, 'row')} in {shards}"
    if done.was_up_to_date:
        return f"{done.where} is up to date: {what}."
    lines = [f"Wrote {what} ({size}) to {done.where} in {seconds:.1f} s."]
    if done.base:
        added = counted(manifest.rows - done.base.rows, "row")
        lines = [f"Appended {added} to {done.where} in {seconds:.1f} s. It has {what} ({size})."]
    if manifest.splits:
        lines.append(
            "  " + ", ".join(f"{name}: {rows:,}" for name, rows in manifest.splits.items())
        )
    if done.kept_shards:
        lines.append(f"  Resumed: kept {counted(done.kept_shards, 'shard')} from an earlier run.")
    if bad := manifest.dropped.get("bad"):
        lines.append(f"  Skipped {counted(bad, 'bad row')}.")
    losses = [
        f"{count:,} by {'--' if has_flags else ''}{step.replace('_', '-')}"
        for step, count in manifest.dropped.items()
        if count and step not in ("bad", "pack_tokens")
    ]
    if losses:
        lines.append(
            f"  Of {counted(manifest.rows_read or 0, 'row')} read, dropped {', '.join(losses)}."
        )
    for step, count in manifest.unmatched.items():
        lines.append(f"  {counted(count, 'row')} had no match in {step}.")
    return "\n".join(lines)


def _print_plan(plan: "Preview") -> None:
    shards = f"{'an estimated ' if plan.is_estimate else ''}{counted(len(plan.shards), 'shard')}"
    rows, kind = counted(plan.rows, "row"), f"{plan.format} ({plan.compression})"
    if plan.shards or not plan.rows:
        print(f"Would write {rows} as {kind} in {shards}.")
    else:
        print(f"Would write {kind} from {rows}. The shards are known only once the last steps run.")
    steps = [f"{number}. {step}" for number, step in enumerate(plan.steps, 1)]
    columns = [f"{c['name']}: {c['type']}" for c in plan.to_json()["schema"]["columns"]]
    ranges = [
        f"{s['path']}  {counted(s['rows'], 'row')} from row {s['first_row']:,}" for s in plan.shards
    ]
    parts = [
        ("Steps", steps, len(steps)),
        ("Columns", columns, 5 * _SHOWN),
        ("Memory", _memory_lines(plan.memory), 2 * _SHOWN),
    ]
    for title, lines, most in [*parts, ("Shards", ranges, _SHOWN)]:
        if lines:
            print(f"\n{title}")
        for line in lines[:most]:
            print(f"  {printable(line)}")
        if len(lines) > most:
            print(f"  and {len(lines) - most:,} more")


def _memory_lines(memory: dict[str, Any]) -> list[str]:
    def spelled(terms: dict[str, int]) -> str:
        return ", ".join(f"{format_size(size)} for {name}" for name, size in terms.items())

    return [
        f"It needs {format_size(memory['least'])}, and may use {format_size(memory['budget'])}.",
        f"always: {spelled(memory['fixed'])}",
        *(f"{stage}: {spelled(terms)}" for stage, terms in memory["stages"].items() if terms),
    ]
