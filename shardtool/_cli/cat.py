"""shardtool cat"""

import sys
from typing import Annotated

from shardtool._cli.parameters import Paths, option
from shardtool._cli.terminal import Display
from shardtool._core.words import printable
from shardtool._options.declare import Given
from shardtool._options.panels import OTHERS
from shardtool._options.values import check_choice, check_least


def cat(
    given: Given,
    paths: Paths,
    rows: Annotated[
        int | None, option(OTHERS, "Only the first N rows.", "N", "--rows", "-n")
    ] = None,
    to: Annotated[str, option(OTHERS, "jsonl (default), csv or spreadsheet.", "FORM")] = "jsonl",
    columns: Annotated[
        list[str] | None, option(OTHERS, "Only these, in this order.", "COLS")
    ] = None,
    split: Annotated[str | None, option(OTHERS, "Only this split.", "NAME")] = None,
    where: Annotated[
        list[str] | None, option(OTHERS, "Only rows for which this is true.", "SQL")
    ] = None,
) -> None:
    """Print rows as JSON lines or CSV.

    Tensors are nested lists, and bytes are base64, though a terminal shows long ones as their
    kind and size. `--to csv` is exact. `--to spreadsheet` is CSV in which text such as =1+1 stays
    text when it is opened.

    Examples:

    ```
    shardtool cat out -n 3
    shardtool cat out --split test --columns id,label --to csv
    ```
    """
    check_choice(to, ("jsonl", "csv", "spreadsheet"), "--to")
    check_least(rows, 0, "-n")
    from shardtool._loaders.as_text import stream_text

    is_terminal = sys.stdout.isatty()
    with Display(has_bar=False) as display:
        for data in stream_text(
            paths, given, to, columns, split, rows, where, display, is_terminal
        ):
            if is_terminal:
                print(printable(bytes(data).decode(), keep="\n"), end="")
            else:
                sys.stdout.buffer.write(data)
