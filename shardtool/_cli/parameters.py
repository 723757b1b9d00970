"""A command's parameters for typer: its own, and those made from declared options."""

import inspect
from typing import Annotated, Any

import typer

from shardtool._options.declare import Option
from shardtool._options.panels import HELP, OTHERS, PANELS
from shardtool._sources.registry import INPUT_FORMATS

NO_VALUE = " "  # Without a metavar, typer would show a flag's type.


def option(panel: str, help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(
        *names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False
    )


def flag(panel: str, help: str, *names: str) -> Any:
    return option(panel, help, NO_VALUE, *names)


Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Files, folders, globs, URLs, or - for standard input."),
]
Json = Annotated[bool, flag(OTHERS, "Print JSON on standard output.", "--json")]
Debug = Annotated[bool, flag(HELP, "Show a traceback on an error.", "--debug")]


def parameter_for(declared: Option) -> inspect.Parameter:
    """One that is not given is None, or False for a flag."""
    *others, last = INPUT_FORMATS
    text = declared.help.replace("{input_formats}", f"{', '.join(others)} or {last}")
    name = declared.flag + (f"/--no-{declared.flag[2:]}" if declared.takes == bool | None else "")
    metavar = declared.metavar or NO_VALUE
    settings = option(declared.panel, text, metavar, name, *filter(None, [declared.short]))
    kind, default = (bool, False) if declared.takes is bool else (declared.takes | None, None)
    return parameter(declared.keyword, Annotated[kind, settings], default)


def parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def place_in_help(each: inspect.Parameter) -> tuple[int, bool, bool]:
    """By panel. Within one, required options come first, and then those with a short flag."""
    settings = each.annotation.__metadata__[0]
    panel, flags = settings.rich_help_panel, getattr(settings, "param_decls", None) or ()
    is_short = any(len(flag) == 2 for flag in flags)
    is_required = each.default is each.empty
    return PANELS.index(panel) if panel in PANELS else -1, not is_required, not is_short
