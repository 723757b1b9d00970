"""What all commands share: declared options, and one map from errors to exit codes."""

import functools
import inspect
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

import typer

from shardtool._cli import signals
from shardtool._cli.parameters import Debug, parameter, parameter_for, place_in_help
from shardtool._cli.terminal import is_output_closed, say
from shardtool._core.errors import ShardtoolError, UsageError
from shardtool._core.runtime.process import set_heaps
from shardtool._options.declare import options_of


def begin_work(allocates_on_threads: bool = False) -> None:
    """The heaps can only be set before a thread starts, and watching for signals takes one."""
    set_heaps(allocates_on_threads)
    signals.watch_signals()


def as_command(
    function: Callable[..., int | None], groups: tuple[type, ...], begins_itself: bool = False
) -> Callable[..., None]:
    """Give a command the options of these groups, which it gets in its parameter `given`."""
    declared = options_of(*groups)
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "given"]

    @functools.wraps(function)
    def command(context: typer.Context, debug: bool, **arguments: Any) -> None:
        # The context has the options in the order in which they were typed.
        values = {keyword: arguments.pop(keyword) for keyword in declared}
        given = {
            keyword: values[keyword]
            for keyword in context.params
            if keyword in declared and (values[keyword] or declared[keyword].takes is not bool)
        }
        try:
            if not begins_itself:
                begin_work()
            status = function(given=given, **arguments)
            sys.stdout.flush()
        except BaseException as error:
            status = _report(error)
        raise typer.Exit(status or 0)

    parameters = [*map(parameter_for, declared.values()), *own, parameter("debug", Debug, False)]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in sorted(parameters, key=place_in_help)]
    parameters.append(parameter("context", typer.Context, inspect.Parameter.empty))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    return command


def _report(error: BaseException) -> int:
    if "--debug" in sys.argv:
        traceback.print_exception(error)
    if isinstance(error, BrokenPipeError) and is_output_closed():
        return 0  # The reader has all that it wants, as `head` does.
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
