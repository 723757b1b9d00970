"""shardtool inspect"""

from contextlib import closing
from typing import Annotated

from shardtool._cli.parameters import Json, Paths, flag, option
from shardtool._cli.terminal import print_json, say
from shardtool._core.words import parse_size
from shardtool._options.declare import Given
from shardtool._options.panels import OTHERS
from shardtool._options.values import check_choice, check_least


def inspect(
    given: Given,
    paths: Paths,
    max_memory: Annotated[
        str, option(OTHERS, "What one reader may use, to judge row groups. Default: 1GB.", "SIZE")
    ] = "1GB",
    readers: Annotated[int | None, option(OTHERS, "How many will read at once.", "N")] = None,
    reader: Annotated[
        str | None,
        option(OTHERS, "Say why huggingface, spark, tfds or wids would fail.", "READER", "--for"),
    ] = None,
    check: Annotated[bool, flag(OTHERS, "Exit with 1 on a finding.", "--check")] = False,
    json: Json = False,
) -> int:
    """Show what files hold, why they will hurt, and how to mend them.

    Examples:

    ```
    shardtool inspect events.parquet
    shardtool inspect s3://bucket/data --readers 32 --check
    ```
    """
    check_least(readers, 1, "--readers")
    from shardtool._core.runtime.context import Context
    from shardtool._core.runtime.machine import budget_from
    from shardtool._core.storage.scratch import Scratch
    from shardtool._diagnose import report as reporting
    from shardtool._diagnose.fixes import Limits
    from shardtool._targets import TARGETS

    reader = reader and reader.lower()
    check_choice(reader, TARGETS, "--for")
    limits = Limits(parse_size(max_memory, "--max-memory") // 4, readers, reader)
    with closing(Scratch()) as scratch:
        report = reporting.inspect(paths, given, limits, Context.of(budget_from(), scratch))
    if json:
        print_json(report.to_json())
    else:
        from shardtool._cli.report import print_report

        print_report(report)
    for notice in report.notices:
        say("notice", notice)
    for error in report.errors:
        say("error", error)
    return int(bool(report.errors or (check and report.findings)))
