"""What all commands share: the options for reading, and one map from errors to exit codes."""

import functools
import inspect
import json
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import typer

from shardtool._cli import signals
from shardtool._cli.terminal import is_output_closed, say
from shardtool._core.errors import ShardtoolError, UsageError

Options = dict[str, Any]


def option(panel: str, help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(
        *names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False
    )


def flag(panel: str, help: str, *names: str) -> Any:
    return option(panel, help, None, *names)


Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Files, folders, globs, URLs, or - for standard input."),
]
Json = Annotated[bool, flag("Options", "Print JSON on standard output.", "--json")]
_R = "Reading"


def _reading(
    input_format: Annotated[
        str | None, option(_R, "csv, parquet, hdf5, jsonl, text, tfrecord or webdataset.", "NAME")
    ] = None,
    delimiter: Annotated[
        str | None, option(_R, "CSV: the separator, tab or whitespace.", "TEXT")
    ] = None,
    quote: Annotated[str | None, option(_R, "CSV: the quote character, or none.", "CHAR")] = None,
    encoding: Annotated[str | None, option(_R, "Of text, such as shift_jis.", "NAME")] = None,
    decimal: Annotated[str | None, option(_R, "CSV: the decimal mark, . or ,", "CHAR")] = None,
    date_order: Annotated[
        str | None, option(_R, "CSV: dmy or mdy, for 01/02/2024.", "ORDER")
    ] = None,
    skip_rows: Annotated[int | None, option(_R, "CSV: lines above the header.", "N")] = None,
    header: Annotated[
        bool | None, flag(_R, "CSV: whether the first row has the names.", "--header/--no-header")
    ] = None,
    null_values: Annotated[list[str] | None, option(_R, "CSV: what means null.", "A,B")] = None,
    skip_bad_rows: Annotated[
        bool, flag(_R, "Drop and count malformed lines.", "--skip-bad-rows")
    ] = False,
    hdf5_group: Annotated[
        str | None, option(_R, "The group or dataset with the rows.", "PATH")
    ] = None,
    hdf5_unpack: Annotated[
        bool, flag(_R, "Apply NetCDF's scale, offset and fill value.", "--hdf5-unpack")
    ] = False,
    storage_option: Annotated[
        list[str] | None, option(_R, "Passed to fsspec.", "KEY=VALUE")
    ] = None,
    debug: Annotated[bool, flag("Options", "Show a traceback on an error.", "--debug")] = False,
) -> None:
    """Only its signature is used."""


def as_command(function: Callable[..., int | None]) -> Callable[..., None]:
    """Give a command the shared options, which it gets as a dict in its `reading` parameter."""
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "reading"]
    shared = inspect.signature(_reading).parameters

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        reading = {name: arguments.pop(name) for name in shared}
        del reading["debug"]
        try:
            reading["storage_options"] = _storage_options(reading.pop("storage_option"))
            status = function(reading=reading, **arguments)
            sys.stdout.flush()
        except BaseException as error:
            status = _report(error)
        raise typer.Exit(status or 0)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    return command


def _storage_options(texts: list[str] | None) -> Options:
    options: Options = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise UsageError("--storage-option takes KEY=VALUE, such as anon=true.")
        options[name] = value
        # A key or a password that is all digits must stay text.
        if not any(word in name for word in ("key", "secret", "token", "password", "profile")):
            with suppress(ValueError):
                options[name] = json.loads(value.lower() if value in ("True", "False") else value)
    return options


def _report(error: BaseException) -> int:
    if "--debug" in sys.argv:
        traceback.print_exception(error)
    if isinstance(error, BrokenPipeError) and is_output_closed():
        return 0  # the reader has all that it wants, as `head` does
    if signals.received or isinstance(error, KeyboardInterrupt):
        return signals.report_signal(signals.received[0] if signals.received else signal.SIGINT)
    if isinstance(error, ShardtoolError):
        say("error", str(error))
    elif isinstance(error, MemoryError):
        say("error", "The machine ran out of memory. Lower --max-memory.")
    elif isinstance(error, OSError):
        say("error", f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
    else:
        say(
            "error",
            f"Unexpected {type(error).__name__}: {error}. This is a bug; --debug shows where.",
        )
    return 2 if isinstance(error, UsageError) else 1
