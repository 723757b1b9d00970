"""The program. Nothing heavy is imported until a command runs."""

import os
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer

from shardtool._cli import cat, convert, inspect, recipe, rewrite, schema, steps, verify
from shardtool._cli.command import as_command
from shardtool._cli.help import Command, ConvertCommand, Program
from shardtool._cli.signals import handle_signals
from shardtool._cli.terminal import forgive_closed_pipes
from shardtool._core.runtime.process import tune_process
from shardtool._core.version import __version__
from shardtool._options.groups import FOR_CONVERTING, FOR_READING
from shardtool._options.reading import Access
from shardtool._options.rewriting import Rewriting

# Each command has its function here, with the groups of options that it takes.
_COMMANDS: dict[str, tuple[Any, tuple[type, ...]]] = {
    "convert": (convert.convert, FOR_CONVERTING),
    "steps": (steps.steps, ()),
    "recipe": (recipe.recipe, (Access,)),
    "compact": (rewrite.compact, (Rewriting, Access)),
    "delete": (rewrite.delete, (Rewriting, Access)),
    "inspect": (inspect.inspect, FOR_READING),
    "verify": (verify.verify, FOR_READING),
    "cat": (cat.cat, FOR_READING),
    "schema": (schema.schema, FOR_READING),
}


def make_app(only: str | None = None) -> typer.Typer:
    """Each command takes typer a while to build, so one that is named is built alone."""
    app = typer.Typer(
        name="shardtool",
        cls=Program,
        no_args_is_help=True,
        add_completion=only is None,
        rich_markup_mode="markdown",
        pretty_exceptions_enable=False,
    )
    settings = {"help_option_names": ["-h", "--help"]}
    if only is None:
        app.callback(context_settings=settings)(_program)
    for name in [only] if only else _COMMANDS:
        is_convert = name == "convert"
        command = as_command(*_COMMANDS[name], begins_itself=is_convert)
        kind = ConvertCommand if is_convert else Command
        needs_arguments = name != "steps"
        app.command(name, cls=kind, no_args_is_help=needs_arguments, context_settings=settings)(
            command
        )
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"shardtool {__version__}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on an error.")] = False,
) -> None:
    """Turn tables, arrays, text and media into sharded TFRecord, Parquet or WebDataset.

    Examples:

    ```
    shardtool convert 'logs/*.csv' -o out -f tfrecord --num-shards 8
    shardtool inspect events.parquet
    shardtool cat out -n 3
    ```
    """


def main() -> None:
    tune_process()
    forgive_closed_pipes()
    handle_signals()
    name, *rest = sys.argv[1:] or [""]
    try:
        if name in _COMMANDS:
            make_app(name)(rest, prog_name=f"shardtool {name}")
        else:
            make_app()(prog_name="shardtool")
    except SystemExit as done:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        # All clean-up has run. Python's own would wait for threads that are stuck in a read.
        os._exit(done.code if isinstance(done.code, int) else 1)
