"""shardtool steps"""

import inspect
import textwrap
from typing import Annotated, Any

import typer

from shardtool._options.declare import Given

_WIDTH = 88


def steps(
    given: Given,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A step to explain.", show_default=False)
    ] = None,
) -> None:
    """List the steps that `convert --step` takes, or explain one.

    Examples:

    ```
    shardtool steps
    shardtool steps collect
    ```
    """
    from shardtool._steps import STEPS, step_named

    if name is not None:
        _explain(step_named(name.lower(), "steps"))
        return
    for each in STEPS:
        _print_row(each, _paragraphs(step_named(each))[0], max(map(len, STEPS)))
    print("\nSteps run in the order given, and may repeat. `shardtool steps NAME` explains one.")


def _explain(kind: Any) -> None:
    from shardtool._steps import as_options
    from shardtool._steps.planner.spelling import settings_of, usage

    print(usage(kind))
    for paragraph in _paragraphs(kind):
        print("\n" + textwrap.fill(paragraph, _WIDTH))
    settings = settings_of(kind).values()
    words = [f"{s.keyword}={s.metavar}" if n else str(s.metavar) for n, s in enumerate(settings)]
    if words:
        print()
    for word, setting in zip(words, settings, strict=True):
        _print_row(f"  {word}", setting.help, max(map(len, words)) + 2)
    print(f"\nExample:\n  {as_options([kind.example])}")


def _paragraphs(kind: Any) -> list[str]:
    return [" ".join(each.split()) for each in (inspect.getdoc(kind) or "").split("\n\n")]


def _print_row(label: str, text: str, width: int) -> None:
    indent = " " * (width + 2)
    print(
        textwrap.fill(text, _WIDTH, initial_indent=label.ljust(width + 2), subsequent_indent=indent)
    )
