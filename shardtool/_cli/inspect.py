"""shardtool inspect"""

from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Annotated

from shardtool._cli.parameters import Json, Paths, flag, option
from shardtool._cli.terminal import Display, print_json, say
from shardtool._core.errors import UsageError
from shardtool._core.words import parse_size
from shardtool._options.declare import Given, parsed
from shardtool._options.panels import OTHERS
from shardtool._options.reading import Access
from shardtool._options.values import as_names, check_choice, check_least

if TYPE_CHECKING:
    from shardtool._core.storage import Place
    from shardtool._diagnose.fixes import Limits
    from shardtool._diagnose.report import Report


def inspect(
    given: Given,
    paths: Paths,
    stats: Annotated[
        bool, flag(OTHERS, "Read the rows: profile them, and seek leaks and drift.", "--stats")
    ] = False,
    html: Annotated[
        str | None, option(OTHERS, "The same as one page, with pictures.", "FILE", "--html")
    ] = None,
    key: Annotated[
        list[str] | None, option(OTHERS, "Also seek keys that lie in two splits.", "COLS")
    ] = None,
    max_memory: Annotated[
        str, option(OTHERS, "What a reader may use, and --stats too. Default: 1GB.", "SIZE")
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
    shardtool inspect out --stats --key user_id --html report.html
    shardtool inspect s3://bucket/data --readers 32 --check
    ```
    """
    check_least(readers, 1, "--readers")
    from shardtool._diagnose import report as reporting
    from shardtool._diagnose.fixes import Limits
    from shardtool._targets import TARGETS

    reader = reader and reader.lower()
    check_choice(reader, TARGETS, "--for")
    memory = parse_size(max_memory, "--max-memory")
    limits = Limits(memory // 4, readers, reader)
    page = None if html is None else _place_for_page(html, given)
    if stats or key or page:
        report = _with_contents(paths, given, limits, memory, as_names(key), page is not None)
    else:
        from shardtool._core.runtime.context import Context
        from shardtool._core.runtime.machine import budget_from
        from shardtool._core.storage.scratch import Scratch

        with closing(Scratch()) as scratch:
            report = reporting.inspect(paths, given, limits, Context.of(budget_from(), scratch))
    if json:
        print_json(report.to_json())
    else:
        from shardtool._cli.report import print_report

        print_report(report, shows_profile=stats or page is None)
    for notice in report.notices:
        say("notice", notice)
    for error in report.errors:
        say("error", error)
    if page is not None:
        from shardtool._diagnose.page import page_of

        page.parent.make_folder()
        page.write(page_of(report).encode(errors="backslashreplace"), durable=False)
        say("", f"Wrote {page}.")
    return int(bool(report.errors or (check and report.findings)))


def _place_for_page(path: str, given: Given) -> "Place":
    """If the name of the page is forgotten, --html takes an input's, which must not be replaced."""
    from shardtool._core.storage import Place

    place = Place.parse(path, parsed(Access, given).storage_options)
    found = place.stat()
    is_page = place.name.lower().endswith((".html", ".htm"))
    if path in ("", "-") or (found and (found.is_folder or (found.size and not is_page))):
        raise UsageError(f"--html takes a file to write, such as report.html, not {path!r}.")
    return place


def _with_contents(
    paths: list[str],
    given: Given,
    limits: "Limits",
    memory: int,
    key: tuple[str, ...],
    wants_samples: bool,
) -> "Report":
    from shardtool._core.runtime.context import Context
    from shardtool._core.runtime.machine import budget_from
    from shardtool._core.runtime.process import returning_freed_memory
    from shardtool._core.storage.scratch import Scratch
    from shardtool._diagnose import report as reporting
    from shardtool._diagnose.looking import Looking
    from shardtool._loaders.reading import Reader

    with closing(Scratch()) as scratch, Display() as display:
        context = Context.of(budget_from(memory), scratch)
        prepare = partial(Reader(None, given, context).prepared, reporter=display)
        looking = Looking(key, wants_samples, prepare, display)
        with returning_freed_memory(context.memory):
            return reporting.inspect(paths, given, limits, context, looking)
