"""What all commands share: declared options, and one map from errors to exit codes."""

import functools
import inspect
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from shardtool._cli import signals
from shardtool._cli.parameters import Debug, parameter, parameter_for, place_in_help
from shardtool._cli.terminal import is_output_closed, say
from shardtool._core.errors import ShardtoolError, UsageError
from shardtool._options.declare import options_of
from shardtool._options.panels import HELP


class _LightlyChecked:
    """typer imports pydantic to check any value, which takes half as long as pyarrow's import."""

    def parse_args(self: Any, context: Any, arguments: list[str]) -> list[str]:
        for each in self.get_params(context):
            each.process_value = functools.partial(_checked, each)
        return super().parse_args(context, arguments)  # type: ignore[misc]


class Command(_LightlyChecked, TyperCommand):
    def get_help_option(self, context: Any) -> Any:
        """In no panel, it would be shown before the common options."""
        option: Any = super().get_help_option(context)
        option.rich_help_panel = HELP
        return option


class Program(_LightlyChecked, TyperGroup):
    pass


def _checked(parameter: Any, context: Any, value: Any) -> Any:
    """Values that need no check are taken as they are. typer converts or refuses all others."""
    if value is None and not parameter.required:
        return None
    annotation = context.command.callback.__annotations__.get(parameter.name)
    kind = getattr(annotation, "__origin__", None)
    if value and kind in (str, str | None, list[str], list[str] | None):
        return value if isinstance(value, str) else list(value)
    if kind == int | None and value.isascii() and value.isdecimal():
        return int(value)
    return type(parameter).process_value(parameter, context, value)


def as_command(
    function: Callable[..., int | None], groups: tuple[type, ...]
) -> Callable[..., None]:
    """Give a command the options of these groups, which it gets in its parameter `given`."""
    declared = options_of(*groups)
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "given"]

    @functools.wraps(function)
    def command(debug: bool, **arguments: Any) -> None:
        given = {keyword: arguments.pop(keyword) for keyword in declared}
        try:
            status = function(given=given, **arguments)
            sys.stdout.flush()
        except BaseException as error:
            status = _report(error)
        raise typer.Exit(status or 0)

    parameters = [*map(parameter_for, declared.values()), *own, parameter("debug", Debug, False)]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in sorted(parameters, key=place_in_help)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    return command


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
