"""The program. Nothing heavy is imported until a command runs."""

import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from shardtool._cli import cat, convert, inspect, schema, verify
from shardtool._cli.command import Command, Program, as_command
from shardtool._cli.signals import handle_signals
from shardtool._cli.terminal import forgive_closed_pipes
from shardtool._core.runtime.process import tune_process
from shardtool._core.version import __version__
from shardtool._options.spec import FOR_CONVERTING, FOR_READING

_COMMANDS = {
    each.__name__.rpartition(".")[2]: each for each in (convert, inspect, verify, cat, schema)
}


def make_app(first_argument: str = "") -> typer.Typer:
    """Each command takes typer a while to build, so it has them all only where none is named."""
    app = typer.Typer(
        name="shardtool",
        cls=Program,
        no_args_is_help=True,
        rich_markup_mode="markdown",
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_program)
    for name in [first_argument] if first_argument in _COMMANDS else _COMMANDS:
        groups = FOR_CONVERTING if name == "convert" else FOR_READING
        command = as_command(getattr(_COMMANDS[name], name), groups)
        app.command(name, cls=Command, no_args_is_help=True)(command)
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
    # This cannot wait for the options to be parsed, since the watch on signals is a thread.
    tune_process(tokenizes=any(word.startswith("--tokenize") for word in sys.argv))
    forgive_closed_pipes()
    handle_signals()
    try:
        make_app("".join(sys.argv[1:2]))(prog_name="shardtool")
    except SystemExit as done:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        # All clean-up has run. Python's own would wait for threads that are stuck in a read.
        os._exit(done.code if isinstance(done.code, int) else 1)
